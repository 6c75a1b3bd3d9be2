"""Links a launcher's objects into a shared library, against the real CUDA runtime or for the stand-in."""

import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

import psutil

from kerncheck.compile import cache, nvcc, toolkit, wheels
from kerncheck.compile.host.objects import Objects
from kerncheck.compile.options import parse_options
from kerncheck.compile.output import RejectedError
from kerncheck.errors import CompileError, display_path

_SHIM = Path(__file__).with_name("shim.cpp")
_WRAPPED = ("exit", "_exit", "abort", "__assert_fail", "__cxa_atexit", "__cxa_thread_atexit")
_OF_NVIDIA = re.compile(
    r"(?:__)?cuda[A-Z]\w*|(?:cu|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc|nvml)[A-Z]\w*"
)
# Torch's ways to reach CUDA, and what TORCH_LIBRARY registers its ops with.
_OF_TORCH = re.compile(
    r"_ZNK?(?:3c104cuda|2at4cuda|5torch4cuda|2at6detail12getCUDAHooks)|_ZNR?5torch7Library(?:C[12]|4_def|5_impl|9_fallback)"
    r"|(?:aoti_)?torch_(?:\w+_)?cuda_"
)
_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_NVIDIAS_LIBRARY = re.compile(r"-l(?:cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc|nvidia-ml)\w*")


def link_for_stand_in(objects: Objects, functions: Collection[str], properties: Collection[str]) -> Path:
    """Every function of NVIDIA's that the objects use, and each of `functions`, is handed to Python."""
    used = {name for part in objects.parts for name in part.imports if _OF_NVIDIA.fullmatch(name)}
    of_torch = {name for part in objects.parts for name in part.imports if _OF_TORCH.match(name)}
    lists = {
        "FUNCTIONS": sorted({*used, *functions, *of_torch} - {_ALLOCATOR}),
        "VARIABLES": [_ALLOCATOR],
        "PROPERTIES": sorted(properties),
    }
    head = "".join(f"#define KERNCHECK_{key}(F) {' '.join(f'F({name})' for name in lists[key])}\n" for key in lists)
    wraps = [f"-Xlinker=--wrap={name}" for name in ("dlopen", "dlsym", "dlclose")]
    own = [flag for flag in _library_flags(objects) if not _NVIDIAS_LIBRARY.fullmatch(flag)]
    return _link(objects, head, ["-cudart=none", "-ldl", "-lpthread", *wraps, *own, *_torch_flags(objects)])


def link_for_gpu(objects: Objects, functions: Collection[str]) -> Path:
    """With the static runtime, which cannot clash with the release that torch has loaded. Python sees `functions`."""
    uses_driver = any(re.match(r"cu[A-Z]", name) for part in objects.parts for name in part.imports)
    own = [flag for flag in _library_flags(objects) if flag not in ("-lcuda", "-lcudart")]
    own += _torch_flags(objects, "c10_cuda", "torch_cuda")
    own += [f"-Xlinker=--wrap={name}" for name in functions]
    head = f"#define KERNCHECK_WATCHED(F) {' '.join(f'F({name})' for name in functions)}\n"
    if uses_driver:  # a container may have it where the loader looks and the linker does not
        loaded = (Path(each.path) for each in psutil.Process().memory_maps())
        own += [f"-Xlinker={file}" for file in loaded if file.name.startswith("libcuda.so")]
    return _link(objects, head, ["-cudart=static", *own])


def _torch_flags(objects: Objects, *more: str) -> list[str]:
    if not objects.uses_torch or (torch := wheels.torch_folder()) is None:
        return []
    libraries = (f"-l{name}" for name in ("c10", "torch_cpu", *more))
    return [f"-L{torch / 'lib'}", f"-Xlinker=-rpath={torch / 'lib'}", *libraries]


def _library_flags(objects: Objects) -> list[str]:
    """The case's `-l` and `-L` options. The library finds at run time what it was linked with."""
    source, flags = objects.source, []
    for flag in parse_options(source).flags:
        if flag.startswith("-L"):
            folder = (source.folder or source.path.parent) / flag[2:].lstrip("= ")
            flags += [f"-L{folder}", f"-Xlinker=-rpath={folder}"]
        elif flag.startswith("-l"):
            flags.append(flag)
    return flags


def _link(objects: Objects, head: str, flags: list[str]) -> Path:
    shim, tool = head + _SHIM.read_text(encoding="utf-8"), nvcc.program()
    flags = [*parse_options(objects.source).host_flags, *flags]

    def make() -> tuple[cache.Record, bytes]:
        with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
            stage = Path(scratch)
            (stage / "shim.cpp").write_text(shim, encoding="utf-8")
            # All else is local, so that two loaded copies share no static, and what the call cannot reach is dropped.
            (stage / "exports").write_text("{ global: kerncheck_*; local: *; };")
            inputs = [f"{index}-{part.source.path.stem}.o" for index, part in enumerate(objects.parts)]
            inputs = [re.sub(r"[^\w.-]", "_", name) for name in inputs]
            for name, part in zip(inputs, objects.parts, strict=True):
                shutil.copyfile(part.binary, stage / name)
            linker = ["--version-script=exports", "--gc-sections", "--no-undefined"]
            linker += [f"--wrap={name}" for name in _WRAPPED]
            command = ["-shared", "--no-device-link", "--cudadevrt=none", "-w", "-Xcompiler=-fPIC", "-o", "library.so"]
            command += [*nvcc.wheel_flags(), "shim.cpp", *inputs, *(f"-Xlinker={each}" for each in linker), *flags]
            try:
                toolkit.run(tool, command, stage)
            except RejectedError as error:
                cure = "List under `cuda` each file that it needs, and under `options` each library"
                raise CompileError(f"{display_path(objects.source.path)} does not link. {cure}.\n{error}") from None
            return {}, (stage / "library.so").read_bytes()

    parts = [part.binary.name for part in objects.parts]
    return cache.fetch(("library", parts, shim, flags, str(tool), toolkit.file_stamp(tool)), make)[1]
