"""What each element type can hold, and rounding into it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from kerncheck.dtypes import DType
from kerncheck.examples.pieces import pieces

# Bits are moved in the signed type of the same size: torch has few operations on float8 and wide unsigned types.
CARRIERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_NARROWED_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class BinaryFormat:
    """A binary floating-point format."""

    digits: int  # of the significand, the hidden one included
    lowest_exponent: int  # of a normal number
    largest: float
    nan: int  # the bits of a quiet NaN
    has_infinity: bool = True

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1.0, self.lowest_exponent)

    @property
    def smallest(self) -> float:
        return math.ldexp(1.0, self.lowest_exponent - self.digits + 1)

    def rounded(self, value: float, direction: Callable[[float], int] = round) -> float:
        """A finite number of this format next to `value`: `math.floor` or `math.ceil` chooses the side."""
        value = min(max(value, -self.largest), self.largest)
        spacing = max(math.ldexp(1.0, math.frexp(value)[1] - self.digits), self.smallest)
        return direction(value / spacing) * spacing


FORMATS = {
    DType.FLOAT64: BinaryFormat(53, -1022, float.fromhex("0x1.fffffffffffffp1023"), 0x7FF8 << 48),
    DType.FLOAT32: BinaryFormat(24, -126, float.fromhex("0x1.fffffep127"), 0x7FC00000),
    DType.FLOAT16: BinaryFormat(11, -14, 65504.0, 0x7E00),
    DType.BFLOAT16: BinaryFormat(8, -126, float.fromhex("0x1.fep127"), 0x7FC0),
    DType.FLOAT8_E4M3: BinaryFormat(4, -6, 448.0, 0x7F, has_infinity=False),
    DType.FLOAT8_E5M2: BinaryFormat(3, -14, 57344.0, 0x7E),
}


def integer_limits(dtype: DType) -> tuple[int, int]:
    if dtype is DType.BOOL:
        return 0, 1
    limits = torch.iinfo(dtype.as_torch)
    return limits.min, limits.max


def convert(tensor: torch.Tensor, dtype: DType) -> torch.Tensor:
    """A CPU tensor in another type. Floats are rounded once, to nearest; float8_e4m3fn saturates."""
    if tensor.dtype == dtype.as_torch or not dtype.is_floating or dtype.size >= 4:
        return tensor.to(dtype.as_torch)
    bits = torch.empty(tensor.shape, dtype=CARRIERS[dtype.size], device=tensor.device)
    for piece in pieces(tensor.shape, _NARROWED_AT_ONCE):
        bits[piece.index] = _narrowed_bits(tensor[piece.index], dtype)
    return bits.view(dtype.as_torch)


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
