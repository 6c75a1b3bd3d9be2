"""Builds a `Kernel` from a file and a name: chooses the compiler, caches its result, and explains a failure."""

import dataclasses
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kerncheck.compile import assembler, cache, nvcc, nvrtc, output, overlay, probe, toolkit, translation
from kerncheck.compile.cache import on_compile
from kerncheck.compile.host.objects import HostSource, objects_of
from kerncheck.compile.includes import Unit
from kerncheck.compile.kernel import Kernel, Parameter, Resources, Source
from kerncheck.compile.names import demangle, no_such_kernel, qualified
from kerncheck.compile.options import parse_options, split_arch
from kerncheck.compile.output import RejectedError, UnknownArchError, compile_error
from kerncheck.compile.overlay import files_read
from kerncheck.compile.prebuilt import from_cubin, from_ptx
from kerncheck.dtypes import DType
from kerncheck.errors import CompileError, display_path
from kerncheck.trees import Trees

__all__ = ["assemble", "build", "build_missing", "files_read", "on_compile", "share_with"]

_DYNAMIC = ".extern .shared"
_KERNEL = re.compile(r"__global__\b(?:[^;{}()]|\((?:[^()]|\([^()]*\))*\))*?\b(?!__\w+__\b)(\w+)\s*\(")

_built: dict[tuple[Source, str, str], Kernel] = {}
_failed: dict[tuple[Source, str, str], CompileError] = {}
_scanned: dict[Source, Unit] = {}
_scanning = threading.Lock()
_checkouts: list[Trees] = []  # that of this process, if it runs another revision
overlay.on_change(_scanned.clear)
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


def share_with(trees: Trees) -> None:
    """Has a checkout's unchanged kernels cached as the working tree's."""
    _checkouts[:] = [trees] if trees.own != trees.working else []


def build_missing(source: Source, names: Sequence[str], arch: str) -> None:
    """Builds in one compile those of the kernels that no process has built or is building. `build` has the outcomes."""
    names = [name for name in names if (source, name, arch) not in _built and (source, name, arch) not in _failed]
    if len(names) > 1:
        unit = _unit(source)
        with cache.claim({name: _inputs(unit, source, name, arch) for name in sorted(names)}) as missing:
            for name in missing:
                with suppress(CompileError):
                    build(dataclasses.replace(source, kernels=tuple(missing)), name, arch)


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


def _unit(source: Source) -> Unit:
    """A source's kernels share one scan of the headers, which takes a second for a large library."""
    with _scanning:
        if not (unit := _scanned.get(source)):
            unit = Unit(source.path, parse_options(source))
            unit.texts[unit.main] += source.appended
            for trees in _checkouts:
                unit = unit.as_in(trees)
            _scanned[source] = unit
        return unit.copy()


def _inputs(unit: Unit, source: Source, name: str, arch: str) -> object:
    compiler = nvcc.stamp(unit) if source.compiler == "nvcc" else nvrtc.stamp()
    return unit.digest, unit.options, source.compiler, compiler, name, arch


def _from_source(source: Source, name: str, arch: str) -> Kernel:
    unit = _unit(source)
    scanned = set(unit.texts)
    record, binary = cache.fetch(
        _inputs(unit, source, name, arch),
        lambda: _compile(unit, source, name, arch),
        lambda record: record["tools"] == _tools(unit, record["by"]) and translation.is_current(record),
        len(source.kernels),  # another process may be compiling them all
    )
    parameters = tuple(
        Parameter(kind, size, dtype and DType(dtype), align) for kind, size, dtype, align in record["parameters"]
    )
    registers, shared, spilled, max_threads, block = record["resources"]
    resources = Resources(registers, shared, spilled, max_threads, block and tuple(block))
    files = frozenset(scanned | set(map(Path, record["computed"])))
    for trees in _checkouts:
        files = frozenset(map(trees.in_own, files))
    return Kernel(
        source, name, record["symbol"], arch, record["ptx"], binary, parameters, resources, record["by"], files
    )


def _compile(unit: Unit, source: Source, name: str, arch: str) -> tuple[cache.Record, bytes]:
    logs: list[str] = []
    hint = ""
    for compiler in ("nvrtc", "nvcc") if source.compiler == "auto" else (source.compiler,):
        if logs and toolkit.find_nvcc() is None:
            logs.append("nvcc, which also accepts host code and host headers, is not installed.")
            break
        try:
            return _compile_with(compiler, unit, source, name, arch)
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
        nvrtc.compile_kernels(unit, [name], "sm_90")
    except RejectedError:
        return False
    return True


def _only_the_name_failed(log: str) -> bool:
    first = re.search(r"^(.*)\(\d+\): (?:catastrophic )?error", log, re.MULTILINE)
    return first is not None and first[1] == probe.FILE


def _compile_with(compiler: str, unit: Unit, source: Source, name: str, arch: str) -> tuple[cache.Record, bytes]:
    """The file is compiled once for all of `source.kernels`, and each is then cut out and assembled by itself."""
    target = unit.options.target(arch)
    whole, index = translation.translate(compiler, unit, name, source.kernels, target)
    built, symbol = whole.output, whole.output.symbols[index]
    if not symbol:
        raise RejectedError(f"{probe.FILE}(1): error: {name} is not a __global__ function")
    ptx = whole.ptx.kernel(symbol)
    if (entry := output.entries(ptx).get(symbol)) is None:
        raise RejectedError(f"{demangle(symbol)[0]} is not a __global__ function with a body")
    is_for_arch = split_arch(target)[0] == split_arch(arch)[0]  # or else the options ask for an older one's PTX
    is_padded = _DYNAMIC in built.ptx and _DYNAMIC not in ptx  # another kernel's makes ptxas round up this one's static
    if is_for_arch and compiler == "nvcc":
        cubin, log = nvcc.assemble(unit, ptx, target)
    elif is_for_arch and built.cubin and not (is_padded and nvrtc.can_leave_assembling(unit)):
        cubin, log = built.cubin, built.log
    else:
        cubin, log = assembler.run(ptx, target if is_for_arch else arch, unit.options.assembler_flags)
    kinds = zip(built.kinds[index], entry.parameters, strict=True)
    record = {
        "symbol": symbol,
        "ptx": ptx,
        "parameters": [dataclasses.astuple(probe.of_kind(*each)) for each in kinds],
        "resources": dataclasses.astuple(output.resources(log, symbol, entry)),
        "by": built.compiler,
        "tools": _tools(unit, built.compiler),
        "stamps": built.stamps,
        "computed": built.computed,
    }
    return record, cubin


def _tools(unit: Unit, compiler: str) -> list[str]:
    """What only a compile can tell is needed, and so is not among an entry's inputs."""
    return [nvcc.stamp(unit) if compiler.startswith("nvcc") else "", assembler.stamp()]
