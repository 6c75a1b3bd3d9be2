"""Loads a library that uses CUDA so that its calls go to the played GPU.

What is loaded is a copy, in which each function of NVIDIA's libraries and of torch's CUDA ones is a thunk. So those
need not be installed, and where they are, nothing else in the process is replaced.
"""

import ctypes
import re
import tempfile
from _ctypes import dlopen
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerncheck.backends.base import Backend
from kerncheck.compile import cache as compile_cache
from kerncheck.compile import toolkit, wheels
from kerncheck.compile.host.linking import ALLOCATOR, needs_a_gpu
from kerncheck.compile.host.objects import Object, Objects
from kerncheck.compile.kernel import Kernel
from kerncheck.errors import KerncheckError, NoGpuError, UnsupportedError, own_failure
from kerncheck.host.api import FUNCTIONS
from kerncheck.host.api.calling import text_at
from kerncheck.host.api.serving import plain_name, serve
from kerncheck.host.api.torch_cuda import GUARD_FUNCTIONS
from kerncheck.host.played.elf import SharedLibrary
from kerncheck.host.played.fat_binaries import FatBinary
from kerncheck.host.statuses import Status
from kerncheck.host.thunks import thunk, torch_library
from kerncheck.launch import KernelError, LauncherError

if TYPE_CHECKING:
    from kerncheck.host.played.gpu import PlayedGpu

_FOR_GPUS = re.compile(r"lib(?:cu(?:da|dart|blas|dnn|fft|rand|solver|sparse)|nccl|nv|c10_cuda|torch_cuda)")
_FRAMEWORKS = re.compile(r"/(?:torch/lib|triton/(?:_C|backends)|nvidia/\w+/lib|cupy\w*|cuda/bindings)/")  # left alone
_DRIVERS = ("libcuda.so", "libcudart.so")
_DRIVER = 1  # its handle from `dlopen`
# At exit there is no Python left to serve a static's destructor.
_IDLE = ("__cxa_atexit", "__cxa_thread_atexit", "__cudaUnregisterFatBinary")
_NEVER_THROW = re.compile(r"^__cuda(?:Register|Init)|Free|Destroy")  # constructors and destructors call these
_MEMBER_TYPES: dict[str, Any] = {
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "size_t": ctypes.c_size_t,
    "cudaUUID_t": ctypes.c_char * 16,
}

_libc = ctypes.CDLL(None)


class Extensions:
    """All that one GPU has loaded."""

    def __init__(self, gpu: "PlayedGpu") -> None:
        self._gpu = gpu
        self._owners: dict[Object, Objects] = {}
        self._copies: dict[Path, str | None] = {}

    @property
    def parts(self) -> Sequence[Object]:
        return self._gpu.modules

    def kernel_at(self, part: Object, symbol: str) -> Kernel | None:
        return part.kernel(symbol) if isinstance(part, FatBinary) else self._owners[part].kernel_at(part, symbol)

    def load(self, path: Path, objects: Objects | None = None) -> str | None:
        """Gives the name by which `dlopen` finds the loaded copy, or None if the library has no use for a GPU.

        With `objects`, it was linked from those. Raises OSError if it does not load.
        """
        path = path.resolve()
        if path not in self._copies:
            self._owners |= dict.fromkeys(objects.parts, objects) if objects else {}
            self._copies[path] = None  # while those that it needs are looked at
            try:
                self._copies[path] = self._load(path, objects)
            except BaseException:
                del self._copies[path]
                raise
        return self._copies[path]

    def _load(self, path: Path, objects: Objects | None) -> str | None:
        try:
            library = SharedLibrary(path)
        except (OSError, ValueError):
            return None
        if _FRAMEWORKS.search(str(path)) or _FOR_GPUS.match(path.name):
            return None
        dropped = [name for name in library.needed if _FOR_GPUS.match(name)]
        places = ([folder / name for folder in library.folders] for name in library.needed if name not in dropped)
        beside = [found for each in places if (found := next(filter(Path.is_file, each), None))]
        replaced = [each for each in beside if self.load(each)]
        if not (dropped or library.holds_kernels or objects):
            return None
        for each in beside:  # the copy lies elsewhere, and will know these by their sonames
            if each not in replaced:
                dlopen(str(each))
        content = library.rebound(_Calls(self._gpu, library, objects).addresses(), dropped)
        with tempfile.NamedTemporaryFile(dir=compile_cache.folder(), suffix=".tmp") as copy:
            copy.write(content)
            copy.flush()
            try:
                dlopen(copy.name)
            except OSError as error:
                raise OSError(str(error).replace(copy.name, str(path))) from None
        return copy.name


