"""How far a sum can be off, whatever its order. The worst honest order is one term after another.

Each size is in roundings: multiplied by the format's unit, it is the noise that the sum gets.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from kerncheck.oracle.noise import Noise
from kerncheck.oracle.ops import Role, argument, name_of
from kerncheck.oracle.widening import Args, Kwargs, map_tensors

# These are estimates of a serial sum's whole error, not of one rounding, so they need less than the bound's 32 times.
_WALK_SHARE = 1 / 8
_MEASURED_DRIFT_SHARE = 1 / 12
_WORST_DRIFT_SHARE = 1 / 40
_SHORTEST_DRIFT = 32  # fewer terms cannot drift past their random walk's allowance


def _walk(partial: Tensor, count: Tensor | int) -> Tensor:
    """Errors that point either way, on partial sums of this size."""
    return partial * (1 + count**0.5 * _WALK_SHARE)


def unseen_size(count: int, drifts: bool) -> float:
    """Relative to its result, for a sum of which only the greatest possible length is known."""
    return 1 + math.sqrt(count) * _WALK_SHARE + (count * _WORST_DRIFT_SHARE / 4 if drifts else 0.0)


def sum_size(op: OpOverload, args: Args, kwargs: Kwargs, result: Tensor, noise: Noise, unit: float) -> Tensor:
    """For a reduction whose terms are at hand, so that their drift can be measured."""
    terms: Tensor = args[0].nan_to_num(0.0, math.inf, -math.inf) if name_of(op) == "nansum" else args[0]
    if not terms.numel():
        return torch.zeros_like(result.real)
    count = terms.numel() // result.numel()
    terms = terms.abs() if terms.is_complex() else terms.double()
    dims: Any = argument(op, args, kwargs, "dim") or None
    partial = terms.sum(dims, keepdim=True).abs_() + _length(terms, dims)
    size = _walk(partial, count)
    if count > _SHORTEST_DRIFT:
        # Terms that repeat, or that are too small to move the total, are all rounded the same way.
        step = partial * (unit * noise.random.uniform(1, 2))
        steps = terms / step
        drift = steps.round().sub_(steps).sum(dims, keepdim=True).abs_().mul_(step)
        size += drift.nan_to_num_(0.0) * (_MEASURED_DRIFT_SHARE / unit)
    return size.reshape(result.shape) / (count if name_of(op) == "mean" else 1)


def _length(terms: Tensor, dims: Any) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(terms, dim=dims, keepdim=True)
    return length


def contraction_sizes(op: OpOverload, role: Role, args: Args, kwargs: Kwargs, results: list[Any]) -> list[Any]:
    """For an op that sums products of its operands: the op itself, on their magnitudes, tells the terms' sizes."""
    kwargs = {key: abs(value) if key == "alpha" else value for key, value in kwargs.items()}

    def on(operands: Args) -> list[Any]:
        result = op(*operands, **kwargs)
        return list(result) if isinstance(result, tuple) else [result]

    magnitudes = map_tensors(torch.abs, args)
    totals, squares = on(magnitudes), on(map_tensors(torch.square, magnitudes))
    if name_of(op) in ("mm", "bmm", "mv", "dot", "vdot"):
        counts = [args[0].shape[-1]]
    elif role is Role.AVERAGE:
        counts = [_window(op, args, kwargs, results[0])]
    else:
        counts = on(map_tensors(torch.sign, magnitudes))
    sizes: list[Tensor | None] = []
    for result, total, square, count in zip(results, totals, squares, counts, strict=True):
        if result is None:
            sizes.append(None)
            continue
        value = result.abs()
        length = torch.fmin((square / count if role is Role.AVERAGE else square).sqrt(), total)
        # Errors drift if the total keeps growing one way: all terms have one sign, or at least a clear mean.
        one_sided = (value / total).nan_to_num_(0.0).maximum((value > 5 * length) * 0.3)
        sizes.append(_walk(value + length, count) + value * one_sided * (count * _WORST_DRIFT_SHARE))
    return sizes


def pixel_sum_size(op: OpOverload, args: Args, kwargs: Kwargs, result: Tensor) -> Tensor:
    """For an image's gradient, where a pixel adds up the samples that read it. Their weights tell how many did."""
    upstream: Any = argument(op, args, kwargs, "grad_output")
    weights = op(*(torch.ones_like(each) if each is upstream else each for each in args), **kwargs)
    count: Tensor = (weights[0] if isinstance(weights, tuple) else weights).abs().nan_to_num_(0.0, 0.0)
    return _walk(result.abs(), count) + result.abs() * (count * _WORST_DRIFT_SHARE)


def _window(op: OpOverload, args: Args, kwargs: Kwargs, result: Tensor) -> int:
    """How many terms an average has, at most."""
    kernel = argument(op, args, kwargs, "kernel_size")
    if isinstance(kernel, list):
        return int(math.prod(kernel) if len(kernel) > 1 else kernel[0] ** int(name_of(op)[-2]))
    if "pool" in name_of(op):
        return int(-(-args[0].numel() // max(1, result.numel())))
    return max([1, *(size for each in args if isinstance(each, Tensor) for size in each.shape)])
