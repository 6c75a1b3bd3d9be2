"""Python's ways to load a library, while a GPU is played. From `libcuda.so.1` it gets tensor maps."""

import ctypes
import os
from _ctypes import dlopen
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from kerncheck.backends.base import Backend
from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import put
from kerncheck.host.api.driver import lacking, tiled_tensor
from kerncheck.host.statuses import RefusedError, Status
from kerncheck.launch import TensorMapError

Load = Callable[[Path], str | None]

_INT, _POINTER = ctypes.c_int, ctypes.c_uint64


def _encode_tiled(out: int, *arguments: int) -> int:
    assert Backend.played is not None
    backend = Backend.played.backend
    try:
        put(out, "128s", backend.tensor_map(tiled_tensor(*arguments)))
    except UnsupportedError as error:  # no exception can pass through C
        if backend.trial is not None:
            backend.trial.record(error)
    except (TensorMapError, RefusedError):
        pass
    else:
        return 0
    return Status.InvalidValue


_ENCODE_TILED = ctypes.CFUNCTYPE(_INT, _POINTER, _INT, _INT, *[_POINTER] * 5, *[_INT] * 4)(_encode_tiled)


class _Driver(ctypes.CDLL):
    def __getitem__(self, name: Any) -> Any:
        if name != "cuTensorMapEncodeTiled":
            raise lacking(name)
        return ctypes.cast(_ENCODE_TILED, self._FuncPtr)


def loaders(load: Load) -> dict[tuple[Any, str], object]:
    """What to put in place of these attributes. `load` is offered each file, and may name a copy to use instead."""
    create = ExtensionFileLoader.create_module

    def create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        try:
            name = load(Path(loader.path))
        except OSError as error:
            raise ImportError(str(error), name=spec.name, path=loader.path) from None
        module = create(loader, spec if name is None else ModuleSpec(spec.name, loader, origin=name))
        module.__file__ = loader.path
        return module

    class Library(ctypes.CDLL):
        def __new__(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
            is_driver = name is not None and Path(os.fsdecode(name)).name.startswith("libcuda.so")
            return _Driver(None, *args, **kwargs) if is_driver else super().__new__(cls)

    def open_library(name: Any, *mode: int) -> int:
        is_path = name is not None and os.sep in os.fsdecode(name)
        return dlopen((is_path and load(Path(os.fsdecode(name)))) or name, *mode)

    return {
        (ExtensionFileLoader, "create_module"): create_module,
        (ctypes, "CDLL"): Library,
        (ctypes, "_dlopen"): open_library,  # which every way of ctypes's calls
    }
