"""Orders the basic blocks, and recognises the loops and loads through which threads wait for each other.

The scheduler always runs the lanes that are furthest behind. So each block must come after those that lead to it, and a
loop's blocks must stand together, before all that follows the loop.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kerncheck.emulator.program.ops import BasicBlock, Op, Uses
from kerncheck.emulator.runtime.state import Access, Control, Strength


@dataclass(frozen=True)
class Flow:
    blocks: list[BasicBlock]
    loops: list[list[BasicBlock]]  # each with its head first, and with the loops inside it


def _reachable(entry: BasicBlock) -> list[BasicBlock]:
    found, seen = [entry], {entry}
    for block in found:
        fresh = [successor for successor in dict.fromkeys(block.successors) if successor not in seen]
        seen.update(fresh)
        found += fresh
    return found


def _merge_chains(entry: BasicBlock) -> None:
    blocks = _reachable(entry)
    entrances = Counter(successor for block in blocks for successor in block.successors)
    merged = set()
    for block in blocks:
        while block not in merged and len(block.successors) == 1 and entrances[only := block.successors[0]] == 1:
            block.ops[-1:], block.successors = only.ops, only.successors
            merged.add(only)


def _components(roots: list[BasicBlock], inside: set[BasicBlock]) -> Iterator[list[BasicBlock]]:
    """Yields the strongly connected components (Tarjan), last first. Each starts with the block that was entered."""
    number: dict[BasicBlock, int] = {}
    low: dict[BasicBlock, int] = {}
    open_blocks: list[BasicBlock] = []
    path: list[tuple[BasicBlock | None, Iterator[BasicBlock]]] = [(None, iter(roots))]
    while path:
        block, successors = path[-1]
        child = next((each for each in successors if each in inside and each not in number), None)
        if child:
            number[child] = low[child] = len(open_blocks)
            open_blocks.append(child)
            path.append((child, iter(child.successors)))
            continue
        path.pop()
        if block:
            low[block] = min([low[block], *(low[each] for each in block.successors if each in low)])
            if low[block] == number[block]:
                component = open_blocks[number[block] :]
                del open_blocks[number[block] :]
                for member in component:
                    del low[member]
                yield component


def arrange(entry: BasicBlock) -> Flow:
    _merge_chains(entry)
    flow = Flow([], [])
    pending = list(_components([entry], set(_reachable(entry))))
    while pending:
        head, *body = component = pending.pop()
        flow.blocks.append(head)
        if body or head in head.successors:
            flow.loops.append(component)
            pending += _components(head.successors, set(body))
    return flow


def is_used(op: Op, uses: Uses) -> bool:
    return any(register.number in uses.readers for register in op.writes)


def waiting_branches(flow: Flow, uses: Uses) -> set[Op]:
    """The branches back to the head of each loop in which another thread's work might be seen."""
    found = set()
    for loop in flow.loops:
        ops = [op for block in loop for op in block.ops]
        # A sleep or a fence beside an mbarrier's wait belongs to that wait, which no other cluster can end.
        stalls = any(op.traits.phased and op.traits.access == Access.READ for op in ops)
        if any(op.traits.may_wait and (is_used(op, uses) if op.traits.access else not stalls) for op in ops):
            found |= {block.ops[-1] for block in loop if loop[0] in block.successors}
    return found


def exchanged_reads(uses: Uses) -> dict[Op, int]:
    """The reads from which a value for a shuffle or vote is computed, each with the step of the first such one."""
    found: dict[Op, int] = {}
    seen: set[Op] = set()
    for step, meeting in enumerate(uses.ops):
        pending = [meeting] if meeting.traits.control == Control.MEET else []
        while pending:
            fresh = {op for register in pending.pop().reads for op in uses.setters.get(register.number, ())} - seen
            seen |= fresh
            pending += fresh
            found |= {op: step for op in fresh if op.traits.access == Access.READ}
    return found


def steering_registers(flow: Flow, uses: Uses) -> set[int] | None:
    """The registers that decide the branches, or None if a branch in some loop depends on memory too."""
    looped = {op for loop in flow.loops for block in loop for op in block.ops}
    pending = [guard.number for block in flow.blocks if (guard := block.ops[-1].guard)]
    found = set(pending)
    while pending:
        for op in uses.setters.get(pending.pop(), ()):
            if op in looped and (op.traits.access or op.name in ("addc", "subc", "madc")):  # these read the carry flag
                return None
            fresh = {register.number for register in op.reads} - found
            found |= fresh
            pending += fresh
    return found


def loads_as_good_as_atomic(flow: Flow, uses: Uses) -> set[Op]:
    """Finds the two kinds of load that may meet other threads' writes, since either value is right for them.

    One is a volatile load that a loop repeats until it sees a flag. The other is the first guess of a compare-and-swap.
    """
    polls: set[Op] = set()
    for loop in flow.loops:
        inside = {op for block in loop for op in block.ops if op.traits.strength == Strength.VOLATILE}
        for block in loop if inside else ():
            if not set(block.successors) <= set(loop):
                polls |= inside & uses.loads_behind(block.ops[-1].guard)
    places = {op.source.place for op in polls} - {None}  # the compiler may have peeled off a loop's first turn
    found = polls | {op for op in uses.ops if op.source.place in places and op.traits.strength == Strength.VOLATILE}
    for op in uses.ops:
        if op.traits.compared is not None and (guesses := uses.loads_behind(op.leaves[op.traits.compared])) >= {op}:
            found |= guesses
    return {op for op in found if op.traits.access == Access.READ}
