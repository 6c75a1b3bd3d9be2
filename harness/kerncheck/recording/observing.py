"""Notes each distinct call that a program makes. A call like an earlier one costs only a look-up."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from kerncheck.api.adapting import found_in
from kerncheck.api.seen import can_be_input
from kerncheck.capturing.steps import is_stamped, stamp
from kerncheck.capturing.watching import is_recording_a_graph, tensors_in, unobserved
from kerncheck.checks.bits import same_bits
from kerncheck.errors import UnsupportedError
from kerncheck.execution.op_schemas import picked, schema_of
from kerncheck.imports import after_import
from kerncheck.recording import aten
from kerncheck.recording.calls import Call, Callee, Sort, call_of
from kerncheck.recording.launches import Arguments, calling_frame, launcher_of

MOST_CALLS = 64  # distinct ones of one operator
_MOST_NODES = 2**17  # of autograd's, whose forward calls are remembered
_TORCHS = ("aten", "prims", "profiler")


@dataclass
class Inside:
    """What happens within a call that is recorded as a whole."""

    launches: bool = False


class Observer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, *, weights: bool, stamps: bool) -> None:
        """`stamps` marks new memory, to tell later whether it has been written. `watch` poisons it anyway."""
        super().__init__()
        self.calls: dict[str, list[Call]] = {}  # by operator
        self.left_out: dict[str, str] = {}  # why an operator, or some calls of it, are in no case
        self._weights, self._stamps = weights, stamps
        self._known: dict[object, Call | None] = {}
        self._forward: dict[int, Call] = {}  # by the number of its autograd node
        self._fresh = weakref.WeakSet[torch.UntypedStorage]()
        self._thread = threading.local()
        _hide_from_dynamo_once()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # compiled code stays compiled

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo is slow to import, so that waits until the program does

    @contextmanager
    def inside(self) -> Iterator[Inside]:
        """In it, nothing is recorded."""
        outer, self._thread.inside = getattr(self._thread, "inside", None), Inside()
        try:
            yield self._thread.inside
        finally:
            self._thread.inside = outer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        run = partial(func, *args, **kwargs)
        if any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # the subclass goes first, and its ops on plain tensors come back here
        if not isinstance(func, OpOverload):
            self.left_out.setdefault(str(func), "it is a higher-order op")
            with self.inside():
                return run()
        if getattr(self._thread, "inside", None) is not None or func.namespace == "profiler":
            return run()
        schema = schema_of(func)
        if schema.allocates:
            return self._allocated(run())
        written = tensors_in(picked(schema.written, args, kwargs))
        try:
            if func.namespace not in _TORCHS:
                return run() if schema.communicates else self._note(_custom(func), (args, kwargs), run, written)
            if not aten.computes(func):
                return run()
            if aten.needs_its_forward(func):
                if forward := self._forward_call():
                    forward.backward.add(str(func.overloadpacket))
                elif not self._is_in_a_view_gradient(func):
                    self.left_out.setdefault(str(func.overloadpacket), "its forward op was not recorded")
                return run()
            statistics = tensors_in(aten.updates_statistics(func, args, kwargs))
            unread = tensors_in(picked(schema.unread, args, kwargs))
            simplified = aten.simplified(func, args, kwargs)
            return self._note(aten.callee_of(func), simplified, run, written + statistics, unread)
        finally:
            self._mark_written(written)

    def on_launch(self, callee: Callee, arguments: Arguments, run: Callable[[], object]) -> object:
        """For a kernel or an extension's function, neither of which says what it writes."""
        if (inside := getattr(self._thread, "inside", None)) is not None:
            inside.launches = True
            return run()
        launcher = launcher_of(callee.name) if callee.sort is Sort.LAUNCH else None
        try:
            if launcher is not None and _is_plain_call(launcher[1]):
                return self._note(*launcher, run, None)
            return self._note(callee, arguments, run, None)
        finally:
            self._mark_written(tensors_in([*arguments[0], *arguments[1].values()]))

    def _note(
        self,
        callee: Callee,
        arguments: Arguments,
        run: Callable[[], object],
        written: Sequence[Tensor] | None,
        unread: Sequence[Tensor] = (),
    ) -> object:
        """Makes the call. Where `written` is None, the tensors are compared with copies."""
        args, kwargs = arguments
        key = (callee.name, callee.function, _signature(args), _signature([*kwargs.items()]))
        if forward := self._forward_call():
            forward.is_differentiated = True
            forward.backward |= set() if callee.sort is Sort.ATEN else {callee.name}
        if key in self._known:
            self._follow(self._known[key])
            with self.inside():
                return run()
        tensors = tensors_in([*args, *kwargs.values()])
        if any(each.is_meta or is_recording_a_graph(each) for each in tensors):
            return run()
        if len(self.calls.get(callee.name, ())) >= MOST_CALLS:
            self.left_out[callee.name] = f"only its first {MOST_CALLS} distinct calls were recorded"
            with self.inside():
                return run()
        call, named, before = None, dict[str, Tensor](), dict[str, Tensor]()
        with self._guarded(callee.name):
            unread = unread if callee.sort is Sort.ATEN else list(filter(self._is_unwritten, tensors))
            call, named = call_of(callee, args, kwargs, unread, weights=self._weights)
            call.trained = call.trained if torch.is_grad_enabled() or callee.sort is not Sort.ATEN else set()
            before = {name: each.detach().clone() for name, each in named.items() if written is None}
        self._follow(call)
        with self.inside() as inside:
            result = run()
        self._known[key] = None
        with self._guarded(callee.name):
            if call is not None and call.tensors:
                call.launches = inside.launches or callee.sort in (Sort.LAUNCH, Sort.LAUNCHER)
                call.updated = [name for name, each in named.items() if any(each is its for its in written or ())]
                call.updated += [name for name, each in before.items() if not same_bits(each, named[name].detach())]
                if self._has_results(call, args, result, tensors):
                    self._known[key] = call
                    self.calls.setdefault(callee.name, []).append(call)
        return result

    def _has_results(self, call: Call, args: Sequence[object], result: object, given: Sequence[Tensor]) -> bool:
        op = call.callee.function
        if call.callee.sort is Sort.ATEN and isinstance(op, OpOverload) and aten.only_moves(op, args, result):
            return False
        if call.updated or call.callee.sort is Sort.LAUNCHER:
            return True
        memory = {each.untyped_storage()._cdata for each in given}
        if any(each.numel() and each.untyped_storage()._cdata not in memory for each in tensors_in([result])):
            return True
        if call.callee.sort is not Sort.ATEN:
            self.left_out.setdefault(call.callee.name, "a call of it neither returned a new tensor nor changed one")
        return False

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        """Nothing that goes wrong in looking at a call may end the program."""
        grad = torch.is_grad_enabled()
        try:
            with unobserved(), torch.set_grad_enabled(grad), torch._C.DisableTorchFunction():
                yield
        except UnsupportedError as error:
            self.left_out.setdefault(name, error.cause)
        except Exception as error:
            self.left_out.setdefault(name, f"looking at a call of it raised {error!r}")

    def _follow(self, call: Call | None) -> None:
        if call is not None and call.trained and call.callee.sort in (Sort.ATEN, Sort.CUSTOM_OP):
            if len(self._forward) > _MOST_NODES:
                self._forward.clear()
            self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, call)  # type: ignore[attr-defined]

    def _forward_call(self) -> Call | None:
        node = torch._C._current_autograd_node()
        return None if node is None else self._forward.get(node._sequence_nr())

    @staticmethod
    def _is_in_a_view_gradient(op: OpOverload) -> bool:
        forward = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_backward"), None)
        return forward is not None and any(getattr(forward, each).is_view for each in forward.overloads())

    def _allocated(self, buffer: Tensor) -> Tensor:
        if buffer.layout == torch.strided and not (buffer.is_meta or is_recording_a_graph(buffer)):
            self._fresh.add(buffer.untyped_storage())
            if self._stamps:
                stamp(buffer)
        return buffer

    def _is_unwritten(self, tensor: Tensor) -> bool:
        if not can_be_input(tensor) or tensor.untyped_storage() not in self._fresh or not tensor.numel():
            return False
        return not (self._stamps and tensor.is_floating_point() and tensor.itemsize > 1) or is_stamped(tensor)

    def _mark_written(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if tensor.layout == torch.strided:
                self._fresh.discard(tensor.untyped_storage())


@cache
def _custom(op: OpOverload) -> Callee:
    """The module that first calls it has imported whatever registers it."""
    frame = calling_frame()
    home = sys.modules.get(frame.f_globals.get("__name__", "")) if frame else None
    return Callee(str(op.overloadpacket), Sort.CUSTOM_OP, op, tuple(each.name for each in op._schema.arguments), home)


def _signature(values: Sequence[Any]) -> tuple[object, ...]:
    """Equal for calls that would be one example. A float's value, such as a step size, is left out."""
    parts: list[object] = []
    for value in values:
        if isinstance(value, Tensor):
            is_dense = value.layout == torch.strided and not value.is_nested
            place = (value.shape, value.stride(), value.storage_offset() * value.itemsize % 16) if is_dense else None
            parts.append((value.dtype, value.is_cpu, value.requires_grad and torch.is_grad_enabled(), place))
        elif isinstance(value, list | tuple):
            parts.append(_signature(value))
        elif isinstance(value, dict):
            parts.append(_signature([*value.items()]))
        else:
            parts.append(value if isinstance(value, int | str | torch.dtype) else type(value))
    return tuple(parts)


def _is_plain_call(arguments: Arguments) -> bool:
    """Whether it has a tensor, and nothing that a file cannot spell."""
    values = found_in(arguments).values()
    kinds = (Tensor, int, float, str, type(None), torch.dtype, torch.device)
    return any(isinstance(each, Tensor) for each in values) and all(isinstance(each, kinds) for each in values)


@cache
def _hide_from_dynamo_once() -> None:
    def hide(dynamo: ModuleType) -> None:
        Observer.__torch_dispatch__ = dynamo.disable(Observer.__torch_dispatch__)  # type: ignore[method-assign]

    after_import("torch._dynamo", hide)
