"""LayerNorm and RMSNorm over the last dimension: the launchers of layer_norm.cuh, and autograd on top of them.

The order of every sum follows from the shapes alone, and that along a row from its width alone. So no result depends
on the GPU or on an address, and a row's output and dx do not depend on the other rows.
"""

from typing import Any

import torch
from launching import KERNELS, WARP, cdiv, dense_like, matching, matrix_size, per_row
from torch import Tensor
from torch.autograd.function import once_differentiable

import kerncheck

MAX_WIDTH = 65_536

PACK_BYTES = 16
# Packs that a thread holds, and the most threads in a block. The kernels have the same limits.
FWD_HELD, FWD_THREADS = 4, 1024
BWD_HELD, BWD_THREADS = 4, 512
# The forward holds twice as many of a longer row, so that two blocks still share a multiprocessor.
FWD_LONG_BYTES = 32_768
# Rows are skewed where a pack does not divide the width. The forward holds more of those, since a sum costs more.
FWD_HELD_SKEWED = 6
# Short rows share a block of this size.
FWD_BLOCK, BWD_BLOCK = 64, 256
# A backward launch is sized to fill this many multiprocessors, whatever the GPU has. Each block adds to the partials.
BWD_SPREAD = 128
# The most blocks in a cluster. Those of over two do not fit on every multiprocessor: an H200 has room on this many.
CLUSTER_BLOCKS, CLUSTER_SPREAD = 8, 120
# Skewed rows are bound by instructions and not by memory, so they need all of an H200's.
SKEWED_SPREAD = 132
# The shared memory that a block of the backward may take.
BWD_SHARED = 96 * 1024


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
    weights = [weight] if bias is None else [weight, matching("bias", bias, weight.shape, weight.dtype, x.device)]
    out, rstd = dense_like(x), per_row(x)
    if rows:
        x, weights = _aligned(x), _for_each_skew(x, weights)
        held = FWD_HELD * (2 if cols * x.element_size() > FWD_LONG_BYTES else 1)
        held = held if _has_aligned_rows(x) else FWD_HELD_SKEWED
        needed = _lanes(x, held)
        lanes = _even_part(needed, cdiv(needed, FWD_THREADS))
        height = max(1, FWD_BLOCK // lanes)
        args = (
            x,
            weights[0],
            None if bias is None else weights[1],
            out,
            mean,
            rstd,
            rows,
            cols,
            float(eps),
            mean is None,
        )
        KERNELS.launch(f"norm_fwd<{_variant(x, weight)}, {held}>", cdiv(rows, height), (lanes, height), *args)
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
    x, weight = _aligned(x), _aligned(weight)
    dout = _aligned(matching("dout", dout, x.shape, x.dtype, x.device))
    rstd = matching("rstd", rstd, x.shape[:-1], torch.float32, x.device)
    if mean is not None:
        mean = matching("mean", mean, x.shape[:-1], torch.float32, x.device)
    rms = mean is None
    dx, dweight = dense_like(x), dense_like(weight)

    (blocks, tiles), (lanes, height) = grid, block = _backward_launch(x, rows)
    partials = torch.empty((1 if rms else 2, blocks, cols), dtype=torch.float32, device=x.device)
    if rows:
        variant = _variant(x, weight)
        inputs = dout, x, weight, mean, rstd
        in_clusters = 1 < tiles <= CLUSTER_BLOCKS and kerncheck.has_clusters(x.device)
        tile_sums = None
        if tiles > 1 and not in_clusters:
            tile_sums = torch.empty((rows, tiles, 2), dtype=torch.float32, device=x.device)
            KERNELS.launch(f"norm_bwd_sums<{variant}>", (rows, tiles), lanes, *inputs, tile_sums, cols, rms)
        name = f"norm_bwd<{variant}, {str(in_clusters).lower()}>"
        args = *inputs, tile_sums, dx, partials, rows, cols, 1 / cols, rms
        shared = lanes * height * _shared_bytes(x)
        kernels.launch(name, grid, block, *args, shared=shared, cluster=(1, tiles) if in_clusters else None)
    name = f"column_sums<{kerncheck.cuda_type(weight.dtype)}>"
    strips = min(max(1, blocks // 16), 16)  # each has 16 loads in flight
    KERNELS.launch(name, (cdiv(cols, WARP), len(partials)), (WARP, strips), partials, dweight, dbias, blocks, cols)
    return dx, dweight


def _backward_launch(x: Tensor, rows: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The grid and the block. The grid's second size is the number of tiles into which a row is cut."""
    needed = _lanes(x, BWD_HELD)
    tiles = cdiv(needed, BWD_SHARED // _shared_bytes(x))
    spread = BWD_SPREAD if _has_aligned_rows(x) else SKEWED_SPREAD
    if tiles > 2:  # where two blocks share a multiprocessor, one computes while the other waits for its cluster
        tiles, spread = max(tiles, min(cdiv(needed, BWD_BLOCK), CLUSTER_BLOCKS)), CLUSTER_SPREAD
    lanes = _even_part(needed, tiles)
    height = BWD_BLOCK // lanes if BWD_BLOCK % lanes == 0 else 1
    most = spread * (BWD_THREADS // (lanes * height)) // tiles
    if not _has_aligned_rows(x):
        most -= most % (PACK_BYTES // x.element_size())  # so that all rows of a thread start alike in their pack
    return (min(cdiv(rows, height), most), tiles), (lanes, height)


def _shared_bytes(x: Tensor) -> int:
    """For a thread of the backward: x and dout of a row and a half, and the weights of skewed rows."""
    return (3 if _has_aligned_rows(x) else 4) * BWD_HELD * PACK_BYTES


def _lanes(x: Tensor, held: int) -> int:
    """How many threads it takes to hold a row, with `held` packs each: a power of two, or whole warps."""
    size, spare = x.shape[-1] * x.element_size(), 0
    if not _has_aligned_rows(x):  # a row may start anywhere in a pack, and a warp's last lane owns none
        size, spare = size + PACK_BYTES - x.element_size(), 1
    owners = cdiv(size, held * PACK_BYTES)
    if owners + spare <= WARP:
        return max(4, 1 << (owners + spare - 1).bit_length())
    return cdiv(owners, WARP - spare) * WARP


def _even_part(lanes: int, parts: int) -> int:
    return lanes if parts == 1 else cdiv(lanes, parts * WARP) * WARP


def _aligned(tensor: Tensor) -> Tensor:
    """The tensor or a copy, contiguous from a pack's boundary."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % PACK_BYTES else tensor


def _for_each_skew(x: Tensor, vectors: list[Tensor]) -> list[Tensor]:
    """Each vector, repeated until it has started at every place in a pack at which a row of x does."""
    if _has_aligned_rows(x):
        return [_aligned(each) for each in vectors]
    copies, cols = PACK_BYTES // x.element_size(), x.shape[-1]
    spare = [vectors[0]] * cdiv(copies, cols)  # the last pack is read whole
    repeated = torch.cat([each for each in vectors for _ in range(copies)] + spare)
    return [repeated[at * copies * cols :] for at in range(len(vectors))]


def _has_aligned_rows(x: Tensor) -> bool:
    return x.shape[-1] * x.element_size() % PACK_BYTES == 0


def _variant(x: Tensor, weight: Tensor) -> str:
    """The template arguments T, W and ALIGNED."""
    return f"{kerncheck.cuda_type(x.dtype)}, {kerncheck.cuda_type(weight.dtype)}, {str(_has_aligned_rows(x)).lower()}"


def rows_and_cols(x: Tensor, weight: Tensor) -> tuple[int, int]:
    """The size of x, if the tuned kernels take it with this weight."""
    rows, cols = matrix_size(x, weight.dtype)
    if cols > MAX_WIDTH:
        raise ValueError(f"x has shape {list(x.shape)}; its last dimension must be from 1 to {MAX_WIDTH}")
    matching("weight", weight, x.shape[-1:], weight.dtype, x.device)
    return rows, cols
