"""Builds a `Kernel` from a file and a name: chooses the compiler, caches its result, and explains a failure."""

import dataclasses
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kerncheck.compile import assembler, cache, nvcc, nvrtc, output, overlay, probe, toolkit
from kerncheck.compile.cache import on_compile
from kerncheck.compile.host.objects import HostSource, objects_of
from kerncheck.compile.includes import Unit
from kerncheck.compile.kernel import Kernel, Parameter, Resources, Source
from kerncheck.compile.names import demangle, no_such_kernel, qualified
from kerncheck.compile.options import parse_options, split_arch
from kerncheck.compile.output import CompilerOutput, RejectedError, UnknownArchError, compile_error
from kerncheck.compile.overlay import files_read
from kerncheck.compile.prebuilt import from_cubin, from_ptx
from kerncheck.dtypes import DType
from kerncheck.errors import CompileError, display_path

__all__ = ["assemble", "build", "files_read", "on_compile"]

_COMPILERS: dict[str, Callable[[Unit, str, str], CompilerOutput]] = {
    "nvrtc": nvrtc.compile_kernel,
    "nvcc": nvcc.compile_kernel,
}
_KERNEL = re.compile(r"__global__\b(?:[^;{}()]|\((?:[^()]|\([^()]*\))*\))*?\b(?!__\w+__\b)(\w+)\s*\(")

_built: dict[tuple[Source, str, str], Kernel] = {}
_failed: dict[tuple[Source, str, str], CompileError] = {}
overlay.on_change(_built.clear)
overlay.on_change(_failed.clear)


def build(source: Source, name: str, arch: str) -> Kernel:
    """The kernel `name` of `source`, for `arch`. A process builds each once, and does not see later changes on disk."""
    key = (source, name, arch)
    if kernel := _built.get(key):
        return kernel
    if key in _failed:
        raise type(_failed[key])(_failed[key].cause)
    split_arch(arch)  # refuses a misspelt one
    if isinstance(source, HostSource):
        return objects_of(source, arch).kernel(name)
    builder = {"cuda": _with_needed_features, "ptx": from_ptx, "cubin": from_cubin}[source.form]
    try:
        return _built.setdefault(key, builder(source, name, arch))
    except CompileError as error:
        _failed[key] = error
        raise


def assemble(ptx: str, arch: str) -> Path:
    """A cached cubin of `ptx`, which may target `arch` or an older architecture."""
    try:
        return assembler.assemble(ptx, arch).binary
    except RejectedError as error:
        raise compile_error("the PTX", arch, str(error)) from None


def _with_needed_features(source: Source, name: str, arch: str) -> Kernel:
    """Code that needs an architecture's own instructions, as wgmma needs sm_90a, gets them unless options choose."""
    try:
        return _from_source(source, name, arch)
    except output.LackingInstructionError:
        number, suffix = split_arch(arch)
        if number >= 90 and not suffix and not parse_options(source).archs:
            with suppress(CompileError, UnknownArchError):
                kernel = _from_source(source, name, f"{arch}a")
                return dataclasses.replace(kernel, arch=arch, compiler=f"{kernel.compiler}, for {arch}a")
        raise


def _from_source(source: Source, name: str, arch: str) -> Kernel:
    unit = Unit(source.path, parse_options(source))
    unit.texts[unit.main] += source.appended
    compiler = nvcc.stamp(unit) if source.compiler == "nvcc" else nvrtc.stamp()
    inputs = (unit.digest, unit.options, source.compiler, compiler, name, arch)
    scanned = set(unit.texts)

    def make() -> tuple[cache.Record, bytes]:
        return _record(unit, _compile(unit, source, name, arch), scanned, arch)

    record, binary = cache.fetch(inputs, make, lambda record: _is_current(record, unit, arch))
    parameters = tuple(
        Parameter(kind, size, dtype and DType(dtype), align) for kind, size, dtype, align in record["parameters"]
    )
    registers, shared, spilled, max_threads, block = record["resources"]
    resources = Resources(registers, shared, spilled, max_threads, block and tuple(block))
    files = frozenset(scanned | set(map(Path, record["computed"])))
    return Kernel(
        source, name, record["symbol"], arch, record["ptx"], binary, parameters, resources, record["by"], files
    )


