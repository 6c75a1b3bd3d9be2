"""Runs a launch: each warp up to its next barrier, each block to its end.

The blocks of a cluster take turns whenever one must wait. A cluster gives way only in a loop that may be waiting for a
thread outside it. More clusters are then started, up to as many as a GPU would hold at once.
`run` returns whenever Python is needed, and goes on from there when it is called again.
"""

from kerncheck.emulator.native.memory import Array, fill, invoke, lowest, sizeof, view
from kerncheck.emulator.native.translate import rare
from kerncheck.emulator.runtime.barriers import arrive, deadlock, diverge, reach, retire
from kerncheck.emulator.runtime.order import begin_turn, tick
from kerncheck.emulator.runtime.paths import following, meet, next_step, park, resume, waiting
from kerncheck.emulator.runtime.races import forget_all
from kerncheck.emulator.runtime.state import (
    ALL_LANES,
    BARRIERS,
    Block,
    Cluster,
    Control,
    Groups,
    LaunchState,
    Pause,
    Shadow,
    Status,
    Step,
    Wait,
    Warp,
    Warpgroup,
)
from kerncheck.emulator.runtime.support import allocate, block_of_rank, stop, warp_of
from kerncheck.launch import Way

_SPINS_A_TURN = 64  # more than a warp's lanes need to win a compare-and-swap one by one
PATIENCE = 16  # passes over the resident blocks after which more start, even if atomics still change memory
_IDLE_ROUNDS = 1 << 13  # in which a cluster's warps only stall, after which they are taken to wait for ever
COARSEST_CELL = 5


def _branch(warp: Warp, step: Step) -> Step:
    """Returns the step at which all active lanes go on, or null if the scheduler must choose."""
    machine = warp.machine
    taken = warp.chosen
    wait = Wait.READY
    machine.fuel -= step.cost
    step.ways |= Way.TARGET if taken == warp.active else Way.PARTED if taken else Way.OTHERWISE
    if step.polls:
        warp.spins += 1
        if warp.spins >= _SPINS_A_TURN:
            wait = Wait.YIELDED
            warp.block.cluster.gives_way = 1
    onward = Wait.READY
    if warp.pausing:
        warp.block.cluster.gives_way |= warp.pausing & Pause.FLAG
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
                if warp.block.cluster.gives_way:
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


def _run_cluster(machine: LaunchState, cluster: Cluster) -> None:
    while cluster.live:
        while cluster.turn < machine.cluster_size:
            block = block_of_rank(cluster, machine.rank_order[cluster.turn])
            if block.live:
                _run_block(block)
                if machine.status:
                    return
            cluster.turn += 1
        cluster.turn = 0
        if cluster.gives_way:
            cluster.gives_way = cluster.idle = 0
            return
        cluster.idle += 1
        if cluster.idle > _IDLE_ROUNDS:
            machine.status = Status.STALLED
            return


def _new_block(machine: LaunchState) -> Block:
    block = view(Block, allocate(machine, sizeof(Block)))
    warps = allocate(machine, machine.warp_count * machine.warp_size)
    frames = allocate(machine, machine.warp_count * 64 * machine.frame_size)
    shared = allocate(machine, machine.shared_size)
    shadow = view(Shadow, allocate(machine, sizeof(Shadow)))
    tags = allocate(machine, 8 * machine.warp_count * machine.tag_count)
    visits = allocate(machine, 8 * 32 * machine.cluster_size)
    if machine.status:
        return block
    block.machine = machine
    block.visits = view(Array[int], visits)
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
        warp.tags = view(Array[int], tags + 8 * index * machine.tag_count)
        warp.frames = frames + index * 64 * machine.frame_size
        warp.frames_written = warp.frames + 32 * machine.frame_size
        for lane in range(32):
            thread = index * 32 + lane
            for axis in range(3):
                warp.thread_ids[32 * axis + lane] = thread % machine.shape[axis]
                thread //= machine.shape[axis]
    return block


