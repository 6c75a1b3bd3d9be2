"""Compiles each of a launcher's files once, host code and kernels together, and finds the kernels in them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path

from kerncheck.compile import cache, includes, names, nvcc, output, overlay, toolkit, translation
from kerncheck.compile.batches import built_with_others
from kerncheck.compile.host.entry import FILE, Call, entry_text
from kerncheck.compile.includes import Unit
from kerncheck.compile.kernel import Kernel, Source
from kerncheck.compile.options import parse_options, split_arch
from kerncheck.compile.output import RejectedError
from kerncheck.errors import CompileError, SetupError, display_path

_LONGEST_NAME = 120  # CuTe's run to thousands of characters
_ENTRY = re.compile(r"^(?:\.\w+ +)*\.entry\s+([\w$]+)[^;{]*\{", re.MULTILINE)
_NAMING_ADVICE = (
    "`call` must name one host function, with its namespace and all its template arguments, and `args` must fit it. "
    "If it is overloaded, add its parameters' types, as in `launch(const float*, int)`. "
    "For a `__global__` function, write `kernel` instead.\n"
)


@dataclass(frozen=True, kw_only=True)
class HostSource(Source):
    """Files that are linked together, and the calls to make. A kernel's `path` is the one of them that holds it."""

    files: tuple[Path, ...]
    file_options: tuple[tuple[str, ...], ...] = ()  # those of each file, which come before `options`
    calls: tuple[Call, ...]


