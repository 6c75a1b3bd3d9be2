"""A block's sixteen barriers. A warp arrives when all its live lanes have; threads that have exited do not count."""

from kerncheck.emulator.native.memory import each, fill, lowest, population
from kerncheck.emulator.runtime.clusters import leave
from kerncheck.emulator.runtime.copies import await_copies
from kerncheck.emulator.runtime.order import join, tick
from kerncheck.emulator.runtime.paths import park, resume, waiting
from kerncheck.emulator.runtime.state import (
    ALL_LANES,
    BARRIERS,
    NO_ONE_BARRIER,
    Barrier,
    Block,
    Control,
    Misuse,
    Path,
    Status,
    Step,
    Wait,
    Warp,
)
from kerncheck.emulator.runtime.support import misuse, stop, warp_of


def diverge(warp: Warp, path: Path, other_warp: Warp, other: Path) -> None:
    """Stops the launch: these two paths wait, each for the other."""
    event = stop(Status.DIVERGED, warp, path.step, lowest(path.lanes))
    event.other_step = other.step.index
    event.other_thread = other_warp.index * 32 + lowest(other.lanes)


def _open(block: Block, barrier: Barrier) -> None:
    machine = block.machine
    block.cluster.idle = 0
    everyone = barrier.waiting == block.live
    if everyone:
        block.synced = tick(machine)
    for index in each(barrier.waiting):
        warp = warp_of(block, index)
        if everyone:
            warp.released = barrier.released
            warp.acquired = barrier.acquired
            warp.seen = barrier.seen
        else:
            warp.released = join(machine, warp.released, barrier.released)
            warp.acquired = join(machine, warp.acquired, barrier.acquired)
            warp.seen = join(machine, warp.seen, barrier.seen)
            for other in range(32):
                warp.warp_clocks[other] = max(warp.warp_clocks[other], barrier.clocks[other])
        warp.tally = barrier.tally
        warp.voters = barrier.voters
        warp.blocked = 0
        resume(warp, Wait.BARRIER, ALL_LANES)
    if barrier.counted:  # the next warps to use it may be others, which these do not order
        fill(barrier.clocks.at, 0, 8 * 32)
    barrier.counted = barrier.arrivals = barrier.arrived = barrier.waiting = barrier.tally = barrier.voters = 0
    barrier.released = barrier.acquired = barrier.seen = 0


def _open_if_complete(block: Block, barrier: Barrier) -> None:
    if 32 * barrier.arrivals >= barrier.expected or (barrier.waiting and barrier.waiting == block.live):
        _open(block, barrier)


def reach(warp: Warp, step: Step, lanes: int) -> None:
    """Sets lanes aside at a barrier, until the rest of their warp has come."""
    if not lanes:
        return
    if warp.request == NO_ONE_BARRIER or (warp.request != warp.barrier and waiting(warp, Wait.BARRIER)):
        misuse(Misuse.BARRIER_LANES, warp, step, lowest(lanes), 0)
    warp.barrier = warp.request
    park(warp, step, lanes, Wait.BARRIER)


def _check_operands(warp: Warp, number: int, count: int) -> None:
    """Stops the launch unless the barrier exists and can open."""
    path = warp.paths[0]
    lane = lowest(path.lanes)
    if number >= BARRIERS:
        misuse(Misuse.BARRIER_NUMBER, warp, path.step, lane, number)
    elif count % 32 or (not count and path.step.control == Control.ARRIVE):
        misuse(Misuse.BARRIER_COUNT, warp, path.step, lane, count)
    elif count > 32 * warp.machine.warp_count:
        misuse(Misuse.BARRIER_TOO_LARGE, warp, path.step, lane, count)


def _disagree(cause: int, warp: Warp, barrier: Barrier, value: int) -> None:
    event = misuse(cause, warp, warp.paths[0].step, lowest(warp.paths[0].lanes), value)
    event.other_step = barrier.step.index
    event.other_thread = barrier.thread


