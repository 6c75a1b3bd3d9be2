"""Which of a kernel's pointer arguments each address can come from.

An access must stay in the buffers of those arguments, so one that jumps into another is still out of bounds. Also,
a buffer that no store can reach needs no record of its readers.
"""

from collections.abc import Callable
from typing import TypeVar

from kerncheck.emulator.program.ops import Leaf, Op, Register, Uses

T = TypeVar("T")
Origins = frozenset[int]  # offsets in the kernel's parameters
_NONE: Origins = frozenset()
_SMALL = range(1 << 16)  # an `and` with a mask this small leaves no pointer


def _solve(ops: list[Op], uses: Uses, known: dict[int, T], grow: Callable[[Op, Register], T]) -> None:
    pending = dict.fromkeys(reversed(ops))
    while pending:
        op, _ = pending.popitem()
        for register in op.writes:
            if register.bits == 64 and (value := grow(op, register)) != known.get(register.number):
                known[register.number] = value
                pending.update(dict.fromkeys(uses.readers.get(register.number, ())))


def trace(uses: Uses, pointers: Origins) -> dict[Op, Origins]:
    """For each access whose address surely comes from the arguments at `pointers`, the ones that it may come from."""
    sources: dict[int, Origins] = {}
    loose: dict[int, bool] = {}  # it may hold a pointer from somewhere else

    def of(leaf: Leaf) -> Origins:
        return sources.get(leaf.number, _NONE) if isinstance(leaf, Register) else _NONE

    def is_loose(leaf: Leaf) -> bool:
        return loose.get(leaf.number, False) or not of(leaf) if isinstance(leaf, Register) else leaf != 0

    def derived(op: Op, register: Register) -> Origins:
        if op.name == "argument":
            offset = op.leaves[-1]
            assert isinstance(offset, int)
            return pointers & {offset + 8 * op.leaves.index(register)}
        if op.traits.access or (op.name == "and" and isinstance(op.leaves[2], int) and op.leaves[2] in _SMALL):
            return _NONE
        return _NONE.union(*map(of, op.reads))

    def loosened(op: Op, register: Register) -> bool:
        inputs = op.leaves[1:]
        if op.name == "argument":
            return not derived(op, register)
        if op.name in ("mov", "cvta", "selp"):
            return any(map(is_loose, inputs[:2]))
        moved = [leaf for leaf in inputs if of(leaf)]
        base = {"add": inputs, "and": inputs, "or": inputs, "sub": inputs[:1], "mad": inputs[2:]}.get(op.name, [])
        return len(moved) != 1 or moved[0] not in base or is_loose(moved[0]) or not derived(op, register)

    _solve(uses.ops, uses, sources, lambda op, register: of(register) | derived(op, register))
    _solve(uses.ops, uses, loose, lambda op, register: loose.get(register.number, False) or loosened(op, register))
    bases = {op: op.leaves[op.traits.base] for op in uses.ops if op.traits.base is not None}
    return {op: of(base) for op, base in bases.items() if of(base) and not is_loose(base)}