class _Calls:
    """Serves one library."""

    def __init__(self, gpu: "PlayedGpu", library: SharedLibrary, objects: Objects | None) -> None:
        self._gpu, self._path, self._imports = gpu, library.path, list(library.imports)
        self._compiled = iter([part for part in objects.parts if part.ptx]) if objects else None
        self._is_static = library.holds_kernels and "__cudaRegisterFatBinary" not in self._imports
        self._catches = any(name.startswith(("libc10", "libtorch")) for name in library.needed)  # torch's callers do
        named = (int(name.rpartition(".")[2]) for name in library.needed if re.fullmatch(r"libcudart.*\.\d+", name))
        self._release = next(named, 12 if "cudaGetDeviceProperties_v2" in self._imports else wheels.release()[0])
        self._thunk = cache(lambda symbol: thunk(partial(self._call, symbol)))

    def addresses(self) -> dict[str, int]:
        found = {symbol: self._thunk(symbol) for symbol in self._imports if needs_a_gpu(symbol) or _is_missing(symbol)}
        own = {"dlopen": self._open, "dlsym": self._look_up, "dlclose": self._close}
        found |= {name: thunk(function) for name, function in own.items() if name in self._imports}
        idle = ctypes.cast(_libc.sched_yield, ctypes.c_void_p).value or 0
        found |= {name: idle for name in _IDLE if name in self._imports}
        if ALLOCATOR in found:  # a pointer to an object, whose every virtual function is lacking
            self._allocator = ctypes.pointer(ctypes.pointer((ctypes.c_uint64 * 256)(*[found[ALLOCATOR]] * 256)))
            found[ALLOCATOR] = ctypes.addressof(self._allocator)
        return found

    def _call(self, symbol: str, words: Iterator[int]) -> int:
        gpu, name = self._gpu, plain_name(symbol)[0]
        failure: Exception
        try:
            return self._serve(name, symbol, words)
        except (KerncheckError, KernelError) as error:
            gpu.stop(error)
            failure = error
        except LauncherError as error:
            failure = error
        except Exception:
            gpu.stop(own := own_failure())
            failure = own
        if self._catches and name not in GUARD_FUNCTIONS and not _NEVER_THROW.search(name):
            raise failure
        return Status.Unknown

    def _serve(self, name: str, symbol: str, words: Iterator[int]) -> int:
        gpu = self._gpu
        if name == "__cudaRegisterFatBinary":
            part = (
                next(self._compiled, None) if self._compiled else FatBinary(self._path, next(words), gpu.backend.arch)
            )
            assert part is not None
            gpu.modules.append(part)
            return len(gpu.modules)
        if Backend.played is not gpu and name not in GUARD_FUNCTIONS and not _NEVER_THROW.search(name):
            raise NoGpuError(f"it needs a GPU: {self._path.name} calls {name} where none is played")
        gpu.function_address, gpu.property_offset = self._function, partial(_property_offset, self._release)
        if "Launch" in name:
            gpu.free_dropped()
        if "Launch" in name or "Memcpy" in name:  # which may use any pinned memory
            gpu.take_from_host(None)
        answer = serve(gpu, symbol, words)
        gpu.report_race()
        return answer

    def _function(self, name: str) -> int:
        return self._thunk(name) if plain_name(name)[0] in FUNCTIONS else 0

    def _open(self, words: Iterator[int]) -> int:
        file, flags = next(words), next(words)
        if not (file and any(name in text_at(file) for name in _DRIVERS)):
            return _from_libc("dlopen", file, flags)
        if self._is_static:
            cure = "Link it with `-cudart shared`, or give its sources to `call`"
            self._gpu.stop(UnsupportedError(f"it needs a GPU: {self._path.name} has the static CUDA runtime. {cure}"))
        return 0 if self._is_static else _DRIVER

    def _look_up(self, words: Iterator[int]) -> int:
        library, name = next(words), next(words)
        return self._thunk(text_at(name)) if library == _DRIVER else _from_libc("dlsym", library, name)

    def _close(self, words: Iterator[int]) -> int:
        return 0 if (library := next(words)) == _DRIVER else _from_libc("dlclose", library, 0)


def _from_libc(name: str, *words: int) -> int:
    return int(ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 3)((name, _libc))(*words))


def _is_missing(symbol: str) -> bool:
    """Whether it is ATen's, and only a CUDA build of torch has it."""
    is_atens = re.match(r"_Z(?:T[ISV])?NK?(?:2at|3c10)", symbol) is not None
    return is_atens and not hasattr(torch_library("torch_cpu"), symbol)


def _property_offset(release: int, member: str) -> int:
    """Of a member of `cudaDeviceProp`. For any other name, the size of the whole."""
    layout = _properties(release)
    return int(getattr(layout, member).offset if hasattr(layout, member) else ctypes.sizeof(layout))


@cache
def _properties(release: int) -> type[ctypes.Structure]:
    """Its layout differs between releases of CUDA, so it is read from that release's header."""
    folders = (*toolkit.header_folders(), *(root / "include" for root in wheels.roots(release) if release >= 12))
    folder = next(
        (each for each in folders if (each / "driver_types.h").is_file() and toolkit.major_of(each) == release), None
    )
    if folder is None:
        raise UnsupportedError(f"a library asks for the device's properties, and CUDA {release}'s headers are missing")
    text = re.sub(r"/\*.*?\*/", "", (folder / "driver_types.h").read_text(encoding="utf-8"), flags=re.DOTALL)
    body = re.findall(r"struct __device_builtin__ cudaDeviceProp\s*\{(.*?)\}", text, re.DOTALL)[0]
    members = re.findall(r"(\w+)\s+(\w+)(?:\[(\d+)\])?;", body)
    fields = [(name, _MEMBER_TYPES.get(kind, ctypes.c_int) * int(count or 1)) for kind, name, count in members]
    return type("cudaDeviceProp", (ctypes.Structure,), {"_fields_": fields})