@dataclass(frozen=True, eq=False)
class Object:
    """One compiled file. That of a `.cpp` file has no PTX."""

    source: HostSource
    binary: Path
    ptx: str
    log: str
    imports: tuple[str, ...]  # the symbols that it uses and does not define
    files: frozenset[Path]

    @cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        """Where each kernel lies in the PTX."""
        starts = list(_ENTRY.finditer(self.ptx))
        ends = [*(each.start() for each in starts[1:]), len(self.ptx)][: len(starts)]
        return {
            each[1]: (each.start(), each.end() + output.closing_brace(self.ptx[each.end() : end]) + 1)
            for each, end in zip(starts, ends, strict=True)
        }

    @cached_property
    def without_kernels(self) -> str:
        return self.ptx_of(None)

    def ptx_of(self, symbol: str | None) -> str:
        """The PTX without any other kernel, since a file may have hundreds."""
        edges = [0, *(edge for name, span in self.spans.items() if name != symbol for edge in span), len(self.ptx)]
        return "".join(self.ptx[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


class Objects:
    """All of a launcher's files, compiled for one architecture."""

    def __init__(self, source: HostSource, arch: str) -> None:
        self.source, self.arch = source, arch
        units = [
            Unit(path, parse_options(replace(source, options=(*own, *source.options))))
            for path, own in zip(source.files, source.file_options or repeat(()), strict=False)
        ]
        self.uses_torch = any(includes.torch_folders(unit.external) for unit in units)
        if toolkit.find_nvcc() is None:
            raise SetupError("`call` needs nvcc. Install the CUDA toolkit, or name its folder with --cuda-home")
        appended = dict.fromkeys(units, "")
        if source.calls:
            appended[_home_of(source.calls[0].function, units)] += entry_text(source.calls)
        self.parts = [
            _with_needed_features(replace(source, path=path), unit, appended[unit], arch)
            for path, unit in zip(source.files, units, strict=True)
        ]
        self._places = dict(self._named())
        self._names = {place: name for name, place in self._places.items()}
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, name: str) -> Kernel:
        if name not in self._places:
            raise names.no_such_kernel(name, self.source.path, self._places)
        if name not in self._kernels:
            part, symbol = self._places[name]
            ptx = part.ptx_of(symbol)
            entry = output.entries(ptx)[symbol]
            parameters, resources = names.typed(symbol, entry.parameters), output.resources(part.log, symbol, entry)
            by = f"nvcc {output.release(ptx)}"
            made = Kernel(part.source, name, symbol, self.arch, ptx, part.binary, parameters, resources, by, part.files)
            self._kernels.setdefault(name, made)
        return self._kernels[name]

    def kernel_at(self, part: Object, symbol: str) -> Kernel | None:
        """None if the host code has a kernel that this architecture's device code lacks."""
        name = self._names.get((part, symbol))
        return None if name is None else self.kernel(name)

    def _named(self) -> Iterator[tuple[str, tuple[Object, str]]]:
        """Names that are the same for every architecture, and no longer than it takes to tell kernels apart."""
        found = [(part, symbol, *names.demangle(symbol)) for part in self.parts for symbol in part.spans]
        overloads = Counter((part, name) for part, _, name, _ in found)
        homes = Counter(name for _, name in overloads)
        for part, symbol, name, parameters in found:
            full = f"{name}({', '.join(parameters or ())})" if overloads[part, name] > 1 else name
            if len(full) > _LONGEST_NAME:
                full = f"{re.split('[<(]', name)[0]}<…{cache.digest(full.encode())[:6]}>"
            yield f"{full} in {display_path(part.source.path)}" if homes[name] > 1 else full, (part, symbol)


_built: dict[tuple[HostSource, str], Objects | CompileError] = {}
overlay.on_change(_built.clear)


def objects_of(source: HostSource, arch: str) -> Objects:
    """A process builds them once, and does not see later changes on disk."""
    source = replace(source, path=source.files[0])
    if (source, arch) not in _built:
        try:
            _built.setdefault((source, arch), Objects(source, arch))
        except CompileError as error:
            _built[source, arch] = error
    built = _built[source, arch]
    if isinstance(built, CompileError):
        raise type(built)(built.cause)
    return built


def objects_with(source: HostSource, call: Call, arch: str) -> tuple[Objects, int]:
    """A build of `call` with as many of the source's `calls` as compile, and its position among that build's."""
    return built_with_others(
        call, source.calls, lambda calls: objects_of(replace(source, calls=calls), arch), CompileError, FILE
    )


def _home_of(function: str, units: list[Unit]) -> Unit:
    """The file that seems to define the function, or else one that mentions it. Only there are its templates whole."""
    stem = re.escape(names.qualified(function)[1])
    definition = rf"\b{stem}\s*(?:<[^;{{}}()]*>\s*)?\((?:[^;{{}}()]|\([^;()]*\))*\)[\w\s:<>*&-]*\{{"
    homes = (unit for pattern in (definition, rf"\b{stem}\b") for unit in units if re.search(pattern, unit.code))
    return units[0] if len(units) == 1 else next(homes, units[0])


def _with_needed_features(source: HostSource, unit: Unit, entry: str, arch: str) -> Object:
    """Code that needs an architecture's own instructions, as wgmma needs sm_90a, gets them unless options choose."""
    try:
        return _compiled(source, unit, entry, arch)
    except output.LackingInstructionError:
        number, suffix = split_arch(arch)
        if number >= 90 and not suffix and not unit.options.archs:
            with suppress(CompileError, output.UnknownArchError):
                return _compiled(source, unit, entry, f"{arch}a")
        raise


def _compiled(source: HostSource, unit: Unit, entry: str, arch: str) -> Object:
    scanned = set(unit.texts)

    def make() -> tuple[cache.Record, bytes]:
        try:
            made = nvcc.compile_object(unit, entry, arch, is_cuda=source.path.suffix not in (".cpp", ".cc", ".cxx"))
        except RejectedError as error:
            log = re.sub(r' in the compilation of "[^"]*"', "", str(error))
            first = re.search(r"^(.*?)(?:\(\d+\)|:\d+:\d+): (?:catastrophic |fatal )?error", log, re.MULTILINE)
            log = re.sub(rf"^({FILE}\(\d+\): .*)\n.*\n *\^\n", r"\1", log, flags=re.MULTILINE)  # not the user's code
            advice = _NAMING_ADVICE if first and first[1] == FILE else ""
            raise output.compile_error(display_path(source.path), arch, f"{advice}nvcc:\n{log}") from None
        record = {"ptx": made.ptx, "log": made.log, "imports": made.imports, "stamps": made.stamps}
        return record | {"computed": unit.computed_digests}, made.binary

    inputs = ("object", unit.digest, unit.options, nvcc.stamp(unit), entry, arch)
    record, binary = cache.fetch(inputs, make, translation.is_current, len(source.calls))
    files = frozenset(scanned | set(map(Path, record["computed"])))
    return Object(source, binary, record["ptx"], record["log"], tuple(record["imports"]), files)
