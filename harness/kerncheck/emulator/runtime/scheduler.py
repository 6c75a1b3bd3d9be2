"""Runs a launch: each warp up to its next barrier, each block to its end.

A block gives way only in a loop that may be waiting for another thread. More blocks are then started, up to as many as
a GPU would hold at once. `run` returns whenever Python is needed, and goes on from there when it is called again.
"""

from kerncheck.emulator.native.memory import fill, invoke, lowest, sizeof, view
from kerncheck.emulator.native.translate import rare
from kerncheck.emulator.runtime.barriers import arrive, deadlock, diverge, reach, retire, warp_of
from kerncheck.emulator.runtime.order import begin_turn, tick
from kerncheck.emulator.runtime.paths import following, meet, next_step, park, resume, waiting
from kerncheck.emulator.runtime.state import (
    ALL_LANES,
    BARRIERS,
    Block,
    Control,
    LaunchState,
    Shadow,
    Status,
    Step,
    Wait,
    Warp,
)
from kerncheck.emulator.runtime.support import allocate, stop

_SPINS_A_TURN = 64  # more than a warp's lanes need to win a compare-and-swap one by one
PATIENCE = 16  # passes over the resident blocks after which more start, even if atomics still change memory
COARSEST_CELL = 5


def _branch(warp: Warp, step: Step) -> Step:
    """Returns the step at which all active lanes go on, or null if the scheduler must choose."""
    machine = warp.machine
    taken = warp.chosen
    wait = Wait.READY
    machine.fuel -= step.cost
    if step.polls:
        warp.spins += 1
        if warp.spins >= _SPINS_A_TURN:
            wait = Wait.YIELDED
    onward = Wait.READY
    if warp.pausing:
        warp.pausing = 0
        wait = onward = Wait.YIELDED
    if machine.fuel < 0:
        stop(Status.PAUSED, warp, step, lowest(warp.active))
    elif not warp.path_count and wait == Wait.READY:
        if taken == warp.active:
            return machine.steps[step.target]
        if not taken:
            return machine.steps[step.otherwise]
    park(warp, machine.steps[step.target], taken, wait if step.target <= step.index else onward)
    others = warp.active & ~taken
    park(warp, machine.steps[step.otherwise], others, wait if step.otherwise <= step.index else onward)
    return view(Step, 0)


def _hand_over(warp: Warp, step: Step) -> None:
    """Deals with a step that is not a branch and could not go straight on."""
    chosen = warp.chosen
    if step.control == Control.EXIT:
        warp.machine.fuel -= step.cost
        warp.live &= ~chosen
        if warp.machine.fuel < 0:
            stop(Status.PAUSED, warp, step, lowest(chosen))
    elif step.control == Control.MEET:
        park(warp, step, chosen, Wait.MEETING)
    elif step.control == Control.BARRIER or step.control == Control.ARRIVE:
        reach(warp, step, chosen)
    else:
        if chosen and not (step.control == Control.PRINT and warp.machine.quiet):
            stop(Status.HOST, warp, step, lowest(chosen))
        park(warp, following(step), chosen, Wait.READY)
    park(warp, following(step), warp.active & ~chosen, Wait.READY)


def _run_warp(warp: Warp) -> None:
    machine = warp.machine
    while not machine.status:
        step = next_step(warp)
        if step:
            while step:
                step = view(Step, invoke(step.handler, warp.at, step.at, 0))
                if machine.status:
                    return
                if step.control != Control.BRANCH:
                    _hand_over(warp, step)
                    break
                step = _branch(warp, step)
        elif not warp.live:
            retire(warp)
            return
        elif waiting(warp, Wait.BARRIER) == warp.live:
            arrive(warp)
            return
        elif not meet(warp):
            if waiting(warp, Wait.YIELDED):
                resume(warp, Wait.YIELDED, ALL_LANES)
                warp.spins = 0
                warp.block.yielded = 1
            else:
                diverge(warp, warp.paths[0], warp, warp.paths[warp.path_count - 1])
            return


def _run_block(block: Block) -> None:
    machine = block.machine
    begin_turn(block)
    while block.live and not machine.status:
        while block.turn < machine.warp_count:
            warp = warp_of(block, machine.warp_order[block.turn])
            if block.live >> warp.index & 1 and not warp.blocked:
                block.moved = 1
                _run_warp(warp)
                if machine.status:
                    return
            block.turn += 1
        if not block.moved:
            deadlock(block)
        block.turn = block.moved = 0
        if block.yielded:
            block.yielded = 0
            return


