"""Runs of the reference with the errors that honest arithmetic may have."""

import math
from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from kerncheck.oracle.formats import FLOAT32, FLOAT64, Format, format_of
from kerncheck.oracle.fused import is_norm, steps_of
from kerncheck.oracle.noise import JITTER_GAIN, Noise, rounding_gain
from kerncheck.oracle.numbers import Number
from kerncheck.oracle.ops import Role, argument, is_resampler, is_sampler, name_of
from kerncheck.oracle.stepwise import UNROUNDED, Stepwise, flush
from kerncheck.oracle.sums import contraction_sizes, pixel_sum_size, sum_size, unseen_size
from kerncheck.oracle.widening import Args, Kwargs, Widening, map_tensors

_NUMBER_GAIN = 2.0  # less than a step on tensors gets: `1 - beta` magnifies it a thousandfold
_SHORT_ROW = 16
_SPLIT_FROM = 9  # cuBLAS has been seen to round 10 terms as 8 and 2
_WILDEST = 80.0  # of an error in an exponent: float32 holds no more


def _is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _rms(values: Tensor, dim: int | None) -> Tensor:
    squares = values.abs().nan_to_num(0.0, 0.0).square()
    return (squares.mean() if dim is None else squares.mean(dim, keepdim=True)).sqrt()


def _makes(left: Tensor, right: Tensor, values: Tensor) -> bool:
    """Whether the values may come from this matrix product."""
    return left.is_floating_point() and left.shape[:-1].numel() * right.shape[-1] == values.numel()


