"""Which source a kernel's basic blocks come from, and so which of it a launch has reached."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from kerncheck.compile.kernel import Kernel
from kerncheck.emulator.program.assemble import COLUMNS, StepProgram
from kerncheck.emulator.program.ops import Op, Uses
from kerncheck.launch import Build, Reach, Way

TOOLKIT_FOLDERS = frozenset({"cccl", "cub", "thrust", "crt", "cooperative_groups", "targets", "nvidia"})

# Compilers move these out of their branch and keep their line, so running one does not show that the line was reached.
_MOVED = frozenset({"mov", "argument", "cvta", "exit"})
_COMPARED_THROUGH = 4  # ops between a constant and the branch that it decides
_LARGEST_CONSTANT = 2**31

_Place = tuple[int, int, int]  # the number of a file, a line and a column


class BlockMap:
    """Turns the ways in which a kernel's branches went into its blocks and places."""

    def __init__(self, kernel: Kernel, program: StepProgram) -> None:
        files = _own_files(kernel, program.files)
        if by_ptx_line := kernel.source.form == "ptx" and not program.files:
            files = {0: kernel.source.path}
        ends = program.ends.tolist()
        starts = [0, *(end + 1 for end in ends[:-1])]
        block_at = {start: block for block, start in enumerate(starts)}
        targets = program.table[program.ends][:, [COLUMNS["target"], COLUMNS["otherwise"]]].tolist()
        self._successors = [[block_at.get(step, 0) for step in steps] for steps in targets]
        places: dict[_Place, int] = {}
        lines: defaultdict[Path, set[int]] = defaultdict(set)
        self._places: list[int] = []  # of each block, a bit for each
        for start, end in zip(starts, ends, strict=True):
            mask = 0
            for op in program.ops[start : end + 1]:
                counts = not (op.source.is_stray or op.name in _MOVED or (op.name == "bra" and not op.guard))
                for place in [(0, op.source.line, 0)] if by_ptx_line else _places_of(op, files):
                    lines[files[place[0]]].add(place[1])
                    mask |= 1 << places.setdefault(place, len(places)) if counts else 0
            self._places.append(mask)
        compared = {block: _constants_behind(program.ops[end], program.uses) for block, end in enumerate(ends)}
        own = (file for op in program.ops for file, _, _ in _places_of(op, files)[-1:])
        self._build = Build(
            name=kernel.name,
            digest=hashlib.sha256(f"{kernel.symbol}\0{kernel.ptx}".encode(errors="replace")).hexdigest()[:16],
            file=files.get(next(own, 0)),
            blocks=len(ends),
            places=tuple((files[file], line, column) for file, line, column in places),
            lines={file: tuple(numbers) for file, numbers in lines.items()},
            constants={block: numbers for block, numbers in compared.items() if numbers},
        )

    def reach(self, ways: int) -> Reach:
        entered = {0}
        for went, (target, otherwise) in zip(
            ways.to_bytes(self._build.blocks, "little"), self._successors, strict=True
        ):
            if went & (Way.TARGET | Way.PARTED):
                entered.add(target)
            if went & (Way.OTHERWISE | Way.PARTED):
                entered.add(otherwise)
        places = 0
        for block in entered:
            places |= self._places[block]
        return Reach(self._build, ways, sum(1 << block for block in entered), places)


def _own_files(kernel: Kernel, named: Mapping[int, str]) -> dict[int, Path]:
    """The user's files among those that the PTX names. It may have been compiled in another folder."""
    paths, own = {number: PurePath(path) for number, path in named.items()}, {}
    for number, path in paths.items():
        namesakes = sorted(file for file in kernel.files if file.name == path.name)
        if namesakes and (Path(path) in namesakes or not _is_of_a_library(path)):
            own[number] = max(namesakes, key=lambda file: _common_ending(file, path))
    return own or {number: Path(path) for number, path in paths.items() if not _is_of_a_library(path)}


def _is_of_a_library(path: PurePath) -> bool:
    return bool(TOOLKIT_FOLDERS & set(path.parts)) or "/torch/include/" in str(path) or path.is_relative_to("/usr")


def _common_ending(one: PurePath, other: PurePath) -> int:
    return sum(one.parts[-count:] == other.parts[-count:] for count in range(1, len(one.parts) + 1))


def _places_of(op: Op, files: Mapping[int, Path]) -> list[_Place]:
    """The op's place and those of the calls through which it was inlined, as far as they are in `files`."""
    found, place = [], op.source.place
    while place:
        if place.line and place.file in files:
            found.append(place[:3])
        place = place.caller
    return found


def _constants_behind(branch: Op, uses: Uses) -> tuple[int, ...]:
    """The whole numbers from which a branch's condition is computed."""

    def behind(op: Op, depth: int) -> Iterator[int]:
        yield from (abs(leaf) for leaf in op.leaves if isinstance(leaf, int) and 1 < abs(leaf) < _LARGEST_CONSTANT)
        for register in op.reads if depth else ():
            setters = uses.setters.get(register.number, ())
            if len(setters) == 1 and not setters[0].traits.access and setters[0].name != "argument":
                yield from behind(setters[0], depth - 1)

    return tuple(dict.fromkeys(behind(branch, _COMPARED_THROUGH)))
