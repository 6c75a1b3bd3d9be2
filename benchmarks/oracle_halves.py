"""Kernels in half and mixed types, under the default precision: right ones in unusual styles, and subtly wrong ones."""

# ruff: noqa: E501 (the tables have one line for each kernel)

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.oracle_kernels import LOG2_E, in_float32, row_sum, softmax
from benchmarks.oracle_operators import QKV, attention, layer_norm, rms_norm
from benchmarks.oracle_trials import BF16, HALVES, Pair

Function = Callable[..., Any]


def held(value: float, like: Tensor) -> Tensor:
    """A constant in the tensor's own type. Torch would keep a Python number in float32."""
    return torch.tensor(value, dtype=like.dtype)


def exp(x: Tensor) -> Tensor:
    return torch.exp2(x * held(LOG2_E, x))


def total(x: Tensor) -> Tensor:
    return x.float().sum(-1, keepdim=True)


def mean(x: Tensor) -> Tensor:
    return (total(x) / x.shape[-1]).to(x.dtype)


def truncated(y: Tensor, dtype: torch.dtype) -> Tensor:
    nearest = y.to(dtype)
    return torch.where(nearest.abs() > y.abs(), nearest.nextafter(torch.zeros_like(nearest)), nearest)


def truncating(function: Function) -> Function:
    return lambda *inputs: truncated(function(*(each.float() for each in inputs)), inputs[0].dtype)


def scaled(function: Function, factor: float) -> Function:
    return in_float32(lambda *inputs: function(*inputs) * factor)


def lanes(x: Tensor, count: int = 32) -> Tensor:
    """Each lane keeps its running sum in the input's type."""
    parts = F.pad(x, (0, -x.shape[-1] % count)).unflatten(-1, (-1, count)).unbind(-2)
    return total(sum(parts[1:], parts[0])).to(x.dtype)


def in_pairs(x: Tensor) -> Tensor:
    return total(torch.add(*F.pad(x, (0, x.shape[-1] % 2)).chunk(2, -1))).to(x.dtype)


def softmax_in_base_two(x: Tensor) -> Tensor:
    weights = exp(x - x.amax(-1, keepdim=True))
    return weights * (1 / total(weights)).to(x.dtype)


def norm_by_steps(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    centred = x - mean(x)
    variance = (total(centred.float().square()) * held(1 / x.shape[-1], x).float() + 1e-5).to(x.dtype)
    return centred / variance.sqrt() * w + b


def norm_as_one_product(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    scale = (x.float().var(-1, correction=0, keepdim=True) + 1e-5).rsqrt().to(x.dtype) * w
    return x * scale + (b - mean(x) * scale)


def norm_with(x: Tensor, w: Tensor, b: Tensor, fewer: int = 0, eps: float = 1e-5, columns: int = 0) -> Tensor:
    centred = x - x[:, : columns or None].mean(-1, keepdim=True)
    variance: Tensor = total(centred * centred) / (x.shape[-1] - fewer)
    return centred * (variance + eps).rsqrt() * w + b


def normed_then_cast(x: Tensor, w: Tensor) -> Tensor:
    wide = x.float()
    return w * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def tiled_attention(q: Tensor, k: Tensor, v: Tensor, scale: float = 1.0, keeps: float = 1.0) -> Tensor:
    """The query is scaled in its own type, and the running output is rounded after each tile of keys."""
    scores = ((q * held(scale * LOG2_E / 4, q)).float() @ k.float().mT).masked_fill(_future(q), -math.inf)
    peak, sums, out = torch.full_like(scores[..., :1], -math.inf), torch.zeros(()), torch.zeros_like(q)
    for tile, values in zip(scores.split(32, -1), v.split(32, -2), strict=True):
        higher = peak.maximum(tile.amax(-1, keepdim=True))
        weights, older = (tile - higher).exp2(), sums * (peak - higher).exp2()
        peak, sums = higher, older + total(weights)
        out = ((out.float() * older * keeps + weights.to(q.dtype).float() @ values.float()) / sums).to(q.dtype)
    return out


def _future(q: Tensor) -> Tensor:
    return torch.ones(q.shape[-2], q.shape[-2], dtype=torch.bool).triu(1)


def split_product(x: Tensor, y: Tensor) -> Tensor:
    parts = [a @ b for a, b in zip(x.chunk(4, 1), y.chunk(4), strict=True)]
    return reduce(torch.add, parts)


def stepwise_product(x: Tensor, y: Tensor) -> Tensor:
    parts = [a @ b for a, b in zip(x.split(8, 1), y.split(8), strict=True)]
    summed: Tensor = reduce(torch.add, parts)
    return summed


def product(x: Tensor, y: Tensor) -> Tensor:
    return x @ y


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    left, right = x.chunk(2, -1)
    return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)


def adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor, decay: float = 0.1, beta: float = 0.9) -> tuple[Tensor, ...]:
    m, v = beta * m + (1 - beta) * g, 0.99 * v + 0.01 * g * g
    return p * (1 - 1e-3 * decay) - 1e-3 * m / (v.sqrt() + 1e-6), m, v


