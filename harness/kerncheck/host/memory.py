"""The memory that the stand-in's device can reach. Host code cannot touch device memory, as on a GPU."""

import ctypes
import mmap
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import numpy.typing as npt
import psutil

from kerncheck.errors import MemoryLimitError
from kerncheck.host.statuses import RefusedError, Status
from kerncheck.host.streams import Work
from kerncheck.launch import Footprint, Region, Spans

TOTAL = 80 << 30  # bytes that the device claims to have
_MOST_FREED = 256  # allocations whose addresses are not used again, so that a stale pointer is noticed
_FAR = 1 << 60  # where nothing can be mapped
_CLOSED, _OPEN = 0, mmap.PROT_READ | mmap.PROT_WRITE

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

Bytes = npt.NDArray[np.uint8]


class Space(IntEnum):
    """As `cudaMemoryType`."""

    PINNED = 1
    DEVICE = 2
    MANAGED = 3


@dataclass(frozen=True, eq=False)
class Block:
    region: Region
    space: Space = Space.DEVICE
    pages: tuple[int, int] = (0, 0)  # the start and the size of those that hold nothing else
    mapping: mmap.mmap | None = None
    owner: object = None  # of memory that is only borrowed

    def holds(self, address: int) -> bool:
        return 0 <= address - self.region.address < max(self.region.size, 1)


@dataclass(frozen=True)
class _Lent:
    """Bytes of pinned or managed memory that unfinished work uses."""

    work: Work
    block: Block
    memory: Bytes
    true: Bytes
    is_written: bool


