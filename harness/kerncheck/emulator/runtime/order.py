"""Happens-before: is an earlier access ordered before what a lane does now?

One clock serves the whole launch and ticks at every synchronisation. Barriers leave times behind them, for the block,
for each warp and for each lane. Fences and flags build a graph of facts, which is searched only when those times do not
settle the question.
"""

from kerncheck.emulator.native.memory import Array, each, fill, lowest, sizeof, view
from kerncheck.emulator.native.translate import inline, rare
from kerncheck.emulator.runtime.state import (
    ALL_LANES,
    IN_FLIGHT,
    THREAD_SHIFT,
    TIME_SHIFT,
    Block,
    Fact,
    FenceScope,
    LaunchState,
    Misuse,
    Step,
    Warp,
)
from kerncheck.emulator.runtime.support import allocate, enlarged, misuse


def tick(machine: LaunchState) -> int:
    machine.time += 1
    return machine.time


def begin_turn(block: Block) -> None:
    """Records that this block runs from now on, so that a time tells which block made an access."""
    machine = block.machine
    count = machine.turn_count
    if not machine.checking or (count and machine.turns[2 * count - 1] == block.serial):
        return
    if count == machine.turn_room:
        machine.turn_room = 2 * count + 256
        machine.turns = view(Array[int], enlarged(machine, machine.turns.at, 16 * count, 16 * machine.turn_room))
        if not machine.turns:
            return
    block.resumed = machine.turns[2 * count] = tick(machine)
    machine.turns[2 * count + 1] = block.serial
    machine.turn_count = count + 1


@rare
def block_at(machine: LaunchState, time: int) -> int:
    low = 0
    high = machine.turn_count
    while high - low > 1:
        middle = low + high >> 1
        if machine.turns[2 * middle] <= time:
            low = middle
        else:
            high = middle
    return machine.turns[2 * low + 1]


@inline
def is_ours(block: Block, time: int) -> bool:
    return time >= block.resumed or (time >= block.started and block_at(block.machine, time) == block.serial)


@inline
def thread_of(record: int) -> int:
    return record >> THREAD_SHIFT & 1023


@inline
def ordered_by_barriers(warp: Warp, lane: int, record: int) -> bool:
    time = record >> TIME_SHIFT
    if not is_ours(warp.block, time):
        return False
    thread = thread_of(record)
    if time < warp.block.synced or time < warp.warp_clocks[thread >> 5]:
        return True
    if thread >> 5 != warp.index:
        return False
    if thread & 31 == lane:
        return time != IN_FLIGHT
    return time < warp.lanes_synced and time < warp.lane_clocks[lane * 32 + (thread & 31)]


def leave_out(warp: Warp, step: Step, lanes: int) -> None:
    """Stops the launch: these lanes are at a `__syncwarp` whose mask does not name them."""
    misuse(Misuse.WARP_MASK, warp, step, lowest(lanes), 0)


def sync_lanes(warp: Warp, lanes: int) -> None:
    """Carries out `__syncwarp`, for lanes that may form several groups."""
    if not warp.machine.checking:
        return
    now = tick(warp.machine)
    clocks = warp.lane_clocks
    while lanes:
        first = lowest(lanes)
        group = (warp.members[first] | 1 << first) & lanes
        lanes &= ~group
        if group == warp.live:
            warp.warp_clocks[warp.index] = now
            return
        warp.lanes_synced = now
        for lane in each(group):
            for other in range(32):
                clocks[first * 32 + other] = max(clocks[first * 32 + other], clocks[lane * 32 + other])
            clocks[first * 32 + lane] = now
        for lane in each(group):
            for other in range(32):
                clocks[lane * 32 + other] = clocks[first * 32 + other]


@rare
def _new_fact(machine: LaunchState, left: int, right: int) -> int:
    """Adds a fact and returns its index. Index 0 stands for no fact, and is returned when memory has run out."""
    index = machine.fact_count + 1
    if index >= machine.fact_room:
        room = 2 * index + 256
        larger = enlarged(machine, machine.facts.at, machine.fact_room * sizeof(Fact), room * sizeof(Fact))
        if not larger:
            return 0
        machine.facts = view(Array[Fact], larger)
        machine.fact_room = room
    machine.fact_count = index
    fact = machine.facts[index]
    fill(fact.at, 0, sizeof(Fact))
    fact.time = machine.time
    fact.left = left
    fact.right = right
    return index


