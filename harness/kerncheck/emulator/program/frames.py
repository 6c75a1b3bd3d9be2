"""Tells a function's local arrays apart, so that each has its own bounds.

The compiler merges them into one variable, the depot. It takes each one's address with an `add.u64` to `%SPL`, or to
`%SP` for a generic address. All other arithmetic on addresses is `add.s64`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kerncheck.emulator.ptx.syntax import Instruction, Name, Scope, Variable

MAX_ARRAYS = 32  # with more, they share their bounds: windows are few


class LocalArray(NamedTuple):
    depot: str
    start: int
    end: int | None
    generic: bool


def _starts(scope: Scope) -> Iterator[tuple[Instruction, str, int]]:
    for statement in scope.statements:
        match statement:
            case Scope():
                yield from _starts(statement)
            case Instruction("add.u64", (_, Name("%SP" | "%SPL" as base), int(start))):
                yield statement, base, start


def local_arrays(body: Scope) -> dict[Instruction, LocalArray]:
    """The instructions that take the address of one of several arrays."""
    depots = [each for each in body.statements if isinstance(each, Variable) and each.name.startswith("__local_depot")]
    found = list(_starts(body)) if len(depots) == 1 else []
    starts = sorted({start for _, _, start in found})
    if not 1 < len(starts) <= MAX_ARRAYS or starts[0] < 0 or starts[-1] >= depots[0].size:
        return {}
    ends = dict(zip(starts, [*starts[1:], None], strict=True))
    return {each: LocalArray(depots[0].name, start, ends[start], base == "%SP") for each, base, start in found}
