"""`cp.async`. The bytes move at once, but count as being read and written until a thread has waited for them."""

from kerncheck.emulator.native.memory import Array, copy, each, fill, sizeof, view
from kerncheck.emulator.runtime.access import access, find
from kerncheck.emulator.runtime.order import join, publish_moment, tick
from kerncheck.emulator.runtime.proxies import check_stores
from kerncheck.emulator.runtime.state import (
    IN_FLIGHT,
    THREAD_SHIFT,
    TIME_SHIFT,
    AsyncCopy,
    Block,
    Hazard,
    Misuse,
    Shadow,
    Step,
    Warp,
)
from kerncheck.emulator.runtime.support import enlarged, misuse

_BULK = 1 << 62  # the group of a bulk copy, which only its barrier can wait for


def _make_room(warp: Warp) -> None:
    """Makes room for a source and a destination for each lane."""
    if warp.copy_count + 64 > warp.copy_room:
        warp.copy_room = 2 * warp.copy_room + 128
        used = warp.copy_count * sizeof(AsyncCopy)
        larger = enlarged(warp.machine, warp.copies.at, used, warp.copy_room * sizeof(AsyncCopy))
        warp.copies = view(Array[AsyncCopy], larger)


def _add(warp: Warp, lane: int, size: int) -> AsyncCopy:
    """Lists the bytes at the lane's address as in flight, as far as the byte-wide `find` before it reaches."""
    entry = warp.copies[warp.copy_count]
    warp.copy_count += 1
    entry.lane = lane
    entry.barrier = entry.due = 0
    entry.source = view(Shadow, 0)
    entry.group = warp.groups[lane]
    entry.host = warp.addresses[lane] + warp.machine.shift
    entry.size = min(size, warp.machine.high + 1 - warp.addresses[lane])
    return entry


def _retime_read(entry: AsyncCopy, time: int) -> None:
    """Gives the read of a source another time, in each cell that still remembers it."""
    shadow = entry.source
    record = time << TIME_SHIFT | entry.record & (1 << TIME_SHIFT) - 1
    first = entry.host - shadow.start >> shadow.shift
    for cell in range(first, first + (entry.size >> shadow.shift)):
        if shadow.reads[2 * cell] == entry.record:
            shadow.reads[2 * cell] = record
        elif shadow.reads[2 * cell + 1] == entry.record:
            shadow.reads[2 * cell + 1] = record
    entry.record = record


