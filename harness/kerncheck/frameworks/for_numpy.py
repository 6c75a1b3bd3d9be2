"""NumPy's arrays."""

import ctypes
import importlib
import importlib.util
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from kerncheck.frameworks.base import Adapter, Array, Arrays, Recorded

_CARRIERS = {1: torch.uint8, 2: torch.int16}  # for the types that only ml_dtypes gives NumPy
_SET_HANDLER, _GET_HANDLER = 304, 305  # places in the table of NumPy's C API
_CAPSULE = b"mem_handler"

_Malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


class _Poisoner:
    """NumPy's own allocator, but filling what it hands out. It keeps small blocks, which `malloc` never sees again."""

    def __init__(self) -> None:
        function, anything, pointer = ctypes.PYFUNCTYPE, ctypes.py_object, ctypes.c_void_p
        opened = function(pointer, anything, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
        closed = function(anything, pointer, ctypes.c_char_p, pointer)(("PyCapsule_New", ctypes.pythonapi))
        api = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
        table = ctypes.cast(opened(api, None), ctypes.POINTER(pointer))
        self._install = function(anything, anything)(table[_SET_HANDLER])
        usual = _Handler.from_address(opened(function(anything)(table[_GET_HANDLER])(), _CAPSULE))
        allocate, self._byte = _Malloc(usual.malloc), 0

        def allocate_and_fill(context: int | None, size: int) -> int | None:
            address: int | None = allocate(context, size)
            if address:
                ctypes.memset(address, self._byte, size)
            return address

        self._malloc, self._handler = _Malloc(allocate_and_fill), _Handler.from_buffer_copy(usual)
        self._handler.malloc = ctypes.cast(self._malloc, pointer)
        self._capsule = closed(ctypes.addressof(self._handler), _CAPSULE, None)
        ctypes.pythonapi.Py_IncRef(anything(self))  # arrays are freed through the handler, however long they live

    @contextmanager
    def filling(self, byte: int) -> Iterator[None]:
        self._byte, earlier = byte, self._install(self._capsule)
        try:
            yield
        finally:
            self._install(earlier)


class NumPy(Adapter):
    title = "NumPy"

    def __init__(self, device: torch.device) -> None:
        self.names, self.device, self.can_be_poisoned = {"np": np}, torch.device("cpu"), True
        self._poisoner = _Poisoner()

    def dtype(self, name: str) -> object | None:
        if not hasattr(np, name) and importlib.util.find_spec("ml_dtypes"):
            found = getattr(importlib.import_module("ml_dtypes"), name, None)
        else:
            found = getattr(np, name, None)
        return None if found is None else np.dtype(found)

    def is_array(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic) and hasattr(torch, value.dtype.name)

    def array(self, tensor: torch.Tensor) -> Array:
        if hasattr(np, name := str(tensor.dtype).removeprefix("torch.")):
            return tensor.numpy()
        array: Array = tensor.view(_CARRIERS[tensor.itemsize]).numpy()
        return array.view(self.dtype(name))

    def tensor(self, array: Array) -> torch.Tensor:
        array = np.asarray(array)
        is_odd = any(stride < 0 or stride % array.itemsize for stride in array.strides)
        if is_odd or not (array.flags.writeable and array.dtype.isnative):
            array = array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")
        if hasattr(np, array.dtype.name):
            return torch.from_numpy(array)
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

    @contextmanager
    def running(self, poison: int, dtypes: Collection[torch.dtype]) -> Iterator[None]:
        with self._poisoner.filling(poison):
            yield

    def record(
        self, forward: Callable[[Arrays], Sequence[object]], leaves: Arrays, updated: Collection[str]
    ) -> Recorded:
        raise AssertionError("the loader refuses `grad` for NumPy")
