"""Launchers for `support.cu`. They allocate nothing through torch, so its allocator can call them."""

import ctypes
import struct
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from cuda.bindings import driver as cu

from kerncheck.backends.cuda.driver import DriverError, ok, wait_for_device
from kerncheck.backends.cuda.program import Program
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Source

SOURCE = Source(Path(__file__).with_name("support.cu"), compiler="nvrtc")
_SPANS = 128
_BLOCK = (1024, 1, 1)

Span = tuple[int, int]  # an address and a size


class Support:
    def __init__(self, device: int, arch: str, sm_count: int) -> None:
        self._fill = Program(build(SOURCE, "fill_shared", arch))
        self._fill_spans = Program(build(SOURCE, "fill_spans", arch))
        self._scan = Program(build(SOURCE, "scan_canaries", arch))
        attribute = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        self._everywhere = Geometry((sm_count, 1, 1), _BLOCK, ok(cu.cuDeviceGetAttribute(attribute, device)))
        mapped = int(ok(cu.cuMemHostAlloc(4 * _SPANS, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        self._first = (ctypes.c_uint32 * _SPANS).from_address(mapped)
        self._first_on_device = struct.pack("<Q", int(ok(cu.cuMemHostGetDevicePointer(mapped, 0))))

    def fill_shared(self, byte: int, stream: int) -> None:
        words = struct.pack("<i", self._everywhere.shared // 4)
        self._fill.launch(self._everywhere, (bytes([byte] * 4), words), stream)

    def fill_spans(self, spans: Sequence[Span], byte: int, stream: int) -> None:
        """In one launch, so there may be up to 128. Raises DriverError if the context is lost."""
        try:
            self._fill_spans.launch(Geometry((16, len(spans), 1), _BLOCK), (_table(spans), bytes([byte] * 4)), stream)
        except RuntimeError as error:
            raise DriverError(str(error)) from None

    def find_changed(self, spans: Sequence[Span], canary: int) -> list[int | None] | None:
        """For each span, the address of its first byte that is not `canary`. None if the context is lost."""
        changed: list[int | None] = []
        for start in range(0, len(spans), _SPANS):
            batch = spans[start : start + _SPANS]
            arguments = (_table(batch), struct.pack("<I", canary), self._first_on_device)
            try:
                self._scan.launch(Geometry((len(batch), 1, 1), _BLOCK), arguments, 0)
            except RuntimeError:
                if wait_for_device() is None:
                    raise
            if wait_for_device():
                return None
            offsets = zip(batch, self._first, strict=False)
            changed += [at + offset if offset < size else None for (at, size), offset in offsets]
        return changed


def _table(spans: Sequence[Span]) -> bytes:
    return struct.pack(f"<{2 * len(spans)}Q", *chain(*spans)).ljust(16 * _SPANS, b"\0")