def fetch(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Reads `warp.lengths` bytes for each lane, and pads them with zeros."""
    machine = warp.machine
    fill(warp.data.at, 0, 32 * size)
    whole = 0
    for lane in each(lanes):
        if warp.lengths[lane] == size:
            whole |= 1 << lane
        elif warp.lengths[lane] > size:
            misuse(Misuse.SOURCE_SIZE, warp, step, lane, warp.lengths[lane])
            return machine.status
        elif warp.lengths[lane]:
            access(warp, step, 1 << lane, warp.lengths[lane])
    if machine.checking:
        _make_room(warp)
    warp.latest_copy = warp.copy_count
    if access(warp, step, whole, size) or not step.home & machine.shadowed:
        return machine.status
    for lane in each(lanes):
        if warp.lengths[lane] and find(warp, step, warp.addresses[lane], 1) and machine.shadow:
            entry = _add(warp, lane, warp.lengths[lane])
            entry.source = machine.shadow
            entry.record = machine.time << TIME_SHIFT | warp.index * 32 + lane << THREAD_SHIFT | step.index
            _retime_read(entry, IN_FLIGHT)
    return 0


def deliver(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Writes what the step before it fetched."""
    if not warp.machine.checking:
        return access(warp, step, lanes, size)
    for lane in each(lanes):
        if access(warp, step, 1 << lane, size):
            break
        if find(warp, step, warp.addresses[lane], 1):  # of a stray copy, only the bytes in bounds were written
            _add(warp, lane, size)
    return warp.machine.status


def _check_proxy(warp: Warp, step: Step, lane: int, size: int) -> None:
    if find(warp, step, warp.addresses[lane], size) and warp.machine.shadow:
        check_stores(warp, step, 1 << lane, size, Hazard.NO_PROXY_FENCE)


def deliver_in_bulk(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Does `deliver` for a piece of a bulk copy, whose source and destination need a proxy fence after a store."""
    for index in range(warp.latest_copy, warp.copy_count):
        source = warp.copies[index]
        destination = warp.addresses[source.lane]
        warp.addresses[source.lane] = source.host
        _check_proxy(warp, warp.machine.steps[step.index - 1], source.lane, source.size)
        warp.addresses[source.lane] = destination
    for lane in each(lanes):
        _check_proxy(warp, step, lane, size)
    status = deliver(warp, step, lanes, size)
    for index in range(warp.latest_copy, warp.copy_count):
        warp.copies[index].group = _BULK
    return status


def commit(warp: Warp, lanes: int) -> None:
    for lane in each(lanes):
        warp.groups[lane] += 1


def _complete(warp: Warp, lanes: int, pending: int, barrier: int) -> int:
    """Completes the copies that these lanes or this mbarrier waited for, and returns how many entries they had."""
    shadow = warp.block.shadow
    kept = 0
    for index in range(warp.copy_count):
        entry = warp.copies[index]
        awaited = lanes >> entry.lane & 1 and entry.group < warp.groups[entry.lane] - pending
        if awaited or (entry.barrier == barrier and entry.due):
            # Others may still wait for it at its mbarrier, and they learn only of what came before it was tracked.
            time = entry.time if awaited and entry.barrier else warp.machine.time
            if entry.source:
                _retime_read(entry, time)
                continue
            first = entry.host - shadow.start >> shadow.shift
            for cell in range(first, first + (entry.size >> shadow.shift)):
                if shadow.writes[cell] >> TIME_SHIFT == IN_FLIGHT:
                    shadow.writes[cell] -= IN_FLIGHT - time << TIME_SHIFT
        else:
            if kept != index:
                copy(warp.copies[kept].at, entry.at, sizeof(AsyncCopy))
            kept += 1
    completed = warp.copy_count - kept
    warp.copy_count = kept
    return completed


def await_copies(warp: Warp, lanes: int, pending: int) -> None:
    """Completes all but each lane's `pending` latest groups. With -1, also the copies that are in no group yet."""
    _complete(warp, lanes, pending, -1)


def track(warp: Warp, lanes: int, bulk: int) -> None:
    """Hands each lane's copies to the mbarrier at its address."""
    for index in range(warp.copy_count):
        entry = warp.copies[index]
        if lanes >> entry.lane & 1 and not entry.barrier and (entry.group == _BULK) == bulk:
            entry.barrier = warp.addresses[entry.lane]
            entry.time = warp.machine.time


def end_phase(block: Block, barrier: int) -> None:
    """Marks the copies that the mbarrier tracks so far. A wait for this phase says nothing about later ones."""
    for index in range(block.machine.warp_count):
        warp = view(Warp, block.warps[index])
        for at in range(warp.copy_count):
            warp.copies[at].due |= warp.copies[at].barrier == barrier


def _land_at(warp: Warp, step: Step, barrier: int) -> None:
    """Dates the copies to this wait, so that only what follows it, or another wait there, is ordered after them."""
    machine = warp.machine
    now = tick(machine)
    completed = 0
    for index in range(machine.warp_count):
        completed += _complete(view(Warp, warp.block.warps[index]), 0, 0, barrier)
    if completed and find(warp, step, barrier, 8) and machine.shadow and machine.shadow.flags:
        shadow = machine.shadow
        cell = barrier + machine.shift - shadow.start >> shadow.shift
        landed = publish_moment(warp, now)
        shadow.flags[cell] = join(machine, shadow.flags[cell], landed)
        warp.acquired = join(machine, warp.acquired, landed)
        warp.acquired_in_block = machine.time


def land(warp: Warp, step: Step, lanes: int) -> None:
    """Completes the copies of an mbarrier's ended phases, once these lanes have seen it open at their addresses."""
    last = 0
    for lane in each(lanes):
        if warp.addresses[lane] != last:
            last = warp.addresses[lane]
            _land_at(warp, step, last)
