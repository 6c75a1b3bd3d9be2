"""Checks each update of an mbarrier. A wait for a phase acquires what was released until that phase ended."""

from kerncheck.emulator.native.memory import Array, each, lowest, view
from kerncheck.emulator.runtime.access import access, find
from kerncheck.emulator.runtime.copies import track
from kerncheck.emulator.runtime.order import learn, with_reads
from kerncheck.emulator.runtime.state import LaunchState, Misuse, Step, Warp
from kerncheck.emulator.runtime.support import misuse, stall

# An mbarrier is one word. From the top, it holds its phase, the bytes that are still to come (with a sign), the
# arrivals that each phase expects, and those still pending.
PHASE_SHIFT, BYTES_SHIFT, EXPECTED_SHIFT = 63, 40, 20
COUNT_MASK = (1 << EXPECTED_SHIFT) - 1
BYTES_RANGE = 1 << PHASE_SHIFT - BYTES_SHIFT


def _cell(machine: LaunchState, address: int) -> int:
    return address + machine.shift - machine.shadow.start >> machine.shadow.shift


def _end_phase(machine: LaunchState, address: int) -> None:
    if machine.shadow and machine.shadow.flags:
        machine.shadow.opened[_cell(machine, address)] = machine.shadow.flags[_cell(machine, address)]


def set_up(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Carries out `init` or `inval`, which forget what earlier phases released."""
    machine = warp.machine
    if access(warp, step, lanes, size):
        return machine.status
    for lane in each(lanes):
        if find(warp, step, warp.addresses[lane], size) and machine.shadow:
            machine.shadow.opened[_cell(machine, warp.addresses[lane])] = 0
    return 0


def update(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Applies each lane's arrival or count of bytes. Returns nonzero if the launch must stop."""
    machine = warp.machine
    if not lanes:
        return 0
    # One lane often frees a buffer for its whole warp, after a matrix instruction or shuffle has taken what they read.
    met = warp.met_all[lowest(lanes)]
    if machine.checking and step.releases and met > max(warp.block.synced, warp.warp_clocks[warp.index]):
        warp.released = with_reads(warp, warp.released, met)
    if access(warp, step, lanes, size):
        return machine.status
    warp.block.cluster.idle = 0
    for lane in each(lanes):
        address = warp.addresses[lane]
        if not find(warp, step, address, size):
            continue
        old = view(Array[int], warp.data.at)[lane]
        new = view(Array[int], address + machine.shift)[0]
        pending = new & COUNT_MASK
        awaited = new >> BYTES_SHIFT & BYTES_RANGE - 1
        if old == machine.poison or not old >> EXPECTED_SHIFT & COUNT_MASK:
            misuse(Misuse.MBARRIER_UNSET, warp, step, lane, 0)
        elif pending > new >> EXPECTED_SHIFT & COUNT_MASK:
            misuse(Misuse.MBARRIER_ARRIVALS, warp, step, lane, 0)
        elif not pending and 2 * awaited >= BYTES_RANGE:  # on a GPU, the phase may end while these bytes are in flight
            misuse(Misuse.MBARRIER_BYTES, warp, step, lane, BYTES_RANGE - awaited)
        elif (old ^ new) >> PHASE_SHIFT:
            _end_phase(machine, address)
        if machine.status:
            break
    return machine.status


def update_after_copies(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Carries out `cp.async.mbarrier.arrive`."""
    warp.machine.operation = track(warp, lanes) if lanes else 0
    status = update(warp, step, lanes, size)
    warp.machine.operation = 0
    return status


def end_wait(warp: Warp, step: Step, opened: int, closed: int) -> None:
    """Follows a read of the mbarrier at each lane's address, which some found open and some closed."""
    machine = warp.machine
    last = 0
    for lane in each(opened if machine.checking else 0):
        address = warp.addresses[lane]
        if address != last and find(warp, step, address, 8) and machine.shadow:
            last = address
            if machine.shadow.opened[_cell(machine, address)]:
                learn(warp, step, machine.shadow.opened[_cell(machine, address)])
    if closed:
        stall(warp, step, lowest(closed))
        warp.awaited = view(Array[int], warp.data.at)[lowest(closed)]
