"""One small change to a file, and how some are chosen from many."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

Line = tuple[str, int]  # a file's name without its folder, as PTX from any compiler has it, and a line of it


class Operator(StrEnum):
    DROP_BARRIER = "drop-barrier"
    DROP_STORE = "drop-store"
    DROP_STATEMENT = "drop-statement"
    DROP_GUARD = "drop-guard"
    MOVE_BOUND = "move-bound"
    NARROW_ACCUMULATOR = "narrow-accumulator"
    SWAP_OPERATOR = "swap-operator"
    CHANGE_CONSTANT = "change-constant"


@dataclass(frozen=True, eq=False)
class Declaration:
    """A function, type, variable or macro outside any other. With no `names`, any kernel may use it."""

    file: Path
    names: frozenset[str]
    words: frozenset[str]  # every name in it


@dataclass(frozen=True)
class Replacement:
    """Replaces the characters from `start` up to `end`. `preamble` goes before the file's first line."""

    operator: Operator
    start: int
    end: int
    replacement: str
    preamble: str = ""


@dataclass(frozen=True, eq=False)
class Mutant:
    text: str  # of the whole file, unchanged
    change: Replacement
    owner: Declaration
    statement: frozenset[Line] = frozenset()  # the lines to which the compiler ascribes the changed code
    block: frozenset[Line] = frozenset()  # and those that are compiled whenever it is

    @property
    def file(self) -> Path:
        return self.owner.file

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.change.start) + 1

    @property
    def column(self) -> int:
        return len(self._margins[0]) + 1

    @property
    def before(self) -> str:
        """The lines that change, as one."""
        return _one_line(self.text[self.change.start : self.change.end].join(self._margins))

    @property
    def after(self) -> str:
        return _one_line(self.change.replacement.join(self._margins))

    def mutated(self) -> str:
        """The file's text with the change in it. Every line keeps its number."""
        change = self.change
        breaks = re.findall(r"\\?\n", self.text[change.start : change.end])[change.replacement.count("\n") :]
        opening = f"{change.preamble}\n#line 1\n" if change.preamble else ""
        return opening + self.text[: change.start] + change.replacement + "".join(breaks) + self.text[change.end :]

    @property
    def _margins(self) -> tuple[str, str]:
        text, start, end = self.text, self.change.start, self.change.end
        stop = text.find("\n", end)
        return text[text.rfind("\n", 0, start) + 1 : start], text[end : stop if stop >= 0 else None]


def identified(mutants: Iterable[Mutant]) -> dict[str, Mutant]:
    """The mutants by id, `file:line:column:operator`, in source order. `file` is just long enough to be unique."""
    ordered = sorted(mutants, key=lambda mutant: (mutant.file, mutant.change.start, mutant.change.operator))
    files = {mutant.file for mutant in ordered}
    names = {file: _short_name(file, files - {file}) for file in files}
    return {f"{names[each.file]}:{each.line}:{each.column}:{each.change.operator}": each for each in ordered}


def is_meant(pattern: str, name: str, mutant: Mutant) -> bool:
    """Whether `pattern` is the mutant's operator, or its id up to a colon with any end of the file's path."""
    file, *rest = pattern.split(":")
    place = name.split(":")[-3:]
    parts = Path(file).parts
    same_file = bool(parts) and (mutant.file.parts[-len(parts) :] == parts or Path(file).resolve() == mutant.file)
    return pattern in (name, mutant.change.operator) or (same_file and place[: len(rest)] == rest)


def sample(mutants: Mapping[str, Mutant], count: int | None, seed: int) -> dict[str, Mutant]:
    """A uniform sample. A smaller one is part of a larger one, and edits to other lines do not change it."""
    seen: Counter[object] = Counter()

    def rank(name: str) -> bytes:
        mutant = mutants[name]
        key = (seed, mutant.file.name, mutant.before, mutant.after)
        seen[key] += 1
        return hashlib.sha256(ascii((key, seen[key])).encode()).digest()

    return {name: mutants[name] for name in sorted(mutants, key=rank)[:count]}


def _short_name(file: Path, others: set[Path]) -> str:
    def ends(depth: int) -> Sequence[tuple[str, ...]]:
        return [other.parts[-depth:] for other in others]

    depth = next(depth for depth in range(1, len(file.parts) + 1) if file.parts[-depth:] not in ends(depth))
    return str(Path(*file.parts[-depth:]))


def _one_line(text: str) -> str:
    return " ".join(text.replace("\\\n", " ").split()).removesuffix(" \\")
