"""LayerNorm and RMSNorm over the last dimension: the launchers of layer_norm.cuh, and autograd on top of them.

Every launch follows from the shapes alone, and how a row is shared among threads follows from its width alone. So no
result depends on the GPU's size or on an address, and a row's output and dx do not depend on the other rows.
"""

from typing import Any

import torch
from launching import KERNELS, WARP, cdiv, dense_like, matching, matrix_size, per_row
from torch import Tensor
from torch.autograd.function import once_differentiable

import kerncheck

MAX_WIDTH = 65_536

PACK_BYTES = 16
# Packs that a thread holds, and the most threads in a block. layer_norm.cuh has the same limits.
FWD_HELD, FWD_THREADS = 4, 1024
BWD_HELD, BWD_THREADS = 4, 512
# The forward holds twice as many of a longer row, so that two blocks still share a multiprocessor.
FWD_LONG_BYTES = 32_768
# Short rows share a block of this size.
FWD_BLOCK, BWD_BLOCK = 64, 256
# A backward launch is sized to fill this many multiprocessors, whatever the GPU has. Each block adds to the partials.
BWD_SPREAD = 128


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """weight · (x − mean) / √(variance + eps) + bias, in the type of x."""
    out: Tensor = _Norm.apply(x, weight, bias, eps)
    return out


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-5) -> Tensor:
    """weight · x / √(mean(x²) + eps), in the type of x."""
    out: Tensor = _Norm.apply(x, weight, None, eps)
    return out


def layer_norm_fwd(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each row's mean and reciprocal standard deviation in float32."""
    mean = per_row(x)
    out, rstd = _forward(x, weight, bias, mean, eps)
    return out, mean, rstd


def rms_norm_fwd(x: Tensor, weight: Tensor, eps: float = 1e-5) -> tuple[Tensor, Tensor]:
    """The output, and each row's reciprocal root mean square in float32."""
    return _forward(x, weight, None, None, eps)


def layer_norm_bwd(
    dout: Tensor, x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor, *, kernels: kerncheck.Module = KERNELS
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, weight and bias. `kernels` may be another build of SOURCE."""
    dbias = dense_like(weight)
    dx, dweight = _backward(kernels, dout, x, weight, mean, rstd, dbias)
    return dx, dweight, dbias


def rms_norm_bwd(
    dout: Tensor, x: Tensor, weight: Tensor, rstd: Tensor, *, kernels: kerncheck.Module = KERNELS
) -> tuple[Tensor, Tensor]:
    """The gradients of x and weight. `kernels` may be another build of SOURCE."""
    return _backward(kernels, dout, x, weight, None, rstd, None)


class _Norm(torch.autograd.Function):
    """LayerNorm, or RMSNorm where there is no bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
        out, *statistics = rms_norm_fwd(x, weight, eps) if bias is None else layer_norm_fwd(x, weight, bias, eps)
        ctx.rms = bias is None
        ctx.save_for_backward(x, weight, *statistics)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        if ctx.rms:
            return *rms_norm_bwd(dout, *ctx.saved_tensors), None, None
        return *layer_norm_bwd(dout, *ctx.saved_tensors), None


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, mean: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    rows, cols = rows_and_cols(x, weight)
    x, weight = x.contiguous(), weight.contiguous()
    if bias is not None:
        bias = matching("bias", bias, weight.shape, weight.dtype, x.device)
    out, rstd = dense_like(x), per_row(x)
    if rows:
        held = FWD_HELD * (2 if cols * x.element_size() > FWD_LONG_BYTES else 1)
        lanes = _lanes(x, held, FWD_THREADS)
        height = max(1, FWD_BLOCK // lanes)
        name = f"norm_fwd<{_variant(x, weight, bias, out)}, {held}>"
        args = x, weight, bias, out, mean, rstd, rows, cols, float(eps), mean is None
        KERNELS.launch(name, cdiv(rows, height), (lanes, height), *args)
    return out, rstd


def _backward(
    kernels: kerncheck.Module,
    dout: Tensor,
    x: Tensor,
    weight: Tensor,
    mean: Tensor | None,
    rstd: Tensor,
    dbias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    rows, cols = rows_and_cols(x, weight)
    x, weight = x.contiguous(), weight.contiguous()
    dout = matching("dout", dout, x.shape, x.dtype, x.device)
    rstd = matching("rstd", rstd, x.shape[:-1], torch.float32, x.device)
    if mean is not None:
        mean = matching("mean", mean, x.shape[:-1], torch.float32, x.device)
    rms = mean is None
    dx, dweight = dense_like(x), dense_like(weight)

    pack = PACK_BYTES // x.element_size()
    lanes = _lanes(x, BWD_HELD, BWD_THREADS)
    tiles = cdiv(cols, lanes * BWD_HELD * pack)
    height = BWD_BLOCK // lanes if BWD_BLOCK % lanes == 0 else 1
    blocks = min(cdiv(rows, height), BWD_SPREAD * (BWD_THREADS // (lanes * height)) // tiles)
    partials = torch.empty((1 if rms else 2, blocks, cols), dtype=torch.float32, device=x.device)
    if rows:
        variant = _variant(x, weight, dout, dx)
        inputs = dout, x, weight, mean, rstd
        row_sums = None
        if tiles > 1:
            row_sums = torch.empty((rows, 2), dtype=torch.float32, device=x.device)
            KERNELS.launch(f"norm_bwd_sums<{variant}>", rows, BWD_THREADS, *inputs, row_sums, cols, rms)
        shared = BWD_HELD * (2 * lanes * height * PACK_BYTES + max(lanes, WARP) * pack * weight.element_size())
        args = *inputs, row_sums, dx, partials, rows, cols, 1 / cols, rms
        kernels.launch(f"norm_bwd<{variant}>", (blocks, tiles), (lanes, height), *args, shared=shared)
    name = f"column_sums<{kerncheck.cuda_type(weight.dtype)}>"
    strips = min(max(1, blocks // 16), 16)  # each has 16 loads in flight
    KERNELS.launch(name, (cdiv(cols, WARP), len(partials)), (WARP, strips), partials, dweight, dbias, blocks, cols)
    return dx, dweight


def _lanes(x: Tensor, held: int, most: int) -> int:
    """How many threads share a row: enough to hold it, or an even part of it. A power of two, or whole warps."""
    needed = cdiv(x.shape[-1] * x.element_size(), held * PACK_BYTES)
    if needed <= WARP:
        return max(4, 1 << (needed - 1).bit_length())
    return cdiv(needed, cdiv(needed, most) * WARP) * WARP


def _variant(x: Tensor, weight: Tensor, *others: Tensor | None) -> str:
    """The template arguments: the two types, and whether 128-bit accesses are allowed."""
    starts = [tensor.data_ptr() for tensor in (x, weight, *others) if tensor is not None]
    aligned = all(offset % PACK_BYTES == 0 for offset in (*starts, x.shape[-1] * x.element_size()))
    return f"{kerncheck.cuda_type(x.dtype)}, {kerncheck.cuda_type(weight.dtype)}, {str(aligned).lower()}"


def rows_and_cols(x: Tensor, weight: Tensor) -> tuple[int, int]:
    """The size of x, if the tuned kernels take it with this weight."""
    rows, cols = matrix_size(x, weight.dtype)
    if cols > MAX_WIDTH:
        raise ValueError(f"x has shape {list(x.shape)}; its last dimension must be from 1 to {MAX_WIDTH}")
    matching("weight", weight, x.shape[-1:], weight.dtype, x.device)
    return rows, cols
