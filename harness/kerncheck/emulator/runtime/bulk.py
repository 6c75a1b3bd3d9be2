"""Bulk copies, of plain bytes or of a tensor's box. The bytes move at once, but belong to an asynchronous operation.

Each address of a copy has a step of its own, which `name_end` notes in `machine.transfer`. A last step starts the copy.
"""

from kerncheck.emulator.native.memory import U8, U16, U32, Array, copy, each, fill, view
from kerncheck.emulator.runtime.access import access, find
from kerncheck.emulator.runtime.mbarriers import BYTES_SHIFT, update
from kerncheck.emulator.runtime.operations import await_groups, begin, close_group, current
from kerncheck.emulator.runtime.state import (
    GENERIC,
    LAST_HOME,
    PIECE,
    RANK_SHIFT,
    TENSOR_ELEMENTS,
    Access,
    AddressSpace,
    End,
    LaunchState,
    Misuse,
    Step,
    TensorMap,
    Warp,
)
from kerncheck.emulator.runtime.support import misuse
from kerncheck.launch import ELEMENT_SIZES

# The size of each of `TENSOR_ELEMENTS`, four bits apiece.
_SIZES = sum(ELEMENT_SIZES[name] << 4 * at for at, name in enumerate(TENSOR_ELEMENTS))
_ELEMENTS, _FIRST_FLOAT, _FIRST_TF32 = len(TENSOR_ELEMENTS), TENSOR_ELEMENTS.index("f16"), TENSOR_ELEMENTS.index("tf32")
_NAN_FILL = 0x7FF7  # in every two bytes
_BOX_ALIGNMENT, _MAP_ALIGNMENT, _MAP_SIZE = 128, 64, 128


def name_end(warp: Warp, step: Step, which: int) -> None:
    end = warp.machine.transfer.ends[which]
    end.step = step
    copy(end.addresses.at, warp.addresses.at, 8 * 32)


def swizzled(address: int, mode: int, base: int) -> int:
    """Where a swizzle of `16 << mode` bytes puts a piece. Its pattern starts at the 128-byte line `base`."""
    return address ^ ((address >> 7) - base & (1 << mode) - 1) << 4


def _address_in(warp: Warp, rank: int, address: int) -> int:
    """The same place in the shared memory of a block of the cluster."""
    return GENERIC | (0 if rank == warp.block.rank else rank + 1) << RANK_SHIFT | address & (1 << RANK_SHIFT) - 1


def _read_piece(warp: Warp, lane: int, address: int, size: int) -> None:
    machine = warp.machine
    machine.operation = machine.transfer.reading
    warp.addresses[lane] = address
    access(warp, machine.transfer.ends[End.SOURCE].step, 1 << lane, size)


def _send(warp: Warp, which: int, lane: int, address: int, size: int) -> None:
    """Writes the lane's data to the destination, or counts it at the mbarrier, in each block that the copy is for."""
    machine = warp.machine
    transfer = machine.transfer
    step = transfer.ends[which].step
    machine.operation = transfer.writing
    for rank in each(transfer.receivers[lane] if transfer.multicast else 1):
        if machine.status:
            return
        warp.addresses[lane] = _address_in(warp, rank, address) if transfer.multicast else address
        if which == End.SIGNAL:
            view(Array[int], warp.data.at)[lane] = size << BYTES_SHIFT
            update(warp, step, 1 << lane, 8)
        else:
            access(warp, step, 1 << lane, size)


def _write_piece(warp: Warp, lane: int, address: int, size: int, element: int) -> None:
    told = view(Array[U8], warp.compared.at + lane * size)  # the helper of a reduction finds these two here
    told[0] = element
    told[1] = size
    _send(warp, End.DESTINATION, lane, address, size)


def _begin_copy(warp: Warp, lane: int) -> None:
    machine = warp.machine
    transfer = machine.transfer
    if transfer.ends[End.SIGNAL].step:
        transfer.reading = transfer.writing = begin(machine, 0)
    else:
        transfer.reading = current(machine, warp.bulk_groups[2 * lane])
        transfer.writing = current(machine, warp.bulk_groups[2 * lane + 1])


def _end_copy(warp: Warp, lane: int, size: int) -> None:
    transfer = warp.machine.transfer
    signal = transfer.ends[End.SIGNAL]
    if not signal.step or warp.machine.status:
        return
    apart = (signal.addresses[lane] ^ transfer.ends[End.DESTINATION].addresses[lane]) >> RANK_SHIFT
    if apart and warp.machine.packed_windows and not transfer.multicast:
        misuse(Misuse.BARRIER_ELSEWHERE, warp, signal.step, lane, 0)
    _send(warp, End.SIGNAL, lane, signal.addresses[lane], size)


