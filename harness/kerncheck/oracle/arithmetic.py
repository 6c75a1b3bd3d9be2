"""Runs of the reference with the errors that honest arithmetic may have."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from kerncheck.oracle import allowances
from kerncheck.oracle.formats import FLOAT32, FLOAT64, Format, format_of
from kerncheck.oracle.noise import JITTER_GAIN, Noise, Number, rounding_gain
from kerncheck.oracle.ops import Role, argument, is_norm, is_resampler, is_sampler, name_of, steps_of
from kerncheck.oracle.precision import RealType, RealTypes, StepFormats, computed_in, narrowest
from kerncheck.oracle.scan.steps import fused
from kerncheck.oracle.stepwise import UNROUNDED, Stepwise, flush
from kerncheck.oracle.sums import contraction_sizes, pixel_sum_size, sum_size, unseen_size
from kerncheck.oracle.widening import Args, Kwargs, Widening, map_tensors

_NUMBER_GAIN = 2.0  # less than a step on tensors gets: `1 - beta` magnifies it a thousandfold
_SHORT_ROW = 16


def _is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


class Noisy(Stepwise):
    """What all noisy runs share: each step's format, casts, constants, ties, and softmax's gradient."""

    def __init__(self, formats: StepFormats, noise: Noise) -> None:
        super().__init__()
        self.format = formats.everywhere  # of the step at hand
        self.noise = noise
        self.score_errors: list[Tensor] = []  # for each softmax, how far off a usual row's largest score may be
        self._types = None if formats.is_uniform else RealTypes(formats)
        self._updated: Format | None = None  # of the tensor that the enclosing op changes in place
        self._attention = allowances.FusedAttention(noise)
        self._tails = allowances.Tails()

    @property
    def size(self) -> float:
        """One rounding in the step at hand, relative to the value."""
        raise NotImplementedError

    def held(self, values: Tensor, own: Format) -> Tensor:
        """Values of another format, as the step at hand holds them."""
        fits = own.eps >= self.format.eps and own.tiny >= self.format.tiny
        return values if fits else self.disturb(values)

    def rounded_step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        wide = self.held(wide, format_of(dtype))
        if self._types is not None:
            self._types.enter(wide, dtype)
        return wide

    def cast(self, values: Tensor, to: Format) -> Tensor:
        if to.is_float8:  # quantising is the operator's point, so the grid is the real one
            return to.convert(values)
        return self.noise.round(values, to) if to.eps > self.format.eps else values

    def carry(self, source: Tensor, copy: Tensor) -> None:
        if self._types is not None and (named := self.named_type(copy)) is not None:
            to = format_of(named)
            is_half = to.eps > FLOAT32.eps and not to.is_float8
            self._types.set(copy, RealType(self._types.of(source).data, to if is_half else None))

    def step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        operands = args
        if (types := self._types) is not None and role is not Role.EXACT:
            operands = map_tensors(lambda each: self.held(each, types.of(each).format or FLOAT64), args)
        result = self.rounded_step(op, role, operands, kwargs)
        if _is_inexact(result) and (error := self._tails.error(op, args, result, self.size)) is not None:
            result = self.noise.shift(result, error)
        self._tails.note(op, args, result)
        return result

    def apply(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        if self._types is None:
            return self._with_allowances(op, args, kwargs)
        real, outer = self._types.promoted(op, args, kwargs), (self.format, self._updated)
        self.format = narrowest([self._types.format_for(op, real, self.position), self._updated])
        self._updated = self.format if op._schema.is_mutable else None
        try:
            result = self._with_allowances(op, args, kwargs)
        finally:
            self.format, self._updated = outer
        self._types.note(op, args, kwargs, result, real)
        return result

    def _with_allowances(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        name = name_of(op)
        if op._schema.is_mutable or not (args and isinstance(args[0], Tensor) and args[0].numel()):
            return super().apply(op, args, kwargs)
        if name in ("mm", "bmm"):
            self._attention.note_product(args)
        if name == "_softmax_backward_data":
            return self._softmax_gradient(*args[:3])
        if name in ("topk", "sort", "kthvalue") and not kwargs.get("stable"):
            return self._shuffled(op, args, kwargs)
        if name in ("floor_divide", "fmod", "remainder", "histc") or kwargs.get("rounding_mode"):
            args = (map_tensors(self.disturb, args[0]), *args[1:])  # the quotient is rounded before it is cut
        if is_sampler(op) and not steps_of(op):
            args = allowances.sampler_coordinates(op, args, kwargs, self.noise, self.size)
        if name == "_softmax":
            self.score_errors.append(args[0].amax(args[1]).abs().nan_to_num_(0.0, 0.0).median() * self.size)
        result = super().apply(op, args, kwargs)
        if name == "_log_softmax" or (name == "_softmax" and self.format.eps <= FLOAT32.eps):
            error = allowances.saved_log_sum_exp(args[0], args[1], self.noise, self.size)
            if name == "_log_softmax":
                return result + error
            self._attention.note_scores(args[0], self.size)
            return self._attention.recomputed(result * error.clamp_(max=1.0).exp_())
        return result

    def constants(self, op: OpOverload, args: Args) -> Args:
        """Python numbers as the target may hold them."""

        def held(value: Any, parameter: Any) -> Any:
            if not isinstance(value, float) or str(parameter.type) == "float":
                return value
            return self._rounded(value, self.size)

        return tuple(map(held, args, op._schema.arguments))

    def _rounded(self, value: float, size: float) -> float:
        if not math.isfinite(value) or (math.frexp(value)[0] * 2 / self.format.eps).is_integer():
            return value
        return value * (1 + size * self.noise.random.uniform(-1, 1))

    def on_rounded_operands(self, op: OpOverload, args: Args, kwargs: Kwargs, plain: Any) -> Any:
        """The op's result with an error on each operand, unless that leaves its domain: acos(1) is not NaN."""

        def inside(before: Any, after: Any) -> Any:
            if not _is_inexact(before) or before.shape != after.shape:
                return before
            if (chosen := fused("if_finite", after, before)) is not None:
                return chosen
            return torch.where(after - after == before - before, after, before)  # both are finite, in few ops

        moved = op(*map_tensors(self.disturb, args), **kwargs)
        return type(plain)(map(inside, plain, moved)) if isinstance(plain, list | tuple) else inside(plain, moved)

    def _shuffled(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        """torch leaves the order of equal values open in these ops."""
        values, dim = args[0], argument(op, args, kwargs, "dim")
        if not values.dim() or not isinstance(dim, int):
            return op(*args, **kwargs)
        order = self.noise.independent(values.shape, values.device).argsort(dim)
        chosen, index = op(values.gather(dim, order), *args[1:], **kwargs)
        if index.dim() == order.dim():
            return chosen, order.gather(dim, index)
        return chosen, order.gather(dim, index.unsqueeze(dim)).squeeze(dim)

    def _softmax_gradient(self, upstream: Tensor, softmax: Tensor, dim: int) -> Tensor:
        with self:
            inner = (upstream * softmax).sum(dim, keepdim=True)
        inner = self.noise.shift(inner, self._attention.inner_sum_scale(upstream, dim) * self.size)
        softmax = self._attention.recomputed(softmax)
        with self:
            gradient = (softmax * (upstream - inner)).contiguous()
        error = self._attention.subnormal_error(gradient, self.format, self.size)
        return gradient if error is None else self.noise.shift(gradient, error)


class Jitter(Noisy):
    """float32 or float64 arithmetic: a small random error at every step."""

    def __init__(self, formats: StepFormats, noise: Noise, *, flushes: bool) -> None:
        super().__init__(formats, noise)
        self._flushes = flushes

    @property
    def unit(self) -> float:
        # In float64 the reference errs as much as the target. What is narrower than float32 has runs of its own.
        return FLOAT64.eps if self.format == FLOAT64 else FLOAT32.unit

    @property
    def size(self) -> float:
        return self.unit * JITTER_GAIN

    def held(self, values: Tensor, own: Format) -> Tensor:
        return self.disturb(values) if own.eps < self.format.eps else self._flush(values)

    def number(self, value: float) -> float:
        return Number(value, lambda each: self._rounded(each, self.unit * _NUMBER_GAIN))

    def disturb(self, values: Tensor) -> Tensor:
        return self._flush(self.noise.scale(values, self.size))

    def _flush(self, values: Tensor) -> Tensor:
        return flush(values, min(self.format.tiny, FLOAT32.tiny) * 2) if self._flushes else values

    def _with_allowances(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        result = super()._with_allowances(op, args, kwargs)
        if self._flushes or self.format == FLOAT64 or op._schema.is_mutable:
            return result
        return allowances.clamped_exponent(op, result)

    def rounded_step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        if role is not Role.EXACT or name_of(op).startswith(("clamp", "hardtanh")):
            args = self.constants(op, args)
        if role in UNROUNDED:
            return op(*args, **kwargs)
        result = op(*args, **kwargs)
        parts = _parts(result)
        if not any(map(_is_inexact, parts)):
            return result
        sizes: list[Tensor | None]
        match role:
            case Role.SCALING:
                return self.disturb(self._divided(op, args, result))
            case Role.ADDITION:
                return self._flush(self._added(args, kwargs, result))
            case Role.SUM:
                sizes = [sum_size(op, args, kwargs, result, self.noise, self.unit)]
            case Role.CONTRACTION | Role.AVERAGE:
                sizes = contraction_sizes(op, role, args, kwargs, parts)
                mixed = allowances.transformed_convolution(op, args, kwargs, parts)
                sizes = [
                    size if more is None or size is None else size + more
                    for size, more in zip(sizes, mixed, strict=True)
                ]
            case Role.PRODUCT:
                return self._flush(self.noise.scale(result, self.size * max(1, *args[0].shape, 1) ** 0.5))
            case _:
                parts = _parts(self.on_rounded_operands(op, args, kwargs, result))
                sizes = [self._function_size(op, role, args, part) if _is_inexact(part) else None for part in parts]
                if is_resampler(op) and name_of(op).endswith("_backward") and sizes[0] is not None:
                    sizes[0] = sizes[0] + pixel_sum_size(op, args, kwargs, parts[0])
        noisy = [
            part if size is None else self._flush(self.noise.shift(part, size * self.size))
            for part, size in zip(parts, sizes, strict=True)
        ]
        return type(result)(noisy) if isinstance(result, list | tuple) else noisy[0]

    def _divided(self, op: OpOverload, args: Args, result: Tensor) -> Tensor:
        """A quotient may be a product with the reciprocal, and that may underflow."""
        if self._flushes and name_of(op) == "div" and _is_inexact(args[1]):
            return torch.where(
                (args[1].abs() > 0.5 / min(self.format.tiny, FLOAT32.tiny)) & result.isfinite(), 0.0, result
            )
        return result

    def _added(self, args: Args, kwargs: Kwargs, result: Tensor) -> Tensor:
        """Kernels regroup sums and multiply them out, so cancellation keeps the operands' errors."""
        left, right = (each.abs() if _is_inexact(each) else abs(each * 1.0) for each in args[:2])
        size = torch.add(left, right, alpha=abs(kwargs.get("alpha", 1))).nan_to_num_(0.0, 0.0)
        if self.noise.coherent and not result.is_complex():
            # Running means give deviations that are all too large or all too small.
            result = torch.addcmul(
                result, size, result.sign(), value=self.size * self.noise.random.uniform(-0.25, 0.25)
            )
        return result.addcmul_(size, self.noise.draw(result), value=self.size)

    def _function_size(self, op: OpOverload, role: Role, args: Args, result: Tensor) -> Tensor:
        size = result.abs()
        # Inside a fused op the reference did not ask for log1p or expm1, and kernels write log(1 + x).
        if role is Role.INTRINSIC or (self.inside and name_of(op) in ("log1p", "expm1")):
            return size.clamp_(min=1.0)
        if name_of(op) == "pow":  # exp2(y * log2(x))
            return size * (1 + size.log().abs().nan_to_num(0.0, 0.0) / 4)
        if role is Role.UNKNOWN:  # it may sum along any dimension
            longest = max((n for each in (*args, result) if isinstance(each, Tensor) for n in each.shape), default=1)
            if size.numel() and is_resampler(op):
                return allowances.resampler_weights(size, longest)
            return (size + allowances.rms(result)) * unseen_size(longest, drifts=True)
        return size


class Rounding(Noisy):
    """A type narrower than float32: each step's result is rounded to it, but a sum only at its end."""

    def __init__(self, formats: StepFormats, noise: Noise, *, dithers: bool, splits: bool) -> None:
        super().__init__(formats, noise)
        self._dithers = dithers and not formats.narrowest.is_float8
        self._splits = splits

    @property
    def size(self) -> float:
        return self.format.unit * rounding_gain(self.format)

    def disturb(self, values: Tensor) -> Tensor:
        if not self._dithers or values.is_complex():
            return self.noise.round(values, self.format)
        # A coarse grid joins close values that the real one parts, and takes to zero what the real one rounds up.
        magnitude, subnormal = values.abs(), self.format.tiny * self.format.eps
        size = (magnitude * self.size).maximum((magnitude * 2).clamp_(max=subnormal))
        return self.format.round(self.noise.shift(values, size))

    def rounded_step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        if role in (Role.STEP, Role.ADDITION, Role.FUNCTION):
            args = self.constants(op, args)
        result = op(*args, **kwargs)
        if role in UNROUNDED:
            return result
        if role is Role.SUM and any(map(is_norm, self.inside)):
            # A fused norm's mean is rounded once at most. The full gain would hide a wrong variance behind it.
            return self.noise.round(result, self.format, share=0.5)
        if self._splits and allowances.is_made_in_parts(op, args):
            result = allowances.from_rounded_parts(op, args, result, self.noise, self.size / 2)
        # A sum's terms may be rounded too. In a long row, the neighbours' spread stands for that.
        sums_few = role in (Role.SUM, Role.CONTRACTION, Role.AVERAGE) and _has_short_rows(result)
        if role is Role.UNKNOWN or sums_few or (self._splits and allowances.has_scaled_argument(op, self.inside)):
            result = self.on_rounded_operands(op, args, kwargs, result)
        return map_tensors(self.disturb, result)


def _has_short_rows(result: Any) -> bool:
    parts = filter(_is_inexact, _parts(result))
    return any(next((n for n in reversed(each.shape) if n > 1), 1) < _SHORT_ROW for each in parts)


class Outside(Widening):
    """For a reference whose steps cannot be seen: an error on each input, and later one on each result."""

    def __init__(self, formats: StepFormats, noise: Noise, size: float) -> None:
        """`size` is for the narrowest format. An input of a wider type gets less, in proportion."""
        super().__init__()
        self._formats, self._noise, self._size = formats, noise, size

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        return self._moved(wide, computed_in(dtype) if self._formats.products else None)

    def leave(self, results: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: self._moved(each, None) if each.is_floating_point() else each for name, each in results.items()}

    def _moved(self, values: Tensor, own: Format | None) -> Tensor:
        share = narrowest([self._formats.everywhere, own]).eps / self._formats.narrowest.eps
        size, tiny = self._size * min(1.0, share), self._formats.narrowest.tiny
        moved = self._noise.scale(values, size)
        if tiny <= FLOAT32.tiny or values.is_complex():
            return moved
        return self._noise.shift(moved, values.abs().clamp_(max=4 * size * tiny))  # a hidden step may be subnormal
