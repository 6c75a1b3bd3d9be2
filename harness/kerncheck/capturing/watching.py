"""Sees each op that torch dispatches, and records it for the judge."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from kerncheck.capturing.judging import Judge
from kerncheck.capturing.origins import Origins
from kerncheck.capturing.places import Places
from kerncheck.capturing.schemas import picked, schema_of
from kerncheck.capturing.steps import Held, Holdings, Launch, Output, Step, is_freed
from kerncheck.capturing.values import can_be_bad, ends_of, stamp
from kerncheck.structure import leaves

_HOLD_ON_A_DEVICE = 2**30
_HOLD_ON_THE_CPU = 0  # a look costs no wait there, and memory that is reused at once stays in the cache
_MOST_STEPS = 4096


class Watcher(TorchDispatchMode):
    """Steps wait unjudged until they hold `hold` bytes, so that the host seldom waits for the device."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Compiled code stays compiled. Otherwise it would run eagerly, or with `fullgraph` not at all."""
        return True

    def __init__(self, hold: int | None) -> None:
        super().__init__()
        self.judge = Judge()
        self.judged = 0
        self.unseen: dict[str, None] = {}  # ops that could not be looked at
        self._hold = hold
        self._steps: list[Step] = []
        self._holdings = Holdings()
        self._places = Places()
        self._origins = Origins()
        self._on_a_device = False
        self._lock = threading.RLock()  # autograd has a thread for each device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        call = partial(func, *args, **kwargs)
        if not isinstance(func, OpOverload):
            self.unseen[str(func)] = None
            return call()
        if any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # the subclass goes first, and its ops on plain tensors come back here
        schema = schema_of(func)
        if self.judge.guilty is not None or not schema.computes:
            return call()
        if schema.communicates:
            self.look()
            return call()
        if schema.allocates:
            if _is_plain(buffer := call()) and not _is_recording_a_graph(buffer):
                stamp(buffer)
                self._origins.fresh.add(buffer.untyped_storage())
            return buffer
        return self.record(func, args, kwargs, picked(schema.written, args, kwargs), call, schema.judged_results)

    def record(
        self,
        op: OpOverload | Launch,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        written: Sequence[object],
        call: Callable[[], object],
        judged_results: int | None = None,
    ) -> object:
        """Makes the call. No mode may be active."""
        tensors = [each for each in leaves((*args, *kwargs.values())) if isinstance(each, Tensor)]
        updated = [each for each in leaves(written) if isinstance(each, Tensor)]
        if not all(map(_is_plain, tensors)) or any(map(_is_recording_a_graph, tensors[:1])):
            if updated and not any(map(_is_recording_a_graph, tensors)):
                self.look()
            if not any(each.is_meta for each in tensors):
                self.unseen[op.kernel if isinstance(op, Launch) else str(op)] = None
            return call()
        with self._lock:
            held_args, held_kwargs = tuple(map(self._held, args)), {key: self._held(kwargs[key]) for key in kwargs}
            ends: list[tuple[int | Held, object]] = [(self._held(each), each) for each in updated]
            for each in updated:
                self._holdings.before_write(each)
        result = call()
        ends += list(enumerate(leaves([result])))[:judged_results]
        judged = {id(each): (key, each) for key, each in reversed(ends) if isinstance(each, Tensor)}
        with self._lock:
            results = [
                (key, each)
                for key, each in reversed(judged.values())
                if _is_plain(each) and can_be_bad(each) and not _is_recording_a_graph(each)
            ]
            if outputs := tuple(Output(key, self._held(each), ends_of(each)) for key, each in results):
                on_data = self._origins.follow(op, args, kwargs, [each for _, each in results])
                self._steps.append(Step(op, held_args, held_kwargs, outputs, self._places.here(), on_data))
                self._on_a_device |= not outputs[0].held.values.is_cpu
            default = _HOLD_ON_A_DEVICE if self._on_a_device else _HOLD_ON_THE_CPU
            if (
                self._holdings.nbytes > (default if self._hold is None else self._hold)
                or len(self._steps) > _MOST_STEPS
            ):
                self.look()
        return result

    def look(self) -> None:
        """Judges the steps that wait, and lets go of their tensors."""
        with self._lock:
            steps, self._steps, self._holdings = self._steps, [], Holdings()
            self.judged += len(steps)
            if steps and self.judge.guilty is None:
                earlier = self.judge.charges
                self.judge.judge(steps)
                for step in {id(each.step): each.step for each in self.judge.charges if each not in earlier}.values():
                    for held in (*step.tensors, *(output.held for output in step.outputs)):
                        if not is_freed(held.values):
                            held.values = held.values.clone()  # the program goes on, and may write to them

    def _held(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._holdings.hold(value, value.untyped_storage() in self._origins.fresh)
        return list(map(self._held, value)) if isinstance(value, list | tuple) else value


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and not tensor.is_meta and not tensor._is_zerotensor()


def _is_recording_a_graph(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
