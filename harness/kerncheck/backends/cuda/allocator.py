"""Replaces torch's CUDA allocator: during a trial every allocation, ATen's own too, is poisoned and guarded.

Between trials they go straight to the driver's pool: the checks make hundreds of temporaries for each example.
"""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import torch
from cuda.bindings import driver as cu

from kerncheck.backends.base import Trial, stray_write
from kerncheck.backends.conditions import AGAIN, Conditions, Placement
from kerncheck.backends.cuda.driver import (
    DriverError,
    beside_captures,
    fill,
    is_capturing,
    library,
    ok,
    wait_for_device,
)
from kerncheck.backends.cuda.entry_points import EntryPoints
from kerncheck.backends.cuda.streams import SideStream
from kerncheck.backends.cuda.support import Span, Support

_GUARD = 256 << 20  # only addresses, so it can be wider than any row
_MOST_IDLE = 4 << 30
_CANARY = 16 << 10
_ALIGNMENT = 16  # what a vector access needs
_RUNTIME_ALIGNMENT = 256  # what cudaMalloc promises
_MOST_QUARANTINED = 1 << 30
_POOL_KEEPS = 2 << 30
_FILLED_AHEAD = 32 << 20  # bytes of slabs that get their poison together


@dataclass(frozen=True, slots=True)
class Slab:
    start: int
    size: int
    end: int


