"""What each element type can hold, and rounding into it."""

import math
from collections.abc import Callable

import torch

from kerncheck.dtypes import DType
from kerncheck.examples.packing import FLOAT4_SIZES, as_pairs
from kerncheck.examples.pieces import pieces

# Bits are moved in the signed type of the same size: torch has few operations on float8 and wide unsigned types.
CARRIERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_NARROWED_AT_ONCE, _NARROWED_ON_A_GPU = 1 << 18, 1 << 22


class BinaryFormat:
    """A binary floating-point format. `nan` is the bits of a quiet NaN."""

    def __init__(self, dtype: DType, nan: int) -> None:
        limits = torch.finfo(dtype.as_torch)
        self.digits = 2 - math.frexp(limits.eps)[1]  # of the significand, the hidden one included
        self.largest, self.smallest_normal, self.smallest = limits.max, limits.tiny, limits.tiny * limits.eps
        self.nan, self.has_infinity = nan, dtype is not DType.FLOAT8_E4M3

    def rounded(self, value: float, direction: Callable[[float], int] = round) -> float:
        """A finite number of this format next to `value`: `math.floor` or `math.ceil` chooses the side."""
        value = min(max(value, -self.largest), self.largest)
        spacing = max(math.ldexp(1.0, math.frexp(value)[1] - self.digits), self.smallest)
        return direction(value / spacing) * spacing


_NANS = {DType.FLOAT64: 0x7FF8 << 48, DType.FLOAT32: 0x7FC00000, DType.FLOAT16: 0x7E00, DType.BFLOAT16: 0x7FC0}
_NANS |= {DType.FLOAT8_E4M3: 0x7F, DType.FLOAT8_E5M2: 0x7E}
FORMATS = {dtype: BinaryFormat(dtype, nan) for dtype, nan in _NANS.items()}


def integer_limits(dtype: DType) -> tuple[int, int]:
    if dtype is DType.BOOL:
        return 0, 1
    if dtype.is_packed:
        return (-8, 7) if dtype is DType.INT4 else (0, 15)
    limits = torch.iinfo(dtype.as_torch)
    return limits.min, limits.max


def convert(tensor: torch.Tensor, dtype: DType, device: torch.device | str = "cpu") -> torch.Tensor:
    """A CPU tensor in another type, as that is held. Floats are rounded once; those with no infinity saturate."""
    if dtype.is_complex:
        return as_pairs(tensor.to(dtype.as_torch)).to(device)
    if dtype is DType.FLOAT4_E2M1:
        return _nearest_float4(tensor.double()).to(device)
    if dtype is DType.FLOAT8_E8M0 and tensor.dtype != dtype.as_torch:
        return _nearest_power(tensor.double()).to(device)
    dtype = dtype.held_as
    if tensor.dtype == dtype.as_torch or not dtype.is_floating or dtype.size >= 4:
        return tensor.to(dtype.as_torch).to(device)
    # These steps give the same bits on a GPU, which is much faster at them.
    bits = torch.empty(tensor.shape, dtype=CARRIERS[dtype.size], device=device)
    for piece in pieces(tensor.shape, _NARROWED_AT_ONCE if bits.is_cpu else _NARROWED_ON_A_GPU):
        bits[piece.index] = _narrowed_bits(tensor[piece.index].to(device), dtype)
    return bits.view(dtype.as_torch)


def _nearest_float4(exact: torch.Tensor) -> torch.Tensor:
    size = exact.abs().clamp_(max=FLOAT4_SIZES[-1])
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    return (size / step).round_().mul_(step).copysign_(exact).float().to(DType.FLOAT4_E2M1.held_as.as_torch)


def _nearest_power(exact: torch.Tensor) -> torch.Tensor:
    fraction, exponent = torch.frexp(exact.clamp(2.0**-127, 2.0**127))
    codes = (exponent + 126 + (fraction >= 0.75)).masked_fill_(exact.isnan(), 255)
    return codes.to(torch.uint8).view(DType.FLOAT8_E8M0.as_torch)


def _narrowed_bits(tensor: torch.Tensor, dtype: DType) -> torch.Tensor:
    exact = tensor.double()
    if not FORMATS[dtype].has_infinity:
        exact = exact.clamp(-FORMATS[dtype].largest, FORMATS[dtype].largest)
    # torch narrows through float32. Rounding that step to odd keeps it from making a tie that was none.
    single = exact.float()
    inexact = (single.double() != exact) & single.isfinite()
    toward_zero = single.view(torch.int32) - (inexact & (single.double().abs() > exact.abs())).int()
    narrow = (toward_zero | inexact.int()).view(torch.float32).to(dtype.as_torch)
    return narrow.view(CARRIERS[dtype.size]).masked_fill(exact.isnan(), FORMATS[dtype].nan)
