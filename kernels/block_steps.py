"""The launchers of blocks.cuh. They take the contiguous tensors that fused_blocks.py has checked, all of one type.

A name that ends in an underscore overwrites its first argument. A backward step leaves its parameters' gradients in
`partials`, from `new_partials`, and `column_sums` finishes those of all steps at once.
"""

import math
import struct
from functools import lru_cache

import torch
from launching import KERNELS, WARP, cdiv, instantiation
from torch import Tensor

PACK_BYTES = 16
STRIP, NORM_LANES = 8, 128  # as in strips.cuh and blocks.cuh
MOST_TILES = 65_535  # the limit of a grid's second dimension


class Dropout:
    """Drops element i if 16-bit piece i of the outputs of SplitMix64, started at `key`, is below p × 2¹⁶."""

    def __init__(self, p: float = 0.0, key: int = 0) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"a dropout probability is {p}; it must be from 0 to 1")
        self.p = p
        self.packed = struct.pack("QIf", key % 2**64, math.ceil(p * 2**16), 1 / (1 - p) if p < 1 else 0.0)


class Sequences:
    """Rows that are [batch, tokens] in x, and [tokens, batch] inside a branch. With a batch of one, nothing moves."""

    def __init__(self, batch: int, tokens: int) -> None:
        self.batch, self.tokens, self.rows = batch, tokens, batch * tokens
        self.packed = struct.pack("2q", batch, tokens)


def split_qkv_fwd(y: Tensor, bias: Tensor, qkv: Tensor, sequences: Sequences) -> None:
    """Writes y + bias, of shape [batch · tokens, 3 · cols], to the memory of `qkv` as [3, tokens, batch, cols]."""
    cols = y.shape[1] // 3
    _launch(_tiles("split_qkv_fwd", y.dtype, sequences.rows, cols, 3), y, bias, qkv, sequences.packed, cols)


def split_qkv_bwd(dqkv: Tensor, cols: int, partials: Tensor, sequences: Sequences) -> Tensor:
    """The gradient of y."""
    dy = dqkv.new_empty((sequences.rows, 3 * cols))
    plan = _tiles("split_qkv_bwd", dqkv.dtype, sequences.rows, cols, 3)
    _launch(plan, dqkv, dy, partials, partials.shape[1], sequences.packed, cols)
    return dy


def masked_softmax_fwd_(scores: Tensor, mask: Tensor | None, heads: int, scale: float, dropout: Dropout) -> Tensor:
    """Turns scores into softmax(scale · scores + mask), and returns its dropout.

    `scores` is [batch · heads, tokens, tokens], and `mask` [batch, heads, tokens, tokens] with contiguous rows.
    """
    matrices, queries, keys = scores.shape
    dropped = torch.empty_like(scores) if dropout.p else None
    strides = struct.pack("3q", *((0, 0, 0) if mask is None else mask.stride()[:3]))
    plan = _whole_rows("masked_softmax_fwd", scores.dtype, matrices * queries, keys, WARP)
    _launch(plan, scores, mask, dropped, strides, matrices * queries, heads, keys, scale, dropout.packed)
    return scores if dropped is None else dropped


def masked_softmax_bwd_(grad: Tensor, probs: Tensor, scale: float, dropout: Dropout) -> Tensor:
    """Turns the gradient of the dropped probabilities into that of the scores."""
    matrices, queries, keys = probs.shape
    plan = _whole_rows("masked_softmax_bwd", grad.dtype, matrices * queries, keys, WARP)
    _launch(plan, grad, probs, matrices * queries, keys, scale, dropout.packed)
    return grad


def bias_activation_fwd(y: Tensor, bias: Tensor, gelu: bool, dropout: Dropout) -> Tensor:
    """dropout(activation(y + bias)), with GELU or else ReLU."""
    rows, cols = y.shape
    out = torch.empty_like(y)
    _launch(_tiles("bias_activation_fwd", y.dtype, rows, cols), y, bias, out, rows, cols, gelu, dropout.packed)
    return out


def bias_activation_bwd_(
    grad: Tensor, y: Tensor, bias: Tensor, partials: Tensor, gelu: bool, dropout: Dropout
) -> Tensor:
    """Turns the gradient of the output into that of y."""
    rows, cols = y.shape
    plan = _tiles("bias_activation_bwd", y.dtype, rows, cols)
    _launch(plan, grad, y, bias, partials, partials.shape[1], rows, cols, gelu, dropout.packed)
    return grad


