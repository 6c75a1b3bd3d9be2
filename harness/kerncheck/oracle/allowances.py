"""Errors that honest kernels have because they take other steps than the reference.

Each loosens the bound for every target, so each has the narrowest condition that serves, and a test of a fault that it
still catches. `size` is always the relative error of one step in the run at hand.
"""

import math
from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from kerncheck.oracle.formats import FLOAT32, Format
from kerncheck.oracle.noise import Noise
from kerncheck.oracle.ops import argument, name_of
from kerncheck.oracle.sums import unseen_size
from kerncheck.oracle.widening import Args, Kwargs, map_tensors

_WILDEST = 80.0  # of an error in an exponent: float32 holds no more
_LEAST_EXPONENTIALS = {"exp": FLOAT32.tiny, "exp2": FLOAT32.tiny, "_softmax": math.exp(-64)}


def rms(values: Tensor, dim: int | None = None) -> Tensor:
    squares = values.abs().nan_to_num(0.0, 0.0).square()
    return (squares.mean() if dim is None else squares.mean(dim, keepdim=True)).sqrt()


def saved_log_sum_exp(scores: Tensor, dim: int, noise: Noise, size: float) -> Tensor:
    """The error in a row's log-probabilities if a rounded log-sum-exp is subtracted, which nothing then cancels."""
    peak = scores.amax(dim, keepdim=True).nan_to_num_(0.0, 0.0, 0.0)
    return noise.draw(peak) * peak * (size / 2)


class FusedAttention:
    """A softmax of a matrix product, whose backward pass makes the scores again and reads the rounded output."""

    def __init__(self, noise: Noise) -> None:
        self._noise = noise
        self._products: deque[Args] = deque(maxlen=2)  # the operands of the latest matrix products
        self._errors: dict[torch.Size, Tensor] = {}  # of the latest scores of each shape

    def note_product(self, operands: Args) -> None:
        self._products.append(operands)

    def note_scores(self, scores: Tensor, size: float) -> None:
        """Works out how far off each score may be, if a matrix product made them."""
        self._errors.pop(scores.shape, None)
        for left, right in self._products_behind(scores)[-1:]:
            product = (left @ right).view(scores.shape)
            length = (left.square() @ right.square()).sqrt_().view(scores.shape)
            scale = (rms(scores) / rms(product * scores.isfinite())).clamp(max=1.0)
            error = (product.abs() + length) * scale * (unseen_size(left.shape[-1], drifts=False) * size / 2)
            self._errors[scores.shape] = error.nan_to_num_(0.0, 0.0)

    def recomputed(self, softmax: Tensor) -> Tensor:
        """The probabilities from scores whose new errors do not match the saved log-sum-exp."""
        if (error := self._errors.get(softmax.shape)) is None:
            return softmax
        return softmax * (error * self._noise.draw(softmax)).clamp_(max=_WILDEST).exp_()

    def inner_sum_scale(self, upstream: Tensor, dim: int) -> Tensor:
        """The gradient's inner sum errs with the terms of the product that gave `upstream`, even where it is 0."""
        scale = rms(upstream, dim)
        for left, right in self._products_behind(upstream):
            scale = scale.maximum(rms((left.square() @ right.square()).sqrt().view(upstream.shape), dim))
        return scale

    def subnormal_error(self, gradient: Tensor, to: Format, size: float) -> Tensor | None:
        """The scores' gradient may be scaled before it is rounded, and then loses more as a float16 subnormal."""
        products = self._products_behind(gradient)
        if not products or to.tiny <= FLOAT32.tiny:
            return None
        return gradient.abs().clamp_(max=to.tiny * size * math.sqrt(products[-1][0].shape[-1]))

    def _products_behind(self, values: Tensor) -> list[Args]:
        return [
            (left, right)
            for left, right in self._products
            if left.is_floating_point() and left.shape[:-1].numel() * right.shape[-1] == values.numel()
        ]


