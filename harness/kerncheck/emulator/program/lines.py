"""Finds the user's source lines behind an instruction."""

from pathlib import PurePath

from kerncheck.compile.kernel import Kernel
from kerncheck.emulator.program.coverage import TOOLKIT_FOLDERS
from kerncheck.emulator.ptx.syntax import Instruction

_MAX_CALLERS = 3


class Lines:
    def __init__(self, kernel: Kernel, files: dict[int, str]) -> None:
        self.kernel = kernel
        self.paths = {number: PurePath(path) for number, path in files.items()}
        names = {file.name for file in kernel.files}
        self.own = {number for number, path in self.paths.items() if path.name in names}
        if not self.own:  # PTX that was built elsewhere
            self.own = {number for number, path in self.paths.items() if not TOOLKIT_FOLDERS & set(path.parts)}

    def of(self, instruction: Instruction | None) -> str:
        """The instruction's `file:line`, at the innermost call that is not in a library's header."""
        name = self.kernel.source.path.name
        if instruction is None:
            return name
        place = instruction.place
        while place and place.caller and not (place.file in self.own and place.line):
            place = place.caller
        if place and place.file in self.paths:
            return f"{self.paths[place.file].name}:{place.line}"
        is_ptx = self.kernel.source.form == "ptx"
        return f"{name}:{instruction.line}" if is_ptx else f"{name} (PTX line {instruction.line})"

    def callers(self, instruction: Instruction) -> list[str]:
        """The outermost few of the lines through which the instruction is reached, ending with the kernel's own."""
        lines, place = [], instruction.place
        while place:
            lines += [f"{self.paths[place.file].name}:{place.line}"] if place.line and place.file in self.paths else []
            place = place.caller
        own = self.of(instruction)
        return lines[lines.index(own) + 1 :][-_MAX_CALLERS:] if own in lines else []