def join(machine: LaunchState, left: int, right: int) -> int:
    if not left or not right or left == right:
        return left | right
    newer = machine.facts[max(left, right)]
    if newer.left == min(left, right) or newer.right == min(left, right):
        return max(left, right)
    last = machine.facts[machine.fact_count]
    if last.left == left and last.right == right:
        return machine.fact_count
    return _new_fact(machine, left, right)


def _publish(warp: Warp, whose: int, lanes: int, until: int, scope: int) -> None:
    machine = warp.machine
    index = _new_fact(machine, warp.released, 0)
    if index:
        fact = machine.facts[index]
        fact.warp = whose
        fact.lanes = lanes
        fact.until = until
        fact.scope = scope
        fact.earlier = machine.latest_facts[warp.block.serial]
        warp.released = machine.latest_facts[warp.block.serial] = index


def publish_moment(warp: Warp, time: int) -> int:
    """Returns a fact that orders what the block's threads did at this one time, and nothing before it."""
    machine = warp.machine
    tick(machine)
    released = warp.released
    warp.released = 0
    _publish(warp, -1, ALL_LANES, time + 1, FenceScope.BLOCK)
    index = warp.released
    warp.released = released
    if index:
        machine.facts[index].since = time
    return index


def acquire(warp: Warp, lanes: int, scope: int) -> None:
    """Carries out the reading side of a fence: what the warp has seen through flags is now ordered before it."""
    if lanes:
        warp.acquired = join(warp.machine, warp.acquired, warp.seen if scope == FenceScope.DEVICE else warp.seen_nearby)


def fence(warp: Warp, lanes: int, scope: int) -> None:
    """Records as facts all that is ordered before these lanes. A later atomic or volatile store passes them on."""
    machine = warp.machine
    if not machine.checking or not lanes:
        return
    if not machine.latest_facts:
        machine.latest_facts = view(Array[int], allocate(machine, 8 * machine.block_count))
        if not machine.latest_facts:
            return
    now = tick(machine)
    synced = warp.block.synced
    if scope == FenceScope.DEVICE:  # it widens what block-wide fences have told this warp
        synced = max(synced, warp.acquired_in_block)
    if synced > warp.block.started:
        _publish(warp, -1, ALL_LANES, synced, scope)
    for other in range(machine.warp_count):
        if warp.warp_clocks[other] > synced:
            _publish(warp, other, ALL_LANES, warp.warp_clocks[other], scope)
    if warp.lanes_synced > synced:
        for other in each(ALL_LANES & ~lanes):
            until = 0
            for lane in each(lanes):
                until = max(until, warp.lane_clocks[lane * 32 + other])
            if until > synced:
                _publish(warp, warp.index, 1 << other, until, scope)
    _publish(warp, warp.index, lanes, now, scope)


def _mark(machine: LaunchState, root: int, time: int) -> None:
    """Marks the facts under `root` that are newer than `time`. Facts point only to older ones, so one sweep does it."""
    facts = machine.facts
    if machine.marked_root != root:
        machine.marked_root = machine.marked_down_to = facts[root].mark = root
    index = machine.marked_down_to
    while index and facts[index].time > time:
        if facts[index].mark == root:
            facts[facts[index].left].mark = facts[facts[index].right].mark = root
        index -= 1
    machine.marked_down_to = index


def ordered_by_fences(warp: Warp, record: int) -> bool:
    machine = warp.machine
    if not warp.acquired:
        return False
    time = record >> TIME_SHIFT
    thread = thread_of(record)
    block = block_at(machine, time)
    _mark(machine, warp.acquired, time)
    index = machine.latest_facts[block]
    while index and machine.facts[index].time > time:
        fact = machine.facts[index]
        is_its_thread = (fact.warp < 0 or fact.warp == thread >> 5) and fact.lanes >> (thread & 31) & 1
        covers = is_its_thread and fact.since <= time < fact.until
        if covers and fact.mark == warp.acquired and (fact.scope == FenceScope.DEVICE or block == warp.block.serial):
            return True
        index = fact.earlier
    return False
