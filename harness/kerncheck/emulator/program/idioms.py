"""Recognises the loads and loops through which threads wait for each other, and what decides a loop's end."""

from kerncheck.emulator.program.flow import Flow
from kerncheck.emulator.program.ops import Op, Uses
from kerncheck.emulator.runtime.state import Access, Control, Strength


def is_used(op: Op, uses: Uses) -> bool:
    return any(register.number in uses.readers for register in op.writes)


def waiting_branches(flow: Flow, uses: Uses) -> set[Op]:
    """The branches back to the head of each loop in which another thread's work might be seen."""
    found = set()
    for loop in flow.loops:
        if any(
            op.traits.may_wait and (not op.traits.access or is_used(op, uses)) for block in loop for op in block.ops
        ):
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
    """The registers that alone decide which way the branches go. None if, in some loop, memory has a say too."""
    looped = {op for loop in flow.loops for block in loop for op in block.ops}
    pending = [guard.number for block in flow.blocks if (guard := block.ops[-1].guard)]
    found = set(pending)
    while pending:
        for op in uses.setters.get(pending.pop(), ()):
            if op in looped and (op.traits.access or op.name in ("addc", "subc", "madc")):  # or the carry flag has
                return None
            fresh = {register.number for register in op.reads} - found
            found |= fresh
            pending += fresh
    return found


def loads_as_good_as_atomic(flow: Flow, uses: Uses) -> set[Op]:
    """Two kinds of load are meant to meet other threads' writes, and are right whichever value they get.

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