class Tails:
    """A sigmoid may be made from tanh, erfc from erf, and `log1p(exp(x))` from log. The error then does not shrink
    with the result, and the far tail is zero."""

    def __init__(self) -> None:
        self._exponential: Tensor | None = None
        self._denominator: Tensor | None = None

    def note(self, op: OpOverload, args: Args, result: Any) -> None:
        """Looks out for `1 + exp(…)`."""
        if name_of(op) in ("exp", "exp2"):
            self._exponential = result
        elif name_of(op) == "add" and args[0] is self._exponential and isinstance(args[1], int | float):
            self._denominator = result if args[1] == 1 else None

    def error(self, op: OpOverload, args: Args, result: Tensor, size: float) -> Tensor | None:
        """How far off the op's result may be, if it is one of these, or a multiple of a sigmoid."""
        name = name_of(op)
        operand = {"reciprocal": self._denominator, "log1p": self._exponential}.get(name)
        if name in ("sigmoid", "erfc") or (operand is not None and args[0] is operand):
            return result.abs().clamp_(max=size)
        if name == "div" and args[1] is self._denominator and isinstance(args[0], Tensor):
            return result.abs().minimum(args[0].abs() * size)
        return None


def has_scaled_argument(op: OpOverload, inside: list[OpOverload]) -> bool:
    """An exponential is made from `exp2`, so its argument is rounded once more. A fused op has just rounded it."""
    return name_of(op) == "exp" and not inside


def clamped_exponent(op: OpOverload, result: Any) -> Any:
    """A vector `exp` may clamp its argument where the result would underflow, as Eigen's does. A softmax may clamp
    its shifted scores sooner, as Paddle's does, so that a masked entry has a weight of 10⁻²⁸."""
    least = _LEAST_EXPONENTIALS.get(name_of(op))
    return result if least is None or not result.is_floating_point() else result.clamp(min=least)


def sampler_coordinates(op: OpOverload, args: Args, kwargs: Kwargs, noise: Noise, size: float) -> Args:
    """Kernels add 1 to a coordinate before they scale it, which may tip it into the next pixel."""
    grid: Any = argument(op, args, kwargs, "grid")
    return tuple(noise.shift(each, (1 + each.abs()) * size) if each is grid else each for each in args)


def resampler_weights(magnitude: Tensor, longest: int) -> Tensor:
    """In roundings. Weights come from rounded coordinates, so even a small one is off by as much as a large one."""
    return magnitude + magnitude.nan_to_num(0.0, 0.0).max() * (longest / 4)


def is_made_in_parts(op: OpOverload, args: Args) -> bool:
    """cuBLAS splits a product, and a convolution may add up one product for each tap or image."""
    if name_of(op) in ("mm", "bmm"):
        return bool(args[0].shape[-1] > 1)
    return name_of(op) in ("convolution", "convolution_backward")


def from_rounded_parts(op: OpOverload, args: Args, result: Any, noise: Noise, size: float) -> Any:
    """Where the parts cancel, their roundings far outweigh the result's."""

    def moved(part: Any, square: Any) -> Any:
        is_inexact = isinstance(part, Tensor) and (part.is_floating_point() or part.is_complex())
        return noise.shift(part, square.sqrt() * size) if is_inexact else part

    squares = op(*map_tensors(lambda each: each.abs().square(), args))
    return tuple(map(moved, result, squares)) if isinstance(result, tuple) else moved(result, squares)


def transformed_convolution(op: OpOverload, args: Args, kwargs: Kwargs, results: list[Any]) -> list[Tensor | None]:
    """In roundings, for each result. Winograd's method and the FFT mix all of a plane's pixels and taps, so an
    element errs as though each were of the usual size, even if no two of its own that are not zero meet."""
    weight = argument(op, args, kwargs, "weight") if name_of(op).startswith("convolution") else None
    if not isinstance(weight, Tensor) or weight.shape[2:].numel() < 2:
        return [None] * len(results)

    def over_plane(squares: Tensor) -> Tensor:
        planes = list(range(2, squares.dim()))
        return squares.nan_to_num(0.0, 0.0).mean(planes, keepdim=True) if planes else torch.zeros_like(squares)

    usual = op(*map_tensors(lambda each: over_plane(each.abs().square()).expand_as(each).contiguous(), args), **kwargs)
    return [
        None if result is None else (over_plane(squares) + over_plane(result.abs().square())).sqrt()
        for result, squares in zip(results, usual if isinstance(usual, tuple) else [usual], strict=True)
    ]
