"""Finds data races: compares each access with the earlier ones to the same bytes, which a `Shadow` records.

A cell keeps its last plain write, two reads and two atomics. Of more than two unordered accesses it keeps the pair that
lies furthest apart (other blocks, then other warps), since whatever is ordered after both is ordered after the rest.
"""

from kerncheck.emulator.native.memory import U8, Array, each, fill, lowest, view
from kerncheck.emulator.native.translate import inline, rare
from kerncheck.emulator.runtime.order import (
    block_of,
    is_operation,
    is_ours,
    join,
    learn,
    ordered_by_barriers,
    ordered_by_fences,
    record_of,
    scope_between,
    thread_of,
)
from kerncheck.emulator.runtime.state import (
    MAX_STEPS,
    OPERATIONS,
    THREAD_SHIFT,
    TIME_SHIFT,
    Access,
    AddressSpace,
    FenceScope,
    Hazard,
    LaunchState,
    Pause,
    Shadow,
    Status,
    Step,
    Strength,
    Warp,
)
from kerncheck.emulator.runtime.support import allocate, note


@inline
def _is_update(step: Step) -> bool:
    return step.access != Access.READ and step.strength >= Strength.BLOCK_ATOMIC


def make_room(warp: Warp, step: Step, shadow: Shadow, size: int) -> None:
    """Gives the shadow cells as small as this access, and the tables that will record it."""
    machine = warp.machine
    if lowest(size) < shadow.shift:
        _refine(machine, shadow, lowest(size))
    if not shadow.writes:
        shadow.writes = _new_table(machine, shadow, 1)
    if step.access == Access.READ:
        if not shadow.reads:
            shadow.reads = _new_table(machine, shadow, 2)
    elif step.strength:
        if _is_update(step) and not shadow.updates:
            shadow.updates = _new_table(machine, shadow, 2)
        if (warp.released or warp.acquired or machine.operation) and not shadow.flags:
            shadow.flags = _new_table(machine, shadow, 1)
    if step.phased and not shadow.opened:
        shadow.opened = _new_table(machine, shadow, 1)


def _new_table(machine: LaunchState, shadow: Shadow, width: int) -> Array[int]:
    return view(Array[int], allocate(machine, 8 * width * ((shadow.size >> shadow.shift) + 1)))


def _split(machine: LaunchState, shadow: Shadow, old: Array[int], width: int, by: int) -> Array[int]:
    if not old:
        return old
    new = _new_table(machine, shadow, width)
    if new:
        for cell in range((shadow.size >> shadow.shift) + 1):
            for part in range(width):
                if old[(cell >> by) * width + part]:
                    new[cell * width + part] = old[(cell >> by) * width + part]
    return new


@rare
def _refine(machine: LaunchState, shadow: Shadow, shift: int) -> None:
    by = shadow.shift - shift
    shadow.shift = shift
    shadow.writes = _split(machine, shadow, shadow.writes, 1, by)
    shadow.reads = _split(machine, shadow, shadow.reads, 2, by)
    shadow.updates = _split(machine, shadow, shadow.updates, 2, by)
    shadow.flags = _split(machine, shadow, shadow.flags, 1, by)
    shadow.opened = _split(machine, shadow, shadow.opened, 1, by)


def forget_all(shadow: Shadow) -> None:
    cells = (shadow.size >> shadow.shift) + 1
    _clear(shadow.writes, cells)
    _clear(shadow.reads, 2 * cells)
    _clear(shadow.updates, 2 * cells)


def _clear(table: Array[int], length: int) -> None:
    if table:
        fill(table.at, 0, 8 * length)


def _may_overlap(step: Step, other: Step, scope: int) -> bool:
    """Whether two unordered accesses are allowed: an atomic, and an atomic or volatile one. Two volatile ones race.

    Each atomic's scope must reach the other thread.
    """
    needed = Strength.BLOCK_ATOMIC + scope - FenceScope.BLOCK
    weaker = min(step.strength, other.strength)
    return max(step.strength, other.strength) >= needed and (weaker == Strength.VOLATILE or weaker >= needed)


def _was_exchanged(warp: Warp, step: Step, lane: int, other: Step, record: int) -> bool:
    """Whether the earlier read fed a shuffle or vote with this lane. That orders the read, though it is no fence."""
    if not other.exchanged or other.index < step.index < other.exchanged:
        return False
    time = record >> TIME_SHIFT
    reader = thread_of(record) & 31
    if time < warp.met_all[lane]:
        return True
    return warp.members[lane] >> reader & 1 != 0 and time < min(warp.met[lane], warp.met[reader])


