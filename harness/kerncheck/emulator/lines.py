"""Finds the line of the user's own source that an instruction came from."""

from pathlib import PurePath

from kerncheck.compile.kernel import Kernel
from kerncheck.emulator.ptx.syntax import Instruction, Place

_TOOLKIT_FOLDERS = frozenset({"cccl", "cub", "thrust", "crt", "cooperative_groups", "targets", "nvidia"})


class Lines:
    def __init__(self, kernel: Kernel, files: dict[int, str]) -> None:
        self.kernel = kernel
        self.paths = {number: PurePath(path) for number, path in files.items()}
        names = {file.name for file in kernel.files}
        self.own = {number for number, path in self.paths.items() if path.name in names}
        if not self.own:  # PTX that was built elsewhere
            self.own = {number for number, path in self.paths.items() if not _TOOLKIT_FOLDERS & set(path.parts)}

    def of(self, instruction: Instruction | None) -> str:
        """`file:line`: the innermost call that is not in a library's header."""
        name = self.kernel.source.path.name
        if instruction is None:
            return name
        place: Place | None = instruction.place
        while place and place.caller and not (place.file in self.own and place.line):
            place = place.caller
        if place and place.file in self.paths:
            return f"{self.paths[place.file].name}:{place.line}"
        return (
            f"{name}:{instruction.line}"
            if self.kernel.source.form == "ptx"
            else f"{name} (PTX line {instruction.line})"
        )
