"""Takes a kernel from a PTX or cubin file that the user's own build made."""

import math
import re
import struct
from collections.abc import Iterator

from kerncheck.compile import assembler, cache, names, output, overlay
from kerncheck.compile.kernel import Kernel, Parameter, Resources, Source
from kerncheck.compile.options import parse_options, runs_on, split_arch
from kerncheck.errors import CompileError, display_path

_MACHINE_CUDA = 190
_SYMBOL_IS_KERNEL = 0x10
_SIZED_VALUE = 4
# Attributes in the .nv.info sections, as `cuobjdump -elf` names them after EIATTR_.
_MAX_THREADS, _REQNTID, _FRAME_SIZE, _KPARAM_INFO, _REGCOUNT, _KPARAM_INFO_V2 = 0x05, 0x10, 0x11, 0x17, 0x2F, 0x45


def from_ptx(source: Source, name: str, arch: str) -> Kernel:
    path, shown = source.path.resolve(), display_path(source.path)
    ptx = overlay.read_text(path)
    target = re.search(r"^\s*\.target\s+(?:\w+\s*,\s*)*(sm_\d+[af]?)\b", ptx, re.MULTILINE)
    if not target:
        raise CompileError(f"{shown} is not PTX: it has no .target line")
    built, (number, _) = split_arch(target[1]), split_arch(arch)
    if not runs_on(built, number):
        raise output.OtherArchError(f"{shown} is PTX for {target[1]}, which cannot run on {arch}")
    entries = output.entries(ptx)
    symbol = names.find_symbol(name, entries, source.path)
    try:
        assembled = assembler.assemble(ptx, arch, parse_options(source).assembler_flags)
    except output.RejectedError as error:
        raise output.compile_error(shown, arch, str(error)) from None
    parameters = names.typed(symbol, entries[symbol].parameters)
    resources = output.resources(assembled.log, symbol, entries[symbol])
    return Kernel(
        source, name, symbol, arch, ptx, assembled.binary, parameters, resources, assembled.assembler, frozenset([path])
    )


def from_cubin(source: Source, name: str, arch: str) -> Kernel:
    path, shown = source.path.resolve(), display_path(source.path)
    content = overlay.read_bytes(path)
    try:
        cubin = _Cubin(content)
    except ValueError as error:
        raise CompileError(f"cannot read {shown}: {error}") from None
    symbol = names.find_symbol(name, cubin.kernels, source.path)
    # Machine code also runs on later members of its own generation.
    if not runs_on((cubin.number, "f"), split_arch(arch)[0]):
        raise output.OtherArchError(f"{shown} is a cubin for sm_{cubin.number}, which cannot run on {arch}")
    declared, resources = cubin.kernels[symbol]
    parameters = names.typed(symbol, declared)
    return Kernel(
        source, name, symbol, arch, None, cache.store(content), parameters, resources, "cubin", frozenset([path])
    )


class _Cubin:
    """The kernels that a cubin's ELF sections describe. Raises ValueError on anything but a whole cubin."""

    def __init__(self, content: bytes) -> None:
        if content[:5] != b"\x7fELF\x02" or content[18:20] != _MACHINE_CUDA.to_bytes(2, "little"):
            raise ValueError("it is not a cubin; make one with `nvcc -cubin`")
        try:
            self._read(content)
        except (struct.error, IndexError, KeyError, ValueError):
            raise ValueError("it is truncated or damaged") from None

    def _read(self, content: bytes) -> None:
        table, flags, _, _, _, stride, count, names = struct.unpack_from("<QI6H", content, 0x28)
        self.number: int = (flags >> 8 if content[8] >= 8 else flags) & 0xFF  # it moved in version 8 of the format
        headers = [struct.unpack_from("<I20xQQ", content, table + index * stride) for index in range(count)]
        if table + count * stride > len(content):
            raise ValueError
        bodies = [content[offset : offset + size] for _, offset, size in headers]
        titles = [_string(bodies[names], name) for name, _, _ in headers]
        sections = dict(zip(titles, bodies, strict=True))
        sizes = {title: size for title, (_, _, size) in zip(titles, headers, strict=True)}
        shared = list(_attributes(sections.get(".nv.info", b"")))

        self.kernels: dict[str, tuple[tuple[Parameter, ...], Resources]] = {}
        for index, (name, other) in enumerate(struct.iter_unpack("<IxB18x", sections[".symtab"])):
            symbol = _string(sections[".strtab"], name)
            if not other & _SYMBOL_IS_KERNEL or f".text.{symbol}" not in sections:
                continue
            own = list(_attributes(sections[f".nv.info.{symbol}"]))
            facts = {key: words[1:] for key, words in shared if words[:1] == (index,)} | dict(own)
            bound, required = facts.get(_MAX_THREADS) or facts.get(_REQNTID), facts.get(_REQNTID)
            static = sizes.get(f".nv.shared.{symbol}", 0)
            resources = Resources(
                registers=facts[_REGCOUNT][0],
                # From sm_90 on, the section also holds the kilobyte that the driver reserves.
                static_shared=max(static - 1024, 0) if self.number >= 90 else static,
                spilled=facts.get(_FRAME_SIZE, (0,))[0],
                max_threads=math.prod(bound) if bound else None,
                required_block=(required[0], required[1], required[2]) if required else None,
            )
            self.kernels[symbol] = _parameters(own), resources


def _parameters(attributes: list[tuple[int, tuple[int, ...]]]) -> tuple[Parameter, ...]:
    sizes = {
        words[1] & 0xFFFF: words[2] >> 18 if key == _KPARAM_INFO else words[2] & 0xFFFF
        for key, words in attributes
        if key in (_KPARAM_INFO, _KPARAM_INFO_V2)
    }
    return tuple(Parameter("opaque", sizes[position]) for position in range(len(sizes)))


def _attributes(section: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each attribute that has a sized value, as 32-bit words."""
    offset = 0
    while offset < len(section):
        form, key, size = struct.unpack_from("<BBH", section, offset)
        offset += 4
        if form == _SIZED_VALUE:
            yield key, struct.unpack_from(f"<{size // 4}I", section, offset)
            offset += size


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode(errors="replace")
