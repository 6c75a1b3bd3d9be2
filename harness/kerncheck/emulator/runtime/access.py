"""Every load, store and atomic: finds the memory that an address names, checks the access, and moves the bytes.

A handler leaves each lane's generic address in `warp.addresses`. The data is in `warp.data`, `step.size` bytes a lane.
"""

from kerncheck.emulator.native.memory import (
    U8,
    U16,
    U32,
    Array,
    copy,
    each,
    fill,
    highest,
    invoke,
    lowest,
    population,
    view,
)
from kerncheck.emulator.native.translate import inline, rare
from kerncheck.emulator.runtime.clusters import visit
from kerncheck.emulator.runtime.order import fence
from kerncheck.emulator.runtime.proxies import check_stores
from kerncheck.emulator.runtime.races import check_read, check_write, make_room, note_quiet_reads, note_quiet_writes
from kerncheck.emulator.runtime.state import (
    GENERIC,
    LAST_HOME,
    RANK_SHIFT,
    WINDOW_BITS,
    WINDOWS_A_SPACE,
    Access,
    AddressSpace,
    Block,
    LaunchState,
    Shadow,
    Status,
    Step,
    Warp,
    Window,
)
from kerncheck.emulator.runtime.support import block_of_rank, note, stop


def _packed_window(machine: LaunchState, offset: int) -> Window:
    """The shared variable at or below an address. They are listed from the lowest up."""
    first = AddressSpace.SHARED * WINDOWS_A_SPACE
    index = first + machine.packed_windows - 1
    while index > first and machine.windows[index].start > offset:
        index -= 1
    return machine.windows[index]


def _find_window(warp: Warp, step: Step, address: int, size: int) -> bool:
    machine = warp.machine
    index = address - GENERIC >> WINDOW_BITS
    space = index // WINDOWS_A_SPACE
    block = warp.block
    base = GENERIC
    window = machine.windows[index]
    if space == AddressSpace.GLOBAL and machine.packed_windows:
        space = AddressSpace.SHARED
        window = _packed_window(machine, address & (1 << RANK_SHIFT) - 1)
        base = address >> RANK_SHIFT << RANK_SHIFT
        if base != GENERIC:
            rank = (base - GENERIC >> RANK_SHIFT) - 1
            if rank >= machine.cluster_size or not step.remote:
                return False
            block = machine.peer = block_of_rank(block.cluster, rank)
    if not AddressSpace.SHARED <= space <= AddressSpace.LOCAL:
        return False
    passed = step.space == AddressSpace.PARAM and space == AddressSpace.LOCAL  # a device function's parameter
    if step.space != AddressSpace.GENERIC and step.space != space and not passed:
        return False
    if step.access != Access.READ and AddressSpace.CONST <= space <= AddressSpace.PARAM:
        return False
    machine.space = space
    machine.low = base + window.start
    machine.high = machine.low + window.size - size
    machine.shift = window.offset - machine.low
    machine.shadow = view(Shadow, 0)
    if space == AddressSpace.SHARED:
        machine.shift += block.shared
        machine.shadow = block.shadow
    elif space == AddressSpace.LOCAL:
        machine.shift += warp.frames
    return machine.low <= address <= machine.high


@inline
def _try_buffer(machine: LaunchState, step: Step, index: int, address: int, size: int) -> bool:
    buffer = machine.buffers[index]
    low = buffer.start
    end = low + buffer.size
    if not low <= address < end or not step.home >> min(index, LAST_HOME) & 1:
        return False
    if buffer.pitch:
        low = address - (address - low) % buffer.pitch
        end = min(end, low + buffer.run)
    machine.space = AddressSpace.GLOBAL
    machine.low = low
    machine.high = end - size
    machine.shift = 0
    machine.shadow = buffer.shadow
    step.buffer = index
    return address <= end - size


def find(warp: Warp, step: Step, address: int, size: int) -> bool:
    """Says whether some memory holds the access, and stores that stretch's bounds and shadow in the machine."""
    machine = warp.machine
    machine.peer = view(Block, 0)
    if address >> 32 == GENERIC >> 32:
        return _find_window(warp, step, address, size)
    if step.buffer < machine.buffer_count and _try_buffer(machine, step, step.buffer, address, size):
        return True
    index = 0
    while index < machine.buffer_count and not _try_buffer(machine, step, index, address, size):
        index += 1
    return index < machine.buffer_count