@rare
def _new_block(machine: LaunchState) -> Block:
    """Allocates the memory for one resident block. Later blocks use it again."""
    block = view(Block, allocate(machine, sizeof(Block)))
    warps = allocate(machine, machine.warp_count * machine.warp_size)
    frames = allocate(machine, machine.warp_count * 64 * machine.frame_size)
    shared = allocate(machine, machine.shared_size)
    shadow = view(Shadow, allocate(machine, sizeof(Shadow)))
    if machine.status:
        return block
    block.machine = machine
    block.shared = shadow.start = shared
    shadow.size = machine.shared_size
    shadow.shift = COARSEST_CELL
    if machine.checking:
        block.shadow = shadow
    for index in range(machine.warp_count):
        block.warps[index] = warps + index * machine.warp_size
        warp = warp_of(block, index)
        warp.machine = machine
        warp.block = block
        warp.index = index
        warp.always = ALL_LANES
        warp.frames = frames + index * 64 * machine.frame_size
        warp.frames_written = warp.frames + 32 * machine.frame_size
        for lane in range(32):
            thread = index * 32 + lane
            for axis in range(3):
                warp.thread_ids[32 * axis + lane] = thread % machine.shape[axis]
                thread //= machine.shape[axis]
    return block


def _next_serial(machine: LaunchState) -> int:
    """Picks the next block. They start in batches of `order_length`, shuffled alike; a shorter last one is reversed."""
    position = machine.started % machine.order_length
    batch = machine.started - position
    machine.started += 1
    if batch + machine.order_length > machine.block_count:
        return machine.block_count - 1 - position
    return batch + machine.block_order[position]


def _start_block(machine: LaunchState) -> None:
    if not machine.slots[machine.resident]:
        machine.slots[machine.resident] = _new_block(machine).at
        if machine.status:
            return
    block = view(Block, machine.slots[machine.resident])
    machine.resident += 1
    block.serial = rest = _next_serial(machine)
    for axis in range(3):
        block.ids[axis] = rest % machine.grid[axis]
        rest //= machine.grid[axis]
    block.live = (1 << machine.warp_count) - 1
    block.started = block.synced = tick(machine)
    fill(block.shared, machine.poison, machine.shared_size)
    for index in range(BARRIERS):
        barrier = block.barriers[index]
        barrier.arrived = barrier.arrivals = barrier.tally = barrier.voters = 0
        barrier.released = barrier.acquired = barrier.seen = 0
    for index in range(machine.warp_count):
        warp = warp_of(block, index)
        warp.live = (1 << min(machine.threads - 32 * index, 32)) - 1
        warp.released = warp.acquired = warp.seen = warp.seen_nearby = warp.spins = warp.pausing = 0
        warp.copy_count = 0
        park(warp, machine.steps[0], warp.live, Wait.READY)
        if machine.frame_size:
            fill(warp.frames, machine.poison, 32 * machine.frame_size)
            fill(warp.frames_written, 0, 32 * machine.frame_size)


def _end_pass(machine: LaunchState) -> None:
    machine.passes += 1
    wanted = max(machine.resident, 1)
    if not machine.progress or machine.passes % PATIENCE == 0:
        wanted = min(max(2 * machine.resident, 1), machine.capacity)
    machine.cursor = machine.progress = 0
    while machine.resident < wanted and machine.started < machine.block_count and not machine.status:
        _start_block(machine)
    if not machine.resident and not machine.status:
        machine.status = Status.DONE


def run(machine: LaunchState) -> int:
    machine.status = Status.RUNNING
    slots = machine.slots
    while not machine.status:
        if machine.cursor >= machine.resident:
            _end_pass(machine)
            continue
        block = view(Block, slots[machine.cursor])
        _run_block(block)
        if machine.status:
            break
        if block.live:
            machine.cursor += 1
        else:
            machine.resident -= 1
            slots[machine.cursor] = slots[machine.resident]
            slots[machine.resident] = block.at
            machine.finished += 1
            machine.progress = 1
    return machine.status
