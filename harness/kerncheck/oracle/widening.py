"""Keeps a reference in float64 whatever types it names, and notes what it does on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from kerncheck.oracle.choices import IndexTracker
from kerncheck.oracle.formats import FLOAT32, Format, format_of
from kerncheck.oracle.ops import Role, indices_in_range, is_composite, is_random, is_sampler, name_of, role_of, written
from kerncheck.structure import leaves

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_FINFO = torch.finfo
_EXITS = frozenset({"numpy", "__array__", "tolist", "__dlpack__", "data_ptr", "item", "__float__"})


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Applies `change` to each floating or complex tensor among an op's arguments or results."""
    if isinstance(value, Tensor):
        return change(value) if value.is_floating_point() or value.is_complex() else value
    if isinstance(value, list | tuple):
        changed = [map_tensors(change, each) for each in value]
        return changed if isinstance(value, list) else tuple(changed)
    return value


def _is_float(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.is_floating_point() and value.layout == torch.strided


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(wide_type(tensor.dtype))


@dataclass(frozen=True)
class _Cast:
    dtype: torch.dtype
    unrounded: Tensor | None  # None: the buffer was made with this type, or has been written since


class Widening(TorchDispatchMode):
    """The clean run. Subclasses add errors by overriding `enter`, `number`, `cast` and `apply`."""

    def __init__(self) -> None:
        super().__init__()
        self.jumps: set[Role] = set()  # STEP and CHOICE, if it applies such ops to floating values
        self.named: set[torch.dtype] = set()  # the narrower types that the reference casts to
        self.choices = IndexTracker()
        self.leaves_torch = self.is_random = False
        self.rounding: dict[str, Role] = {}  # by name, the ops that it takes which are not exact
        self.steps = 0
        self.position = 0  # among the ops that the reference itself calls, which is the same in every run
        self.last_named: torch.dtype | None = None
        self.coarsest = math.inf  # a cast to a type with a larger epsilon is the operator's point, and is really made
        self.input_types: set[torch.dtype] = set()  # the floating ones
        self.step_limit: int | None = None  # set for every run but the clean one
        self._casts = WeakIdKeyDictionary()  # by storage, so that views share an entry
        self._real_types = WeakIdKeyDictionary()
        self._depth = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        """An input as the reference gets it. `wide` is a fresh copy, and `dtype` the type that it had."""
        return wide

    def number(self, value: float) -> float:
        """A float param as the reference gets it."""
        return value

    def cast(self, values: Tensor, to: Format) -> Tensor:
        """What a cast that the target may leave out makes of float64 values."""
        return values

    def carry(self, source: Tensor, copy: Tensor) -> None:
        """Hears that a cast has put the values of `source` into `copy`."""

    def note_real_type(self, wide: Tensor, dtype: torch.dtype) -> None:
        if self.is_mixed:
            self._real_types[wide.untyped_storage()] = dtype

    def real_type(self, tensor: Tensor) -> torch.dtype | None:
        """The type that the tensor would have on the real inputs. It is followed only where their types are mixed."""
        real: torch.dtype | None = self._real_types.get(tensor.untyped_storage()) if _is_float(tensor) else None
        return real

    @property
    def is_mixed(self) -> bool:
        return len(self.input_types) > 1

    def apply(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        return op(*args, **kwargs)

    def named_type(self, tensor: Tensor) -> torch.dtype | None:
        """The narrower type that the reference believes the tensor to have."""
        cast = self._cast_of(tensor)
        return cast.dtype if cast else None

    def before_cast(self, result: Tensor) -> Tensor:
        """Undoes a cast that was the reference's last step: the bound counts that rounding once, as the output's."""
        cast = self._cast_of(result)
        if cast is None or cast.unrounded is None:
            return result
        return cast.unrounded.as_strided(result.shape, result.stride(), result.storage_offset())

    def _cast_of(self, tensor: Tensor) -> _Cast | None:
        if not self.named or tensor.layout != torch.strided:
            return None
        cast: _Cast | None = self._casts.get(tensor.untyped_storage())
        return cast

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten.view.dtype:  # a bit trick needs the bits that the reference means
            named = self.named_type(args[0])
            return op(format_of(named).round(args[0]).to(named) if named else args[0], args[1])
        if is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        if (op.is_view and name_of(op) != "lift_fresh") or is_random(op):
            self.is_random |= not op.is_view
            return op(*args, **kwargs)
        if name_of(op) == "_efficientzerotensor":  # it has no memory, and nothing at this level may read it
            return op(*args, **kwargs)
        self.steps += 1
        if self.step_limit is not None:
            if self.steps > self.step_limit:
                raise RuntimeError("a loop does not converge")
            if self.jumps:  # a tipped tie may put an index one past the end, which would ruin a CUDA context
                args = indices_in_range(op, args)
        role = role_of(op, args, kwargs)
        if role is not Role.EXACT:
            self.rounding[name_of(op)] = role
        if role in (Role.STEP, Role.CHOICE) and any(isinstance(a, Tensor) and a.is_floating_point() for a in args):
            self.jumps.add(role)
        elif is_sampler(op):
            self.jumps.add(Role.STEP)
        if op.namespace not in ("aten", "prims", "profiler"):
            self.leaves_torch = True
        if op._schema.is_mutable:
            return self._mutate(op, args, kwargs)
        named = args[0].dtype if name_of(op) == "lift_fresh" else kwargs.get("dtype")
        if named is not None:
            if name_of(op) == "_to_copy" and args[0].is_floating_point() and not named.is_floating_point:
                self.jumps.add(Role.STEP)
            if "dtype" in kwargs:
                kwargs = {**kwargs, "dtype": wide_type(named)}
        args = map_tensors(widen, args)
        result = self._counted(op, args, kwargs)
        self.choices.note(op, role, args, kwargs, result)
        if self.is_mixed and (types := set(filter(None, map(self.real_type, filter(_is_float, leaves(args)))))):
            for each in filter(_is_float, leaves([result])):
                self._real_types[each.untyped_storage()] = min(types, key=lambda dtype: format_of(dtype).eps)
        if named is not None and named.is_floating_point and named != torch.float64 and isinstance(result, Tensor):
            return self._note_cast(result, named, filled="empty" not in name_of(op))
        return result

    def _counted(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        self.position += not self._depth
        self._depth += 1
        try:
            return self.apply(op, args, kwargs)
        finally:
            self._depth -= 1

    def _cast(self, values: Tensor, to: Format) -> Tensor:
        return to.convert(values) if to.eps > self.coarsest else self.cast(values, to)

    def _note_cast(self, values: Tensor, dtype: torch.dtype, *, filled: bool) -> Tensor:
        if values.dtype != torch.float64 or values.layout != torch.strided:
            return values
        self.named.add(dtype)
        self.last_named, to = dtype, format_of(dtype)
        result = self._cast(values, to) if filled else values
        if result is not values:
            result = torch.empty_like(values).copy_(result)
        is_undone = result is not values and to.eps <= self.coarsest
        self._casts[result.untyped_storage()] = _Cast(dtype, values if is_undone else None)
        self.note_real_type(result, dtype)
        self.carry(values, result)
        return result

    def _mutate(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        targets = written(op, args, kwargs)
        args = map_tensors(lambda each: each if any(each is target for target in targets) else widen(each), args)
        if isinstance(kwargs.get("dtype"), torch.dtype):
            kwargs = {**kwargs, "dtype": wide_type(kwargs["dtype"])}
        result = self._counted(op, args, kwargs)
        for target in targets:
            if (named := self.named_type(target)) is not None:
                self._casts[target.untyped_storage()] = _Cast(named, None)
                if name_of(op) == "copy":
                    target.copy_(self._cast(target, format_of(named)))
        return result


class Watching(TorchFunctionMode):
    """Sees what never reaches the dispatcher: values that leave torch, `.to(x.dtype)`, and a cast's gradient."""

    def __init__(self, mode: Widening) -> None:
        super().__init__()
        self._mode = mode
        self._asked: list[torch.dtype] = []  # the real types of the tensors whose dtype was read
        self._has_just_asked = False

    def __torch_function__(self, function: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        mode, kwargs, name = self._mode, kwargs or {}, getattr(function, "__name__", "")
        if name in _EXITS and args[0].is_floating_point():
            mode.leaves_torch = True
        if name == "rms_norm" and torch.float64 not in mode.input_types and (*args[3:], kwargs.get("eps"))[0] is None:
            args, kwargs = args[:3], kwargs | {"eps": FLOAT32.eps}  # the default is the type's own, so not float64's
        result = function(*args, **kwargs)
        if name == "__get__":
            if result is torch.float64 and mode.input_types:
                widest = min(mode.input_types, key=lambda dtype: format_of(dtype).eps)
                self._asked.append(mode.real_type(args[0]) or widest)
                self._has_just_asked = True
            return result
        meant, self._has_just_asked = self._type_meant(name, args, kwargs), False
        if mode.is_mixed and meant is not None and _is_float(result) and format_of(meant).eps > FLOAT32.eps:
            result = result if mode.real_type(result) == meant else result.to(meant)
        if isinstance(result, Tensor) and mode.named and type(result.grad_fn).__name__ == "ToCopyBackward0":
            named = mode.named_type(result)
            if named is not None and not format_of(named).is_float8:
                result.register_hook(lambda gradient: self._round_gradient(gradient, format_of(named)))
        return result

    def finfo(self, *dtype: torch.dtype) -> Any:
        """Stands in for `torch.finfo`, so that `finfo(x.dtype).eps` is that of the real x."""
        is_meant = dtype == (torch.float64,) and self._has_just_asked
        return _FINFO(self._asked[-1]) if is_meant else _FINFO(*dtype)

    def _type_meant(self, name: str, args: Args, kwargs: Kwargs) -> torch.dtype | None:
        """What `.to(x.dtype)` and its kin ask for, although x is float64 here and torch sees nothing to do."""
        if name in ("to", "type_as") and args[1:] and isinstance(args[1], Tensor):
            return self._mode.real_type(args[1])
        if not self._asked or not any(each is torch.float64 for each in (*args, *kwargs.values())):
            return None
        # A dtype that was kept in a variable may be any that was read.
        return self._asked[-1] if self._has_just_asked else max(self._asked, key=lambda dtype: format_of(dtype).eps)

    def _round_gradient(self, gradient: Tensor | None, to: Format) -> Tensor | None:
        with torch._C._DisableTorchDispatch():
            return None if gradient is None else self._mode.cast(gradient, to)