def residual_norm_fwd(
    x: Tensor,
    sequences: Sequences,
    *,
    branch: tuple[Tensor, Tensor, Dropout] | None = None,
    norm: tuple[Tensor, Tensor, float] | None = None,
) -> tuple[Tensor, ...]:
    """s = x + dropout(y + bias) for a `branch` (y, bias, dropout), and LayerNorm(s) for a `norm` (gamma, beta, eps).

    It returns s, which is x where there is no branch, and then the norm's output and each row's mean and rstd.
    """
    y, bias, dropout = branch or (None, None, _NO_DROPOUT)
    gamma, beta, eps = norm or (None, None, 0.0)
    s = torch.empty_like(x) if branch else x
    normed = (torch.empty_like(x), x.new_empty((sequences.rows, 2), dtype=torch.float32)) if norm else ()
    out, statistics = normed or (None, None)
    cols = x.shape[-1]
    plan = _whole_rows("residual_norm_fwd", x.dtype, sequences.rows, cols, NORM_LANES)
    _launch(plan, x, y, bias, s, gamma, beta, out, statistics, sequences.packed, cols, float(eps), dropout.packed)
    return s, *normed


def residual_norm_bwd(
    dout: Tensor,
    partials: Tensor,
    sequences: Sequences,
    *,
    norm: tuple[Tensor, Tensor, Tensor] | None = None,
    residual: Tensor | None = None,
    dropout: Dropout | None = None,
) -> tuple[Tensor, ...]:
    """The gradient of s and, given the branch's `dropout`, that of y.

    The first is `dout` itself, or goes back through a `norm` (s, gamma, statistics) and gains `residual`.
    """
    s, gamma, statistics = norm or (None, None, None)
    ds = torch.empty_like(dout) if norm else dout
    dy = torch.empty_like(dout) if dropout else None
    rows, cols = dout.shape
    plan = _whole_rows("residual_norm_bwd", dout.dtype, rows, cols, NORM_LANES)
    sizes = partials.shape[1], sequences.packed, cols
    _launch(plan, dout, s, gamma, statistics, residual, ds, dy, partials, *sizes, (dropout or _NO_DROPOUT).packed)
    return (ds,) if dy is None else (ds, dy)


def new_partials(matrix: Tensor, cols: int) -> Tensor:
    """Room for `cols` sums over each strip of the rows of `matrix`."""
    return matrix.new_empty((cdiv(matrix.shape[0], STRIP), cols), dtype=torch.float32)


def column_sums(partials: Tensor, dtype: torch.dtype) -> Tensor:
    strips, cols = partials.shape
    sums = partials.new_empty(cols, dtype=dtype)
    block = WARP, min(max(1, strips // 8), WARP)
    KERNELS.launch(instantiation("column_sums", dtype), cdiv(cols, WARP), block, partials, sums, None, strips, cols)
    return sums


_NO_DROPOUT = Dropout()
_Plan = tuple[str, tuple[int, int, int], tuple[int, int]]  # a kernel's name, its grid and its block


def _launch(plan: _Plan, *args: object) -> None:
    if plan[1][0]:
        KERNELS.launch(*plan, *args)


@lru_cache(256)
def _whole_rows(kernel: str, dtype: torch.dtype, rows: int, cols: int, most_lanes: int) -> _Plan:
    """One block a strip, for a kernel that sums along rows."""
    runs = cdiv(cols * dtype.itemsize, PACK_BYTES)
    lanes = min(max(WARP // STRIP, 1 << (runs - 1).bit_length()), most_lanes)
    return instantiation(kernel, dtype), (cdiv(rows, STRIP), 1, 1), (lanes, STRIP)


@lru_cache(256)
def _tiles(kernel: str, dtype: torch.dtype, rows: int, cols: int, parts: int = 1) -> _Plan:
    """As many blocks a strip as give each thread one run."""
    name, (strips, _, _), block = _whole_rows(kernel, dtype, rows, cols, WARP)
    return name, (strips, min(cdiv(cols * dtype.itemsize, block[0] * PACK_BYTES), MOST_TILES), parts), block
