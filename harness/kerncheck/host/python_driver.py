"""What Python code gets from `ctypes.CDLL("libcuda.so.1")` when it is told that there is a GPU: tensor maps."""

import ctypes
from pathlib import PurePath
from typing import Any

from kerncheck.backends.base import Backend
from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import put
from kerncheck.host.api.driver import lacking, tiled_tensor
from kerncheck.host.statuses import RefusedError, Status
from kerncheck.launch import TensorMapError

_INT, _POINTER = ctypes.c_int, ctypes.c_uint64


def _encode_tiled(out: int, *arguments: int) -> int:
    backend = Backend.watching
    assert backend and backend.trial
    try:
        put(out, "128s", backend.tensor_map(tiled_tensor(*arguments)))
    except UnsupportedError as error:  # no exception can pass through C
        backend.trial.record(error)
    except (TensorMapError, RefusedError):
        pass
    else:
        return 0
    return Status.InvalidValue


_ENCODE_TILED = ctypes.CFUNCTYPE(_INT, _POINTER, _INT, _INT, *[_POINTER] * 5, *[_INT] * 4)(_encode_tiled)


class Library(ctypes.CDLL):
    """Any other library is loaded as usual."""

    def __init__(self, name: Any, *args: Any, **kwargs: Any) -> None:
        self._is_driver = name is not None and PurePath(name).name.startswith("libcuda.so")
        super().__init__(None if self._is_driver else name, *args, **kwargs)

    def __getitem__(self, name: Any) -> Any:
        if not self._is_driver:
            return super().__getitem__(name)
        if name != "cuTensorMapEncodeTiled":
            raise lacking(name)
        return ctypes.cast(_ENCODE_TILED, self._FuncPtr)