@rare
def _new_cluster(machine: LaunchState) -> Cluster:
    """Allocates the memory for one resident cluster. Later clusters use it again."""
    cluster = view(Cluster, allocate(machine, sizeof(Cluster)))
    for rank in range(machine.cluster_size):
        block = _new_block(machine)
        if machine.status:
            break
        cluster.blocks[rank] = block.at
        block.cluster = cluster
        block.rank = rest = rank
        for axis in range(3):
            block.place[axis] = rest % machine.cluster_shape[axis]
            rest //= machine.cluster_shape[axis]
    return cluster


def _next_serial(machine: LaunchState) -> int:
    """Picks the next cluster. They start in batches of `order_length`, shuffled alike; a short last one reversed."""
    position = machine.started % machine.order_length
    batch = machine.started - position
    machine.started += 1
    if batch + machine.order_length > machine.cluster_count:
        return machine.cluster_count - 1 - position
    return batch + machine.block_order[position]


def _start_cluster(machine: LaunchState) -> None:
    if not machine.slots[machine.resident]:
        machine.slots[machine.resident] = _new_cluster(machine).at
        if machine.status:
            return
    cluster = view(Cluster, machine.slots[machine.resident])
    machine.resident += 1
    rest = _next_serial(machine)
    for axis in range(3):
        cluster.ids[axis] = rest % machine.cluster_grid[axis]
        rest //= machine.cluster_grid[axis]
    cluster.live = machine.cluster_size
    cluster.idle = cluster.arrivals = cluster.opened = 0
    tick(machine)
    for rank in range(machine.cluster_size):
        _start_block(machine, block_of_rank(cluster, rank))


def _start_block(machine: LaunchState, block: Block) -> None:
    for axis in range(3):
        block.ids[axis] = block.cluster.ids[axis] * machine.cluster_shape[axis] + block.place[axis]
    block.serial = block.ids[0] + machine.grid[0] * (block.ids[1] + machine.grid[1] * block.ids[2])
    block.live = (1 << machine.warp_count) - 1
    block.started = block.synced = machine.time
    block.knows_peers = 0
    if machine.cluster_size > 1:
        fill(block.visits.at, 0, 8 * 32 * machine.cluster_size)
    if machine.has_warpgroups:
        fill(block.warpgroups.at, 0, 8 * sizeof(Warpgroup))
    if machine.has_operations:  # their records have no time that would tell that they are an earlier block's
        forget_all(block.shadow)
    fill(block.shared, machine.poison, machine.shared_size)
    for index in range(BARRIERS):
        barrier = block.barriers[index]
        barrier.arrived = barrier.arrivals = barrier.tally = barrier.voters = 0
        barrier.released = barrier.acquired = barrier.seen = 0
    for index in range(machine.warp_count):
        warp = warp_of(block, index)
        warp.live = (1 << min(machine.threads - 32 * index, 32)) - 1
        warp.released = warp.acquired = warp.seen = warp.seen_nearby = warp.spins = warp.pausing = 0
        warp.copy_count = warp.tracked = warp.arrived = warp.admitted = 0
        warp.commits = warp.waited = warp.wgmma_fences = warp.is_fenced = 0
        warp.registers = machine.registers
        if machine.tag_count:
            fill(warp.tags.at, 0, 8 * machine.tag_count)
        if machine.fact_count:
            fill(warp.known.at, 0, 8 * 64)
        if machine.has_operations:
            fill(warp.bulk_groups.at, 0, 64 * sizeof(Groups))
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
    while machine.resident < wanted and machine.started < machine.cluster_count and not machine.status:
        _start_cluster(machine)
    if not machine.resident and not machine.status:
        machine.status = Status.DONE


def run(machine: LaunchState) -> int:
    machine.status = Status.RUNNING
    slots = machine.slots
    while not machine.status:
        if machine.cursor >= machine.resident:
            _end_pass(machine)
            continue
        cluster = view(Cluster, slots[machine.cursor])
        _run_cluster(machine, cluster)
        if machine.status:
            break
        if cluster.live:
            machine.cursor += 1
        else:
            machine.resident -= 1
            slots[machine.cursor] = slots[machine.resident]
            slots[machine.resident] = cluster.at
            machine.finished += 1
            machine.progress = 1
    return machine.status
