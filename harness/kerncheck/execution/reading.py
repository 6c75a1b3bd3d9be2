"""Turns what a target returned into the values that are compared."""

from collections.abc import Callable

import torch

from kerncheck.examples.budget import Huge
from kerncheck.examples.formats import CARRIERS
from kerncheck.examples.packing import as_pairs, filled, for_target, unpacked
from kerncheck.examples.pieces import pieces
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus


def values_of(raw: Results, stimulus: Stimulus) -> Results:
    """With 4-bit values unpacked. A result that does not hold bytes is left for the signature check."""
    values = dict(raw)
    for name, tensor in raw.items():
        dtype = stimulus.dtype_of(name)
        if tensor is not None and dtype is not None and dtype.is_packed and tensor.itemsize == 1 and tensor.ndim:
            values[name] = unpacked(tensor, dtype)
    return values


def still_poisoned(values: Results, stimulus: Stimulus, poison: Callable[[str], int]) -> dict[str, torch.Tensor]:
    """For each input that is updated in place and has unused elements, those of them that hold this poison."""
    found = {}
    for name, mask in stimulus.unused.items():
        tensor, before, dtype = values.get(name), stimulus.inputs[name], stimulus.dtype_of(name)
        if name not in stimulus.case.inplace or tensor is None or before is None or dtype is None:
            continue
        if (tensor.shape, tensor.dtype) == (before.shape, before.dtype):
            given = for_target(before, dtype, mask, poison(name))
            given = unpacked(given, dtype) if dtype.is_packed else as_pairs(given)
            found[name] = mask & (tensor.view(CARRIERS[tensor.itemsize]) == given.view(CARRIERS[tensor.itemsize]))
    return found


def cleared(values: Results, masks: dict[str, torch.Tensor]) -> Results:
    """With zeros under the masks, as the reference has there."""
    return {
        name: filled(each, masks[name], 0) if each is not None and name in masks else each
        for name, each in values.items()
    }


def in_order(values: Results, stimulus: Stimulus) -> Results:
    """With the last dimension of each `unordered` result sorted."""
    return {
        name: _sorted(each) if each is not None and each.ndim and name in stimulus.case.unordered else each
        for name, each in values.items()
    }


def _sorted(tensor: torch.Tensor) -> torch.Tensor:
    """It sorts the bits, so that −0 and NaNs have their places too, and any dtype can be sorted."""
    bits = tensor.view(CARRIERS[tensor.itemsize])
    limits, ordered = torch.iinfo(bits.dtype), torch.empty_like(bits, memory_format=torch.contiguous_format)

    def flipped(part: torch.Tensor) -> torch.Tensor:
        """From bits to integers in the values' order, and back."""
        if tensor.dtype.is_floating_point and tensor.dtype.is_signed:
            return torch.where(part < 0, part ^ limits.max, part)
        return part if tensor.dtype.is_signed else part ^ limits.min

    for piece in pieces(tensor.shape, max(Huge().whole, tensor.shape[-1])):
        ordered[piece.index] = flipped(flipped(bits[piece.index]).sort().values)
    return ordered.view(tensor.dtype)
