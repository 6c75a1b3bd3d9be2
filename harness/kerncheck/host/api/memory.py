"""Allocations, copies, fills and the variables of device code."""

import ctypes
from dataclasses import dataclass

import numpy as np

from kerncheck.compile.host.objects import Object
from kerncheck.compile.names import variable_name
from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import Int, put, serves, text_at
from kerncheck.host.api.devices import require_device
from kerncheck.host.memory import TOTAL, Block, Bytes, Space, bytes_at, imaginary_address
from kerncheck.host.runtime import Runtime, UnplannableError
from kerncheck.host.statuses import RefusedError, Status
from kerncheck.host.streams import Stream, first_in_both
from kerncheck.kinds import Kind
from kerncheck.launch import Footprint, KernelError, Region, Spans
from kerncheck.phases import Phase, during

_HOST_TO_HOST, _TO_DEVICE, _TO_HOST, _DEVICE_TO_DEVICE, _INFERRED = range(5)
_PITCH = 512
_STACK = 8 << 20  # bytes
_POOL = 0x800  # the handle of the device's own
_libc = ctypes.CDLL(None)
_stack_end = ctypes.c_void_p.in_dll(_libc, "__libc_stack_end").value or 0


@dataclass(frozen=True)
class _Rows:
    """One side of a copy or a fill."""

    address: int
    pitch: int
    width: int
    height: int

    @property
    def extent(self) -> int:
        return (self.height - 1) * self.pitch + self.width

    @property
    def spans(self) -> Spans:
        if self.pitch == self.width:
            return [(self.address, self.address + self.extent)]
        return [(at, at + self.width) for at in range(self.address, self.address + self.extent, self.pitch)]

    def view(self) -> Bytes:
        memory = bytes_at(self.address, self.extent)
        return np.lib.stride_tricks.as_strided(memory, (self.height, self.width), (self.pitch, 1))


@serves("cudaMalloc")
def allocate(runtime: Runtime, out: int, size: int) -> None:
    _allocate(runtime, out, size, Space.DEVICE)


@serves("cudaMallocHost", "cudaHostAlloc")
def allocate_pinned(runtime: Runtime, out: int, size: int) -> None:
    _allocate(runtime, out, size, Space.PINNED)


@serves("cudaMallocManaged")
def allocate_managed(runtime: Runtime, out: int, size: int) -> None:
    _allocate(runtime, out, size, Space.MANAGED)


@serves("cudaMallocPitch")
def allocate_rows(runtime: Runtime, out: int, pitch: int, width: int, height: int) -> None:
    put(pitch, "Q", padded := width + -width % _PITCH)
    _allocate(runtime, out, padded * height, Space.DEVICE)


def _allocate(runtime: Runtime, out: int, size: int, space: Space) -> None:
    runtime.forbid_in_capture()
    put(out, "Q", size and runtime.memory.allocate(runtime.serving, size, space, runtime.poison))


@serves("cudaMallocAsync")
def allocate_in_order(runtime: Runtime, out: int, size: int, handle: int) -> None:
    stream = runtime.stream(handle)
    put(out, "Q", address := size and runtime.memory.allocate(runtime.serving, size, Space.DEVICE, runtime.poison))

    def poison() -> Footprint:  # again, at each launch of a graph
        if not runtime.is_planning:
            ctypes.memset(address, runtime.poison, size)
        return Footprint(written=[(address, address + size)])

    if size:
        runtime.timeline.submit(stream, runtime.serving, poison)


