"""Tensors that say `cuda` and lie in host memory, and CPU tensors over the same bytes."""

import ctypes
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from kerncheck.backends.cpu.backend import require_in_host_memory
from kerncheck.host.memory import Block, Space
from kerncheck.host.runtime import Runtime
from kerncheck.host.thunks import address_in
from kerncheck.launch import LauncherError, Region, Spans

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)  # one that only moves views about serves any device

_DLPACK_CUDA = 2
_MOST_RUNS = 1 << 14  # of a view with gaps. One that has more is taken to cover them
_StorageImpl = ctypes.c_uint64 * 10  # as far as its allocator, in any release
_aten: Any = torch.ops.aten
_as_strided, _set = _aten.as_strided.default, _aten.set_.source_Storage_storage_offset


class _Lease:
    """Lives as long as one storage."""


def extent(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize


def spans_of(tensors: Iterable[torch.Tensor]) -> Spans:
    spans: list[list[int]] = []
    for start, end in sorted(run for each in tensors if each.numel() for run in _runs(each)):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    return spans


def _runs(tensor: torch.Tensor) -> list[tuple[int, int]]:
    start, whole = tensor.data_ptr(), extent(tensor)
    if whole <= tensor.nbytes:
        return [(start, start + whole)]
    run, starts = tensor.itemsize, np.array([start])
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if (step := stride * tensor.itemsize) <= run:
            run += step * (size - 1)
        elif starts.size * size > _MOST_RUNS:
            return [(start, start + whole)]
        else:
            starts = np.add.outer(step * np.arange(size), starts).ravel()
    return [(each, each + run) for each in starts.tolist()]


def require_allocated(runtime: Runtime, tensor: torch.Tensor) -> None:
    block = runtime.memory.find(tensor.data_ptr())
    if extent(tensor) > (block.region.address + block.region.size - tensor.data_ptr() if block else 0):
        raise LauncherError("an error: a tensor does not lie within one allocation of device memory")


@cache
def pinned_allocator() -> int:
    """A second instance of the CPU's allocator, which has no state. A storage is pinned if it names this one."""
    usual = ctypes.CFUNCTYPE(ctypes.c_uint64)(address_in("c10", "_ZN3c1022GetDefaultCPUAllocatorEv"))()
    second = ctypes.c_uint64(ctypes.c_uint64.from_address(usual).value)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(second))
    return ctypes.addressof(second)


def is_pinned(tensor: torch.Tensor, device: object = None) -> bool:
    return tensor.is_cpu and pinned_allocator() in _StorageImpl.from_address(tensor.untyped_storage()._cdata)


def storage_at(address: int, size: int, device: torch.device, keeping: object) -> torch.UntypedStorage:
    storage = torch._C._construct_storage_from_data_pointer(address, device, size)
    vars(storage)["keeping"] = keeping  # torch preserves a storage's attributes while any tensor has it
    return storage  # type: ignore[return-value]


def over(storage: torch.UntypedStorage, like: torch.Tensor, offset: int | None = None) -> torch.Tensor:
    """A tensor in that storage, with the form of `like`. No mode of torch's and no autograd sees it being made."""
    made: torch.Tensor = _as_strided.redispatch(CPU_KERNEL, _blank(storage.device.type, like.dtype), (0,), (1,), 0)
    point(made, storage, like, offset)
    if like.is_conj() or like.is_neg():
        torch._C._set_conj(made, like.is_conj())
        torch._C._set_neg(made, like.is_neg())
    return made


def point(tensor: torch.Tensor, storage: torch.UntypedStorage, like: torch.Tensor, offset: int | None = None) -> None:
    """Moves the tensor to that storage, and gives it the form of `like`."""
    start = like.storage_offset() if offset is None else offset
    _set.redispatch(CPU_KERNEL, tensor, storage, start, like.shape, like.stride())


def host_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    if "keeping" not in vars(storage):
        require_in_host_memory(storage)
    lent = vars(storage).get("lent")
    return storage_at(storage.data_ptr(), storage.nbytes(), CPU, storage) if lent is None else lent


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as a CPU tensor. One that is not on the played GPU is given back as it is."""
    return over(host_storage(tensor.untyped_storage()), tensor) if tensor.is_cuda else tensor


def on_device(runtime: Runtime, tensor: torch.Tensor, region: Region) -> torch.Tensor:
    """A CPU tensor's memory as the device's, of which kernels may touch `region` for as long as it is in use."""
    host = tensor.untyped_storage()
    known = vars(host).get("shown")
    if (storage := known and known()) is None:
        storage = storage_at(
            host.data_ptr(), host.nbytes(), CUDA, _leased(runtime, runtime.memory.borrow(region, host))
        )
        vars(storage)["lent"], vars(host)["shown"] = host, weakref.ref(storage)
    return over(storage, tensor)


def allocated(runtime: Runtime, name: str, size: int) -> torch.UntypedStorage:
    """Poisoned memory. As torch's allocator does, it neither waits when it allocates nor when it frees."""
    if not size:
        return storage_at(0, 0, CUDA, None)
    runtime.free_dropped()
    address = runtime.memory.allocate(name, size, Space.DEVICE, runtime.poison)
    lease = _leased(runtime, runtime.memory.allocated[address])
    if capture := runtime.stream(runtime.current_stream).capture:
        capture.kept.append(lease)
    return storage_at(address, size, CUDA, lease)


def _leased(runtime: Runtime, block: Block) -> _Lease:
    weakref.finalize(lease := _Lease(), runtime.memory.dropped.append, block).atexit = False
    return lease


@cache
def _blank(device: str, dtype: torch.dtype) -> torch.Tensor:
    """A tensor of that kind to start from. DLPack takes a producer's word for the device."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.inference_mode(False):
        blank = torch.zeros(16, dtype=torch.uint8, device=CPU)
        if device == "cuda":
            capsule = torch._C._to_dlpack(blank)
            pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            described = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            (ctypes.c_int32 * 2).from_address(described + 8)[:] = [_DLPACK_CUDA, 0]  # after the data's address
            with patch.object(torch.cuda, "_lazy_init", lambda: None):
                blank = torch._C._from_dlpack(capsule)
        return blank.view(dtype).detach()
