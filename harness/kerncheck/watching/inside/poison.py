"""The poison of a watched program, and how to learn whether a result depends on it.

A program cannot be run again under other poisons, as an example is. So its poison is a byte that data does not
repeat, and a single launch or op that meets it is run again with other bytes in its place.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kerncheck.backends.conditions import LARGE, NAN, ZERO
from kerncheck.checks.bits import as_bits, differing, holds_byte

# A NaN in float16, and about -4e37 in bfloat16 and float32. The usual 0xFF is -1 as an integer, which data is full of.
BYTE = 0xFD
POISON = replace(NAN, output=BYTE, scratch=BYTE)
OTHER_BYTES = (NAN.scratch, LARGE.scratch, ZERO.scratch)

_RUN = 16  # bytes

Attempt = Callable[[int | None], Sequence[Tensor]]  # the results with that byte for the poison, or with none


def can_be_marked(tensor: Tensor) -> bool:
    """Whether one element that holds the poison is past a coincidence."""
    return tensor.itemsize >= 4 or (tensor.itemsize == 2 and tensor.is_floating_point())


def poison_in(tensor: Tensor) -> Tensor:
    """Which elements hold it. Narrow ones count only in long runs."""
    held = holds_byte(tensor, BYTE)
    if can_be_marked(tensor):
        return held
    flat, run = held.flatten(), _RUN // tensor.itemsize
    whole = flat.numel() // run * run
    runs = flat[:whole].view(-1, run).all(1).repeat_interleave(run)
    return torch.cat([runs, flat[whole:] & runs[-1:].any()]).view(tensor.shape)


def fill(tensor: Tensor, where: Tensor, byte: int) -> None:
    """Sets each byte of those elements."""
    size = tensor.itemsize
    as_bits(tensor).masked_fill_(where, int.from_bytes(bytes([byte] * size), "little", signed=size > 1))


def dependent(real: Sequence[Tensor], attempt: Attempt, confirmations: int) -> list[Tensor]:
    """For each of the real results, the elements that follow the poison.

    A change must come again in each confirmation. If results vary by themselves, only a new NaN counts.
    """
    marks = [torch.zeros_like(each, dtype=torch.bool) for each in real]
    for byte in OTHER_BYTES:
        results = attempt(byte)
        found = list(map(differing, real, results))
        for _ in range(confirmations if _any(found) else 0):
            if _any(list(map(differing, real, attempt(None)))):
                found = [(each != each) & (own == own) for own, each in zip(real, results, strict=True)]
                break
            found = [was & now for was, now in zip(found, map(differing, real, attempt(byte)), strict=True)]
        marks = [was | now for was, now in zip(marks, found, strict=True)]
    return marks


def _any(masks: Sequence[Tensor]) -> bool:
    return any(bool(each.any()) for each in masks)
