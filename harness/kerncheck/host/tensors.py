"""Tensors that say `cuda` and lie in the stand-in's memory, and ATen's ops on them, which run as on the CPU."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from kerncheck.errors import UnsupportedError
from kerncheck.host.memory import Space
from kerncheck.host.runtime import Runtime, UnplannableError
from kerncheck.launch import Footprint, LauncherError, Spans

_DLPACK_CUDA = 2
_NOTHING = (ctypes.c_uint64 * 2)()  # where a tensor with no elements lies
_LEAVE_POISON = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"})
_CROSS_DEVICES = frozenset({"copy_", "index", "index_put", "index_put_", "_index_put_impl_"})

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        *(("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32)),
        *(("ndim", ctypes.c_int32), ("dtype", ctypes.c_uint32)),
        *(("shape", ctypes.c_void_p), ("strides", ctypes.c_void_p)),
    )


class _Lease:
    """Lives as long as any tensor over one allocation."""


def extent(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


def spans_of(tensors: Sequence[torch.Tensor]) -> Spans:
    spans: list[list[int]] = []
    for start, size in sorted((each.data_ptr(), extent(each)) for each in tensors if each.numel()):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], start + size)
        else:
            spans.append([start, start + size])
    return spans


def size_from(runtime: Runtime, tensor: torch.Tensor) -> int:
    """The bytes from the tensor's start to the end of its allocation, which must hold all of it."""
    block = runtime.memory.find(tensor.data_ptr())
    size = block.region.address + block.region.size - tensor.data_ptr() if block else 0
    if extent(tensor) > size:
        raise LauncherError("an error: a tensor does not lie within one allocation of device memory")
    return size


def on_host(address: int, like: torch.Tensor, keeping: object, size: int = 0) -> torch.Tensor:
    """A CPU tensor at that address, with the form of `like` and a storage of at least `size` bytes."""
    count = max(extent(like), size, like.itemsize) // like.itemsize
    memory: Any = (ctypes.c_uint8 * (count * like.itemsize)).from_address(address or ctypes.addressof(_NOTHING))
    memory.keeping = keeping
    return torch.frombuffer(memory, dtype=like.dtype).as_strided(like.shape, like.stride())


def on_device(address: int, like: torch.Tensor, keeping: object) -> torch.Tensor:
    """The same, but it says that it is on the GPU. DLPack takes a producer's word for that."""
    capsule = torch._C._to_dlpack(on_host(address, like, keeping))
    described = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    strides = (ctypes.c_int64 * like.ndim)(*like.stride())  # some releases change those of a dimension of one
    described.device_type, described.device_id, described.strides = _DLPACK_CUDA, 0, ctypes.addressof(strides)
    with patch.object(torch.cuda, "_lazy_init", lambda: None):
        made: torch.Tensor = torch._C._from_dlpack(capsule)
    return made


class DeviceOps(TorchDispatchMode):
    """Runs the ops that a launcher calls, as work on its current stream. `inside` surrounds each."""

    def __init__(self, runtime: Runtime, inside: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__()
        self._runtime, self._inside = runtime, inside

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and Dynamo is slow to import

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        device, leaves = kwargs.get("device"), tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        with self._inside():
            if kwargs.get("pin_memory") or "pin" in func._opname.split("_"):
                raise UnsupportedError("the launcher pins a tensor, which the CPU back end cannot do")
            if not any(each.is_cuda for each in tensors) and (device is None or device.type != "cuda"):
                return func(*args, **kwargs)
            return self._run(func, args, kwargs, tensors)

    def _run(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> Any:
        runtime, name = self._runtime, f"at::{func._opname}"
        stream = runtime.stream(runtime.current_stream)
        if func._opname == "record_stream":
            return None
        if torch.Tag.inplace_view in func.tags:
            raise UnsupportedError(f"the launcher calls {name}, and the CPU back end cannot reshape a tensor in place")
        may_cross = func._opname in _CROSS_DEVICES or kwargs.get("device") is not None
        if not may_cross and any(each.is_cpu and each.ndim for each in tensors):
            raise LauncherError(f"c10::Error: {name} expects its tensors on one device, and gets cuda:0 and cpu")
        written = list(_written(func, args, kwargs))
        goes_to_host = getattr(kwargs.get("device"), "type", None) == "cpu" or any(each.is_cpu for each in written)
        if runtime.is_planning and goes_to_host and func._opname not in _LEAVE_POISON:
            raise UnplannableError("it copies values from the device")
        aliases = {id(each): self._alias(each) for each in tensors if each.is_cuda}
        if kwargs.get("device") is not None and not goes_to_host:
            kwargs["device"] = torch.device("meta" if runtime.is_planning else "cpu")
        plain_args, plain_kwargs = tree_map(lambda each: aliases.get(id(each), each), (args, kwargs))
        try:
            results = func(*plain_args, **plain_kwargs)
        except (RuntimeError, IndexError, ValueError) as error:
            if runtime.is_planning:
                raise UnplannableError(f"{name} needs values") from None
            if isinstance(error, NotImplementedError) or any(each.is_cuda for each in written if not each.numel()):
                raise UnsupportedError(f"the launcher calls {name} in a way that torch cannot run on the CPU") from None
            raise LauncherError(f"c10::Error: {name}: {error}") from None
        given = [each for each in tensors if each.is_cuda]
        if any(aliases[id(each)].shape != each.shape for each in given):
            raise UnsupportedError(f"{name} resizes its `out`, and the CPU back end cannot reshape a tensor in place")
        made: list[torch.Tensor] = []

        def back(result: Any) -> Any:
            if not isinstance(result, torch.Tensor) or goes_to_host:
                return result
            for each in given:
                if (alias := aliases[id(each)]) is result and not func.is_view:
                    return each
                if alias.untyped_storage()._cdata == result.untyped_storage()._cdata:
                    return on_device(each.data_ptr() + int(result.storage_offset()) * result.itemsize, result, each)
            made.append(self._allocated(name, result, is_filled=func._opname not in _LEAVE_POISON))
            return made[-1]

        answer = tree_map(back, results)
        if func._opname not in _LEAVE_POISON and not func.is_view and (made or written or given):
            if stream.capture:
                raise UnsupportedError(f"the CPU back end cannot capture {name}")
            touched = Footprint(spans_of(given), spans_of([*made, *(each for each in written if each.is_cuda)]))
            runtime.timeline.submit(stream, name, lambda: touched)
            if goes_to_host or func._opname == "_local_scalar_dense":
                runtime.timeline.finish_stream(stream)
        return answer

    def _alias(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._runtime.is_planning:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        return on_host(tensor.data_ptr(), tensor, tensor, size_from(self._runtime, tensor))

    def _allocated(self, name: str, like: torch.Tensor, *, is_filled: bool) -> torch.Tensor:
        """As torch's allocator does, it neither waits when it allocates nor when it frees."""
        runtime, lease, size = self._runtime, _Lease(), extent(like)
        address = size and runtime.memory.allocate(name, size, Space.DEVICE, runtime.poison)
        if size:
            weakref.finalize(lease, runtime.memory.dropped.append, runtime.memory.allocated[address]).atexit = False
            if is_filled and not runtime.is_planning:
                on_host(address, like, None).copy_(like)
        if capture := runtime.stream(runtime.current_stream).capture:
            capture.kept.append(lease)
        return on_device(address, like, lease)


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    for position, argument in enumerate(func._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            value = args[position] if position < len(args) else kwargs.get(argument.name)
            yield from (each for each in tree_leaves(value) if isinstance(each, torch.Tensor))
