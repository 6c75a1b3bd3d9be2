"""Between the form in which kerncheck holds values, and the one in which a target has them.

A 4-bit value is held in a byte of its own, and a complex number as a last dimension of two. So the checks and the
oracle see ordinary tensors, which can be cut anywhere.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from kerncheck.dtypes import DType

FLOAT4_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # by code; the fourth bit is the sign

# float4's three lower bits are those of float8_e4m3 from the third on, with another bias. 0.5 alone is subnormal.
_HALF, _BIAS = 0x30, 0x30


def target_form(shape: Sequence[int], dtype: DType) -> tuple[tuple[int, ...], torch.dtype]:
    """The shape and dtype of the tensor that a target has."""
    if dtype.is_packed:
        return (*shape[:-1], shape[-1] // 2), torch.uint8
    return tuple(shape), dtype.as_torch


def held_shape(shape: Sequence[int], dtype: DType) -> tuple[int, ...]:
    return (*shape, 2) if dtype.is_complex else tuple(shape)


def for_target(held: Tensor, dtype: DType, unused: Tensor | None = None, poison: int = 0) -> Tensor:
    """With the byte `poison` in the elements that `unused` marks, as far as each has room for it."""
    if dtype.is_packed:
        codes = _codes(held, dtype)
        codes = codes if unused is None else codes.masked_fill(unused, poison & 15)
        return codes[..., 0::2] | codes[..., 1::2] << 4
    if unused is not None:
        held = filled(held, unused, poison & 1 if dtype is DType.BOOL else poison)
    return as_complex(held) if dtype.is_complex else held


def filled(tensor: Tensor, mask: Tensor, byte: int) -> Tensor:
    """A copy with `byte` in every byte of the marked elements."""
    size = tensor.dtype.itemsize
    bits = tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[size])
    return bits.masked_fill(mask, int.from_bytes(bytes([byte] * size), "little", signed=True)).view(tensor.dtype)


def as_complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.contiguous())


def as_pairs(tensor: Tensor) -> Tensor:
    """A complex tensor's real and imaginary parts. Any other stays as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def unpacked(packed: Tensor, dtype: DType) -> Tensor:
    """The values in a tensor of bytes, of which each has the first in its low half."""
    both = packed.view(torch.uint8)
    return from_codes(torch.stack([both & 15, both >> 4], -1).flatten(-2), dtype)


def from_codes(codes: Tensor, dtype: DType) -> Tensor:
    """The values of uint8 codes below 16."""
    if dtype is DType.FLOAT4_E2M1:
        size = codes & 7
        bits = torch.where(size > 1, (size << 2) + _BIAS, size * _HALF) | (codes & 8) << 4
        return bits.view(torch.float8_e4m3fn)
    return (codes << 4).view(torch.int8) >> 4 if dtype is DType.INT4 else codes.view(torch.int8)


def _codes(held: Tensor, dtype: DType) -> Tensor:
    bits = held.view(torch.uint8)
    if dtype is not DType.FLOAT4_E2M1:
        return bits & 15
    size = bits & 0x7F
    return torch.where(size > _HALF, (size - _BIAS) >> 2, size // _HALF) | (bits >> 4) & 8
