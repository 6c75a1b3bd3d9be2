"""The kernels of a library that is already built, from the PTX in the fat binaries that it registers."""

import ctypes
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kerncheck.compile import assembler, names, output
from kerncheck.compile.host.objects import Object
from kerncheck.compile.kernel import Kernel, Source
from kerncheck.compile.options import runs_on, split_arch
from kerncheck.compile.slicing import PtxFile
from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import get

_WRAPPER, _HEADER, _PTX = 0x466243B1, 0xBA55ED50, 1
_LZ4, _ZSTD = 0x2000, 0x8000


class _Entry(NamedTuple):
    number: int  # of the architecture
    flags: int
    address: int
    size: int
    whole_size: int  # once it is decompressed

    def text(self) -> str:
        content = ctypes.string_at(self.address, self.size)
        if self.flags & (_LZ4 | _ZSTD):
            import cramjam

            is_lz4 = self.flags & _LZ4
            whole = (
                cramjam.lz4.decompress_block(content, self.whole_size) if is_lz4 else cramjam.zstd.decompress(content)
            )
            content = bytes(whole)
        return content.partition(b"\0")[0].decode(errors="replace")


def _ptx_entries(wrapper: int) -> Iterator[_Entry]:
    magic, _, start = get(wrapper, "IIQ")
    if magic == _WRAPPER and get(start, "I") == (_HEADER,):
        skipped, size = get(start, "6xHQ")
        at, end = start + skipped, start + skipped + size
        while at < end:
            kind, skipped, padded, compressed, number, flags, whole = get(at, "<H2xIQI8xI8xQ8xQ")
            if kind == _PTX:
                yield _Entry(number, flags, at + skipped, compressed if flags & (_LZ4 | _ZSTD) else padded, whole)
            at += skipped + padded


class FatBinary(Object):
    """What one of the library's files compiled to. Nothing is read until one of its kernels is used."""

    def __init__(self, library: Path, wrapper: int, arch: str) -> None:
        self._wrapper, self._arch = wrapper, arch
        self._kernels: dict[str, Kernel] = {}
        # Device variables belong to a source, and two of the library's files may each have one of the same name.
        vars(self)["source"] = Source(library, (f"at {wrapper:#x}",), form="ptx")

    @cached_property
    def ptx(self) -> str:
        """The newest that a driver would compile for this GPU."""
        own = split_arch(self._arch)[0]
        for entry in sorted((each for each in _ptx_entries(self._wrapper) if each.number <= own), reverse=True):
            text = entry.text()
            if runs_on(split_arch(_target_of(text)), own):
                return text
        how = f'TORCH_CUDA_ARCH_LIST="{own // 10}.{own % 10}+PTX", or -gencode=arch=compute_{own},code=compute_{own}'
        name = self.source.path.name
        raise UnsupportedError(f"it needs a GPU: {name} holds no PTX for {self._arch}. Build it with {how}")

    @cached_property
    def _file(self) -> PtxFile:
        return PtxFile(self.ptx)

    def kernel(self, symbol: str) -> Kernel | None:
        if symbol not in self._kernels and symbol in self.spans:
            ptx, arch = self._file.kernel(symbol), self._arch
            entry, target = output.entries(ptx)[symbol], _target_of(ptx)
            try:
                built = assembler.assemble(ptx, target if split_arch(target)[0] == split_arch(arch)[0] else arch)
            except output.RejectedError as error:
                raise UnsupportedError(f"ptxas cannot read the PTX in {self.source.path.name}: {error}") from None
            parameters, needs = names.typed(symbol, entry.parameters), output.resources(built.log, symbol, entry)
            name = names.demangle(symbol)[0]
            self._kernels[symbol] = Kernel(
                self.source, name, symbol, arch, ptx, built.binary, parameters, needs, built.assembler, frozenset()
            )
        return self._kernels.get(symbol)


def _target_of(ptx: str) -> str:
    return str(re.findall(r"(?m)^\s*\.target\s+(sm_\w+)", ptx)[0])
