"""What a real tensor shows about those that may be drawn in its place: a layout, and a domain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import reduce

import torch
from torch import Tensor

from kerncheck.case.model import Layout
from kerncheck.dtypes import DType
from kerncheck.examples.layouts import arrangement
from kerncheck.execution.isolation.reach import is_plain
from kerncheck.structure import overlaps, unrepeated

_VECTOR = 16  # bytes
_MASKS_BELOW = -1e4 * 0.99  # the least that is commonly added to hide a score, as bfloat16 rounds it
_FILLS_THE_UNIT = 16  # so many values that keep within 1, and come close to it, are no chance


def can_be_input(tensor: Tensor) -> bool:
    return is_plain(tensor) and DType.parse(tensor.dtype) is not None


@dataclass(frozen=True)
class SeenTensor:
    shape: tuple[int, ...]
    dtype: DType
    layout: Layout
    strides: tuple[int, ...] | None  # None if the layout alone gives them, or if elements overlap
    low: float = 0  # these two leave out a mask's values, and those that are not finite
    high: float = 0
    is_mask: bool = False  # it hides or shows, and has no other values
    is_finite: bool = True

    @staticmethod
    def of(tensor: Tensor, *, has_values: bool = True) -> "SeenTensor":
        dtype = DType.parse(tensor.dtype)
        assert dtype is not None
        form = (tuple(tensor.shape), dtype, *_layout_of(tensor))
        if not (has_values and tensor.numel()):
            return SeenTensor(*form)
        values = tensor.detach()[unrepeated(tensor.stride())]
        if values.is_complex():
            values = torch.view_as_real(values.resolve_conj())
        if not values.is_floating_point():
            low, high = torch.stack(torch.aminmax(values.long())).tolist()
            return SeenTensor(*form, low, high)
        values = values.float() if values.itemsize == 1 else values
        low, high = torch.stack(torch.aminmax(values)).tolist()
        if (low, high) == (0, 1):
            return SeenTensor(*form, low, high, is_mask=bool(((values == 0) | (values == 1)).all()))
        is_finite = math.isfinite(low) and math.isfinite(high)
        if is_finite and (low > _MASKS_BELOW or not bool(((values == low) | (values > _MASKS_BELOW / 10)).all())):
            return SeenTensor(*form, low, high)
        shown = values[values.isfinite() & (values > _MASKS_BELOW)]
        least, most = torch.stack(torch.aminmax(shown)).tolist() if shown.numel() else (0, 0)
        return SeenTensor(*form, least, most, is_mask=low < 0 and least == most == 0, is_finite=False)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_integer(self) -> bool:
        """A bool counts as one."""
        return not (self.dtype.is_floating or self.dtype.as_torch.is_complex)


def _layout_of(tensor: Tensor) -> tuple[Layout, tuple[int, ...] | None]:
    """The layout that is most like the tensor's own, and its strides where they differ from that layout's."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    is_misaligned = tensor.numel() > 0 and tensor.storage_offset() * tensor.itemsize % _VECTOR != 0
    if tensor.is_contiguous():
        return Layout.MISALIGNED if is_misaligned else Layout.CONTIGUOUS, None
    if overlaps(shape, strides):
        return Layout.STRIDED, None
    if is_misaligned:
        return Layout.MISALIGNED, strides
    long = [axis for axis, size in enumerate(shape) if size > 1]
    for layout in (Layout.TRANSPOSED, Layout.CHANNELS_LAST, Layout.PERMUTED, Layout.STRIDED):
        if all(arrangement(shape, layout).strides[axis] == strides[axis] for axis in long):
            return layout, None
    steps = [strides[axis] for axis in long if strides[axis]]
    if steps == sorted(steps, reverse=True):
        return Layout.STRIDED, strides
    if steps[-1] == min(steps):
        return Layout.PERMUTED, strides
    return Layout.CHANNELS_LAST if len(shape) in (4, 5) and strides[1] == 1 else Layout.TRANSPOSED, strides


def domain_of(tensors: Sequence[SeenTensor]) -> tuple[float, float] | None:
    """The range that such floats must keep to, or None if they show no limit.

    Values of one sign may be there for a logarithm or a root, and those within 1 or past it for other functions.
    """
    full = [each for each in tensors if each.numel]
    low, high = min((each.low for each in full), default=-2), max((each.high for each in full), default=2)
    if low < 0 < high:
        reach = max(-low, high)
        fills = 0.9 < reach <= 1 and sum(each.numel for each in full) >= _FILLS_THE_UNIT
        return (-reach, reach) if fills else None
    if high <= 0 > low:
        near, far = _around(-high, -low)
        return -far, 0 - near
    return _around(low, high)


def _around(low: float, high: float) -> tuple[float, float]:
    """Widens a range of values from 0, but not onto 0 or across 1."""
    lower, higher = round_outward(low / 2, down=True), round_outward(high * 2)
    if high <= 1 and low < 1 and higher >= 1:
        higher = next((each for each in (0.9, 0.99, 0.999) if high <= each), high)
    return max(lower, 1) if low >= 1 else lower, higher


def round_outward(value: float, *, down: bool = False) -> float:
    """To one digit."""
    rounded = float(Context(prec=1, rounding=ROUND_FLOOR if down else ROUND_CEILING).create_decimal(repr(value)))
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e6 else rounded


def stretched(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """The tensor's own values, repeated or cut to this shape."""

    def along(values: Tensor, axis: int) -> Tensor:
        if values.shape[axis] == shape[axis]:
            return values
        return values.index_select(axis, torch.arange(shape[axis], device=values.device) % values.shape[axis])

    return reduce(along, range(tensor.ndim), tensor.detach()).clone(memory_format=torch.contiguous_format)