@serves("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def get_pool(runtime: Runtime, out: int, device: Int) -> None:
    require_device(device)
    put(out, "Q", _POOL)


@serves("cudaMemPoolSetAttribute", "cudaMemPoolTrimTo")
def tune_pool(runtime: Runtime, pool: int) -> None:
    """How much memory it keeps changes no result."""
    if pool != _POOL:
        raise RefusedError(Status.InvalidValue, "that is no memory pool")


@serves("cudaMallocFromPoolAsync")
def allocate_from_pool(runtime: Runtime, out: int, size: int, pool: int, stream: int) -> None:
    tune_pool(runtime, pool)
    allocate_in_order(runtime, out, size, stream)


@serves("cudaFree")
def free(runtime: Runtime, address: int) -> None:
    _free(runtime, address, Space.DEVICE, Space.MANAGED)


@serves("cudaFreeHost", "cudaHostUnregister")
def free_pinned(runtime: Runtime, address: int) -> None:
    _free(runtime, address, Space.PINNED)


def _free(runtime: Runtime, address: int, *spaces: Space) -> None:
    if address:
        block = runtime.memory.owned(address, *spaces)
        runtime.forbid_in_capture()
        runtime.timeline.finish_all()
        runtime.memory.free(block)


@serves("cudaFreeAsync")
def free_in_order(runtime: Runtime, address: int, handle: int) -> None:
    if address:
        stream, block = runtime.stream(handle), runtime.memory.owned(address, Space.DEVICE)
        whole = Footprint(written=[(address, address + block.region.size)])
        runtime.timeline.submit(stream, runtime.serving, lambda: whole)
        if stream.capture:
            stream.capture.allocations.append(address)
        else:
            runtime.memory.free(block)


@serves("cudaHostRegister")
def pin(runtime: Runtime, address: int, size: int) -> None:
    if not address or not size or runtime.memory.find(address):
        raise RefusedError(Status.InvalidValue, "that memory is empty, or the device has it already")
    runtime.memory.register(address, size)


@serves("cudaHostGetDevicePointer")
def get_device_pointer(runtime: Runtime, out: int, address: int) -> None:
    if (block := runtime.memory.find(address)) is None or block.space is not Space.PINNED:
        raise RefusedError(Status.InvalidValue, "that memory is not pinned")
    put(out, "Q", address)


@serves("cudaPointerGetAttributes")
def describe_pointer(runtime: Runtime, out: int, address: int) -> None:
    block = runtime.memory.find(address)
    space = block.space if block else Space.DEVICE if address >= imaginary_address(0) else 0
    put(out, "iiQQ", space, 0 if space else -2, address if space else 0, 0 if space == Space.DEVICE else address)


@serves("cudaMemGetInfo")
def measure(runtime: Runtime, free: int, total: int) -> None:
    put(free, "Q", max(0, TOTAL - sum(block.region.size for block in runtime.memory.allocated.values())))
    put(total, "Q", TOTAL)


@serves("cudaMemcpy")
def copy(runtime: Runtime, to: int, source: int, size: int, kind: Int) -> None:
    _copy(runtime, _Rows(to, size, size, 1), _Rows(source, size, size, 1), kind, None)


@serves("cudaMemcpyAsync")
def copy_in_order(runtime: Runtime, to: int, source: int, size: int, kind: Int, stream: int) -> None:
    _copy(runtime, _Rows(to, size, size, 1), _Rows(source, size, size, 1), kind, stream)


@serves("cudaMemcpy2D")
def copy_rows(runtime: Runtime, to: int, step: int, source: int, pitch: int, width: int, rows: int, kind: Int) -> None:
    _copy(runtime, _Rows(to, step, width, rows), _Rows(source, pitch, width, rows), kind, None)


@serves("cudaMemcpy2DAsync")
def copy_rows_in_order(
    runtime: Runtime, to: int, step: int, source: int, pitch: int, width: int, rows: int, kind: Int, stream: int
) -> None:
    _copy(runtime, _Rows(to, step, width, rows), _Rows(source, pitch, width, rows), kind, stream)


def _copy(runtime: Runtime, to: _Rows, source: _Rows, kind: int, handle: int | None) -> None:
    """With no `handle`, it is a copy that the manual calls synchronous."""
    stream, what = runtime.stream(handle or 0), runtime.serving
    if not _HOST_TO_HOST <= kind <= _INFERRED:
        raise RefusedError(Status.InvalidMemcpyDirection, f"{kind} is no cudaMemcpyKind")
    if not to.width or not to.height:
        return
    onto = _space_of(runtime, to, what, "writes", must_be_known=kind in (_TO_DEVICE, _DEVICE_TO_DEVICE))
    out_of = _space_of(runtime, source, what, "reads", must_be_known=kind in (_TO_HOST, _DEVICE_TO_DEVICE))
    if runtime.is_planning and out_of is Space.DEVICE and onto is not Space.DEVICE:
        raise UnplannableError("it copies values from the device")
    if onto and to != source and first_in_both(to.spans, source.spans) is not None:
        raise KernelError(Kind.RACE, f"{what} copies between ranges that overlap, so its result is undefined")
    if stream.capture and (onto is None or out_of is None):
        _require_lasting(runtime, stream, to if onto is None else source, is_written=onto is None)

    def act() -> Footprint:
        if not runtime.is_planning:
            _space_of(runtime, to, what, "writes", must_be_known=onto is not None)  # a graph may outlast its memory
            _space_of(runtime, source, what, "reads", must_be_known=out_of is not None)
        if not runtime.is_planning or onto is not Space.DEVICE:
            to.view()[:] = source.view()
        return Footprint(read=source.spans if out_of else (), written=to.spans if onto else ())

    runtime.timeline.submit(stream, what, act)
    # Pageable memory is written before the call returns. A copy within the device never makes the host wait.
    if (onto is None and not stream.capture) or (handle is None and not (onto is out_of is Space.DEVICE)):
        runtime.timeline.finish_stream(stream)


def _require_lasting(runtime: Runtime, stream: Stream, pageable: _Rows, *, is_written: bool) -> None:
    """A graph keeps a copy's pointers, and not the bytes that they pointed to."""
    assert stream.capture is not None
    if 0 <= _stack_end - pageable.address < _STACK:
        stream.capture.hazard = f"{runtime.serving} uses a variable on the host's stack, which a replay finds gone"
    elif is_written:
        raise UnsupportedError(f"the CPU back end cannot capture a {runtime.serving} into pageable memory")
    elif not _libc.dladdr(ctypes.c_void_p(pageable.address), (ctypes.c_void_p * 4)()):  # it finds only statics
        stream.capture.doubt = f"{runtime.serving} reads the host's heap, and that memory may be gone before a replay"


def _space_of(runtime: Runtime, rows: _Rows, what: str, verb: str, *, must_be_known: bool) -> Space | None:
    """None for pageable memory of the host's. Raises unless all the rows lie in one block."""
    if rows.pitch < rows.width and rows.height > 1:
        raise RefusedError(Status.InvalidPitchValue, f"the pitch {rows.pitch:,} is less than the width {rows.width:,}")
    if runtime.is_planning and rows.address >= imaginary_address(0):
        return Space.DEVICE
    if (block := runtime.memory.find(rows.address)) is None:
        if runtime.memory.find_freed(rows.address):
            raise KernelError(Kind.OUT_OF_BOUNDS, f"{what} {verb} memory that has been freed")
        if must_be_known or not rows.address:
            raise RefusedError(Status.InvalidValue, f"the pointer that it {verb} is not to device memory")
        return None
    region = block.region
    if (offset := rows.address - region.address) + rows.extent > region.size:
        detail = f"{rows.extent:,} bytes at offset {offset:,}, where it has {region.size:,}"
        raise KernelError(Kind.OUT_OF_BOUNDS, f"{what} {verb} past the end of {region.name}: {detail}", region.name)
    return block.space


@serves("cudaMemset")
def fill(runtime: Runtime, address: int, byte: Int, size: int) -> None:
    _fill(runtime, _Rows(address, size, size, 1), byte, None)


@serves("cudaMemsetAsync", "cuMemsetD8Async")
def fill_in_order(runtime: Runtime, address: int, byte: Int, size: int, stream: int) -> None:
    _fill(runtime, _Rows(address, size, size, 1), byte, stream)


@serves("cuMemsetD32Async")
def fill_words(runtime: Runtime, address: int, word: Int, count: int, stream: int) -> None:
    _fill(runtime, _Rows(address, 4 * count, 4 * count, 1), word, stream, np.uint32)


@serves("cuStreamWriteValue32")
def write_word(runtime: Runtime, stream: int, address: int, word: Int) -> None:
    fill_words(runtime, address, word, 1, stream)


@serves("cudaMemset2D")
def fill_rows(runtime: Runtime, address: int, pitch: int, byte: Int, width: int, rows: int) -> None:
    _fill(runtime, _Rows(address, pitch, width, rows), byte, None)


@serves("cudaMemset2DAsync")
def fill_rows_in_order(runtime: Runtime, address: int, pitch: int, byte: Int, width: int, rows: int, on: int) -> None:
    _fill(runtime, _Rows(address, pitch, width, rows), byte, on)


def _fill(runtime: Runtime, rows: _Rows, value: int, handle: int | None, unit: type = np.uint8) -> None:
    stream, what = runtime.stream(handle or 0), runtime.serving
    if not rows.width or not rows.height:
        return
    space = _space_of(runtime, rows, what, "writes", must_be_known=True)

    def act() -> Footprint:
        if not runtime.is_planning:
            _space_of(runtime, rows, what, "writes", must_be_known=True)
            rows.view().view(unit)[:] = np.array(value).astype(unit)
        return Footprint(written=rows.spans)

    runtime.timeline.submit(stream, what, act)
    if handle is None and space is not Space.DEVICE:  # even cudaMemset does not wait for device memory
        runtime.timeline.finish_stream(stream)


@serves("__cudaRegisterVar")
def register_variable(runtime: Runtime, module: int, host: int, _: int, name: int, is_extern: Int, size: int) -> None:
    runtime.variables[host] = runtime.modules[module - 1], text_at(name), size


def region_of(runtime: Runtime, part: Object, symbol: str, size: int) -> Region | None:
    """The memory of a variable. None if it cannot be shared with the host."""
    if runtime.is_planning:
        return Region(variable_name(symbol), imaginary_address(1023), size)
    from kerncheck.emulator.emulator import variable

    with during(Phase.COMPILE):
        storage = variable(part.source, part.without_kernels, symbol)
    return Region(storage.name, storage.memory.ctypes.data, storage.memory.size) if storage else None


def _variable(runtime: Runtime, host: int) -> Region:
    if host not in runtime.variables:
        raise RefusedError(Status.InvalidSymbol, "that is no `__device__` or `__constant__` variable")
    if host not in runtime.memory.variables:
        part, symbol, size = runtime.variables[host]
        if (region := region_of(runtime, part, symbol, size)) is None:
            name = variable_name(symbol)
            raise UnsupportedError(f"the CPU back end cannot give host code {name}, whose initializer holds addresses")
        runtime.memory.variables[host] = Block(region)
    return runtime.memory.variables[host].region


def _in_variable(runtime: Runtime, host: int, offset: int, size: int) -> _Rows:
    region = _variable(runtime, host)
    if offset + size > region.size:
        why = f"{size:,} bytes at offset {offset:,} pass the end of {region.name}, which has {region.size:,}"
        raise RefusedError(Status.InvalidValue, why)
    return _Rows(region.address + offset, size, size, 1)


@serves("cudaGetSymbolAddress")
def locate_variable(runtime: Runtime, out: int, host: int) -> None:
    put(out, "Q", _variable(runtime, host).address)


@serves("cudaGetSymbolSize")
def measure_variable(runtime: Runtime, out: int, host: int) -> None:
    put(out, "Q", _variable(runtime, host).size)


@serves("cudaMemcpyToSymbol")
def copy_to_variable(runtime: Runtime, host: int, source: int, size: int, offset: int, kind: Int) -> None:
    _copy(runtime, _in_variable(runtime, host, offset, size), _Rows(source, size, size, 1), kind, None)


@serves("cudaMemcpyToSymbolAsync")
def copy_to_variable_in_order(
    runtime: Runtime, host: int, source: int, size: int, offset: int, kind: Int, stream: int
) -> None:
    _copy(runtime, _in_variable(runtime, host, offset, size), _Rows(source, size, size, 1), kind, stream)


@serves("cudaMemcpyFromSymbol")
def copy_from_variable(runtime: Runtime, to: int, host: int, size: int, offset: int, kind: Int) -> None:
    _copy(runtime, _Rows(to, size, size, 1), _in_variable(runtime, host, offset, size), kind, None)


@serves("cudaMemcpyFromSymbolAsync")
def copy_from_variable_in_order(
    runtime: Runtime, to: int, host: int, size: int, offset: int, kind: Int, stream: int
) -> None:
    _copy(runtime, _Rows(to, size, size, 1), _in_variable(runtime, host, offset, size), kind, stream)
