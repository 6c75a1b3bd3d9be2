"""Which values that are not finite a tensor holds, learnt with one wait for many tensors."""

import math
from collections.abc import Sequence
from enum import Flag, auto

import torch
from torch import Tensor

from kerncheck.structure import last_offset

Ends = tuple[Tensor, Tensor]

_STAMP = -346.0  # an unlikely value that every type of 16 bits or more holds exactly


class Bad(Flag):
    NONE = 0
    NAN = auto()
    PLUS = auto()
    MINUS = auto()

    def __str__(self) -> str:
        words = {Bad.NAN: "NaN", Bad.PLUS: "inf", Bad.MINUS: "-inf"}
        return " and ".join(words[each] for each in self)


def can_be_bad(tensor: Tensor) -> bool:
    is_packed = "_x2" in str(tensor.dtype) if tensor.itemsize == 1 else False
    return (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel() > 0 and not is_packed


def as_real(tensor: Tensor) -> Tensor:
    """In a type that reductions take."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor.float() if tensor.itemsize == 1 else tensor


def ends_of(tensor: Tensor) -> Ends:
    """The least and greatest value, both NaN if any is. It does not wait for the device."""
    tensor = as_real(tensor)
    if not tensor.is_contiguous():  # in memory's order, or a transposed tensor would be copied first
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    least, greatest = torch.aminmax(tensor)
    return least, greatest


def bad_in(number: float) -> Bad:
    if math.isfinite(number):
        return Bad.NONE
    return Bad.NAN if math.isnan(number) else Bad.PLUS if number > 0 else Bad.MINUS


def fetched(ends: Sequence[Ends]) -> list[Bad]:
    """Waits for each device that has some of them."""
    groups: dict[torch.device, dict[torch.dtype, list[int]]] = {}
    for index, (least, _) in enumerate(ends):
        groups.setdefault(least.device, {}).setdefault(least.dtype, []).append(index)
    found = [Bad.NONE] * len(ends)
    for device, by_dtype in groups.items():
        if device.type != "cpu":
            torch.accelerator.synchronize(device)  # they may have been computed on other streams
        stacks = [torch.stack([end for index in indices for end in ends[index]]) for indices in by_dtype.values()]
        pairs = torch.cat(stacks).view(-1, 2).tolist()
        for index, (low, high) in zip((index for each in by_dtype.values() for index in each), pairs, strict=True):
            if not math.isfinite(high - low):
                found[index] = bad_in(low) | bad_in(high)
    return found


def stamp(buffer: Tensor) -> None:
    """Marks the first and last element of new memory. That shows later whether even a kernel unseen has written it."""
    if buffer.is_floating_point() and buffer.itemsize > 1 and buffer.numel():
        _corners(buffer).fill_(_STAMP)


def is_stamped(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize > 1 and bool((_corners(tensor) == _STAMP).any())


def _corners(tensor: Tensor) -> Tensor:
    last = last_offset(tensor.shape, tensor.stride())
    return tensor.as_strided((2 if last else 1,), (last or 1,))
