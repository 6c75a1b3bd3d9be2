"""A block's sixteen barriers. A warp arrives when all its live lanes have; threads that have exited do not count."""

from kerncheck.emulator.native.memory import each, lowest, population, view
from kerncheck.emulator.runtime.order import join, tick
from kerncheck.emulator.runtime.paths import resume
from kerncheck.emulator.runtime.state import (
    ALL_LANES,
    BARRIERS,
    Barrier,
    Block,
    Control,
    Path,
    Status,
    Wait,
    Warp,
)
from kerncheck.emulator.runtime.support import stop


def warp_of(block: Block, index: int) -> Warp:
    return view(Warp, block.warps[index])


def diverge(warp: Warp, path: Path, other_warp: Warp, other: Path) -> None:
    """Stops the launch: these two paths wait, each for the other."""
    event = stop(Status.DIVERGED, warp, path.step, lowest(path.lanes))
    event.other_step = other.step.index
    event.other_thread = other_warp.index * 32 + lowest(other.lanes)


def _open(block: Block, barrier: Barrier) -> None:
    machine = block.machine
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
    barrier.arrived = barrier.waiting = barrier.tally = barrier.voters = 0
    barrier.released = barrier.acquired = barrier.seen = 0


def _open_if_complete(block: Block, barrier: Barrier) -> None:
    counted = barrier.expected and 32 * population(barrier.arrived) >= barrier.expected
    if counted or (barrier.waiting and barrier.waiting == block.live):
        _open(block, barrier)


def arrive(warp: Warp) -> None:
    """Counts a warp whose live lanes all wait at a barrier, and opens the barrier if it is complete."""
    block = warp.block
    machine = warp.machine
    path = warp.paths[0]
    barrier = block.barriers[warp.barrier & BARRIERS - 1]
    # The threads of `__syncthreads` must all be at the same one. Named barriers are made for meeting from anywhere.
    if not warp.barrier and not warp.expected:
        if warp.path_count > 1:
            diverge(warp, path, warp, warp.paths[1])
            return
        if barrier.waiting and barrier.step.at != path.step.at:
            first = warp_of(block, lowest(barrier.waiting))
            diverge(first, first.paths[0], warp, path)
            return
    if warp.expected:
        for other in range(32):
            barrier.clocks[other] = max(barrier.clocks[other], warp.warp_clocks[other])
        barrier.clocks[warp.index] = tick(machine)
    barrier.step = path.step
    barrier.expected = warp.expected
    barrier.arrived |= 1 << warp.index
    barrier.tally += population(warp.votes & warp.live)
    barrier.voters += population(warp.live)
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


def deadlock(block: Block) -> None:
    """Stops the launch when every live warp waits at a barrier, and not all at the same one."""
    first = warp_of(block, lowest(block.live))
    other = first
    for index in each(block.live):
        if warp_of(block, index).barrier != first.barrier:
            other = warp_of(block, index)
    diverge(first, first.paths[0], other, other.paths[0])
