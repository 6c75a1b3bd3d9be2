"""Sees each op that torch dispatches, and records it for the judge."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode_stack

from kerncheck.backends.tensor_maps import map_in
from kerncheck.capturing.judging import StepJudge
from kerncheck.capturing.steps import (
    CallSites,
    Held,
    Holdings,
    MapOptions,
    ModuleLaunch,
    Op,
    RecordedOp,
    StepOutput,
    can_be_bad,
    ends_of,
    is_freed,
    stamp,
)
from kerncheck.execution.op_schemas import Gives, picked, schema_of
from kerncheck.module import Module, interceptors
from kerncheck.structure import leaves

_HOLD_ON_A_DEVICE = 2**30
_HOLD_ON_THE_CPU = 0  # a look costs no wait there, and memory that is reused at once stays in the cache
_MOST_STEPS = 4096


class _Origins:
    """Tells data from masks by where a tensor came from.

    Data is what requires grad, a gradient, the result of an op that rounds, and whatever is made of those. This looks
    at no values, so it never waits for a device.
    """

    def __init__(self) -> None:
        self.fresh = weakref.WeakSet[torch.UntypedStorage]()  # memory that came from `empty`
        self._data = weakref.WeakSet[torch.UntypedStorage]()

    def follow(self, op: Op, args: Sequence[object], kwargs: Mapping[str, object], results: Sequence[Tensor]) -> bool:
        """Notes what the results of a call are, and says whether it worked on data."""
        if isinstance(op, ModuleLaunch):  # a signature does not say what a kernel writes: take it to be the new buffers
            results = unread = [each for each in results if each.untyped_storage() in self.fresh]
            gives = Gives.DATA
        else:
            schema = schema_of(op)
            unread = tensors_in(picked(schema.unread, args, kwargs))
            gives = schema.gives
        read = tensors_in((*args, *kwargs.values()))
        for tensor in unread:  # once only: exp(x, out=x) does read x
            del read[[id(each) for each in read].index(id(tensor))]
        read = list(filter(can_be_bad, read))
        on_data = _in_a_backward_formula() or any(
            each.requires_grad or each.untyped_storage() in self._data for each in read
        )
        is_data = gives is not Gives.FLAGS and (on_data or (gives is Gives.DATA and bool(read)))
        for result in results:
            storage = result.untyped_storage()
            if is_data:
                self._data.add(storage)
            elif result.nbytes >= storage.nbytes():
                self._data.discard(storage)
        return on_data


def _in_a_backward_formula() -> bool:
    """Whether autograd is computing a gradient. A checkpoint runs forward ops within a node, but with grad enabled."""
    return not torch.is_grad_enabled() and torch._C._current_autograd_node() is not None


class Watcher(TorchDispatchMode):
    """Records ops, and has them judged once they keep `hold` bytes alive, so that the host seldom waits for a GPU."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Compiled code stays compiled. Otherwise it would run eagerly, or with `fullgraph` not at all."""
        return True

    def __init__(self, hold: int | None) -> None:
        super().__init__()
        self.judge = StepJudge()
        self.judged = 0
        self.unseen: dict[str, None] = {}  # ops that could not be looked at
        self._hold = hold
        self._steps: list[RecordedOp] = []
        self._holdings = Holdings()
        self._call_sites = CallSites()
        self._origins = _Origins()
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
            if _is_plain(buffer := call()) and not is_recording_a_graph(buffer):
                stamp(buffer)
                self._origins.fresh.add(buffer.untyped_storage())
            return buffer
        return self.record(func, args, kwargs, picked(schema.written, args, kwargs), call, schema.judged_results)

    def record(
        self,
        op: Op,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        written: Sequence[object],
        call: Callable[[], object],
        judged_results: int | None = None,
    ) -> object:
        """Makes the call, and records it with its tensors as they were before. No dispatch mode may be active."""
        tensors = tensors_in((*args, *kwargs.values()))
        updated = tensors_in(written)
        if not all(map(_is_plain, tensors)) or any(map(is_recording_a_graph, tensors[:1])):
            if updated and not any(map(is_recording_a_graph, tensors)):
                self.look()
            if not any(each.is_meta for each in tensors):
                self.unseen[op.kernel if isinstance(op, ModuleLaunch) else str(op)] = None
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
                if _is_plain(each) and can_be_bad(each) and not is_recording_a_graph(each)
            ]
            if outputs := tuple(StepOutput(key, self._held(each), ends_of(each)) for key, each in results):
                on_data = self._origins.follow(op, args, kwargs, [each for _, each in results])
                self._steps.append(RecordedOp(op, held_args, held_kwargs, outputs, self._call_sites.here(), on_data))
                self._on_a_device |= not outputs[0].held.values.is_cpu
            default = _HOLD_ON_A_DEVICE if self._on_a_device else _HOLD_ON_THE_CPU
            hold = default if self._hold is None else self._hold
            if self._holdings.nbytes > hold or len(self._steps) > _MOST_STEPS:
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


def tensors_in(values: Sequence[object]) -> list[Tensor]:
    return [each for each in leaves(values) if isinstance(each, Tensor)]


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and not tensor.is_meta and not tensor._is_zerotensor()


def is_recording_a_graph(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


@contextmanager
def showing_launches() -> Iterator[None]:
    interceptors.append(_show)  # once for each capture that is open, in any thread
    try:
        yield
    finally:
        interceptors.remove(_show)


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides a capture's own ops from dispatch modes, autograd and autocast."""
    with _disable_current_modes(), torch.no_grad(), torch._C._DisableAutocast():
        yield


def _show(
    module: Module, kernel: str, args: tuple[object, ...], options: dict[str, object], call: Callable[[], None]
) -> None:
    watcher = next((mode for mode in _get_current_dispatch_mode_stack()[::-1] if isinstance(mode, Watcher)), None)
    if watcher is None or watcher.judge.guilty is not None:  # within a custom op, that op is the step
        call()
        return
    args = tuple(
        [MapOptions(made.options, made is not arg), made.tensor] if (made := map_in(arg)) else arg for arg in args
    )
    with unobserved():  # a signature does not say what a kernel writes, so every tensor may be an output
        watcher.record(ModuleLaunch(module, kernel), args, options, args, call)
