"""What the script of a captured op imports when its reproducer runs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kerncheck.structure import last_offset, leaves, unrepeated


def laid_out(values: Tensor, strides: Sequence[int], offset: int) -> Tensor:
    """A copy of the values with these strides, `offset` elements into its memory."""
    last = last_offset(values.shape, strides)
    memory = values.new_zeros(offset + (last + 1 if values.numel() else 0))
    view = memory.as_strided(values.shape, tuple(strides), offset)
    once = unrepeated(strides)
    view[once] = values[once]
    return view


def result_at(results: object, index: int) -> Tensor:
    result = list(leaves([results]))[index]
    assert isinstance(result, Tensor)
    return result


def finiteness(result: Tensor, allowed: Sequence[float] = ()) -> Tensor:
    """1 where the result is finite or one of the `allowed` infinities, and its own NaN or Inf elsewhere."""
    result = (torch.view_as_real(result) if result.is_complex() else result).double()
    fine = result.isfinite()
    for infinity in allowed:
        fine |= result == infinity
    return torch.where(fine, 1, result).float()
