"""Compiles with NVRTC, which needs no toolkit, driver or GPU.

It is called through ctypes: cuda-bindings takes whichever release is loaded or newest, which may not be torch's.
"""

import ctypes
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from kerncheck.compile import assembler, probe, stand_ins, toolkit, wheels
from kerncheck.compile.includes import Unit, line_directive
from kerncheck.compile.output import CompilerOutput, RejectedError, release, require_known_arch
from kerncheck.errors import SetupError

_MISSING = re.compile(r'catastrophic error: (?:cannot|could not) open source file "([^"]+)"')
_OLDEST = (12, 8)
_FLAGS = ("-lineinfo", "-device-int128", "-w", toolkit.MIXED_WHEELS)
# The options that either end at the PTX, or that `assembler_flags` hands on.
_SEPARABLE = re.compile(
    r"-[DU].*|-Xptxas=.*|-maxrregcount=.*|--?(use_fast_math|restrict|extra-device-vectorization|default-device)"
    r"|--?(ftz|fmad|prec-div|prec-sqrt|diag-suppress)=.*",
    re.DOTALL,
)


def stamp() -> str:
    """Changes whenever NVRTC or its headers do."""
    headers = [toolkit.file_stamp(folder / "cuda_fp16.h") for folder in toolkit.header_folders()]
    return repr((wheels.stamp() or _version(_library()), toolkit.header_folders(), headers))


@cache
def known_archs() -> tuple[str, ...]:
    """The architectures that NVRTC compiles for, oldest first."""
    count = ctypes.c_int()
    _library().nvrtcGetNumSupportedArchs(ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    _library().nvrtcGetSupportedArchs(numbers)
    return tuple(f"sm_{number}" for number in numbers)


def install_command() -> str:
    return wheels.install_command("nvrtc", "runtime", "crt", "cccl")


def can_leave_assembling(unit: Unit) -> bool:
    """Whether ptxas would make the same cubins as NVRTC, so that kernels can be compiled together and then parted."""
    is_separable = all(map(_SEPARABLE.fullmatch, unit.options.flags))
    return is_separable and assembler.version().startswith("{}.{}.".format(*_version(_library())))


def compile_kernels(unit: Unit, names: Sequence[str], arch: str) -> CompilerOutput:
    """Their PTX, and for one its cubin too. After a failure that a change of prelude may cure, it tries again."""
    own: frozenset[str] = frozenset()
    implicit = ""
    extra: tuple[str, ...] = ()
    while True:
        try:
            return _attempt(unit, names, arch, stand_ins.prelude(without=own) + implicit, extra)
        except RejectedError as error:
            log = str(error)
            require_known_arch(log, "NVRTC", arch, known_archs())
            if (missing := _MISSING.search(log)) and unit.add_computed(missing[1]):
                continue
            if clashes := {each for each in stand_ins.declared_in(unit.code) - own if re.search(rf"\b{each}\b", log)}:
                own |= clashes
            elif not implicit and not missing and 'namespace "std" has no member' in log:
                implicit = stand_ins.IMPLICIT
            elif not extra and not missing and "-default-device" in log:
                extra = ("-default-device",)  # for a helper with no __device__, such as a constexpr function
            elif missing and toolkit.missing_headers(toolkit.header_folders()):
                raise RejectedError(f"{log}\nSome of CUDA's headers are not installed: {install_command()}") from None
            else:
                raise


def _attempt(unit: Unit, kernels: Sequence[str], arch: str, opening: str, extra: tuple[str, ...]) -> CompilerOutput:
    nvrtc = _library()
    options, installed = unit.options, toolkit.header_folders()
    headers = {_place(path): line_directive(path) + unit.linked(path, _place, installed) for path in unit.texts}
    headers |= {spelling: f'#include "{_place(path)}"\n' for spelling, path in unit.computed.items()}
    headers = stand_ins.STAND_INS | headers
    text = opening + probe.type_headers(" ".join(options.flags)) + unit.preamble(_place)
    text += f'#include "{_place(unit.main)}"\n' + probe.probe(kernels, with_symbols=False)
    assembles = len(kernels) == 1  # which saves starting ptxas
    flags = [f"-arch={arch}", "-Xptxas=-v"] if assembles else [f"-arch={arch.replace('sm', 'compute')}"]
    flags += [f"-std=c++{options.standard or 17}", *_FLAGS, *extra, *options.flags]
    if _version(nvrtc) >= (12, 9):
        flags.append("--no-cache")  # its own cache starts CUDA, and gives no register counts

    addresses = [_bytes(probe.address(name, index)) for index, name in enumerate(kernels)]
    program, symbol = ctypes.c_void_p(), ctypes.c_char_p()
    texts, names = _strings(headers.values()), _strings(headers)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), _bytes(text), b"<prelude>", len(headers), texts, names)
    try:
        for address in addresses:
            nvrtc.nvrtcAddNameExpression(program, address)
        with _overriding(unit) as first:
            flags += [f"-I{folder}" for folder in (*first, *installed)]
            status = nvrtc.nvrtcCompileProgram(program, len(flags), _strings(flags))
        log = _text(_fetch(program, "ProgramLog"))
        if status:
            raise RejectedError(log.strip() or _text(nvrtc.nvrtcGetErrorString(status)))
        ptx, _, kinds = probe.answers(_text(_fetch(program, "PTX")), len(kernels))
        symbols = []
        for address in addresses:
            nvrtc.nvrtcGetLoweredName(program, address, ctypes.byref(symbol))
            symbols.append(_text(symbol.value or b""))
        cubin = _fetch(program, "CUBIN") if assembles else b""
        return CompilerOutput(ptx, symbols, kinds, f"NVRTC {release(ptx)}", cubin=cubin, log=log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@contextmanager
def _overriding(unit: Unit) -> Iterator[tuple[str, ...]]:
    """A folder that leads to the unit's `overrides`, if any. In memory they would also beat a header's neighbours."""
    if not unit.overrides:
        yield ()
        return
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as folder:
        for name, path in unit.overrides.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(_bytes(f'#include "{_place(path)}"\n'))
        yield (folder,)


def _place(path: Path) -> str:
    """A name in no real folder, so that NVRTC finds nothing beside the file on its own."""
    return "<memory>" + re.sub(r'["\\]', "_", str(path))


def _fetch(program: ctypes.c_void_p, part: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_library(), f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value)
    if size.value:
        getattr(_library(), f"nvrtcGet{part}")(program, content)
    return content.raw


def _strings(texts: Iterable[str]) -> "ctypes.Array[ctypes.c_char_p]":
    encoded = list(map(_bytes, texts))
    return (ctypes.c_char_p * len(encoded))(*encoded)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(content: bytes) -> str:
    return content.rstrip(b"\0").decode(errors="replace")


def _version(library: ctypes.CDLL) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = wheels.nvrtc_library()
        for builtins in path.parent.glob("libnvrtc-builtins.so.*") if path else ():
            ctypes.CDLL(str(builtins))  # NVRTC opens it by name, and does not always look beside itself
        library = ctypes.CDLL(str(path) if path else load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        raise SetupError(f"NVRTC does not load: {error}\nTo install it: {install_command()}") from None
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    version = _version(library)
    if version < _OLDEST:
        raise SetupError("NVRTC {}.{} is too old. Use a build of torch for CUDA 12.8 or later".format(*version))
    if version[0] != wheels.release()[0]:
        raise SetupError(
            f"NVRTC is that of CUDA {version[0]}, which is not torch's. To install that: {install_command()}"
        )
    return library
