"""Answers for `torch.cuda`. Most replace what its functions call, so one that was imported by name is answered too."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils import _triton

from kerncheck.backends.cpu.backend import device_properties
from kerncheck.compile import wheels
from kerncheck.host import tensors
from kerncheck.host.api.streams import wait_for_device
from kerncheck.host.memory import TOTAL
from kerncheck.host.played import streams
from kerncheck.host.played.generator import DefaultGenerator
from kerncheck.host.played.loaders import Load, loaders
from kerncheck.host.runtime import Runtime

Patches = dict[tuple[Any, str], object]

default_generator = DefaultGenerator()

_ABSENT = object()
# In `torch._C`. They affect only speed, tools or the one device.
_IDLE = (
    *("_cuda_init", "_cuda_emptyCache", "_host_emptyCache", "_cuda_ipc_collect", "_cuda_sleep"),
    *("_cuda_resetAccumulatedMemoryStats", "_cuda_setMemoryFraction"),
    *("_cuda_clearCublasWorkspaces", "_accelerator_emptyCache"),
)


@contextmanager
def answering(runtime: Runtime, load: Load) -> Iterator[None]:
    """It must be left in the same scope of isolation in which it was entered."""
    patches = _patches(runtime, load)
    saved = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name in patches]
    for (owner, name), value in patches.items():
        setattr(owner, name, value)
    _triton.has_triton.cache_clear()
    try:
        yield
    finally:
        _triton.has_triton.cache_clear()
        for owner, name, value in saved:
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)


@cache
def _patches(runtime: Runtime, load: Load) -> Patches:
    def current_stream(_device: object = None) -> tuple[int, int, int]:
        return runtime.current_stream, 0, 1

    def set_stream(stream_id: int, **_: int) -> None:
        runtime.current_stream = stream_id

    def synchronize(_device: object = None) -> None:
        with runtime.inside():
            wait_for_device(runtime)

    def in_use() -> int:
        runtime.free_dropped()
        return runtime.memory.in_use

    def statistics(device: object = None) -> dict[str, int]:
        sizes = {"current": in_use(), "peak": runtime.memory.peak}
        kinds = ("allocated", "reserved", "active", "requested")
        known = {f"{kind}_bytes.all.{when}": sizes[when] for kind in kinds for when in sizes}
        return defaultdict(int, known, num_ooms=0, num_alloc_retries=0)

    def reset_peak(_device: object) -> None:
        runtime.memory.peak = in_use()

    def new_storage(kind: type, *args: Any, device: Any = None, **kwargs: Any) -> object:
        if device is None or torch.device(device).type != "cuda":
            return torch._C.StorageBase.__new__(kind, *args, **kwargs, **({} if device is None else {"device": device}))
        return tensors.allocated(runtime, "a storage", *args or (0,))

    classes = {name: getattr(streams, name) for name in ("Stream", "ExternalStream", "Event")}
    native: dict[str, object] = {
        **dict.fromkeys(_IDLE, lambda *_: None),
        "_cuda_getDeviceCount": lambda: 1,
        "_cuda_getDevice": lambda: 0,
        "_cuda_setDevice": _set_device,
        "_cuda_getCurrentStream": current_stream,
        "_cuda_getCurrentRawStream": lambda _device: runtime.current_stream,
        "_cuda_getDefaultStream": lambda _device: (0, 0, 1),
        "_cuda_setStream": set_stream,
        "_cuda_resetPeakMemoryStats": reset_peak,
        "_cuda_synchronize": synchronize,
        "_cuda_getArchFlags": lambda: runtime.backend.arch,
    }
    public: dict[str, object] = {
        **classes,
        # Dynamo wants these to be two functions.
        **{name: lambda index: _set_device(index) or 0 for name in ("_exchange_device", "_maybe_exchange_device")},
        "memory_stats": statistics,
        "mem_get_info": lambda device=None: (TOTAL - in_use(), TOTAL),
        "_cached_device_count": 1,
        "_is_in_bad_fork": lambda: False,
        "_get_device_properties": lambda _index: device_properties(runtime.backend),
        "default_generators": (default_generator,),
        "CUDAGraph": streams.CUDAGraph,
    }
    major, minor = wheels.release()
    return {
        **{(torch._C, name): value for name, value in native.items()},
        **{(torch.cuda, name): value for name, value in public.items()},
        **{(torch.cuda.streams, name): value for name, value in classes.items()},
        (torch.cuda.memory, "memory_stats"): statistics,
        (torch.cuda.graphs, "CUDAGraph"): streams.CUDAGraph,
        (torch.cuda.graphs, "_graph_pool_handle"): streams.new_pool,
        (torch.cuda.graphs, "_cuda_isCurrentStreamCapturing"): lambda: bool(
            runtime.stream(runtime.current_stream).capture
        ),
        (torch.cuda.graph, "default_capture_stream"): None,
        **{(torch.cuda.nvtx, name): lambda *_: 0 for name in ("range_push", "range_pop", "mark")},
        (torch.backends.cuda, "is_built"): lambda: True,
        (torch.version, "cuda"): torch.version.cuda or f"{major}.{minor or 0}",
        (torch.UntypedStorage, "__new__"): staticmethod(new_storage),
        **loaders(load),
    }


def _set_device(index: int) -> Any:
    if index > 0:
        raise RuntimeError(f"CUDA error: invalid device ordinal {index}")