def _finish(machine: LaunchState) -> int:
    machine.operation = 0
    machine.transfer.ends[End.SIGNAL].step = view(Step, 0)
    return machine.status


def copy_bytes(warp: Warp, step: Step, lanes: int, element: int) -> int:
    """Starts each lane's copy of `transfer.sizes` bytes. Returns nonzero if the launch must stop."""
    machine = warp.machine
    ends = machine.transfer.ends
    for lane in each(lanes):
        size = machine.transfer.sizes[lane]
        if size % PIECE:
            misuse(Misuse.BULK_SIZE, warp, step, lane, size)
            break
        _begin_copy(warp, lane)
        offset = 0
        while offset < size and not machine.status:
            _read_piece(warp, lane, ends[End.SOURCE].addresses[lane] + offset, PIECE)
            _write_piece(warp, lane, ends[End.DESTINATION].addresses[lane] + offset, PIECE, element)
            offset += PIECE
        _end_copy(warp, lane, size)
    return _finish(machine)


def store_and_signal(warp: Warp, step: Step, lanes: int, size: int) -> int:
    """Carries out `st.async` or `red.async`, whose data is in `warp.data`."""
    machine = warp.machine
    name_end(warp, step, End.DESTINATION)
    machine.transfer.multicast = 0
    machine.operation = machine.transfer.writing = begin(machine, 0)
    access(warp, step, lanes, size)
    for lane in each(lanes):
        _end_copy(warp, lane, size)
    return _finish(machine)


def _element_size(tensor: TensorMap) -> int:
    return _SIZES >> 4 * tensor.elemtype[0] & 15


def _is_valid(tensor: TensorMap) -> bool:
    """Whether the driver could have made the map. A kernel can write one itself."""
    if tensor.rank[0] > 4 or tensor.elemtype[0] >= _ELEMENTS or tensor.swizzle_mode[0] > 3 or tensor.fill_mode[0] > 1:
        return False
    odd = tensor.global_address | tensor.box_dim[0] * _element_size(tensor)
    for axis in range(tensor.rank[0] + 1):
        if not 0 < tensor.box_dim[axis] <= 256 or (axis and not 0 < tensor.element_stride[axis] <= 8):
            return False
        odd |= tensor.global_stride[axis - 1] if axis else 0
    fits = not tensor.swizzle_mode[0] or tensor.box_dim[0] * _element_size(tensor) <= PIECE << tensor.swizzle_mode[0]
    return fits and odd % PIECE == 0 and (not tensor.fill_mode[0] or tensor.elemtype[0] >= _FIRST_FLOAT)


def _coordinate(warp: Warp, lane: int, axis: int) -> int:
    return (warp.machine.transfer.coordinates[32 * axis + lane] ^ 1 << 31) - (1 << 31)


def _find_map(warp: Warp, lane: int) -> TensorMap:
    """Null if the launch has stopped."""
    machine = warp.machine
    end = machine.transfer.ends[End.MAP]
    address = end.addresses[lane]
    is_there = find(warp, end.step, address, _MAP_SIZE)
    if (
        not is_there
        or machine.space == AddressSpace.SHARED
        or machine.space == AddressSpace.LOCAL
        or address % _MAP_ALIGNMENT
    ):
        misuse(Misuse.MAP_PLACE, warp, end.step, lane, 0)
    elif not _is_valid(view(TensorMap, address + machine.shift)):
        misuse(Misuse.MAP_INVALID, warp, end.step, lane, 0)
    return view(TensorMap, 0 if machine.status else address + machine.shift)


def _check_box(warp: Warp, step: Step, lane: int, tensor: TensorMap, rank: int, shared: int, stores: bool) -> None:
    machine = warp.machine
    reduces = machine.transfer.ends[End.DESTINATION].step.access == Access.UPDATE
    if tensor.interleave_layout[0]:
        misuse(Misuse.MAP_UNKNOWN, warp, step, lane, 0)
    elif rank != tensor.rank[0] + 1:
        misuse(Misuse.MAP_RANK, warp, step, lane, tensor.rank[0] + 1)
    elif reduces and not machine.transfer.types >> tensor.elemtype[0] & 1:
        misuse(Misuse.MAP_REDUCTION, warp, step, lane, 0)
    elif shared % _BOX_ALIGNMENT:
        misuse(Misuse.BOX_ADDRESS, warp, step, lane, shared % _BOX_ALIGNMENT)
    elif _coordinate(warp, lane, 0) * _element_size(tensor) % PIECE:
        misuse(Misuse.BOX_START, warp, step, lane, _coordinate(warp, lane, 0))
    for axis in range(rank if stores and not machine.status else 0):
        if _coordinate(warp, lane, axis) < 0:
            misuse(Misuse.BOX_NEGATIVE, warp, step, lane, _coordinate(warp, lane, axis))


