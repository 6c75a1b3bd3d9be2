"""`cp.async`. The bytes move at once, but count as being written until a thread has waited for them."""

from kerncheck.emulator.native.memory import Array, copy, each, fill, sizeof, view
from kerncheck.emulator.runtime.access import access, find
from kerncheck.emulator.runtime.state import IN_FLIGHT, TIME_SHIFT, AsyncCopy, Step, Warp
from kerncheck.emulator.runtime.support import enlarged

_BULK = 1 << 62  # the group of a bulk copy, which only its barrier can wait for


def fetch(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Reads `warp.lengths` bytes for each lane, and pads them with zeros."""
    fill(warp.data.at, 0, 32 * size)
    whole = 0
    for lane in each(lanes):
        if warp.lengths[lane] >= size:
            whole |= 1 << lane
        elif warp.lengths[lane]:
            access(warp, step, 1 << lane, warp.lengths[lane])
    return access(warp, step, whole, size)


def deliver(warp: Warp, step: Step, lanes: int, size: int) -> int:
    machine = warp.machine
    if not machine.checking:
        return access(warp, step, lanes, size)
    if warp.copy_count + 32 > warp.copy_room:
        warp.copy_room = 2 * warp.copy_room + 128
        used = warp.copy_count * sizeof(AsyncCopy)
        larger = enlarged(machine, warp.copies.at, used, warp.copy_room * sizeof(AsyncCopy))
        warp.copies = view(Array[AsyncCopy], larger)
    for lane in each(lanes):
        if access(warp, step, 1 << lane, size):
            break
        if find(warp, step, warp.addresses[lane], 1):  # of a stray copy, only the bytes in bounds were written
            entry = warp.copies[warp.copy_count]
            entry.lane = lane
            entry.barrier = 0
            entry.group = warp.groups[lane]
            entry.host = warp.addresses[lane] + machine.shift
            entry.size = min(size, machine.high + 1 - warp.addresses[lane])
            warp.copy_count += 1
    return machine.status


def deliver_in_bulk(warp: Warp, step: Step, lanes: int, size: int) -> int:
    first = warp.copy_count
    status = deliver(warp, step, lanes, size)
    for index in range(first, warp.copy_count):
        warp.copies[index].group = _BULK
    return status


def commit(warp: Warp, lanes: int) -> None:
    for lane in each(lanes):
        warp.groups[lane] += 1


def _complete(warp: Warp, lanes: int, pending: int, barrier: int) -> None:
    shadow = warp.block.shadow
    kept = 0
    for index in range(warp.copy_count):
        entry = warp.copies[index]
        awaited = lanes >> entry.lane & 1 and entry.group < warp.groups[entry.lane] - pending
        if awaited or entry.barrier == barrier:
            time = entry.time if entry.barrier else warp.machine.time
            first = entry.host - shadow.start >> shadow.shift
            for cell in range(first, first + (entry.size >> shadow.shift)):
                if shadow.writes[cell] >> TIME_SHIFT == IN_FLIGHT:
                    shadow.writes[cell] -= IN_FLIGHT - time << TIME_SHIFT
        else:
            if kept != index:
                copy(warp.copies[kept].at, entry.at, sizeof(AsyncCopy))
            kept += 1
    warp.copy_count = kept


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


def land(warp: Warp, lanes: int) -> None:
    """Completes the copies that an mbarrier tracks, once these lanes have seen it open at their addresses."""
    last = 0
    for lane in each(lanes):
        if warp.addresses[lane] != last:
            last = warp.addresses[lane]
            for index in range(warp.machine.warp_count):
                _complete(view(Warp, warp.block.warps[index]), 0, 0, last)