class SlabPool:
    """Mapping a slab is slow, so those that come back are kept."""

    def __init__(self, device: int) -> None:
        self._properties = cu.CUmemAllocationProp()
        self._properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access = cu.CUmemAccessDesc()
        self._access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (self._properties.location, self._access.location):
            location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device
        smallest = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self._page: int = ok(cu.cuMemGetAllocationGranularity(self._properties, smallest))
        self._idle: defaultdict[int, list[Slab]] = defaultdict(list)
        self._idle_bytes = 0

    def size_for(self, size: int) -> int:
        """That of the smallest slab with so many bytes."""
        step = max(self._page, 1 << max(0, size.bit_length() - 2))  # two sizes an octave
        return -(-size // step) * step

    def take(self, size: int) -> Slab:
        """`size` is one that `size_for` gives."""
        if self._idle[size]:
            self._idle_bytes -= size
            return self._idle[size].pop()
        if self._idle_bytes > _MOST_IDLE:
            self.release()
        handle = ok(cu.cuMemCreate(size, self._properties, 0))
        try:
            start = int(ok(cu.cuMemAddressReserve(size + 2 * _GUARD, 0, 0, 0))) + _GUARD
            ok(cu.cuMemMap(start, size, 0, handle, 0))
            ok(cu.cuMemSetAccess(start, size, [self._access], 1))
        finally:
            cu.cuMemRelease(handle)  # the mapping keeps the memory
        return Slab(start, size, start + size)

    def take_idle(self, size: int, most: int) -> list[Slab]:
        """Up to `most` slabs of just this size, with no new mapping."""
        slabs = [self._idle[size].pop() for _ in range(min(most, len(self._idle[size])))]
        self._idle_bytes -= size * len(slabs)
        return slabs

    def give_back(self, slab: Slab) -> None:
        self._idle[slab.size].append(slab)
        self._idle_bytes += slab.size

    def release(self) -> None:
        """Returns the idle slabs to the driver."""
        if cu.cuCtxSynchronize()[0] != cu.CUresult.CUDA_SUCCESS:
            raise DriverError("the context is lost")
        for slabs in self._idle.values():
            for slab in slabs:
                ok(cu.cuMemUnmap(slab.start, slab.size))
                ok(cu.cuMemAddressFree(slab.start - _GUARD, slab.size + 2 * _GUARD))
        self._idle.clear()
        self._idle_bytes = 0


@dataclass(slots=True)
class _Block:
    slab: Slab
    address: int
    size: int
    canaries: tuple[Span, Span]  # after it and before it
    name: str = "a buffer that the target allocated"
    graph: Callable[[], object] = lambda: None  # gives the CUDA graph that uses it, for as long as that lives


class Allocator:
    """torch does not survive a null pointer from its allocator, so `give_up` must end the process."""

    def __init__(
        self, device: int, context: int, support: Support, side: SideStream, give_up: Callable[[str], NoReturn]
    ) -> None:
        self._context, self._support, self._side, self._give_up = context, support, side, give_up
        # For poison that must not queue behind the target's work.
        self._own_stream = int(ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._began = ok(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._graph: Callable[[], object] | None = None  # the one that torch is capturing
        self._in_graphs: list[_Block] = []  # freed, but a replay may use them
        self._given: set[int] = set()  # to launchers
        self._device, self._slabs = device, SlabPool(device)
        self._lock = threading.RLock()
        self._trial: Trial | None = None
        self._has_side_streams = False
        self._live: dict[int, _Block] = {}
        self._unscanned: list[_Block] = []
        self._quarantined: list[Slab] = []  # freed during the trial: another stream may still use them
        self._quarantined_bytes = 0
        self._filled: defaultdict[int, list[Slab]] = defaultdict(list)  # by size: those that hold the trial's poison
        self._pool = ok(cu.cuDeviceGetDefaultMemPool(device))
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        ok(cu.cuMemPoolSetAttribute(self._pool, threshold, cu.cuuint64_t(_POOL_KEEPS)))
        self._native = EntryPoints(self._malloc, library())
        torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(self._native.malloc, self._native.free))

    def begin(self, trial: Trial) -> None:
        with self._lock:
            self._collect()
            freed, self._in_graphs = self._in_graphs, []
            for block in freed:
                self._release(block)
            cu.cuEventRecord(self._began, 0)  # the checks may still be reading a slab that is idle by now
            cu.cuStreamWaitEvent(self._own_stream, self._began, 0)
            self._trial, self._native.watched.value = trial, True

    def end(self) -> None:
        """Adds what happened to the canaries to the trial."""
        with self._lock:
            try:
                self._settle()
            finally:
                self._trial, self._unscanned, self._native.watched.value = None, [], False

    def scan(self) -> None:
        """As `end` and then `begin`, but the blocks that live stay watched: for a trial as long as a program."""
        with self._lock:
            self._settle()
            assert self._trial is not None
            self.begin(self._trial)

    def allocate_for(self, graph: object) -> None:
        """Until it is called with None, what is allocated stays mapped for as long as that graph lives."""
        self._graph = None if graph is None else weakref.ref(graph)
        self._native.watched.value = graph is not None or self._trial is not None

    def take(self, name: str, size: int) -> int:
        """In place of `cudaMalloc`, during a trial. Raises DriverError if the driver had better answer."""
        with self._lock:
            if self._conditions.placement is Placement.PLAIN:
                raise DriverError("a tool needs the driver's own allocations")
            self._make_room()
            block = self._guarded(size, self._own_stream, _RUNTIME_ALIGNMENT)
            block.name = name
            self._given.add(block.address)
            return block.address

    def has_given(self, address: int) -> bool:
        return address in self._given

    def give_back(self, address: int, stream: int) -> None:
        """In place of `cudaFreeAsync`. Later work on that stream finds poison."""
        with self._lock:
            self._given.remove(address)
            block = self._live.pop(address)
            cu.cuMemsetD8Async(address, self._conditions.poison.scratch, block.size, stream)
            self._release(block)

    def name(self, address: int, name: str) -> None:
        if block := self._live.get(address):
            block.name = name

    def repad(self, address: int, byte: int) -> None:
        """Gives one block other canaries than the rest, and stops watching them."""
        with self._lock:
            self.fill_canaries(address, byte)
            self._unscanned = [each for each in self._unscanned if each is not self._live.get(address)]

    def fill_canaries(self, address: int, byte: int) -> None:
        for start, size in self._live[address].canaries if address in self._live else ():
            if size:
                fill(start, byte, size, 0)

    def note_stream(self, stream: int) -> None:
        """torch's streams do not wait for each other, and a poison must not land after a write from another one.

        So once the target has used a second stream, each poison is waited for.
        """
        if self._graph is not None:
            return
        self._side.note(stream)
        if stream and not (self._has_side_streams or self._conditions.late or is_capturing(stream)):
            self._has_side_streams = True
            cu.cuStreamSynchronize(0)

    @property
    def _conditions(self) -> Conditions:
        return self._trial.conditions if self._trial else AGAIN

    def _malloc(self, size: int, device: int, stream: int | None) -> int:
        if device != self._device:
            self._give_up(
                f"it allocates on cuda:{device}, and kerncheck guards only cuda:{self._device} in this process"
            )
        with self._lock:
            cu.cuCtxSetCurrent(self._context)  # autograd's thread has none
            try:
                return self._allocate(size, stream or 0)
            except DriverError as error:
                if wait_for_device():
                    return 0  # no kernel can run any more, and torch's next call raises
                cause = error
            try:
                self._settle()
                self._slabs.release()
                ok(cu.cuMemPoolTrimTo(self._pool, 0))
                return self._allocate(size, stream or 0)
            except DriverError:
                self._give_up(f"the GPU has no room for {size:,} more bytes ({cause}); narrow the case or lower --jobs")

    def _allocate(self, size: int, stream: int) -> int:
        if self._graph is not None or (stream and is_capturing(stream)):
            with beside_captures():
                block = self._guarded(size, self._own_stream, _ALIGNMENT)
            block.graph = self._graph or (lambda: True)  # nothing says when a graph of C++ code ends
            return block.address
        self._make_room()
        if self._trial is None or self._conditions.placement is Placement.PLAIN:
            return int(ok(cu.cuMemAllocAsync(size, stream)))
        self.note_stream(stream)
        is_awaited = self._has_side_streams or self._conditions.late
        return self._guarded(size, self._own_stream if is_awaited else 0, _ALIGNMENT).address

    def _make_room(self) -> None:
        self._collect()
        if self._quarantined_bytes > _MOST_QUARANTINED:
            self._settle()

    def _guarded(self, size: int, stream: int, alignment: int) -> _Block:
        """Poisons it on that stream, and waits unless that is the default one."""
        room, conditions = self._slabs.size_for(size + 2 * _CANARY), self._conditions
        is_filled = bool(stream) == bool(conditions.late) and room <= _FILLED_AHEAD // 8
        slab = self._take_filled(room, stream) if is_filled else self._slabs.take(room)
        if conditions.placement is Placement.END:
            address = (slab.end - size) // alignment * alignment
        else:
            address = slab.start if conditions.placement is Placement.START else slab.start + _CANARY
        start, end = max(slab.start, address - _CANARY), address + size
        after = min(_CANARY, slab.end - end)
        block = _Block(slab, address, size, ((end, after), (start, address - start)))
        is_uniform = conditions.poison.scratch == conditions.poison.padding
        if not is_filled:
            fill(start, conditions.poison.padding, end + after - start, stream)
        if not is_uniform:
            fill(address, conditions.poison.scratch, size, stream)
        if stream and not (is_filled and is_uniform):
            ok(cu.cuStreamSynchronize(stream))
        self._live[block.address] = block
        if self._trial is not None:
            self._unscanned.append(block)
        return block

    def _take_filled(self, size: int, stream: int) -> Slab:
        """A slab that is full of the padding's poison. One launch serves many, and so does one wait."""
        if not self._filled[size]:
            slabs = [self._slabs.take(size), *self._slabs.take_idle(size, min(_FILLED_AHEAD // size, 32) - 1)]
            self._filled[size] = slabs
            self._support.fill_spans([(slab.start, size) for slab in slabs], self._conditions.poison.padding, stream)
            if stream:
                ok(cu.cuStreamSynchronize(stream))
        return self._filled[size].pop()

    def _collect(self) -> None:
        for address in self._native.drain():
            if block := self._live.pop(address, None):
                self._release(block)
            else:
                cu.cuMemFreeAsync(address, 0)

    def _release(self, block: _Block) -> None:
        if block.graph() is not None:
            self._in_graphs.append(block)
        elif self._trial is None:
            self._slabs.give_back(block.slab)
        else:
            self._quarantined.append(block.slab)
            self._quarantined_bytes += block.slab.size

    def _settle(self) -> None:
        """Reads the canaries once the device is idle, and lets freed slabs be used again.

        Where all work seems to be on the default stream, the scan queues behind it, and one wait serves both. A
        thorough trial does not rely on that: a library may have a stream that nothing has noted.
        """
        if self._trial is None:
            return
        may_be_late = self._has_side_streams or self._conditions.late or self._conditions.thorough
        if (may_be_late or not (self._trial.follows_stream and self._unscanned)) and wait_for_device():
            return
        self._collect()
        spans = [span for block in self._unscanned for span in block.canaries]
        if (changed := self._support.find_changed(spans, self._conditions.poison.padding)) is None:
            return
        intact = []
        for block, after, before in zip(self._unscanned, changed[::2], changed[1::2], strict=True):
            if stray := after or before:
                self._trial.observations.append(stray_write(block.name, block.size, stray - block.address))
            elif self._live.get(block.address) is block:
                intact.append(block)
        self._unscanned = intact
        while self._filled:
            self._quarantined += self._filled.popitem()[1]
        while self._quarantined:
            self._slabs.give_back(self._quarantined.pop())
        self._quarantined_bytes = 0
