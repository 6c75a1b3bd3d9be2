"""Reads what a shared library needs, and makes a copy of it that gets some of that at given addresses."""

import mmap
import struct
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_NEEDED, _RPATH, _RUNPATH, _VERNEED, _VERNEEDNUM = 1, 15, 29, 0x6FFFFFFE, 0x6FFFFFFF  # tags of the dynamic section
_SYMBOL_SIZE, _LOCAL_FUNCTION, _HIDDEN, _ABSOLUTE, _UNVERSIONED = 24, 2, 2, 0xFFF1, 1


class _Section(NamedTuple):
    address: int
    offset: int
    size: int


class SharedLibrary:
    """Raises ValueError for a file that is no 64-bit ELF library with section headers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            magic, table, stride, count, titles = struct.unpack_from("<6s34xQ10x3H", self._content)
            headers = [struct.unpack_from("<I12x3Q", self._content, table + at * stride) for at in range(count)]
            self._sections = {self._text(headers[titles][2] + title): _Section(*rest) for title, *rest in headers}
        except (struct.error, IndexError):
            magic = b""
        if magic != b"\x7fELF\x02\x01" or not {".dynamic", ".dynsym", ".dynstr"} <= self._sections.keys():
            raise ValueError(f"{path} is no shared library")

    @property
    def holds_kernels(self) -> bool:
        return ".nv_fatbin" in self._sections

    @property
    def needed(self) -> list[str]:
        return [self._name(value) for tag, value in self._dynamic if tag == _NEEDED]

    @property
    def folders(self) -> list[Path]:
        """Where it has the loader look for what it needs."""
        paths = ":".join(self._name(value) for tag, value in self._dynamic if tag in (_RPATH, _RUNPATH))
        paths = paths.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(self.path.parent))
        return [Path(each) for each in paths.split(":") if each]

    @cached_property
    def imports(self) -> dict[str, int]:
        """The symbols that it uses and does not define, with their places in its table."""
        symbols = enumerate(struct.iter_unpack("<I2xH16x", self._bytes(".dynsym")))
        return {self._name(name): place for place, (name, section) in symbols if name and not section}

    def rebound(self, addresses: Mapping[str, int], without: Collection[str]) -> bytearray:
        """Its content, in which these imports are defined as these addresses, and which needs none of `without`."""
        content, sections = bytearray(self._content), self._sections
        for symbol, address in addresses.items():
            place = self.imports[symbol]
            start = sections[".dynsym"].offset + place * _SYMBOL_SIZE
            struct.pack_into("<BBHQ", content, start + 4, _LOCAL_FUNCTION, _HIDDEN, _ABSOLUTE, address)
            if ".gnu.version" in sections:
                struct.pack_into("<H", content, sections[".gnu.version"].offset + 2 * place, _UNVERSIONED)
        # The loader also looks for each library in the chain that lists the symbols' versions.
        kept = [start for start, name in self._versioned() if name not in without]
        for start, following in zip(kept, [*kept[1:], *kept[-1:]], strict=True):
            struct.pack_into("<I", content, start + 12, following - start)
        entries = [(tag, value) for tag, value in self._dynamic if tag != _NEEDED or self._name(value) not in without]
        entries = [(tag, value) for tag, value in entries if tag and tag not in (_VERNEED, _VERNEEDNUM)]
        if kept:
            chain = sections[".gnu.version_r"]
            entries += [(_VERNEED, chain.address + kept[0] - chain.offset), (_VERNEEDNUM, len(kept))]
        _, start, size = sections[".dynamic"]
        content[start : start + size] = b"".join(struct.pack("<2Q", *each) for each in entries).ljust(size, b"\0")
        return content

    @cached_property
    def _dynamic(self) -> list[tuple[int, int]]:
        return list(struct.iter_unpack("<2Q", self._bytes(".dynamic")))

    def _versioned(self) -> Iterator[tuple[int, str]]:
        if chain := self._sections.get(".gnu.version_r"):
            start, step = chain.offset, 1
            while step:
                name, step = struct.unpack_from("<4xI4xI", self._content, start)
                yield start, self._name(name)
                start += step

    def _bytes(self, section: str) -> bytes:
        _, start, size = self._sections[section]
        return self._content[start : start + size]

    def _name(self, offset: int) -> str:
        return self._text(self._sections[".dynstr"].offset + offset)

    def _text(self, start: int) -> str:
        return self._content[start : self._content.find(b"\0", start)].decode(errors="surrogateescape")