def _check_company(warp: Warp, barrier: Barrier, expected: int, is_plain: bool) -> None:
    """Stops the launch unless the warp uses the barrier as those do that have arrived."""
    path = warp.paths[0]
    is_aligned = 0
    for index in range(warp.path_count):
        is_aligned |= warp.paths[index].step.target
    repeats = barrier.arrived >> warp.index & 1 and path.step.control == Control.ARRIVE
    # The threads of `__syncthreads` must all be at the same one. Warps may meet at a named barrier from anywhere, and
    # without `.aligned` so may lanes.
    if is_aligned and warp.path_count > 1:
        diverge(warp, path, warp, warp.paths[1])
    elif not barrier.arrivals:
        return
    elif is_plain and (is_aligned or barrier.step.target) and barrier.waiting and barrier.step.at != path.step.at:
        first = warp_of(warp.block, lowest(barrier.waiting))
        diverge(first, first.paths[0], warp, path)
    elif expected != barrier.expected:
        _disagree(Misuse.BARRIER_COUNTS_DIFFER, warp, barrier, expected)
    elif (path.step.helper != 0) != (barrier.step.helper != 0):  # only a reduction has a helper
        _disagree(Misuse.BARRIER_REDUCTION, warp, barrier, 0)
    elif repeats and not barrier.waiting and 32 * (barrier.arrivals + 1) >= expected:
        misuse(Misuse.BARRIER_OVERRUN, warp, path.step, lowest(path.lanes), 0)


def arrive(warp: Warp) -> None:
    """Counts a warp whose live lanes all wait at a barrier, and opens the barrier if it is complete."""
    block = warp.block
    machine = warp.machine
    path = warp.paths[0]
    number = warp.barrier & 0xFFFFFFFF
    count = warp.barrier >> 32
    _check_operands(warp, number, count)
    if machine.status:
        return
    barrier = block.barriers[number]
    expected = count if count else 32 * machine.warp_count
    _check_company(warp, barrier, expected, not number and not count)
    if machine.status:
        return
    if count:
        barrier.counted = 1
        for other in range(32):
            barrier.clocks[other] = max(barrier.clocks[other], warp.warp_clocks[other])
        barrier.clocks[warp.index] = tick(machine)
    barrier.step = path.step
    barrier.thread = warp.index * 32 + lowest(path.lanes)
    barrier.expected = expected
    barrier.arrivals += 1
    barrier.arrived |= 1 << warp.index
    barrier.tally += population(warp.votes & warp.live)
    barrier.voters += population(warp.live)
    if warp.released | warp.acquired | warp.seen:
        barrier.released = join(machine, barrier.released, warp.released)
        barrier.acquired = join(machine, barrier.acquired, warp.acquired)
        barrier.seen = join(machine, barrier.seen, warp.seen)
    if path.step.control == Control.ARRIVE:
        resume(warp, Wait.BARRIER, ALL_LANES)
    else:
        barrier.waiting |= 1 << warp.index
        warp.blocked = 1
    _open_if_complete(block, barrier)


def retire(warp: Warp) -> None:
    """Removes a warp whose last lane has exited, and opens any barrier that waited only for it."""
    block = warp.block
    block.live &= ~(1 << warp.index)
    for index in range(BARRIERS):
        barrier = block.barriers[index]
        if barrier.waiting:
            _open_if_complete(block, barrier)
    if warp.released and block.live:  # the next barrier hands on what it fenced
        block.barriers[0].released = join(warp.machine, block.barriers[0].released, warp.released)
    if not block.live:
        leave(warp)
        # An exit is no wait, but the next block must not find these copies in its memory.
        for index in range(warp.machine.warp_count):
            if warp_of(block, index).copy_count:
                await_copies(warp_of(block, index), ALL_LANES, -1)


def deadlock(block: Block) -> None:
    """Stops the launch when every live warp waits at a barrier, and not all at the same one."""
    first = warp_of(block, lowest(block.live))
    other = first
    for index in each(block.live):
        if warp_of(block, index).barrier != first.barrier:
            other = warp_of(block, index)
    diverge(first, first.paths[0], other, other.paths[0])
