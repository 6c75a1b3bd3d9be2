"""Takes a kernel from a PTX or cubin file that the user's own build made."""

import re

from kerncheck.compile import assembler, cache, names, output, overlay
from kerncheck.compile.cubin import Cubin
from kerncheck.compile.from_source import rejected
from kerncheck.compile.kernel import Kernel, Source
from kerncheck.compile.options import parse_options, runs_on, split_arch
from kerncheck.errors import CompileError, display_path


def from_ptx(source: Source, name: str, arch: str) -> Kernel:
    path, shown = source.path.resolve(), display_path(source.path)
    ptx = overlay.read_text(path).rstrip("\0")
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
        raise rejected(shown, arch, str(error)) from None
    parameters = names.typed(symbol, entries[symbol].parameters)
    resources = output.resources(assembled.log, symbol, entries[symbol])
    return Kernel(
        source, name, symbol, arch, ptx, assembled.binary, parameters, resources, assembled.assembler, frozenset([path])
    )


def from_cubin(source: Source, name: str, arch: str) -> Kernel:
    path, shown = source.path.resolve(), display_path(source.path)
    content = overlay.read_bytes(path)
    try:
        cubin = Cubin(content)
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
