"""Packs registers whose lives do not overlap into one place, so that a block's warps fit in the CPU's cache."""

import heapq
from collections import defaultdict
from dataclasses import dataclass

from kerncheck.emulator.native.memory import sizeof
from kerncheck.emulator.program.names import rounded_up
from kerncheck.emulator.program.ops import BasicBlock, Op, Register
from kerncheck.emulator.runtime.state import Warp


@dataclass(frozen=True)
class Allocation:
    offsets: dict[int, int]  # from the start of the warp, by register number
    warp_size: int
    apart_end: int


def live_in(blocks: list[BasicBlock]) -> dict[BasicBlock, set[int]]:
    live: dict[BasicBlock, set[int]] = {block: set() for block in blocks}
    killed: dict[BasicBlock, set[int]] = {block: set() for block in blocks}
    for block in blocks:
        for op in block.ops:
            live[block].update(register.number for register in op.reads if register.number not in killed[block])
            if not op.guard:
                killed[block].update(register.number for register in op.writes)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            before = len(live[block])
            for successor in block.successors:
                live[block] |= live[successor] - killed[block]
            changed |= len(live[block]) != before
    return live


def allocate(blocks: list[BasicBlock], apart: set[int]) -> Allocation:
    """Gives each register a place in the warp. Those in `apart` come first, and share no place with the rest.

    Also poisons, at the entry, each register that some path reads before it is set.
    """
    live = live_in(blocks)
    entry = blocks[0]
    widths = {each.number: each.bits for block in blocks for op in block.ops for each in (*op.reads, *op.writes)}
    source = entry.ops[0].source
    entry.ops[:0] = [Op("poison", (Register(number, widths[number]),), source) for number in sorted(live[entry])]
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    position = 0
    for block in blocks:
        for number in live[block]:
            first.setdefault(number, position)
        for op in block.ops:
            position += 1
            for register in (*op.reads, *op.writes):
                first.setdefault(register.number, position)
                last[register.number] = position
        for successor in block.successors:
            last.update(dict.fromkeys(live[successor], position))
    offsets: dict[int, int] = {}
    lives = {number: (first[number], last[number], widths[number]) for number in first}
    apart_end = _pack({number: lives[number] for number in lives.keys() & apart}, sizeof(Warp), offsets)
    size = _pack({number: lives[number] for number in lives.keys() - apart}, apart_end, offsets)
    return Allocation(offsets, size, apart_end)


def _pack(lives: dict[int, tuple[int, int, int]], start: int, offsets: dict[int, int]) -> int:
    """Adds to `offsets`, and returns where the registers end."""
    # Lanes are at different steps, so only registers of one width can share a place without touching each other.
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    end = rounded_up(start, 64)
    for number in sorted(lives, key=lambda number: (-lives[number][2], lives[number], number)):
        first, last, bits = lives[number]
        places = taken[bits]
        if places and places[0][0] < first:
            offsets[number] = heapq.heappop(places)[1]
        else:
            offsets[number] = end
            end += 4 * bits
        heapq.heappush(places, (last, offsets[number]))
    return rounded_up(end, 64)
