"""Puts a `watch` op before each use of a register that may be a `wgmma`'s. See `runtime.accumulators`."""

from collections.abc import Iterator

from kerncheck.emulator.program.ops import BasicBlock, Op, Uses


def _watched(uses: Uses) -> dict[int, int]:
    """Numbers the accumulators, every register that one is moved into, and the registers of A."""
    pending = [register.number for op in uses.ops if op.name == "product" for register in op.writes]
    found = dict.fromkeys(pending)
    while pending:
        moves = [op for op in uses.readers.get(pending.pop(), ()) if op.name == "mov"]
        fresh = [register.number for op in moves for register in op.writes if register.number not in found]
        found |= dict.fromkeys(fresh)
        pending += fresh
    factors = [op for op in uses.ops if op.name == "factor" and not op.traits.access]
    found |= dict.fromkeys(register.number for op in factors for register in op.reads)
    return {number: tag for tag, number in enumerate(found)}


def _watches(op: Op, tags: dict[int, int]) -> Iterator[tuple[str, int, int]]:
    reads, writes = ([tags[each.number] for each in some if each.number in tags] for some in (op.reads, op.writes))
    if op.name == "product":
        shape = op.leaves[-1]
        assert isinstance(shape, int)
        yield from (("accumulate", tag, shape) for tag in writes)
    elif op.name == "mov" and reads:
        yield from (("move", tag, reads[0]) for tag in writes)
    else:
        yield from (("factor" if op.name == "factor" and not op.traits.access else "read", tag, 0) for tag in reads)
        yield from (("write", tag, 0) for tag in writes)


def watch(blocks: list[BasicBlock]) -> int:
    """Returns how many tags a warp needs."""
    if not any(op.name == "product" for block in blocks for op in block.ops):
        return 0
    tags = _watched(Uses(blocks))
    for block in blocks:
        ops, block.ops = block.ops, []
        for op in ops:
            block.ops += [
                Op(f"watch.{use}", (tag, other), op.source, op.guard) for use, tag, other in _watches(op, tags)
            ]
            block.ops.append(op)
    return len(tags)
