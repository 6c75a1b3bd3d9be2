"""Random numbers that are a function of (seed, name, index), with the same bits on every device.

Only wrapping int64 arithmetic and single, correctly rounded float64 additions and multiplications are used.
"""

import functools
import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from kerncheck.backends.base import Backend, Request
from kerncheck.compile.arguments import Pointer
from kerncheck.compile.kernel import Geometry, Source

T = TypeVar("T")

_CELL_BITS = 12  # a word's top bits choose a cell of the bell curve
_FRACTION_BITS = 40  # the next ones, a place within it
_SPARE_BITS = 64 - _CELL_BITS - _FRACTION_BITS  # the lowest are left for `Words.lots`
LOTS = 1 << _SPARE_BITS
BELL_REACH = 4.25  # `Words.bell` stays within this many standard deviations

_SOURCE, _BLOCK = Source(Path(__file__).with_name("generator.cu"), compiler="nvrtc"), 256
drawing_backends: dict[
    torch.device, Backend
] = {}  # on these devices, one kernel stands in for two dozen of torch's ops


def signed(value: int, bits: int = 64) -> int:
    """The two's-complement integer with the same low bits."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


@dataclass(frozen=True)
class Stream:
    """The randomness of one tensor. What holds for the whole tensor is drawn by label, its elements by index."""

    seed: int
    name: str

    def number(self, label: str) -> int:
        """64 random bits."""
        text = f"{self.seed}/{self.name}/{label}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")

    def choice(self, label: str, options: Sequence[T]) -> T:
        return options[self.number(label) % len(options)]

    def fraction(self, label: str) -> float:
        """A number in [0, 1)."""
        return (self.number(label) >> 11) / 2**53

    def words(self, start: int, stop: int, device: torch.device) -> "Words":
        """Elements `start` to `stop` of a SplitMix64 sequence."""
        if backend := drawing_backends.get(device):
            return self._words_by_kernel(start, stop, backend)
        return self.words_at("elements", torch.arange(start, stop, dtype=torch.int64, device=device), start)

    def words_at(self, label: str, indices: torch.Tensor, start: int) -> "Words":
        """Those elements of the label's own sequence, for a run of a tensor from `start`. It overwrites `indices`."""
        state = indices.mul_(signed(0x9E3779B97F4A7C15)).add_(signed(self.number(label)))
        _fold(state, 30).mul_(signed(0xBF58476D1CE4E5B9))
        _fold(state, 27).mul_(signed(0x94D049BB133111EB))
        return Words(_fold(state, 31), start)

    def _words_by_kernel(self, start: int, stop: int, backend: Backend) -> "Words":
        count, cells = stop - start, _bell_cells(backend.device)
        bits = torch.empty(count, dtype=torch.int64, device=backend.device)
        bell = torch.empty_like(bits, dtype=torch.float64)
        at_bits, at_bell, at_cells = (Pointer(each.data_ptr()) for each in (bits, bell, cells))
        geometry = Geometry((count // _BLOCK + 1, 1, 1), (_BLOCK, 1, 1))
        arguments = (at_bits, at_bell, count, start, self.number("elements"), at_cells)
        backend.launch_own(Request(_SOURCE, "draw", geometry, arguments, (bits, bell, cells)))
        return Words(bits, start, bell)


@dataclass(frozen=True)
class Words:
    """64 random bits for each of a run of elements. `lots` is independent of the other views."""

    bits: torch.Tensor
    start: int
    drawn_bell: torch.Tensor | None = None  # if a kernel made it along with the bits

    def field(self, shift: int, width: int) -> torch.Tensor:
        return (self.bits >> shift).bitwise_and_((1 << width) - 1)

    def lots(self) -> torch.Tensor:
        """Integers below LOTS, to single out a share of the elements."""
        return self.bits & (LOTS - 1)

    def unit(self) -> torch.Tensor:
        """float64, uniform in [0, 1)."""
        width = 64 - _SPARE_BITS
        return self.field(_SPARE_BITS, width).double().mul_(1 / 2**width)

    def bell(self) -> torch.Tensor:
        """float64, close to a standard normal distribution."""
        if self.drawn_bell is not None:
            return self.drawn_bell.clone()
        starts, slopes = _bell_cells(self.bits.device)
        cell = self.field(64 - _CELL_BITS, _CELL_BITS)
        place = self.field(_SPARE_BITS, _FRACTION_BITS).double()
        return place.mul_(slopes.index_select(0, cell)).add_(starts.index_select(0, cell))

    def among(self, options: Sequence[float], dtype: torch.dtype) -> torch.Tensor:
        """One of the options for each element."""
        table = torch.tensor(options, dtype=dtype, device=self.bits.device)
        return table.index_select(0, self.field(_SPARE_BITS, 20).remainder_(len(options)))


def _fold(state: torch.Tensor, shift: int) -> torch.Tensor:
    """`state ^= state >> shift`, as on unsigned integers."""
    return state.bitwise_xor_((state >> shift).bitwise_and_((1 << (64 - shift)) - 1))


@functools.cache
def _bell_cells(device: torch.device) -> torch.Tensor:
    """Equally likely cells of Tukey's lambda distribution, scaled to variance 1: their starts and slopes.

    With λ = 1/8 it is nearly normal, and its quantiles need only square roots, which every platform rounds alike.
    """

    def eighth_root(value: float) -> float:
        return math.sqrt(math.sqrt(math.sqrt(value)))

    cells = 1 << _CELL_BITS
    shares = [min(max(knot, 1 / 16), cells - 1 / 16) / cells for knot in range(cells + 1)]
    knots = [eighth_root(share) - eighth_root(1 - share) for share in shares]
    ends = list(itertools.pairwise(knots))
    deviation = math.sqrt(math.fsum(a * a + a * b + b * b for a, b in ends) / (3 * cells))
    starts = [a / deviation for a, _ in ends]
    slopes = [(b - a) / deviation / 2**_FRACTION_BITS for a, b in ends]
    return torch.tensor([starts, slopes], dtype=torch.float64, device=device)