def _compile(unit: Unit, source: Source, name: str, arch: str) -> CompilerOutput:
    target = unit.options.target(arch)
    logs: list[str] = []
    hint = ""
    for compiler in _COMPILERS if source.compiler == "auto" else (source.compiler,):
        if logs and toolkit.find_nvcc() is None:
            logs.append("nvcc, which also accepts host code and host headers, is not installed.")
            break
        try:
            return _assembled(_COMPILERS[compiler](unit, name, target), unit, target, arch)
        except RejectedError as error:
            log = str(error)
        except UnknownArchError:
            if compiler == "nvrtc" and source.compiler == "auto" and toolkit.find_nvcc():
                continue
            if logs and _suits_nvrtc(unit, name):  # so what NVRTC said is about this architecture
                break
            raise
        log = re.sub(r' in the compilation of "[^"]*"', "", log)  # it would name the file that wraps the user's
        logs.insert(0, f"{compiler}:\n{log}")  # nvcc's comes first: it says nothing about code that only NVRTC lacks
        if output.excess_shared(log) or output.lacks_instruction(log):
            break
        if _only_the_name_failed(log):
            stem = qualified(name)[1]
            if not re.search(rf"\b{re.escape(stem)}\b", unit.code):
                raise no_such_kernel(stem, source.path, _KERNEL.findall(unit.code))
            hint = (
                "The name must pick one kernel, with its namespace and template arguments. "
                f"If it is overloaded, add its parameters' types, as in `{stem}(const float*, int)`.\n"
            )
    raise compile_error(f"{name} in {display_path(source.path)}", arch, hint + "\n\n".join(logs))


def _suits_nvrtc(unit: Unit, name: str) -> bool:
    """Whether NVRTC compiles the kernel for an architecture that every supported release knows."""
    try:
        nvrtc.compile_kernel(unit, name, "sm_90")
    except RejectedError:
        return False
    return True


def _only_the_name_failed(log: str) -> bool:
    first = re.search(r"^(.*)\(\d+\): (?:catastrophic )?error", log, re.MULTILINE)
    return first is not None and first[1] == probe.FILE


def _assembled(built: CompilerOutput, unit: Unit, target: str, arch: str) -> CompilerOutput:
    """`built`, with its cubin made for `arch` if the options asked for an older architecture's PTX."""
    if built.symbol not in output.entries(built.ptx):
        raise RejectedError(f"{demangle(built.symbol)[0]} is not a __global__ function with a body")
    if split_arch(target)[0] == split_arch(arch)[0]:
        return built
    assembled = assembler.assemble(probe.without_probe(built.ptx), arch, unit.options.assembler_flags)
    return dataclasses.replace(built, cubin=assembled.binary.read_bytes(), log=assembled.log)


def _record(unit: Unit, built: CompilerOutput, scanned: set[Path], arch: str) -> tuple[cache.Record, bytes]:
    entry = output.entries(built.ptx)[built.symbol]
    record = {
        "symbol": built.symbol,
        "ptx": probe.without_probe(built.ptx),
        "parameters": [dataclasses.astuple(each) for each in probe.typed(built.ptx, entry.parameters)],
        "resources": dataclasses.astuple(output.resources(built.log, built.symbol, entry)),
        "by": built.compiler,
        "tools": _tools(unit, built.compiler, arch),
        "stamps": built.stamps,
        "computed": {str(path): _digest(text) for path, text in unit.texts.items() if path not in scanned},
    }
    return record, built.cubin


def _is_current(record: cache.Record, unit: Unit, arch: str) -> bool:
    """Checks what only a compile can tell: the tools that ran, and the headers that the scan cannot see."""
    return (
        record["tools"] == _tools(unit, record["by"], arch)
        and all(toolkit.file_stamp(Path(path)) == stamp for path, stamp in record["stamps"].items())
        and all(
            Path(path).is_file() and _digest(overlay.read_text(Path(path))) == digest
            for path, digest in record["computed"].items()
        )
    )


def _tools(unit: Unit, compiler: str, arch: str) -> list[str]:
    through_ptx = split_arch(unit.options.target(arch))[0] != split_arch(arch)[0]
    return [nvcc.stamp(unit) if compiler.startswith("nvcc") else "", assembler.stamp() if through_ptx else ""]


def _digest(text: str) -> str:
    return cache.digest(text.encode())
