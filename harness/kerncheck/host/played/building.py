"""`torch.utils.cpp_extension.load` and `load_inline` with CUDA sources, where the GPU is played or missing."""

import functools
import importlib.util
import inspect
from collections.abc import Iterable
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from kerncheck.backends.base import Backend
from kerncheck.compile.host.linking import link_extension
from kerncheck.compile.host.objects import HostSource, objects_of
from kerncheck.errors import NoGpuError
from kerncheck.imports import after_import

_FOR_NVCC = ("-D", "-U", "-I", "-std", "-include", "-isystem", "-O")  # it takes these of the host compiler's itself


@functools.cache
def take_over_building() -> None:
    """For the rest of this process. An extension with no CUDA is still torch's to build."""
    after_import("torch.utils.cpp_extension", _adapt)


def _adapt(module: Any) -> None:
    build = module._jit_compile

    @functools.wraps(build)
    def build_here(*args: object, **kwargs: object) -> object:
        given = inspect.signature(build).bind(*args, **kwargs).arguments
        if given["with_cuda"] or any(str(each).endswith((".cu", ".cuh")) for each in given["sources"]):
            if Backend.played is not None:
                return _build(given)
            if Backend.is_cpus_process:
                raise NoGpuError(f"it needs a GPU: it builds the CUDA extension {given['name']}")
        return build(*args, **kwargs)

    module._jit_compile = build_here


def _build(given: dict[str, Any]) -> ModuleType | str:
    from kerncheck.host.played.gpu import PlayedGpu

    gpu, name = Backend.played, given["name"]
    assert isinstance(gpu, PlayedGpu)
    files = tuple(Path(each).resolve() for each in given["sources"])
    for_cuda, for_host = tuple(given["extra_cuda_cflags"] or ()), tuple(_through_nvcc(given["extra_cflags"] or ()))
    folders = (f"-I{Path(str(each).strip()).absolute()}" for each in given["extra_include_paths"] or ())
    libraries = (each for each in given["extra_ldflags"] or () if each.startswith(("-l", "-L")))
    source = HostSource(
        files[0],
        (f"-DTORCH_EXTENSION_NAME={name}", "-DTORCH_API_INCLUDE_EXTENSION_H", *folders, *libraries),
        "nvcc",
        folder=Path(given["build_directory"]),
        files=files,
        file_options=tuple(for_cuda if each.suffix in (".cu", ".cuh") else for_host for each in files),
        calls=(),
    )
    objects = objects_of(source, gpu.backend.arch)
    library = link_extension(objects)
    gpu.extensions.load(library, objects)
    if not given["is_python_module"]:
        return str(library)
    loader = ExtensionFileLoader(name, str(library))
    spec = importlib.util.spec_from_file_location(name, library, loader=loader)
    assert spec is not None
    loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _through_nvcc(flags: Iterable[str]) -> Iterable[str]:
    words = (word for flag in flags for word in flag.split())
    return (each if each.startswith(_FOR_NVCC) or each[0] != "-" else f"-Xcompiler={each}" for each in words)
