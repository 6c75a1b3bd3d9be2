"""Happens-before: is an earlier access ordered before what a lane does now?

One clock serves the whole launch and ticks at every synchronisation. Barriers leave times behind them, for the block,
for each warp and for each lane. Fences and flags build a graph of facts, which is searched only when those times do not
settle the question.

An asynchronous operation is a fact too. Its accesses carry that fact in place of a time, and a wait for it acquires the
fact. So they are ordered before a warp exactly when the fact can be reached from what the warp has acquired.
"""

from kerncheck.emulator.native.memory import Array, each, fill, lowest, sizeof, view
from kerncheck.emulator.native.translate import inline, rare
from kerncheck.emulator.runtime.state import (
    ALL_LANES,
    IN_FLIGHT,
    MAX_STEPS,
    OPERATIONS,
    THREAD_SHIFT,
    TIME_SHIFT,
    Access,
    AddressSpace,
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


def block_of(machine: LaunchState, record: int) -> int:
    time = record >> TIME_SHIFT
    return block_at(machine, machine.facts[time - OPERATIONS].time if is_operation(time) else time)


def scope_between(machine: LaunchState, first: int, second: int) -> int:
    """The least `FenceScope` that holds both blocks."""
    if first == second:
        return FenceScope.BLOCK
    for axis in range(3):
        length = machine.grid[axis]
        if first % length // machine.cluster_shape[axis] != second % length // machine.cluster_shape[axis]:
            return FenceScope.DEVICE
        first //= length
        second //= length
    return FenceScope.CLUSTER


@inline
def is_operation(time: int) -> bool:
    return OPERATIONS <= time < IN_FLIGHT


@inline
def is_ours(block: Block, time: int) -> bool:
    return time >= block.resumed or (time >= block.started and block_at(block.machine, time) == block.serial)


@inline
def thread_of(record: int) -> int:
    return record >> THREAD_SHIFT & 1023


@inline
def record_of(warp: Warp, step: Step, lane: int) -> int:
    """The record of the access that this lane makes now."""
    machine = warp.machine
    time = IN_FLIGHT if step.access == Access.ASYNC_WRITE else machine.time
    if machine.operation:
        time = OPERATIONS + machine.operation
    return time << TIME_SHIFT | warp.index * 32 + lane << THREAD_SHIFT | step.index


@inline
def ordered_by_barriers(warp: Warp, lane: int, record: int) -> bool:
    """Whether program order or a barrier orders the access before this lane or, for an operation's, a wait does."""
    time = record >> TIME_SHIFT
    if not is_ours(warp.block, time):
        return False
    thread = thread_of(record)
    if time < warp.block.synced or time < warp.warp_clocks[thread >> 5]:
        return True
    if time >= OPERATIONS:
        return time != IN_FLIGHT and has_ended(warp, time - OPERATIONS)
    if thread >> 5 != warp.index:
        return False
    if thread & 31 == lane:
        return True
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
def new_fact(machine: LaunchState, left: int, right: int) -> int:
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
    return new_fact(machine, left, right)


def _span(warp: Warp, below: int, whose: int, lanes: int, until: int, scope: int) -> int:
    """Adds a fact on top of another, about what some threads of this block did before a time."""
    machine = warp.machine
    if not machine.latest_facts:
        machine.latest_facts = view(Array[int], allocate(machine, 8 * machine.block_count))
    index = new_fact(machine, below, 0) if machine.latest_facts else 0
    if index:
        fact = machine.facts[index]
        fact.warp = whose
        fact.lanes = lanes
        fact.until = until
        fact.scope = scope
        fact.earlier = machine.latest_facts[warp.block.serial]
        machine.latest_facts[warp.block.serial] = index
    return index


def _publish(warp: Warp, whose: int, lanes: int, until: int, scope: int) -> None:
    warp.released = _span(warp, warp.released, whose, lanes, until, scope)


def with_reads(warp: Warp, below: int, until: int) -> int:
    """Adds to a fact what all the warp's lanes read before a time at which they met. Meeting orders no write."""
    index = _span(warp, below, warp.index, ALL_LANES, until, FenceScope.CLUSTER)
    if index:
        warp.machine.facts[index].only_reads = 1
    return index


def acquire(warp: Warp, lanes: int, scope: int) -> None:
    """Carries out the reading side of a fence: what the warp has seen through flags is now ordered before it."""
    if lanes:
        warp.acquired = join(warp.machine, warp.acquired, warp.seen_nearby if scope == FenceScope.BLOCK else warp.seen)


def fence(warp: Warp, lanes: int, scope: int) -> None:
    """Records as facts all that is ordered before these lanes. A later atomic or volatile store passes them on."""
    machine = warp.machine
    if not machine.checking or not lanes:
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


@rare
def has_ended(warp: Warp, operation: int) -> bool:
    """Whether a wait for the operation is ordered before this warp."""
    machine = warp.machine
    if warp.known[operation & 63] == -operation:
        return True
    if warp.acquired < operation:
        return False
    _mark(machine, warp.acquired, machine.facts[operation].time - 1)
    if machine.facts[operation].mark != warp.acquired:
        return False
    warp.known[operation & 63] = -operation
    return True


def ordered_by_fences(warp: Warp, record: int) -> bool:
    machine = warp.machine
    time = record >> TIME_SHIFT
    if not warp.acquired or not machine.latest_facts or time >= OPERATIONS:
        return False
    thread = thread_of(record)
    is_read = machine.steps[record & MAX_STEPS - 1].access == Access.READ
    key = time << 6 | thread >> 5 << 1 | is_read
    slot = (time ^ key) & 63
    if warp.known[slot] == key:
        return True
    block = block_at(machine, time)
    scope = scope_between(machine, block, warp.block.serial)
    _mark(machine, warp.acquired, time)
    index = machine.latest_facts[block]
    while index and machine.facts[index].time > time:
        fact = machine.facts[index]
        is_its_thread = (fact.warp < 0 or fact.warp == thread >> 5) and fact.lanes >> (thread & 31) & 1
        covers = is_its_thread and time < fact.until and (is_read or not fact.only_reads)
        if covers and fact.mark == warp.acquired and fact.scope >= scope:
            if fact.lanes == ALL_LANES:
                warp.known[slot] = key
            return True
        index = fact.earlier
    return False


def is_ordered(warp: Warp, lane: int, record: int) -> bool:
    return ordered_by_barriers(warp, lane, record) or ordered_by_fences(warp, record)


def learn(warp: Warp, step: Step, fact: int) -> None:
    """Lets an atomic or volatile read see what was released through the cell that `find` stored."""
    machine = warp.machine
    warp.seen = join(machine, warp.seen, fact)
    if step.acquires:
        warp.acquired = join(machine, warp.acquired, fact)
    if is_ours(warp.block, machine.facts[fact].time) or machine.space == AddressSpace.SHARED:
        warp.seen_nearby = join(machine, warp.seen_nearby, fact)
    if machine.space == AddressSpace.SHARED:
        warp.acquired_in_block = machine.facts[fact].time
