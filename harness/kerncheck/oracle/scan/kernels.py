"""Launchers for the kernels beside this file. Each waits for the device once, and needs next to no memory.

A tensor's checksum is the sum, modulo 2**64, of a hash of each element's bits and index. A sum can be made in any
order, so a GPU makes it in place, and a huge tensor's is that of its pieces.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kerncheck.errors import SetupError
from kerncheck.module import Module
from kerncheck.oracle.bounds import Terms, ranking
from kerncheck.oracle.formats import FLOAT32, format_of
from kerncheck.oracle.noise import MARGIN
from kerncheck.oracle.scan import steps
from kerncheck.oracle.spread import over_rows

MODULUS = 1 << 64
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# SplitMix64's constants.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))
_CHUNK = 1 << 14  # within a CPU's cache
_STEPS = np.arange(1, _CHUNK + 1, dtype=np.uint64) * _STEP

TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_FUSED_PASS, _DIFFERENCE, _MEASURES = (
    Module(Path(__file__).with_name(f"{name}.cu"), compiler="nvrtc")
    for name in ("fused_pass", "difference", "measures")
)
_BLOCK, _MOST_BLOCKS, _FOR_A_THREAD = 256, 2048, 4
_SCAN = struct.Struct("<2Q3d8x")  # the words that `compare` has for one result
_FIGURES = 29  # doubles in a `Figures`
_NONFINITE, _OUTSIDE, _LARGER = 1, 2, 4


def checksum_on_host(tensor: torch.Tensor, start: int = 0) -> int:
    """`start` is the flat index of its first element."""
    size = tensor.dtype.itemsize
    bits = tensor.detach().view(INTEGERS[size]).cpu().numpy().reshape(-1).view(f"u{size}")
    total = 0
    for first in range(0, len(bits), _CHUNK):
        chunk = bits[first : first + _CHUNK]
        mixed = _STEPS[: len(chunk)] + chunk
        mixed += np.uint64((start + first) * int(_STEP) % MODULUS)
        for shift, factor in _ROUNDS:
            mixed ^= mixed >> shift
            mixed *= factor
        mixed ^= mixed >> 31
        total += int(mixed.sum())
    return total % MODULUS


@dataclass(frozen=True)
class Scan:
    checksum: int
    is_finite: bool  # on both sides. The first execution's poison is a NaN, so this says that none is left
    is_within: bool
    rules_out_zeros: bool  # some expected value is larger than its bound
    ratio: float
    relative_error: float  # the largest one, over the largest expected magnitude. NaN if that says nothing


@cache
def runs_on(device: torch.device) -> bool:
    """Whether the kernels serve this device. Raises SetupError if they get a small sample wrong there."""
    if device.type not in steps.DEVICE_TYPES:
        return False
    sample, expected = torch.tensor([[1, -2, 3], [1, -2, 4]], dtype=torch.float32, device="cpu")
    checksum = checksum_on_host(sample)
    found = compare([(sample.to(device), expected.to(device), Terms(FLOAT32, None, 0.0, ((0.0, None),), tail=1.0))])
    sums = checksums([(sample.to(device), 0)])
    flags = differ([(sample.to(device), other.to(device)) for other in (sample, expected)])
    right = Scan(checksum, True, True, True, 1 / (2 + 2 * FLOAT32.eps), 1 / 4)
    if (found, sums, flags) != ([right], [checksum], [False, True]):
        raise SetupError(
            f"kerncheck's own kernels get a sample of three numbers wrong on {device}, so no verdict from it can be "
            "trusted. Suspect the compiler, the driver or the GPU: `kerncheck doctor` tests them"
        )
    return True


def can_compare(got: Tensor, expected: Tensor) -> bool:
    is_alike = got.device == expected.device and got.shape == expected.shape and got.numel() > 0
    return is_alike and got.dtype in TYPES and expected.is_floating_point() and runs_on(got.device)


def compare(results: Sequence[tuple[Tensor, Tensor, Terms]]) -> list[Scan]:
    """Holds each result against what is expected of it. All are on one device, and `can_compare` accepts them."""
    words = _SCAN.size // 8
    found = torch.zeros(words * len(results), dtype=torch.int64, device=results[0][0].device)
    for place, (got, expected, terms) in enumerate(results):
        slot, count, expected = words * place, got.numel(), _dense(expected.double())
        if terms.tail:
            _FUSED_PASS.launch("find_large", 1, 1024, expected, count, *ranking(count), found, slot + words - 1)
        cast = (0.0, 0.0) if terms.cast is None else (terms.cast.tiny, terms.cast.eps)
        noise = [
            each
            for least, pooled in (*terms.noise, (0.0, None))[:2]
            for each in (None if pooled is None else _dense(pooled.double()), least)
        ]
        tensors = (_dense(got), TYPES.index(got.dtype), expected, count, found, slot)
        bound = (terms.stored.tiny, terms.stored.eps, *cast, *noise, terms.floor, MARGIN, terms.tail)
        _FUSED_PASS.launch("compare", _blocks(got), _BLOCK, *tensors, *bound)
    return [_scan(*each) for each in _SCAN.iter_unpack(found.cpu().numpy().tobytes())]


def _scan(checksum: int, flags: int, ratio: float, worst: float, largest: float) -> Scan:
    is_finite = not flags & _NONFINITE
    relative = worst / largest if is_finite and largest else math.nan
    return Scan(checksum, is_finite, not flags & _OUTSIDE, bool(flags & _LARGER), ratio, relative)


def checksums(parts: Sequence[tuple[Tensor, int]]) -> list[int]:
    """Of tensors on one device, each with the flat index of its first element."""
    totals = torch.zeros(len(parts), dtype=torch.int64, device=parts[0][0].device)
    for slot, (tensor, start) in enumerate(parts):
        if count := tensor.numel():
            _FUSED_PASS.launch(
                "checksum", _blocks(tensor), _BLOCK, _dense(tensor), tensor.itemsize, count, start, totals, slot
            )
    return [total % MODULUS for total in totals.tolist()]


def differ(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[bool]:
    """Whether the bits differ in each pair of tensors of one form. All are on one device."""
    flags = torch.zeros(len(pairs), dtype=torch.int32, device=pairs[0][0].device)
    for slot, (one, other) in enumerate(pairs):
        if size := one.nbytes:
            _DIFFERENCE.launch("difference", _blocks(one), _BLOCK, _dense(one), _dense(other), size, flags, slot)
    return list(map(bool, flags.tolist()))


def measure(pairs: Sequence[tuple[Tensor, Tensor]], near_zero: float) -> list[NDArray[np.float64]]:
    """For each result and its reference, a row for each block's `Figures`. `near_zero` is a share of a row's RMS."""
    starts = list(accumulate((_blocks(got) for got, _ in pairs), initial=0))
    figures = torch.empty(starts[-1], _FIGURES, dtype=torch.float64, device=pairs[0][0].device)
    for (got, expected), first in zip(pairs, starts, strict=False):
        expected, stored = _dense(expected.double()), format_of(got.dtype)
        lengths = over_rows(expected, lambda rows: torch.linalg.vector_norm(rows, dim=1))
        cols = got.numel() // lengths.numel()
        tensors = (_dense(got), TYPES.index(got.dtype), expected, got.numel(), lengths, cols)
        scales = (near_zero / math.sqrt(cols), stored.tiny, stored.eps)
        _MEASURES.launch("measure", _blocks(got), _BLOCK, *tensors, *scales, figures, first)
    return np.split(figures.cpu().numpy(), starts[1:-1])


def _dense(tensor: Tensor) -> Tensor:
    """With its values in memory, in order. A copy of a bool would change its bits."""
    if tensor.dtype == torch.bool:
        tensor = tensor.view(torch.uint8)
    return tensor.resolve_neg().contiguous()


def _blocks(tensor: Tensor) -> int:
    return min(_MOST_BLOCKS, -(-tensor.numel() // (_BLOCK * _FOR_A_THREAD)))
