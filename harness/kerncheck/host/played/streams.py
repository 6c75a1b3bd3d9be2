"""What stands in for `torch.cuda`'s streams, events and graphs. Torch's own classes for any device do most of it."""

import ctypes
from itertools import count
from typing import Any, Self

import torch

from kerncheck.errors import KerncheckError, NoGpuError
from kerncheck.host import streams
from kerncheck.host.api.torch_cuda import get_pooled_stream
from kerncheck.host.runtime import Runtime
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError

_CUDA = 1  # a c10::DeviceType
_pools = count(1)


def _runtime() -> Runtime:
    if Runtime.active is None:
        raise NoGpuError("it needs a GPU: it uses a CUDA stream or graph")
    return Runtime.active


class Event(torch.Event):
    def __new__(cls, enable_timing: bool = False, *_: object, **__: object) -> Self:
        return super().__new__(cls, "cuda", enable_timing=enable_timing)

    def __init__(self, *_: object, **__: object) -> None:
        pass

    @property
    def cuda_event(self) -> int:
        return int(self.event_id)

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Always a millisecond, so that code which times its choices makes the same one in every run."""
        return 1.0


class Stream(torch.Stream):
    def __new__(cls, device: object = None, priority: int = 0, stream_id: int | None = None, **_: object) -> Self:
        handle = get_pooled_stream(_runtime()) >> 64 if stream_id is None else stream_id
        made = super().__new__(cls, stream_id=handle, device_index=0, device_type=_CUDA)
        made.priority = priority
        return made

    def __init__(self, *_: object, **__: object) -> None:
        self.priority: int

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.stream_id)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream_id

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: object = None, **_: object) -> Self:
        return super().__new__(cls, stream_id=stream_ptr)


def new_pool() -> tuple[int, int]:
    return 0, next(_pools)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._graph: streams.Capture | None = None
        self._pool = new_pool()

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **_: object) -> None:
        if self._graph is not None:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph")
        runtime, self._pool = _runtime(), pool or self._pool
        with runtime.inside():
            stream = runtime.stream(runtime.current_stream)
            runtime.timeline.begin_capture(stream, is_relaxed=capture_error_mode == "relaxed")

    def capture_end(self) -> None:
        runtime = _runtime()
        with runtime.inside():
            self._graph = runtime.timeline.end_capture(runtime.stream(runtime.current_stream))

    def replay(self) -> None:
        if self._graph is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture")
        if self._graph.hazard:
            raise RuntimeError(f"CUDA error: the graph cannot be replayed: {self._graph.hazard}")
        runtime = _runtime()
        runtime.trial.unchecked |= {Kind.GRAPH: self._graph.doubt} if self._graph.doubt else {}
        runtime.take_from_host(None)
        with runtime.inside():
            try:
                runtime.timeline.replay(self._graph, runtime.stream(runtime.current_stream))
            except (KernelError, KerncheckError) as error:
                runtime.trial.record(error)
                raise

    def reset(self) -> None:
        self._graph = None

    def pool(self) -> tuple[int, int]:
        return self._pool

    def instantiate(self) -> None:
        """A capture can be replayed as it is."""

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Each replay draws from the generators that its ops name."""