def bytes_at(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


def imaginary_address(number: int) -> int:
    """For a buffer that only the audit sees, which is never touched."""
    return _FAR + (number << 42)


class Memory:
    def __init__(self, *, is_real: bool) -> None:
        self.allocated: dict[int, Block] = {}
        self.variables: dict[int, Block] = {}
        self.dropped: list[Block] = []  # those of tensors that have died, which may happen at any moment
        self.in_use = self.peak = 0  # bytes of the mappings that `allocate` has made
        self._is_real, self._count = is_real, 0
        self._callers: list[Block] = []
        self._freed: list[Block] = []
        self._returned: list[Block] = []  # borrowed ones, which are kept so that their addresses are not used again
        self._lent: list[tuple[_Lent, Bytes]] = []  # each with the bytes that the host was shown

    @property
    def blocks(self) -> list[Block]:
        return [*self._callers, *self.allocated.values(), *self.variables.values()]

    @property
    def is_shared_with_host(self) -> bool:
        return any(block.space is not Space.DEVICE for block in self.allocated.values())

    def adopt(self, regions: Iterable[Region], margin: int) -> None:
        """Takes the caller's buffers for one call. Each has `margin` bytes of its own on both sides."""
        page = mmap.PAGESIZE
        self._callers = []
        for region in regions:
            start, end = region.address - margin, region.address + region.size + margin
            start, end = start + -start % page, end - end % page
            self._callers.append(Block(region, pages=(start, max(end - start, 0) if region.size else 0)))

    def allocate(self, function: str, size: int, space: Space, poison: int) -> int:
        if size > TOTAL:
            raise RefusedError(Status.MemoryAllocation, f"it asks for {size:,} bytes")
        self._count += 1
        name = f"the memory from {function}"
        if space is Space.DEVICE and not self._is_real:
            block = Block(Region(name, imaginary_address(1024 + self._count % 2**16), size))
        else:
            if self._is_real and size > 1 << 26 and size > psutil.virtual_memory().available:
                raise MemoryLimitError(f"the example does not fit in memory: {function} asks for {size:,} bytes")
            flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE * self._is_real  # the poison would fault in each page
            mapping = mmap.mmap(-1, size + mmap.PAGESIZE, flags)  # so that no other one borders on it
            address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
            ctypes.memset(address, poison, size if self._is_real else 0)
            block = Block(Region(name, address, size), space, (address, len(mapping)), mapping)
            self.in_use += size
            self.peak = max(self.peak, self.in_use)
        self.allocated[block.region.address] = block
        return block.region.address

    def register(self, address: int, size: int) -> None:
        """Pins memory of the host's own."""
        self.allocated[address] = Block(Region("the memory from cudaHostRegister", address, size), Space.PINNED)

    def borrow(self, region: Region, owner: object) -> Block:
        """Takes memory of the host's for the device's, until it is freed."""
        block = self.allocated[region.address] = Block(region, owner=owner)
        return block

    def owned(self, address: int, *spaces: Space) -> Block:
        """The allocation that a function may free."""
        block = self.allocated.get(address)
        if block is None or block.space not in spaces:
            why = "that memory is freed already" if self.find_freed(address) else "it did not allocate that pointer"
            raise RefusedError(Status.InvalidValue, why)
        return block

    def free(self, block: Block) -> None:
        if self.allocated.get(block.region.address) is block:  # or it has been borrowed again
            del self.allocated[block.region.address]
        if block.owner is not None:
            self._returned.append(block)
        elif block.mapping is not None:
            self.in_use -= block.region.size
            block.mapping.madvise(mmap.MADV_DONTNEED)
            _mprotect(*block.pages, _CLOSED)
            self._freed.append(block)

    def free_dropped(self) -> None:
        while self.dropped:
            self.free(self.dropped.pop())

    def expire(self) -> Spans:
        """Now and then lets go of the memory that was freed longest ago. Gives the addresses that may come back."""
        gone: list[Block] = []
        if len(self._freed) > 2 * _MOST_FREED:
            gone, self._freed = self._freed[:-_MOST_FREED], self._freed[-_MOST_FREED:]
        gone, self._returned = gone + self._returned, []
        return sorted((each.region.address, each.region.address + each.region.size) for each in gone)

    def find(self, address: int) -> Block | None:
        """The block that holds an address, or else that ends at it."""
        blocks = self.blocks
        at_end = (each for each in blocks if address == each.region.address + each.region.size)
        return next((each for each in blocks if each.holds(address)), None) or next(at_end, None)

    def find_freed(self, address: int) -> Block | None:
        return next((each for each in self._freed if each.holds(address)), None)

    def lasting(self, touched: Footprint) -> Footprint:
        """The part that is in the launcher's own memory. What the device writes for the host is taken to arrive."""
        blocks = [*self.allocated.values(), *self.variables.values()] if self._is_real else []
        on_device = [block for block in blocks if block.space is Space.DEVICE]

        def within(spans: Spans, among: list[Block]) -> Spans:
            return [span for span in spans if any(block.holds(span[0]) for block in among)] if among else []

        return Footprint(
            read=within(touched.read, blocks),
            written=within(touched.written, on_device),
            updated=within(touched.updated, on_device),
        )

    def give_to_host(self, unfinished: Iterable[Work], poison: int) -> list[str]:
        """Before host code runs. What the device has not yet written reads as poison. Returns those writers."""
        self._protect(_CLOSED)
        shared = [block for block in self.allocated.values() if block.space is not Space.DEVICE]
        lent = [each for work in unfinished for block in shared for each in _lent(work, block)] if shared else []
        for each in lent:
            if each.is_written:
                each.memory[:] = poison
        self._lent = [(each, each.memory.copy()) for each in lent]
        return [each.work.what for each in lent if each.is_written]

    def give_to_device(self) -> tuple[Work, Block] | None:
        """After host code has run. Returns unfinished work whose memory the host has changed, if there is any."""
        self._protect(_OPEN)
        lent, self._lent = self._lent, []
        changed = [(each.work, each.block) for each, shown in lent if not np.array_equal(each.memory, shown)]
        for each, _ in lent:
            each.memory[:] = each.true
        self.free_dropped()
        return changed[0] if changed else None

    def _protect(self, access: int) -> None:
        for block in (*self._callers, *self.allocated.values()) if self._is_real else ():
            if block.space is Space.DEVICE:
                _mprotect(*block.pages, access)


def _lent(work: Work, block: Block) -> Iterable[_Lent]:
    touched, start, end = work.footprint, block.region.address, block.region.address + block.region.size
    uses: tuple[tuple[Spans, bool], ...] = (touched.read, False), (touched.written, True), (touched.updated, True)
    for spans, is_written in uses:
        for first, last in spans:
            if start <= first < end:
                memory = bytes_at(first, min(last, end) - first)
                yield _Lent(work, block, memory, memory.copy(), is_written)
