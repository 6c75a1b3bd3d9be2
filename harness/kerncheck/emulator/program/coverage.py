"""Which source a kernel's basic blocks come from, and so which of it a launch has reached."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from kerncheck.compile.kernel import Kernel
from kerncheck.emulator.program.assemble import COLUMNS, Steps
from kerncheck.emulator.program.ops import Op, Uses
from kerncheck.launch import Build, Reach, Way

TOOLKIT_FOLDERS = frozenset({"cccl", "cub", "thrust", "crt", "cooperative_groups", "targets", "nvidia"})

_WEIGHTLESS = frozenset({"mov", "argument", "cvta", "exit"})
_FLOATING = re.compile(r"\.b?f\d")
_COMPARED_THROUGH = 4  # ops between a constant and the branch that it decides
_LARGEST_CONSTANT = 2**31

_Place = tuple[int, int, int]  # the number of a file, a line and a column


class BlockMap:
    """Turns the ways in which a kernel's branches went into its blocks and places."""

    def __init__(self, kernel: Kernel, steps: Steps, uses: Uses) -> None:
        files = _own_files(kernel, steps.files)
        if by_ptx_line := kernel.source.form == "ptx" and not steps.files:
            files = {0: kernel.source.path}
        ends = steps.ends.tolist()
        starts = [0, *(end + 1 for end in ends[:-1])]
        block_at = {start: block for block, start in enumerate(starts)}
        targets = steps.table[steps.ends][:, [COLUMNS["target"], COLUMNS["otherwise"]]].tolist()
        self._successors = [[block_at.get(step, 0) for step in pair] for pair in targets]
        lines: defaultdict[Path, set[int]] = defaultdict(set)
        witnesses: dict[_Place, tuple[int, set[int]]] = {}  # the weight of its weightiest ops, and their blocks
        calls: set[_Place] = set()  # of functions of the user's that were inlined
        for block, (start, end) in enumerate(zip(starts, ends, strict=True)):
            for op in uses.ops[start : end + 1]:
                weight, found = _weight(op), [(0, op.source.line, 0)] if by_ptx_line else _places_of(op, files)
                for depth, (file, line, column) in enumerate(found):
                    lines[files[file]].add(line)
                    place = file, line, 2 * column + (op.name == "bra")  # a branch apart from what it guards
                    calls.update([place] if depth else ())
                    if weight > witnesses.get(place, (0,))[0]:
                        witnesses[place] = weight, set()
                    if weight and weight == witnesses[place][0]:
                        witnesses[place][1].add(block)
        self._index(witnesses, calls, len(ends))
        compared = {block: _constants_behind(uses.ops[end], uses) for block, end in enumerate(ends)}
        own = (file for op in uses.ops for file, _, _ in _places_of(op, files)[-1:])
        self._build = Build(
            name=kernel.name,
            digest=hashlib.sha256(f"{kernel.symbol}\0{kernel.ptx}".encode(errors="replace")).hexdigest()[:16],
            file=files.get(next(own, 0)),
            blocks=len(ends),
            places=tuple((files[file], line, column) for file, line, column in witnesses),
            lines={file: tuple(numbers) for file, numbers in lines.items()},
            constants={block: numbers for block, numbers in compared.items() if numbers},
        )

    def _index(self, witnesses: Mapping[_Place, tuple[int, set[int]]], calls: set[_Place], blocks: int) -> None:
        """Makes sets of places, with a bit for each."""
        self._of_blocks = [0] * blocks
        self._of_lines: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._whole_numbers = self._statements = effects = 0
        for index, (place, (weight, holders)) in enumerate(witnesses.items()):
            bit, (file, line, part) = 1 << index, place
            for block in holders:
                self._of_blocks[block] |= bit
            self._of_lines[file, line] |= bit
            self._whole_numbers |= bit if weight == 1 else 0
            if weight > 1 and not part % 2:
                effects |= bit
                self._statements |= 0 if place in calls else bit
        self._idle = sum(own for own in self._of_lines.values() if not own & effects)  # of lines with no effect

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
            places |= self._of_blocks[block]
        return Reach(self._build, ways, sum(1 << block for block in entered), self._with_copies(places))

    def _with_copies(self, places: int) -> int:
        """Adds the places with no effect that only an unreached copy of reached code has.

        A compiler copies a loop for each value of a flag, and gives a copy's address arithmetic to any line nearby.
        """
        ran = places & self._statements
        for own in self._of_blocks:
            places |= own & self._idle if own & ran else 0
        for own in self._of_lines.values():
            places |= own & self._whole_numbers if own & places else 0
        return places


def _weight(op: Op) -> int:
    """How well running the op shows that its place was reached. Only a place's weightiest ops count.

    A compiler moves work out of a branch and keeps its line: often an address, sometimes a load, never a store.
    """
    if op.source.is_stray or op.name in _WEIGHTLESS or (op.name == "bra" and not op.guard):
        return 0
    if not op.writes:
        return 4
    return 3 if op.traits.access or op.traits.control else 2 if _FLOATING.search(op.opcode) else 1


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