@rare
def report(warp: Warp, step: Step, lane: int, record: int, hazard: int) -> None:
    step.raced = 1
    event = note(Status.RACE, warp, step, lane)
    event.other_step = record & MAX_STEPS - 1
    event.other_block = block_of(warp.machine, record)
    event.other_thread = thread_of(record)
    event.cause = hazard


@rare
def _conflict(warp: Warp, step: Step, lane: int, record: int) -> None:
    """Reports a race with `record`, which no barrier orders before this access, unless something else allows it."""
    machine = warp.machine
    if step.raced:
        return
    other = machine.steps[record & MAX_STEPS - 1]
    time = record >> TIME_SHIFT
    thread = thread_of(record)
    ours = is_ours(warp.block, time) and not is_operation(time)
    if step.strength and other.strength:
        scope = FenceScope.BLOCK if ours else scope_between(machine, block_of(machine, record), warp.block.serial)
        if _may_overlap(step, other, scope):
            return
    if ours and not machine.races_within_blocks:
        return
    in_step = not machine.races_within_warps or step.joint != 0 or other.joint != 0
    if ours and thread >> 5 == warp.index and in_step and other.index != step.index:
        return
    if ours and thread >> 5 == warp.index and _was_exchanged(warp, step, lane, other, record):
        return
    if not ordered_by_fences(warp, record):
        report(warp, step, lane, record, Hazard.IN_FLIGHT if time >= OPERATIONS else Hazard.UNORDERED)


@inline
def _is_unordered(warp: Warp, lane: int, record: int, settled: int) -> bool:
    return record >= settled and not ordered_by_barriers(warp, lane, record)


@inline
def _distance(warp: Warp, record: int) -> int:
    if not is_ours(warp.block, record >> TIME_SHIFT):
        return 2
    return thread_of(record) >> 5 != warp.index


@inline
def _outlasts(warp: Warp, record: int, other: int) -> bool:
    """Whether both are one warpgroup's operations on shared memory. Its `wgmma` end in order, so the later will do."""
    are_operations = min(record, other) >= OPERATIONS << TIME_SHIFT and warp.machine.space == AddressSpace.SHARED
    return are_operations and thread_of(record) >> 7 == thread_of(other) >> 7


@inline
def _remember(warp: Warp, lane: int, pairs: Array[int], cell: int, record: int, settled: int) -> None:
    first = pairs[2 * cell]
    second = pairs[2 * cell + 1]
    if not warp.machine.races_within_blocks:  # of a block's threads at one step, the lowest stands for all
        for at in range(2 * cell, 2 * cell + 2):
            if pairs[at] & MAX_STEPS - 1 == record & MAX_STEPS - 1 and is_ours(warp.block, pairs[at] >> TIME_SHIFT):
                if thread_of(record) <= thread_of(pairs[at]):
                    pairs[at] = record
                return
    if _outlasts(warp, record, first) or not _is_unordered(warp, lane, first, settled):
        pairs[2 * cell] = record
    elif not _is_unordered(warp, lane, second, settled) or _distance(warp, first) >= _distance(warp, second):
        pairs[2 * cell + 1] = record


@inline
def _check_pair(warp: Warp, step: Step, lane: int, pairs: Array[int], cell: int, settled: int) -> None:
    if pairs:
        for at in range(2 * cell, 2 * cell + 2):
            if _is_unordered(warp, lane, pairs[at], settled):
                _conflict(warp, step, lane, pairs[at])


@inline
def _forget(pairs: Array[int], cell: int) -> None:
    if pairs and pairs[2 * cell] | pairs[2 * cell + 1]:
        pairs[2 * cell] = pairs[2 * cell + 1] = 0


def _same_bytes(first: int, second: int, size: int) -> bool:
    different = 0
    for at in range(size):
        different |= view(Array[U8], first)[at] ^ view(Array[U8], second)[at]
    return not different


@rare
def _pass_flag(warp: Warp, step: Step, flags: Array[int], cell: int) -> None:
    """Lets an atomic or volatile read learn what was released through the cell, and such a write release more."""
    machine = warp.machine
    if step.observes and flags[cell] and not step.phased:
        before = warp.seen
        learn(warp, step, flags[cell])
        # Others that wait for this flag must see it before this warp releases more, or that would hide their races.
        if warp.seen != before and (machine.resident > 1 or machine.space == AddressSpace.SHARED):
            warp.pausing |= Pause.FLAG
    if step.access != Access.READ:
        known = join(machine, join(machine, warp.released, warp.acquired), machine.operation if step.phased else 0)
        flags[cell] = join(machine, flags[cell], known) if step.access == Access.UPDATE else known


@inline
def _settled(warp: Warp) -> int:
    """The least record that can race.

    In shared memory, those of an earlier block cannot. Nor, outside a cluster, can those before the last barrier.
    """
    if warp.machine.space != AddressSpace.SHARED:
        return 1
    return (warp.block.synced if warp.machine.cluster_size == 1 else warp.block.started) << TIME_SHIFT


