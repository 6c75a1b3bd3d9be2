"""Calls an operator again, on values of its own, to learn which sizes it takes and what can be its reference."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kerncheck.api.adapting import Slot, found_in, mapped
from kerncheck.api.sizes import Point
from kerncheck.backends.base import Backend
from kerncheck.oracle.ops import is_random
from kerncheck.recording import aten
from kerncheck.recording.calls import Sort, Verbatim
from kerncheck.recording.loading import body_of
from kerncheck.recording.observing import Inside
from kerncheck.recording.shaping import Shaping

_CPU, _META = torch.device("cpu"), torch.device("meta")
_EXITS = ("data_ptr", "numpy", "__array__", "__dlpack__", "untyped_storage")
_FAR = 0.25  # of a result's norm: a kernel that misreads float64 is further off, and an inaccurate one is nearer


class Truth(Enum):
    WIDE = auto()  # the operator itself, in float64
    STEPS = auto()  # its Python function or its decomposition


@dataclass(frozen=True)
class Probed:
    truth: Truth | None
    why_not: str = ""
    has_gradients: bool = True  # its reference has them too
    needs_a_gpu: bool = False


def probe(shaping: Shaping, gradients: Sequence[str], inside: Callable[[], AbstractContextManager[Inside]]) -> Probed:
    """Also settles which of the sizes vary."""
    first = shaping.first
    devices = [first.device] if first.device.type == "cuda" and Backend.played is None else []
    with torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad():
        prober = _Prober(shaping, gradients, inside)
        return prober.of_torch() if shaping.is_aten else prober.of_others()


class _Prober:
    def __init__(
        self, shaping: Shaping, gradients: Sequence[str], inside: Callable[[], AbstractContextManager[Inside]]
    ) -> None:
        self._shaping, self._first, self._gradients, self._inside = shaping, shaping.first, gradients, inside
        self._op = self._first.callee.function

    def of_torch(self) -> Probed:
        shaping, first, op = self._shaping, self._first, self._op
        if self._run(op, shaping.sizes.point(0), _META) is None:  # its result's shape depends on values
            shaping.sizes.relate()
        else:
            shaping.sizes.probe(lambda point: self._run(op, point, _META) is not None)
        needs_a_gpu = aten.needs_a_gpu(first)
        if aten.draws_numbers(first):
            return Probed(None, "it draws random numbers", needs_a_gpu=needs_a_gpu)
        device = _CPU if Backend.played else first.device
        # A fused optimizer reads its step counts as float32, whatever they are.
        if self._is_wide(op, device, must_agree=first.callee.name.startswith("aten._fused")):
            return Probed(Truth.WIDE, needs_a_gpu=needs_a_gpu)
        if isinstance(op, OpOverload) and (body := body_of(op)) and self._is_wide(body, device, must_agree=False):
            return Probed(Truth.STEPS, needs_a_gpu=needs_a_gpu)
        return Probed(None, "it has no float64 form and no decomposition", needs_a_gpu=needs_a_gpu)

    def of_others(self) -> Probed:
        shaping, first = self._shaping, self._first
        body = body_of(self._op) if first.callee.sort is Sort.CUSTOM_OP else None
        if not shaping.has_all_index_data():
            shaping.be_careful()
            return Probed(None, "its index data is too large to keep, so its float64 form was not tried")
        purity = _Purity()
        if body is not None and not (first.launches and body in _kernels_of(self._op)):
            with self._inside() as inside:
                has_run = self._run(partial(purity.call, body), shaping.sizes.point(0), first.device) is not None
            if has_run and purity.is_pure and not inside.launches:
                shaping.sizes.probe(lambda point: self._run(body, point, first.device) is not None)
                if not purity.is_random and self._is_wide(body, first.device, must_agree=False):
                    return Probed(Truth.STEPS, has_gradients=self._has_gradients(body))
        shaping.be_careful()
        if purity.is_random:
            return Probed(None, "it draws random numbers")
        is_played = Backend.played is not None and first.device != _CPU
        if not (first.launches or is_played) and self._is_wide(self._op, first.device, must_agree=True):
            return Probed(Truth.WIDE, has_gradients=self._has_gradients(self._op), needs_a_gpu=first.device != _CPU)
        return Probed(None, "it has no float64 or decomposed form that could be used")

    def _is_wide(self, function: Any, device: torch.device, *, must_agree: bool) -> bool:
        point = self._shaping.cut(0)
        wide = self._run(function, point, device, is_wide=True)
        if wide is None or not must_agree:
            return wide is not None
        own = self._run(self._op, point, device) or []
        if [each.shape for each in own] != [each.shape for each in wide]:
            return False
        floats = [(one.double(), other) for one, other in zip(own, wide, strict=True) if one.is_floating_point()]
        return bool(floats) and all(
            other.dtype == torch.float64 and bool((one - other).norm() <= _FAR * one.norm()) for one, other in floats
        )

    def _has_gradients(self, function: Any) -> bool:
        """False also where they are all zero: a registered gradient then differs on purpose, as a quantiser's does."""
        values = self._shaping.values_at(self._shaping.cut(0), self._first.device, is_wide=True)
        leaves = [each.requires_grad_() for name in self._gradients if isinstance(each := values[name], Tensor)]
        try:
            ends = [each for each in self._call(function, values) if each.requires_grad]
            found = torch.autograd.grad(ends, leaves, [torch.rand_like(each) for each in ends])
        except Exception:  # the user's code may raise anything
            return False
        return all(bool(each.any()) for each in found)

    def _run(self, function: Any, point: Point, device: torch.device, *, is_wide: bool = False) -> list[Tensor] | None:
        try:
            return self._call(function, self._shaping.values_at(point, device, is_wide=is_wide))
        except Exception:  # the user's code may raise anything
            return None

    def _call(self, function: Any, values: Mapping[str, Any]) -> list[Tensor]:
        def filled(value: object, _: object) -> object:
            if isinstance(value, Verbatim):
                return eval(value, dict(values))
            return values[value.name] if isinstance(value, Slot) else value

        args, kwargs = mapped(self._first.arguments, filled)
        returned = [each for each in found_in(function(*args, **kwargs)).values() if isinstance(each, Tensor)]
        return [*returned, *(values[name] for name in self._first.updated)]


def _kernels_of(op: OpOverload) -> list[object]:
    """Its Python function, unless some device has a kernel of its own."""
    custom = torch._library.custom_ops.OPDEFS.get(op._schema.name)
    return [custom._init_fn] if custom is not None and len(custom._backend_fns) == 1 else []


class _Purity(TorchDispatchMode):
    """Sees whether a function is made of torch's own ops alone."""

    def __init__(self) -> None:
        super().__init__()
        self.is_pure, self.is_random = True, False

    def call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        with self, _Exits(self):
            return function(*args, **kwargs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_pure &= func.namespace in ("aten", "prims", "profiler")
        self.is_random |= is_random(func) and "attention" not in func.name()
        return func(*args, **kwargs or {})


class _Exits(TorchFunctionMode):
    def __init__(self, purity: _Purity) -> None:
        super().__init__()
        self._purity = purity

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._purity.is_pure &= getattr(func, "__name__", "") not in _EXITS
        return func(*args, **kwargs or {})