@inline
def _move(to: int, source: int, size: int) -> None:
    """Copies bytes. Each usual size has a branch of its own, which compiles to a single move."""
    if size == 4:
        copy(to, source, 4)
    elif size == 16:
        copy(to, source, 16)
    elif size == 2:
        copy(to, source, 2)
    elif size == 8:
        copy(to, source, 8)
    else:
        copy(to, source, size)


def _is_contiguous(warp: Warp, lanes: int, size: int) -> bool:
    first = lowest(lanes)
    if highest(lanes) - first + 1 != population(lanes):
        return False
    addresses = warp.addresses
    base = addresses[first] - first * size
    astray = 0
    for lane in range(32):
        astray |= (addresses[lane] != base + lane * size) << lane
    return not astray & lanes


@inline
def _word(at: int, index: int, size: int) -> int:
    if size == 4:
        return view(Array[U32], at)[index]
    if size == 2:
        return view(Array[U16], at)[index]
    return view(Array[U8], at)[index] if size == 1 else view(Array[int], at)[index]


@inline
def _holds(at: int, count: int, size: int, poison: int) -> bool:
    pattern = poison >> 64 - 8 * size
    found = 0
    for index in range(count):
        found |= _word(at, index, size) == pattern
    return found != 0


@rare
def _note_poison(warp: Warp, step: Step, lanes: int, poison: int) -> None:
    size = min(step.element, 8)
    for lane in each(lanes):
        for index in range(step.size // size):
            if _word(warp.data.at + lane * step.size, index, size) == poison >> 64 - 8 * size:
                note(Status.UNWRITTEN, warp, step, lane).address = warp.addresses[lane] + index * size
                return


def _look_for_poison(warp: Warp, step: Step, lanes: int) -> None:
    machine = warp.machine
    for index in range(machine.poison_count):
        poison = machine.poisons[index]
        if step.element == 4:
            found = _holds(warp.data.at, 8 * step.size, 4, poison)
        elif step.element == 2:
            found = _holds(warp.data.at, 16 * step.size, 2, poison)
        else:
            found = step.element == 1 or _holds(warp.data.at, 4 * step.size, 8, poison)
        if found and not step.hinted:
            _note_poison(warp, step, lanes, poison)


def _use_frames(warp: Warp, step: Step, lanes: int, size: int) -> None:
    machine = warp.machine
    for lane in each(lanes):
        host = warp.addresses[lane] + machine.shift + lane * machine.frame_size
        data = warp.data.at + lane * step.size
        written = host - warp.frames + warp.frames_written
        if step.access == Access.READ:
            _move(data, host, size)
            if machine.checking and not step.hinted and not view(Array[U8], written)[0]:
                note(Status.UNWRITTEN, warp, step, lane)
            continue
        if step.access == Access.UPDATE:
            invoke(step.helper, host, data, warp.compared.at + lane * size)
        else:
            _move(host, data, size)
        if machine.checking:
            fill(written, 1, size)


def _read(warp: Warp, step: Step, lanes: int, size: int) -> None:
    shift = warp.machine.shift
    stride = step.size
    addresses = warp.addresses
    if warp.machine.shadow:
        repeats = 0
        for lane in range(1, 32):
            repeats |= (addresses[lane] == addresses[lane - 1]) << lane
        repeats &= lanes & lanes << 1
        ends = lanes & ~(repeats & repeats >> 1)  # where a run of lanes reads one place, its two ends stand for it
        for lane in each(note_quiet_reads(warp, step, ends, size)):
            check_read(warp, step, lane, addresses[lane] + shift, size)
        if step.route:
            check_stores(warp, step, ends, size)
    if size == stride and _is_contiguous(warp, lanes, size):
        copy(warp.data.at + lowest(lanes) * size, addresses[lowest(lanes)] + shift, population(lanes) * size)
    elif size == stride == 4:
        data = view(Array[U32], warp.data.at)
        for lane in each(lanes):
            data[lane] = view(Array[U32], addresses[lane] + shift)[0]
    else:
        for lane in each(lanes):
            _move(warp.data.at + lane * stride, addresses[lane] + shift, size)


def _write(warp: Warp, step: Step, lanes: int, size: int) -> None:
    machine = warp.machine
    shift = machine.shift
    if step.route and machine.shadow:
        check_stores(warp, step, lanes, size)
    if not step.strength and size == step.size and _is_contiguous(warp, lanes, size):
        for lane in each(note_quiet_writes(warp, step, lanes, size) if machine.shadow else 0):
            check_write(warp, step, lane, warp.addresses[lane] + shift, size)
        copy(warp.addresses[lowest(lanes)] + shift, warp.data.at + lowest(lanes) * size, population(lanes) * size)
        return
    for turn in range(32):
        lane = turn ^ machine.lane_order
        if lanes >> lane & 1:
            host = warp.addresses[lane] + shift
            if machine.shadow:
                check_write(warp, step, lane, host, size)
            data = warp.data.at + lane * step.size
            if step.access == Access.UPDATE:
                machine.progress |= invoke(step.helper, host, data, warp.compared.at + lane * size)
            else:
                _move(host, data, size)


@inline
def _transfer(warp: Warp, step: Step, lanes: int, size: int) -> None:
    """Checks and moves the bytes for lanes whose addresses all lie in the stretch that `find` stored."""
    machine = warp.machine
    if machine.peer:
        visit(warp, step, lowest(lanes), machine.peer)
    if machine.shadow:
        make_room(warp, step, machine.shadow, size)
    if machine.status:
        return
    if machine.space == AddressSpace.LOCAL:
        _use_frames(warp, step, lanes, size)
    elif step.access == Access.READ:
        _read(warp, step, lanes, size)
    else:
        _write(warp, step, lanes, size)


@rare
def _stray(warp: Warp, step: Step, lane: int, size: int) -> None:
    """Stops the launch, or else moves only those bytes that are in bounds. A read gets the padding for the others."""
    machine = warp.machine
    address = warp.addresses[lane]
    if machine.padding < 0:
        stop(Status.OUT_OF_BOUNDS, warp, step, lane)
        return
    if address & step.size - 1:
        stop(Status.MISALIGNED, warp, step, lane)
        return
    if not step.strayed >> step.buffer % 63 & 1:
        step.strayed |= 1 << step.buffer % 63
        note(Status.OUT_OF_BOUNDS, warp, step, lane)
    data = view(Array[U8], warp.data.at + lane * step.size)
    if step.access == Access.UPDATE:
        fill(data.at, machine.padding, size)
        return
    for turn in range(size):  # each byte passes through data[0], so a read takes that one last
        at = size - 1 - turn if step.access == Access.READ else turn
        warp.addresses[lane] = address + at
        data[0] = machine.padding if step.access == Access.READ else data[at]
        if find(warp, step, address + at, 1):
            _transfer(warp, step, 1 << lane, 1)
        data[at] = data[0]
    warp.addresses[lane] = address


def access(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Moves `size` bytes for each lane. Returns nonzero if the launch must stop."""
    machine = warp.machine
    addresses = warp.addresses
    if step.releases:
        fence(warp, lanes, step.releases)
    while lanes and not machine.status:
        first = lowest(lanes)
        if not find(warp, step, addresses[first], size):
            _stray(warp, step, first, size)
            lanes &= ~(1 << first)
            continue
        if addresses[first] & step.size - 1:
            stop(Status.MISALIGNED, warp, step, first)
            break
        low = machine.low
        high = machine.high
        odd = step.size - 1
        here = 0
        for lane in range(32):
            here |= ((addresses[lane] >= low) & (addresses[lane] <= high) & (addresses[lane] & odd == 0)) << lane
        here &= lanes
        lanes &= ~here
        _transfer(warp, step, here, size)
        reads = step.access == Access.READ or step.access == Access.UPDATE
        if reads and machine.space == AddressSpace.GLOBAL and not step.hinted:
            _look_for_poison(warp, step, here)
    return machine.status