@inline
def _check_written(warp: Warp, step: Step, lane: int, shadow: Shadow, cell: int) -> None:
    oldest = warp.block.started << TIME_SHIFT
    unwritten = warp.machine.space == AddressSpace.SHARED and shadow.writes[cell] < oldest and not step.hinted
    if unwritten and not (shadow.updates and shadow.updates[2 * cell] >= oldest):
        event = note(Status.UNWRITTEN, warp, step, lane)
        event.address += shadow.start + (cell << shadow.shift) - (warp.addresses[lane] + warp.machine.shift)


@inline
def check_read(warp: Warp, step: Step, lane: int, host: int, size: int) -> None:
    shadow = warp.machine.shadow
    settled = _settled(warp)
    record = record_of(warp, step, lane)
    first = host - shadow.start >> shadow.shift
    for cell in range(first, first + (size >> shadow.shift)):
        if _is_unordered(warp, lane, shadow.writes[cell], settled):
            _conflict(warp, step, lane, shadow.writes[cell])
        _check_written(warp, step, lane, shadow, cell)
        _check_pair(warp, step, lane, shadow.updates, cell, settled)
        _remember(warp, lane, shadow.reads, cell, record, settled)
        if step.observes:  # the atomics that it saw are ordered before whatever it does next
            _forget(shadow.updates, cell)
    if step.observes and shadow.flags:
        _pass_flag(warp, step, shadow.flags, first)


def note_quiet_reads(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Does `check_read`'s work for plain reads of shared memory that was written before the last barrier.

    Tiled kernels spend their time here. Returns the lanes that need more.
    """
    machine = warp.machine
    shadow = machine.shadow
    if machine.space != AddressSpace.SHARED or step.strength or shadow.updates or size != 1 << shadow.shift:
        return lanes
    if machine.operation:
        return lanes
    writes = shadow.writes
    reads = shadow.reads
    shift = shadow.shift
    origin = machine.shift - shadow.start
    oldest = warp.block.started << TIME_SHIFT
    settled = _settled(warp)
    record = record_of(warp, step, 0)
    own = warp.index
    others = 0
    for lane in each(lanes):
        cell = warp.addresses[lane] + origin >> shift
        first = reads[2 * cell]
        reader = thread_of(first) >> 5
        if not oldest <= writes[cell] < settled:
            others |= 1 << lane
        elif first < settled:
            reads[2 * cell] = record | lane << THREAD_SHIFT
        elif first >> TIME_SHIFT < warp.warp_clocks[reader]:
            others |= 1 << lane
        elif reader != own or (reads[2 * cell + 1] < settled and thread_of(first) & 31 != lane):
            reads[2 * cell + 1] = record | lane << THREAD_SHIFT
        elif first >> TIME_SHIFT != record >> TIME_SHIFT or reads[2 * cell + 1] >> TIME_SHIFT != record >> TIME_SHIFT:
            others |= 1 << lane
    return others


@inline
def check_write(warp: Warp, step: Step, lane: int, host: int, size: int) -> None:
    """Checks and records one lane's write. Call it before the bytes change."""
    shadow = warp.machine.shadow
    settled = _settled(warp)
    record = record_of(warp, step, lane)
    first = host - shadow.start >> shadow.shift
    for cell in range(first, first + (size >> shadow.shift)):
        repeats = False
        if _is_unordered(warp, lane, shadow.writes[cell], settled):
            offset = cell - first << shadow.shift
            data = warp.data.at + lane * step.size + offset
            repeats = step.access != Access.UPDATE and _same_bytes(host + offset, data, 1 << shadow.shift)
            if repeats and warp.machine.operation:  # it must be recorded, or a missing wait for it would go unseen
                repeats = not ordered_by_fences(warp, shadow.writes[cell])
            if not repeats:
                _conflict(warp, step, lane, shadow.writes[cell])
        _check_pair(warp, step, lane, shadow.reads, cell, settled)
        _check_pair(warp, step, lane, shadow.updates, cell, settled)
        if _is_update(step):
            if step.access == Access.UPDATE:
                _check_written(warp, step, lane, shadow, cell)
            if step.observes:
                _forget(shadow.updates, cell)
            _remember(warp, lane, shadow.updates, cell, record, settled)
        elif not repeats:
            shadow.writes[cell] = record
            if not step.strength:
                _forget(shadow.reads, cell)
                _forget(shadow.updates, cell)
    if shadow.flags:
        if step.strength:
            _pass_flag(warp, step, shadow.flags, first)
        else:
            shadow.flags[first] = 0