def _buffers_at(machine: LaunchState, address: int) -> int:
    """The buffers that hold an address, as `Step.home` lists them, or all if none does."""
    found = 0
    for index in range(machine.buffer_count):
        buffer = machine.buffers[index]
        found |= (buffer.start <= address < buffer.start + buffer.size) << min(index, LAST_HOME)
    return found if found else -1


def _rows_along(tensor: TensorMap, axis: int) -> int:
    return (tensor.box_dim[axis] + tensor.element_stride[axis] - 1) // tensor.element_stride[axis]


def _length(tensor: TensorMap, axis: int) -> int:
    return (tensor.global_dim[axis] - 1 & 0xFFFFFFFF) + 1


def _row_address(warp: Warp, lane: int, tensor: TensorMap, row: int) -> int:
    """Where the tensor's row starts that this row of the box lies in, or 0 if it is outside the tensor."""
    address = tensor.global_address
    for axis in range(1, tensor.rank[0] + 1):
        index = _coordinate(warp, lane, axis) + row % _rows_along(tensor, axis) * tensor.element_stride[axis]
        if not 0 <= index < _length(tensor, axis):
            return 0
        address += index * tensor.global_stride[axis - 1]
        row //= _rows_along(tensor, axis)
    return address


def _load_piece(warp: Warp, lane: int, tensor: TensorMap, address: int, inside: int) -> None:
    """Reads the bytes of a piece that are inside the tensor, and fills the rest."""
    data = warp.data.at + lane * PIECE
    fill(data, 0, PIECE)
    for index in range(PIECE // 2 if tensor.fill_mode[0] else 0):
        view(Array[U16], data)[index] = _NAN_FILL
    if inside:
        _read_piece(warp, lane, address, inside)
    words = view(Array[U32], data)
    for index in range(inside // 4 if tensor.elemtype[0] >= _FIRST_TF32 else 0):
        is_nan = words[index] & 0x7FFFFFFF > 0x7F800000
        words[index] = (0x7FFFFFFF if is_nan else words[index] + 0xFFF + (words[index] >> 13 & 1)) & -1 << 13


def _copy_box(warp: Warp, lane: int, tensor: TensorMap, shared: int, stores: bool) -> int:
    """Returns the size of the box."""
    element = _element_size(tensor)
    pieces = tensor.box_dim[0] * element // PIECE
    pitch = 1 << tensor.swizzle_mode[0] if tensor.swizzle_mode[0] else pieces  # a narrower row is padded
    rows = 1
    for axis in range(1, tensor.rank[0] + 1):
        rows *= _rows_along(tensor, axis)
    for row in range(rows):
        start = _row_address(warp, lane, tensor, row)
        for piece in range(pieces):
            if warp.machine.status:
                return 0
            offset = _coordinate(warp, lane, 0) * element + piece * PIECE
            inside = min(max(_length(tensor, 0) * element - offset, 0), PIECE) if start and offset >= 0 else 0
            place = swizzled(shared + (row * pitch + piece) * PIECE, tensor.swizzle_mode[0], 0)
            if not stores:
                _load_piece(warp, lane, tensor, start + offset, inside)
                _write_piece(warp, lane, place, PIECE, 0)
            elif inside:  # the whole piece, also where the tensor's row ends within it
                _read_piece(warp, lane, place, PIECE)
                _write_piece(warp, lane, start + offset, PIECE, tensor.elemtype[0])
    return rows * pieces * PIECE


def copy_boxes(warp: Warp, step: Step, lanes: int, rank: int) -> int:
    """Starts each lane's copy between shared memory and a tensor. Returns nonzero if the launch must stop."""
    machine = warp.machine
    ends = machine.transfer.ends
    stores = ends[End.DESTINATION].step.space == AddressSpace.GLOBAL
    for lane in each(lanes):
        shared = ends[End.SOURCE if stores else End.DESTINATION].addresses[lane]
        tensor = _find_map(warp, lane)
        if tensor:
            _check_box(warp, step, lane, tensor, rank, shared, stores)
        if machine.status:
            break
        ends[End.DESTINATION if stores else End.SOURCE].step.home = _buffers_at(machine, tensor.global_address)
        _begin_copy(warp, lane)
        _end_copy(warp, lane, _copy_box(warp, lane, tensor, shared, stores))
    return _finish(machine)


def commit_stores(warp: Warp, lanes: int) -> None:
    for lane in each(lanes):
        close_group(warp.machine, warp.bulk_groups[2 * lane])
        close_group(warp.machine, warp.bulk_groups[2 * lane + 1])


def await_stores(warp: Warp, lanes: int, pending: int, only_reads: int) -> None:
    for lane in each(lanes):
        await_groups(warp, warp.bulk_groups[2 * lane], pending)
        if not only_reads:
            await_groups(warp, warp.bulk_groups[2 * lane + 1], pending)