def master_weights(p: Tensor, g: Tensor, decay: float = 0.1) -> tuple[Tensor, Tensor]:
    p = p * (1 - 1e-3 * decay) - 1e-3 * g
    return p, p.to(g.dtype)


def stored_momentum(p: Tensor, g: Tensor, m: Tensor) -> tuple[Tensor, Tensor]:
    m = (0.9 * m.float() + g).to(m.dtype)
    return p - 0.01 * m.float(), m


def fake_quantised(x: Tensor) -> Tensor:
    return ((x.float() * 8).clamp(-448, 448).to(torch.float8_e4m3fn).float() / 8).to(x.dtype)


def with_backward(forward: Function, backward: Function) -> Function:
    """An elementwise function whose gradient is `backward(x, y, upstream)`."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Tensor) -> Any:
            context.save_for_backward(x, y := forward(x))
            return y

        @staticmethod
        def backward(context: Any, *upstream: Tensor) -> Any:
            return backward(*context.saved_tensors, *upstream).to(upstream[0].dtype)

    return Kernel.apply


def silu_slope(x: Tensor) -> Tensor:
    return x.sigmoid() * (1 + x * (1 - x.sigmoid()))


def gelu(x: Tensor) -> Tensor:
    return F.gelu(x)


def silu(x: Tensor) -> Tensor:
    return F.silu(x)


def pair(name: str, shapes: str, reference: Function, target: Function, **options: Any) -> Pair:
    return Pair(name, shapes, reference, target, **{"dtypes": HALVES, "grad": False, "widths": (1, 1000), **options})


ONE, TWO, NORM, PRODUCT = "r n", "r n, r n", "r n, n, n", "r n, n 19"
ROPE, ADAM = "n 16, n 8 float32, n 8 float32", "n float32, n, n float32, n float32"
MODEST = {"x": (-8.0, 8.0)}
ANGLES = {"cos": (-1.0, 1.0), "sin": (-1.0, 1.0)}
MOMENTS = {"g": (-100.0, 100.0), "v": (0.0, 100.0)}
SHORT, MIDDLING = (1, 100), (24, 100)

RIGHT = (
    pair("exp in base two", ONE, lambda x: x.exp(), exp, ranges=MODEST),
    pair("log in base two", ONE, lambda x: x.log(), lambda x: x.log2() * held(math.log(2), x), ranges={"x": (0.1, 99)}),
    pair("sigmoid from exp", ONE, lambda x: x.sigmoid(), lambda x: (1 + exp(-x)).reciprocal(), ranges=MODEST),
    pair("sigmoid from tanh", ONE, lambda x: x.sigmoid(), lambda x: (x * 0.5).tanh() * 0.5 + 0.5),
    pair("written sigmoid from tanh", ONE, lambda x: 1 / (1 + (-x).exp()), in_float32(lambda x: (x / 2).tanh() / 2 + 0.5)),
    pair("silu from tanh", ONE, silu, lambda x: torch.addcmul(x / 2, x / 2, (x / 2).tanh())),
    pair("tanh from sigmoid", ONE, lambda x: x.tanh(), in_float32(lambda x: 2 * (2 * x).sigmoid() - 1)),
    pair("tanh gelu", ONE, gelu, lambda x: F.gelu(x, approximate="tanh"), dtypes=(BF16,)),
    pair("gelu with a held constant", ONE, gelu, lambda x: x * 0.5 * (1 + (x * held(0.5**0.5, x)).erf())),
    pair("softplus by steps", ONE, lambda x: F.softplus(x), lambda x: x.relu() + (-x.abs()).exp().log1p()),
    pair("mish by steps", ONE, lambda x: F.mish(x), lambda x: x * F.softplus(x).tanh()),
    pair("cube by products", ONE, lambda x: x**3, lambda x: x * x * x, ranges=MODEST),
    pair("quotient by a reciprocal", TWO, lambda x, y: x / y, lambda x, y: x * (1 / y), ranges={"y": (0.01, 100)}),
    pair("held scale", ONE, lambda x: x * 0.1255 * 1.0039, lambda x: x * held(0.1255, x) * held(1.0039, x)),
    pair("lerp by weights", TWO, lambda x, y: x + 0.3 * (y - x), lambda x, y: x * held(0.7, x) + y * held(0.3, x)),
    pair("multiplied out", "r n, n", lambda x, w: x * (1 + w), lambda x, w: x + x * w),
    pair("sum in half pairs", ONE, row_sum, in_pairs),
    pair("mean of scaled terms", ONE, lambda x: x.mean(-1), lambda x: (x * held(1 / x.shape[-1], x)).sum(-1), dtypes=(BF16,)),
    pair("dot of half products", TWO, lambda x, y: torch.einsum("rn,rn->r", x, y), lambda x, y: (x * y).sum(-1)),
    pair("softmax in base two", ONE, softmax, softmax_in_base_two),
    pair("log-sum-exp by steps", ONE, lambda x: x.logsumexp(-1), lambda x: x.amax(-1) - softmax(x).amax(-1).log()),
    pair("norm by half steps", NORM, layer_norm, norm_by_steps),
    pair("norm as one product", NORM, layer_norm, norm_as_one_product, widths=(7, 1000), dtypes=(BF16,)),
    pair("rms norm by a length", "r n, n", rms_norm, lambda x, w: x / (mean(x * x) + 1e-6).sqrt() * w, dtypes=(BF16,)),
    pair("product in four parts", PRODUCT, product, split_product),
    pair("tiled attention", QKV, attention, tiled_attention, widths=SHORT),
    pair("silu gradient by steps", ONE, silu, with_backward(silu, lambda x, _, dy: dy * silu_slope(x)), grad=True),
    pair("tanh gradient from y", ONE, lambda x: x.tanh(), with_backward(torch.tanh, lambda _, y, dy: dy - dy * y * y), grad=True),
    pair("fake quantiser", ONE, fake_quantised, fake_quantised),
    pair("float32 weight, cast early", "r n, n float32", rms_norm, lambda x, w: normed_then_cast(x, w.to(x.dtype)), grad=True, dtypes=(BF16,)),
    pair("float32 weight and result", "r n, n float32", normed_then_cast, normed_then_cast, grad=True),
    pair("float32 affine", "r n, n float32, n float32", layer_norm, in_float32(layer_norm), grad=True),
    pair("rotation with cast tables", ROPE, rotated, lambda x, *both: rotated(x, *(each.to(x.dtype) for each in both)), ranges=ANGLES),
    pair("float32 operand, cast", "r n float32, n 19", product, lambda x, y: x.to(y.dtype).float() @ y.float()),
    pair("float32 bias", "r n, 19 n, 19 float32", lambda x, w, b: F.linear(x, w, b), lambda x, w, b: x @ w.T + b),
    pair("adamw by promotion", ADAM, adamw, adamw, ranges=MOMENTS),
    pair("master weights", "n float32, n", master_weights, master_weights),
    pair("momentum read back", "n float32, n float32, n", lambda p, g, m: (p - 0.01 * (m := 0.9 * m + g), m), stored_momentum),
)  # fmt: skip

WRONG = (
    pair("norm 1% high", NORM, layer_norm, scaled(layer_norm, 1.01)),
    pair("rms norm 1% low", "r n, n", rms_norm, scaled(rms_norm, 0.99)),
    pair("variance over n - 1", NORM, layer_norm, in_float32(partial(norm_with, fewer=1)), widths=(33, 64)),
    pair("epsilon of 1e-6 for 1e-5", NORM, layer_norm, in_float32(partial(norm_with, eps=1e-6)), widths=MIDDLING),
    pair("mean lacks a column", NORM, layer_norm, in_float32(partial(norm_with, columns=-1)), widths=(100, 100)),
    pair("mean over n - 1", ONE, lambda x: x.mean(-1), in_float32(lambda x: x.sum(-1) / (x.shape[-1] - 1)), widths=(100, 100)),
    pair("sum lacks its last term", ONE, row_sum, lambda x: row_sum(x[:, :-1]), widths=(4096, 4096)),
    pair("lanes sum in a half type", ONE, row_sum, lanes, widths=(1000, 4096)),
    pair("dot sums in a half type", TWO, lambda x, y: row_sum(x * y), lambda x, y: lanes(x * y), widths=(4096, 4096)),
    pair("product sums in a half type", PRODUCT, product, stepwise_product, widths=(768, 1000)),
    pair("product 1% high", PRODUCT, product, scaled(product, 1.01)),
    pair("product of cut operands", PRODUCT, product, lambda x, y: (x.view(torch.int16) & ~3).view(x.dtype) @ y),
    pair("sum truncated", TWO, lambda x, y: x + y, truncating(torch.add)),
    pair("norm truncated", NORM, layer_norm, truncating(layer_norm)),
    pair("softmax truncated", ONE, softmax, truncating(softmax)),
    pair("softmax at temperature 1.02", ONE, softmax, in_float32(lambda x: softmax(x / 1.02))),
    pair("softmax from a half-type log", ONE, softmax, lambda x: x.log_softmax(-1).exp()),
    pair("softmax counts its padding", ONE, softmax, lambda x: softmax(F.pad(x, (0, 4)))[:, :-4], widths=(257, 257)),
    pair("attention scale 2% high", QKV, attention, partial(tiled_attention, scale=1.02), widths=MIDDLING),
    pair("attention fades by 2% a tile", QKV, attention, partial(tiled_attention, keeps=0.98), widths=(64, 100)),
    pair("quick gelu", ONE, gelu, in_float32(lambda x: x * (1.702 * x).sigmoid())),
    pair("gelu with 0.72 for 0.707", ONE, gelu, in_float32(lambda x: x / 2 * (1 + (x * 0.72).erf()))),
    pair("silu with a slope of 1.03", ONE, silu, in_float32(lambda x: x * (1.03 * x).sigmoid())),
    pair("log2(e) as 1.42", ONE, lambda x: x.exp(), in_float32(lambda x: (x * 1.42).exp2()), ranges=MODEST),
    pair("tanh by a short series", ONE, lambda x: x.tanh(), in_float32(lambda x: (x * (27 + x * x) / (27 + 9 * x * x)).clamp(-1, 1))),
    pair("dropout scale of 1.1 for 1 / 0.9", ONE, lambda x: x / 0.9, lambda x: x * 1.1),
    pair("silu gradient 1% high", ONE, silu, with_backward(silu, lambda x, _, dy: 1.01 * dy.float() * silu_slope(x.float())), grad=True),
    pair("quantiser left out", ONE, fake_quantised, lambda x: x.clamp(-56, 56)),
    pair("adamw without decay", ADAM, adamw, partial(adamw, decay=0.0), ranges=MOMENTS),
    pair("adamw with a half beta", ADAM, adamw, partial(adamw, beta=0.8984375), ranges=MOMENTS),
    pair("master weights without decay", "n float32, n", master_weights, partial(master_weights, decay=0.0)),
    pair("master weights rounded", "n float32, n", master_weights, lambda p, g: master_weights(p.to(g.dtype).float(), g)),
    pair("residual added in a half type", "r n float32, r n", lambda x, y: x + y, lambda x, y: (x.to(y.dtype) + y).float()),
    pair("float32 data centred in a half type", "r n float32, n", lambda x, w: (x - x.mean(-1, True)) * w, lambda x, w: (x.to(w.dtype) - mean(x).to(w.dtype)) * w),
)  # fmt: skip

# Right kernels that a constant factor is put into, to learn the smallest that is found.
SCALED = (
    pair("product of two", TWO, lambda x, y: x * y, torch.mul),
    pair("silu", ONE, silu, silu),
    pair("row sum", ONE, row_sum, row_sum),
    pair("softmax", ONE, softmax, softmax),
    pair("layer norm", NORM, layer_norm, layer_norm),
    pair("rms norm", "r n, n", rms_norm, rms_norm),
    pair("matrix product", PRODUCT, product, product),
    pair("attention", QKV, attention, attention, widths=SHORT),
)