class _Noisy(Stepwise):
    """What both kinds of noisy run share: casts, constants, ties, and softmax's gradient."""

    def __init__(self, to: Format, noise: Noise, size: float) -> None:
        super().__init__()
        self.format = to
        self.noise = noise
        self.size = size  # of one rounding, relative to the value
        self.score_errors: list[Tensor] = []  # for each softmax, how far off a usual row's largest score may be
        self._products: deque[Args] = deque(maxlen=2)  # the operands of the latest matrix products
        self._product_errors: dict[torch.Size, Tensor] = {}  # of the latest scores of each shape

    def cast(self, values: Tensor, to: Format) -> Tensor:
        if to.is_float8:  # quantising is the operator's point, so the grid is the real one
            return to.round(values).clamp_(-to.largest, to.largest)
        return self.noise.round(values, to) if to.eps > self.format.eps else values

    def apply(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        name = name_of(op)
        if op._schema.is_mutable or not (args and isinstance(args[0], Tensor) and args[0].numel()):
            return super().apply(op, args, kwargs)
        if name in ("mm", "bmm"):
            self._products.append(args)
        if name == "_softmax_backward_data":
            return self._softmax_gradient(*args[:3])
        if name in ("topk", "sort", "kthvalue") and not kwargs.get("stable"):
            return self._shuffled(op, args, kwargs)
        if name in ("floor_divide", "fmod", "remainder", "histc") or kwargs.get("rounding_mode"):
            args = (map_tensors(self.disturb, args[0]), *args[1:])  # the quotient is rounded before it is cut
        if is_sampler(op) and not steps_of(op):
            # Kernels add 1 to a coordinate before they scale it, which may tip it into the next pixel.
            grid: Any = argument(op, args, kwargs, "grid")
            args = tuple(
                self.noise.shift(each, (1 + each.abs()) * self.size) if each is grid else each for each in args
            )
        if name == "_softmax":
            self.score_errors.append(args[0].amax(args[1]).abs().nan_to_num_(0.0, 0.0).median() * self.size)
        result = super().apply(op, args, kwargs)
        if name == "_log_softmax" or (name == "_softmax" and self.format.eps <= FLOAT32.eps):
            # Kernels subtract a rounded log-sum-exp, whose error the normalisation then never cancels.
            peak = args[0].amax(args[1], keepdim=True).nan_to_num_(0.0, 0.0, 0.0)
            error = self.noise.draw(peak) * peak * (self.size / 2)
            if name == "_log_softmax":
                return result + error
            return self._recomputed(result * error.clamp_(max=1.0).exp_(), self._note_product_error(args[0]))
        return result

    def _note_product_error(self, scores: Tensor) -> Tensor | None:
        """How far off each score may be, if a matrix product made them. It is kept for the softmax's gradient."""
        for left, right in reversed(self._products):
            if _makes(left, right, scores):
                product = (left @ right).view(scores.shape)
                length = (left.square() @ right.square()).sqrt_().view(scores.shape)
                scale = (_rms(scores, None) / _rms(product * scores.isfinite(), None)).clamp(max=1.0)
                size = (product.abs() + length) * scale * (unseen_size(left.shape[-1], drifts=False) * self.size / 2)
                self._product_errors[scores.shape] = size.nan_to_num_(0.0, 0.0)
                return self._product_errors[scores.shape]
        return None

    def _recomputed(self, softmax: Tensor, size: Tensor | None) -> Tensor:
        """Fused attention's backward makes the scores again, and their new errors do not match the log-sum-exp."""
        return softmax if size is None else softmax * (size * self.noise.draw(softmax)).clamp_(max=_WILDEST).exp_()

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
            return torch.where(after.isfinite() & before.isfinite(), after, before)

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
        # Fused attention gets the inner sum by another route, from its rounded output. Its error then goes with the
        # terms of the product that gave the upstream values, even where one probability is 1 and the gradient is 0.
        scale = _rms(upstream, dim)
        for left, right in self._products:
            if _makes(left, right, upstream):
                scale = scale.maximum(_rms((left.square() @ right.square()).sqrt().view(upstream.shape), dim))
        with self:
            inner = (upstream * softmax).sum(dim, keepdim=True)
        inner = self.noise.shift(inner, scale * self.size)
        softmax = self._recomputed(softmax, self._product_errors.get(softmax.shape))
        with self:
            return (softmax * (upstream - inner)).contiguous()


class Jitter(_Noisy):
    """float32 or float64 arithmetic: a small random error at every step."""

    def __init__(self, to: Format, noise: Noise, *, flushes: bool) -> None:
        self.unit = to.eps if to == FLOAT64 else to.unit  # in float64 the reference errs as much as the target
        super().__init__(to, noise, self.unit * JITTER_GAIN)
        self._flushes = flushes

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        wide = self._flush(wide)
        return self.disturb(wide) if format_of(dtype).eps < self.format.eps else wide

    def number(self, value: float) -> float:
        return Number(value, lambda each: self._rounded(each, self.unit * _NUMBER_GAIN))

    def disturb(self, values: Tensor) -> Tensor:
        return self._flush(self.noise.scale(values, self.size))

    def _flush(self, values: Tensor) -> Tensor:
        return flush(values, self.format.tiny * 2) if self._flushes else values

    def step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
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
            return torch.where((args[1].abs() > 0.5 / self.format.tiny) & result.isfinite(), 0.0, result)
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
                # Weights come from rounded coordinates, so even a small one is off by as much as a large one.
                return size + size.nan_to_num(0.0, 0.0).max() * (longest / 4)
            return (size + _rms(result, None)) * unseen_size(longest, drifts=True)
        return size


class Rounding(_Noisy):
    """A type narrower than float32: each step's result is rounded to it, but a sum only at its end."""

    def __init__(self, to: Format, noise: Noise, *, dithers: bool, splits: bool) -> None:
        super().__init__(to, noise, to.unit * rounding_gain(to))
        self._dithers = dithers and not to.is_float8
        self._splits = splits

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        own = format_of(dtype)
        fits = own.eps >= self.format.eps and own.tiny >= self.format.tiny
        return wide if fits else self.disturb(wide)

    def disturb(self, values: Tensor) -> Tensor:
        if not self._dithers or values.is_complex():
            return self.noise.round(values, self.format)
        # A coarse grid joins close values that the real one parts, and takes to zero what the real one rounds up.
        magnitude, subnormal = values.abs(), self.format.tiny * self.format.eps
        size = (magnitude * self.size).maximum((magnitude * 2).clamp_(max=subnormal))
        return self.format.round(self.noise.shift(values, size))

    def step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        if role in (Role.STEP, Role.ADDITION, Role.FUNCTION):
            args = self.constants(op, args)
        result = op(*args, **kwargs)
        if role in UNROUNDED:
            return result
        if role is Role.SUM and any(map(is_norm, self.inside)):
            # A fused norm's mean is rounded once at most. The full gain would hide a wrong variance behind it.
            return self.noise.round(result, self.format, share=0.5)
        if self._splits and _is_made_in_parts(op, args):
            result = self._from_rounded_parts(op, args, result)
        # A sum's terms may be rounded too. In a long row, the neighbours' spread stands for that.
        if role is Role.UNKNOWN or (role in (Role.SUM, Role.CONTRACTION, Role.AVERAGE) and _has_short_rows(result)):
            result = self.on_rounded_operands(op, args, kwargs, result)
        return map_tensors(self.disturb, result)

    def _from_rounded_parts(self, op: OpOverload, args: Args, result: Any) -> Any:
        """Where the parts cancel, their roundings far outweigh the result's."""
        squares = op(*map_tensors(lambda each: each.abs().square(), args))
        moved = [
            self.noise.shift(part, square.sqrt() * (self.size / 2)) if _is_inexact(part) else part
            for part, square in zip(_parts(result), _parts(squares), strict=True)
        ]
        return tuple(moved) if isinstance(result, tuple) else moved[0]


def _is_made_in_parts(op: OpOverload, args: Args) -> bool:
    """cuBLAS splits a product, and a convolution may add up one product for each tap or image."""
    if name_of(op) in ("mm", "bmm"):
        return bool(args[0].shape[-1] >= _SPLIT_FROM)
    return name_of(op) in ("convolution", "convolution_backward")


def _has_short_rows(result: Any) -> bool:
    parts = filter(_is_inexact, _parts(result))
    return any(next((n for n in reversed(each.shape) if n > 1), 1) < _SHORT_ROW for each in parts)


class Outside(Widening):
    """For a reference whose steps cannot be seen: an error on each input, and later one on each result."""

    def __init__(self, noise: Noise, size: float) -> None:
        super().__init__()
        self._noise, self._size = noise, size

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        return self._noise.scale(wide, self._size)
