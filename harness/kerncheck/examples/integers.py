"""The regimes, for integer types and bool."""

import math

import torch

from kerncheck.case.model import Regime
from kerncheck.examples.formats import CARRIERS, integer_limits
from kerncheck.examples.generator import LOTS, Words, signed
from kerncheck.examples.recipe import Recipe

_SIGN = signed(1 << 63)


class Integers(Recipe):
    """Makes one tensor's elements. Most regimes span the range; the others make values repeat or keep to its ends."""

    @property
    def ends(self) -> tuple[int, int]:
        """The lowest and the highest value allowed. They cross if the range holds none."""
        least, most = integer_limits(self.dtype)
        low, high = self.bounds or (least, most)
        return math.ceil(min(max(low, least), most + 1)), math.floor(max(min(high, most), least - 1))

    def bits(self, words: Words) -> torch.Tensor:
        """The elements, in the signed type of their size."""
        return self._values(words).to(CARRIERS[self.dtype.size])

    def _values(self, words: Words) -> torch.Tensor:
        low, high = self.ends
        anchor = min(max(0, low), high)
        match self.regime.family:
            case Regime.CONSTANT:
                inside = low + self.stream.number("constant") % (high - low + 1)
                return torch.full_like(words.bits, signed(self.stream.choice("level", (low, high, anchor, inside))))
            case Regime.TINY:
                return _between(words, max(low, anchor - 3), min(high, anchor + 3))
            case Regime.SPARSE:
                kept = LOTS // self.stream.choice("sparse", (4, 10, 100))
                return _between(words, low, high).masked_fill_(words.lots() >= kept, signed(anchor))
            case Regime.EXTREME | Regime.SPECIAL:
                edges = (low, low, low + 1, high - 1, high, high, anchor, -1)
                return words.among([signed(edge) for edge in edges if low <= edge <= high], torch.int64)
            case _:
                lots = words.lots()
                values = _between(words, low, high).masked_fill_(lots < LOTS // 32, signed(low))
                return values.masked_fill_(lots >= LOTS - LOTS // 32, signed(high))


def _between(words: Words, low: int, high: int) -> torch.Tensor:
    """Integers from `low` to `high`, as the low 64 bits of each."""
    span = high - low + 1
    if span <= 2**44:
        steps = words.field(12, 52).remainder_(span)
    elif span < 2**63:
        steps = words.field(1, 63).remainder_(span)
    else:  # flipping the sign bit makes the comparison unsigned
        inside = (words.bits ^ _SIGN) <= span - 1 + _SIGN
        steps = torch.where(inside, words.bits, words.bits + signed(-span))
    return steps.add_(signed(low))
