"""Checks each update of an mbarrier, and tells the copies that it tracks when their phase has ended."""

from kerncheck.emulator.native.memory import Array, each, view
from kerncheck.emulator.runtime.access import access, find
from kerncheck.emulator.runtime.copies import end_phase
from kerncheck.emulator.runtime.state import Misuse, Step, Warp
from kerncheck.emulator.runtime.support import misuse

# An mbarrier is one word. From the top, it holds its phase, the bytes that are still to come (with a sign), the
# arrivals that each phase expects, and those still pending.
PHASE_SHIFT, BYTES_SHIFT, EXPECTED_SHIFT = 63, 40, 20
COUNT_MASK = (1 << EXPECTED_SHIFT) - 1
_BYTES_RANGE = 1 << PHASE_SHIFT - BYTES_SHIFT


def update(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Applies each lane's arrival or count of bytes. Returns nonzero if the launch must stop."""
    machine = warp.machine
    if access(warp, step, lanes, size):
        return machine.status
    ended = 0
    for lane in each(lanes):
        address = warp.addresses[lane]
        if not find(warp, step, address, size):
            continue
        old = view(Array[int], warp.data.at)[lane]
        new = view(Array[int], address + machine.shift)[0]
        pending = new & COUNT_MASK
        awaited = new >> BYTES_SHIFT & _BYTES_RANGE - 1
        if old == machine.poison or not old >> EXPECTED_SHIFT & COUNT_MASK:
            misuse(Misuse.MBARRIER_UNSET, warp, step, lane, 0)
        elif pending > new >> EXPECTED_SHIFT & COUNT_MASK:
            misuse(Misuse.MBARRIER_ARRIVALS, warp, step, lane, 0)
        elif not pending and 2 * awaited >= _BYTES_RANGE:  # on a GPU, the phase may end while these bytes are in flight
            misuse(Misuse.MBARRIER_BYTES, warp, step, lane, _BYTES_RANGE - awaited)
        elif (old ^ new) >> PHASE_SHIFT and address != ended:
            ended = address
            end_phase(warp.block, address)
        if machine.status:
            break
    return machine.status


def end_bulk_copy(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Counts the bytes of each lane's bulk copy."""
    for lane in each(lanes):
        copied = view(Array[int], warp.data.at)[lane] >> BYTES_SHIFT
        if copied % 16:
            misuse(Misuse.BULK_SIZE, warp, step, lane, copied)
            return warp.machine.status
    return update(warp, step, lanes, size)
