"""Replaces torch's CUDA allocator: during a trial every allocation, ATen's own too, is poisoned and guarded."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import torch
from cuda.bindings import driver as cu

from kerncheck.backends.base import Trial, stray_write
from kerncheck.backends.conditions import Placement
from kerncheck.backends.cuda.driver import DriverError, ok, wait_for_device
from kerncheck.backends.cuda.entry_points import EntryPoints
from kerncheck.backends.cuda.slabs import Slab, SlabPool
from kerncheck.backends.cuda.support import Support

_CANARY = 16 << 10
_ALIGNMENT = 16  # what a vector access needs
_MOST_QUARANTINED = 1 << 30
_POOL_KEEPS = 2 << 30


@dataclass
class _Block:
    slab: Slab
    address: int
    size: int
    name: str = "a buffer that the target allocated"

    def canaries(self) -> list[tuple[int, int]]:
        """The spans after and before it, as (address, size)."""
        end, before = self.address + self.size, min(_CANARY, self.address - self.slab.start)
        return [(end, min(_CANARY, self.slab.end - end)), (self.address - before, before)]


class Allocator:
    """torch does not survive a null pointer from its allocator, so `give_up` must end the process."""

    def __init__(self, device: int, context: int, support: Support, give_up: Callable[[str], NoReturn]) -> None:
        self._context, self._support, self._give_up = context, support, give_up
        self._slabs = SlabPool(device)
        self._lock = threading.RLock()
        self._trial: Trial | None = None
        self._has_side_streams = False
        self._live: dict[int, _Block] = {}
        self._unscanned: list[_Block] = []
        self._quarantined: list[Slab] = []  # freed during the trial: another stream may still use them
        self._pool = ok(cu.cuDeviceGetDefaultMemPool(device))
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        ok(cu.cuMemPoolSetAttribute(self._pool, threshold, cu.cuuint64_t(_POOL_KEEPS)))
        self._native = EntryPoints(self._malloc, ctypes.CDLL("libcuda.so.1"))
        torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(self._native.malloc, self._native.free))

    def begin(self, trial: Trial) -> None:
        with self._lock:
            self._collect()
            self._trial, self._native.watched.value = trial, True

    def end(self) -> None:
        """Adds what happened to the canaries to the trial."""
        with self._lock:
            try:
                self._settle()
            finally:
                self._trial, self._unscanned, self._native.watched.value = None, [], False

    def name(self, address: int, name: str) -> None:
        if block := self._live.get(address):
            block.name = name

    def repad(self, address: int, byte: int) -> None:
        """Gives one block other canaries than the rest, and stops watching them."""
        with self._lock:
            if block := self._live.get(address):
                for start, size in block.canaries():
                    if size:
                        ok(cu.cuMemsetD8Async(start, byte, size, 0))
                self._unscanned = [each for each in self._unscanned if each is not block]

    def note_stream(self, stream: int) -> None:
        """torch's streams do not wait for each other, and a poison must not land after a write from another one.

        So once the target has used a second stream, each poison is waited for.
        """
        if stream and not self._has_side_streams:
            self._has_side_streams = True
            cu.cuStreamSynchronize(0)

    def _malloc(self, size: int, _device: int, stream: int | None) -> int:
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
        self._collect()
        if self._trial is None or self._trial.conditions.placement is Placement.PLAIN:
            return int(ok(cu.cuMemAllocAsync(size, stream)))
        if sum(slab.size for slab in self._quarantined) > _MOST_QUARANTINED:
            self._settle()
        slab = self._slabs.take(size + 2 * _CANARY)
        conditions = self._trial.conditions
        address = {
            Placement.PADDED: slab.start + _CANARY,
            Placement.START: slab.start,
            Placement.END: (slab.end - size) // _ALIGNMENT * _ALIGNMENT,
        }[conditions.placement]
        block = _Block(slab, address, size)
        (end, after), (start, _) = block.canaries()
        ok(cu.cuMemsetD8Async(start, conditions.poison.padding, end + after - start, stream))
        if conditions.poison.scratch != conditions.poison.padding:
            ok(cu.cuMemsetD8Async(address, conditions.poison.scratch, size, stream))
        self.note_stream(stream)
        if self._has_side_streams:
            ok(cu.cuStreamSynchronize(stream))
        self._live[address] = block
        self._unscanned.append(block)
        return address

    def _collect(self) -> None:
        for address in self._native.drain():
            block = self._live.pop(address, None)
            if block is None:
                cu.cuMemFreeAsync(address, 0)
            elif self._trial is None:
                self._slabs.give_back(block.slab)
            else:
                self._quarantined.append(block.slab)

    def _settle(self) -> None:
        """Waits for the device, reads the canaries, and lets freed slabs be used again."""
        if self._trial is None or wait_for_device():
            return
        self._collect()
        spans = [span for block in self._unscanned for span in block.canaries()]
        changed = self._support.find_changed(spans, self._trial.conditions.poison.padding)
        intact = []
        for block, after, before in zip(self._unscanned, changed[::2], changed[1::2], strict=True):
            if stray := after or before:
                self._trial.observations.append(stray_write(block.name, block.size, stray - block.address))
            elif self._live.get(block.address) is block:
                intact.append(block)
        self._unscanned = intact
        while self._quarantined:
            self._slabs.give_back(self._quarantined.pop())
