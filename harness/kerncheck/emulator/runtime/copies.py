"""`cp.async`. The bytes move at once, but count as being read and written until a thread has waited for them."""

from kerncheck.emulator.native.memory import Array, copy, each, fill, sizeof, view
from kerncheck.emulator.runtime.access import access, find
from kerncheck.emulator.runtime.operations import begin
from kerncheck.emulator.runtime.order import has_ended, join, record_of
from kerncheck.emulator.runtime.state import IN_FLIGHT, OPERATIONS, TIME_SHIFT, AsyncCopy, Misuse, Shadow, Step, Warp
from kerncheck.emulator.runtime.support import enlarged, misuse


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
    entry.operation = 0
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
    if access(warp, step, whole, size) or not step.home & machine.shadowed:
        return machine.status
    for lane in each(lanes):
        if warp.lengths[lane] and find(warp, step, warp.addresses[lane], 1) and machine.shadow:
            entry = _add(warp, lane, warp.lengths[lane])
            entry.source = machine.shadow
            entry.record = record_of(warp, step, lane)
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


def commit(warp: Warp, lanes: int) -> None:
    for lane in each(lanes):
        warp.groups[lane] += 1


def _retime(warp: Warp, entry: AsyncCopy, time: int) -> None:
    if entry.source:
        _retime_read(entry, time)
        return
    shadow = warp.block.shadow
    first = entry.host - shadow.start >> shadow.shift
    for cell in range(first, first + (entry.size >> shadow.shift)):
        if shadow.writes[cell] >> TIME_SHIFT == IN_FLIGHT:
            shadow.writes[cell] -= IN_FLIGHT - time << TIME_SHIFT


def await_copies(warp: Warp, lanes: int, pending: int) -> None:
    """Completes all but each lane's `pending` latest groups. With -1, also the copies that are in no group yet."""
    kept = 0
    for index in range(warp.copy_count):
        entry = warp.copies[index]
        awaited = lanes >> entry.lane & 1 and entry.group < warp.groups[entry.lane] - pending
        if entry.operation and has_ended(warp, entry.operation):
            continue
        if not awaited:
            if kept != index:
                copy(warp.copies[kept].at, entry.at, sizeof(AsyncCopy))
            kept += 1
        elif entry.operation:
            warp.acquired = join(warp.machine, warp.acquired, entry.operation)
        else:
            _retime(warp, entry, warp.machine.time)
    warp.copy_count = kept


def track(warp: Warp, lanes: int) -> int:
    """Makes one operation of all these lanes' copies, for an mbarrier to hand on, and returns it."""
    await_copies(warp, 0, 0)  # drops the entries that an earlier mbarrier has seen end
    warp.tracked = begin(warp.machine, warp.tracked)
    for index in range(warp.copy_count):
        entry = warp.copies[index]
        if lanes >> entry.lane & 1 and not entry.operation:
            entry.operation = warp.tracked
            _retime(warp, entry, OPERATIONS + warp.tracked)
    return warp.tracked
