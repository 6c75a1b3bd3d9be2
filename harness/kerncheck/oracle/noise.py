"""The random errors of one noisy run, on tensors and on float params."""

import math
import operator
import random
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from kerncheck.oracle.formats import Format
from kerncheck.oracle.scan.steps import fused

# Errors are drawn larger than real ones and the spread is doubled, which makes 32 and 8 times the real spread. A real
# kernel's errors then stay inside the sampled ones, so a tie that it can tip is tipped by some run too.
MARGIN = 2.0
JITTER_GAIN = 16.0
_ROUNDING_GAIN = 4.0
_FLOAT8_GAIN = 1.0  # three bits leave no room for more

_PERIOD = 262_139  # a prime, so that no two rows of a tensor meet the same stretch of the table
_KEPT_PERIODS = (2, 10)

Operation = Callable[[Any, Any], Any]


def rounding_gain(to: Format) -> float:
    return _FLOAT8_GAIN if to.is_float8 else _ROUNDING_GAIN


@lru_cache(maxsize=8)
def _table(device: torch.device, periods: int) -> Tensor:
    """Uniform values in ±1, repeated. A slice costs nothing, while drawing costs more than most ops."""
    values = torch.empty(_PERIOD, dtype=torch.float64, device="cpu")
    return values.uniform_(-1, 1, generator=torch.Generator("cpu").manual_seed(0)).to(device).repeat(periods)


class Noise:
    """In a `coherent` run equal values get equal errors, as in real arithmetic, where they then add up in a sum.

    In the others each element has its own, as when a kernel's tail takes another path than its body.
    """

    def __init__(self, seed: str, *, coherent: bool) -> None:
        self.random = random.Random(seed)
        self.coherent = coherent

    def independent(self, shape: torch.Size, device: torch.device) -> Tensor:
        count, start = shape.numel(), self.random.randrange(_PERIOD)
        for periods in _KEPT_PERIODS:
            if count <= (periods - 1) * _PERIOD:
                return _table(device, periods)[start : start + count].view(shape)
        return _table(device, 2)[start : start + _PERIOD].repeat(-(-count // _PERIOD))[:count].view(shape)

    def draw(self, like: Tensor) -> Tensor:
        """A value in ±1 for each element."""
        if like.is_complex():
            return torch.complex(self.draw(like.real), self.draw(like.imag))
        if key := self._key_for(like):
            return _hashed(like, key)
        return self.independent(like.shape, like.device)

    def scale(self, values: Tensor, size: float) -> Tensor:
        """Multiplies each value by 1 ± `size`."""
        key = self._key_for(values)
        draws = None if key else self.draw(values)
        if (scaled := fused("scale", values, draws, key, float(size))) is not None:
            return scaled
        return (_hashed(values, key).mul_(size) if draws is None else draws * size).add_(1).mul_(values)

    def shift(self, values: Tensor, size: Tensor) -> Tensor:
        """Adds ± `size` to each value. A size that is not finite belongs to a value that is not, and is left out."""
        return torch.addcmul(values, size.nan_to_num(0.0, 0.0, 0.0), self.draw(values))

    def round_once(self, values: Tensor, to: Format) -> Tensor:
        """Rounds with the errors of the real type, on a grid that is stretched at random."""
        return self.round(values, to, 1 / rounding_gain(to))

    def round(self, values: Tensor, to: Format, share: float = 1.0) -> Tensor:
        """Really rounds, on a coarser grid that is stretched at random: equal values stay equal, small ones vanish."""
        if values.is_complex():
            return torch.complex(self.round(values.real, to), self.round(values.imag, to))
        stretch = self.random.uniform(0.5, 1.0)
        gain = rounding_gain(to) * share
        # A coarse grid also swallows the smallest errors, so every other run keeps the real spacing near zero.
        coarse = Format(to.name, to.eps * gain, to.tiny / gain if self.coherent else to.tiny, to.largest)
        return coarse.round(values, stretch)

    def _key_for(self, values: Tensor) -> int:
        """A new key with which to hash their bits, or 0 if their draws do not come from those."""
        return self.random.getrandbits(63) | 1 if self.coherent and values.dtype == torch.float64 else 0


def _hashed(values: Tensor, key: int) -> Tensor:
    return (values.resolve_neg().view(torch.int64) * key).double().mul_(2.0**-63)


def _arithmetic(operation: Operation, *, reflected: bool = False) -> Operation:
    def method(self: "Number", other: object) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented  # a tensor's own steps get their errors
        pair = (other, self) if reflected else (self, other)
        operands = [float(each) for each in pair]
        if operation in (operator.add, operator.sub, operator.pow):  # only these magnify a rounding
            operands = [self.rounded(each) for each in operands]
        value, exact = operation(*operands), operation(*map(_exact, pair))
        return Number(value, self.rounded, exact) if isinstance(value, float) and isinstance(exact, float) else exact

    return method


def _decision(operation: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Number", *others: object) -> Any:
        if not all(isinstance(each, int | float) for each in others):
            return NotImplemented
        return operation(self.exact, *map(_exact, others))

    return method


def _exact(value: Any) -> Any:
    return value.exact if isinstance(value, Number) else value


class Number(float):
    """`1 - beta` loses digits if beta is rounded first. Sizes and branches follow the exact value, as on a host."""

    rounded: Callable[[float], float]
    exact: float

    def __new__(cls, value: float, rounded: Callable[[float], float], exact: float | None = None) -> Self:
        number = super().__new__(cls, value)
        number.rounded, number.exact = rounded, value if exact is None else exact
        return number

    def __neg__(self) -> "Number":
        return Number(-float(self), self.rounded, -self.exact)

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, reflected=True)
    __pow__ = _arithmetic(operator.pow)  # type: ignore[assignment]
    __int__, __trunc__, __round__ = _decision(int), _decision(math.trunc), _decision(round)
    __floor__, __ceil__, __hash__ = _decision(math.floor), _decision(math.ceil), _decision(hash)
    __eq__, __ne__, __lt__ = map(_decision, (operator.eq, operator.ne, operator.lt))
    __le__, __gt__, __ge__ = map(_decision, (operator.le, operator.gt, operator.ge))
