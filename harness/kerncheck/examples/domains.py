"""The values that one param can take: its edges, its simplest value, and how the rest are drawn."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import TypeVar

from kerncheck.case.expressions import Value
from kerncheck.case.model import Choices, RangeParam

T = TypeVar("T")
Pick = Callable[[int], int]  # draws an integer below its argument

# Where kernels change behaviour, the likeliest first: a few elements, a warp, a block, a 16-bit count.
_FIRST_EDGES = (0, 1, 33, 3, 257, 128, 2, 31, 256, 1025, 65537, 32, 7, 255, 129, 65536, 1024, 65535, 4, 1023, 8, 127)
_PRIMES = (5, 11, 13, 37, 67, 97, 131, 251, 509, 769, 1021, 1531, 2053, 4093, 8191, 12289, 32771, 65521, 1_000_003)
_LATER_EDGES = (
    *(2**power + step for power in range(2, 64) for step in (1, 0, -1)),
    *(3 * 2**power for power in range(1, 62)),
    *(2**power + step for power in (5, 8, 10, 12) for step in (2, 4, 8)),  # whole vectors, but no whole warps
    *(95, 100, 160, 383, 385, 767, 1000, 1280, 5120, 10_000),
    *_PRIMES,
)


def one_of(pick: Pick, options: Sequence[T]) -> T:
    return options[pick(len(options))] if len(options) > 1 else options[0]


def distinct(values: Iterable[T]) -> list[T]:
    """Without repeats, in order. 1, 1.0 and True are three values."""
    return list({repr(value): value for value in values}.values())


class Listed:
    """A list of choices."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.edges: list[Value] = list(values)
        self.ends = self.also = self.edges[:0]
        self.simplest = self.edges[0]
        self.count = len(values)

    def draw(self, pick: Pick) -> Value:
        return one_of(pick, self.edges)

    def below(self, limit: float) -> list[Value]:
        """The edges that are numbers up to `limit`, rising."""
        return [*sorted(value for value in self.edges if isinstance(value, int | float) and value <= limit)]

    def around(self, numbers: Iterable[float]) -> list[Value]:
        """The allowed values on both sides of each number. A list offers all of its own."""
        return self.edges

    def rank(self, value: Value) -> int:
        """How far the value is from the simplest. One that is not listed comes last."""
        return [*map(repr, self.edges), repr(value)].index(repr(value))


class Whole:
    """A range of whole numbers."""

    def __init__(self, span: RangeParam) -> None:
        self.step = span.multiple_of or 1
        self.low = -(-int(span.min) // self.step) * self.step
        self.high = int(span.max) // self.step * self.step
        self.count = (self.high - self.low) // self.step + 1
        self.simplest = min(max(0, self.low), self.high)
        self.also: list[Value] = [*distinct(span.also)]
        self.ends: list[Value] = [*distinct((self.low, self.high))]
        self.top = max([self.high, *span.also])
        first = [self.high, self.high - self.step, self.low, *self._marks(_FIRST_EDGES), self.low + self.step]
        self.first_edges: list[Value] = [*distinct(value for value in first if self.low <= value <= self.high)]
        self.edges: list[Value] = distinct([*self.first_edges, *self._marks(_LATER_EDGES)])
        self._rising = sorted(value for value in self.edges if isinstance(value, int))

    def _marks(self, marks: Sequence[int]) -> list[int]:
        """The marks that are in range. Under `multiple_of`, the multiples beside each, and the mark times the step."""
        signs = (1, -1) if self.low < 0 else (1,)
        steps = [(mark // self.step, -(-mark // self.step), mark) for mark in marks]
        values = (sign * count * self.step for counts in steps for count in counts for sign in signs)
        return [value for value in values if self.low <= value <= self.high]

    def draw(self, pick: Pick) -> Value:
        """An edge, a value of any magnitude, or any value."""
        way = pick(10)
        if way < 4:
            return one_of(pick, self.first_edges if way < 2 else self.edges + self.also)
        if way < 8 and self.count > 16:
            sides = [end for end in (self.high, self.low) if end != self.simplest]
            reach = (one_of(pick, sides) - self.simplest) // self.step
            octave = 1 << pick(abs(reach).bit_length())
            steps = octave + pick(min(octave, abs(reach) - octave + 1))
            return self.simplest + (steps if reach > 0 else -steps) * self.step
        return self.low + pick(self.count) * self.step

    def below(self, limit: float) -> list[Value]:
        return [*self._rising[: bisect.bisect_right(self._rising, limit)]]

    def around(self, numbers: Iterable[float]) -> list[Value]:
        inside = (number for number in numbers if self.low <= number <= self.high)
        steps = (step for number in inside for step in (int(number // self.step), -int(-number // self.step)))
        return [step * self.step for step in dict.fromkeys(steps)]

    def nearest(self, number: int) -> int:
        """The number if it is allowed, or else the next value of the range on the side of zero."""
        whole = abs(number) // self.step * self.step
        return number if number in self.also else min(max(whole if number > 0 else -whole, self.low), self.high)

    def rank(self, value: Value) -> int:
        return -int(-abs(number_of(value) - self.simplest) // self.step)


class Real:
    """A range of real numbers. Drawn values have three digits or so, so that they read well in a report."""

    def __init__(self, span: RangeParam) -> None:
        self.low, self.high = float(span.min), float(span.max)
        self.count = 1 if self.low == self.high else math.inf
        self.simplest = min(max(0.0, self.low), self.high)
        self.also: list[Value] = [*distinct(span.also)]
        self.ends: list[Value] = [*distinct((self.low, self.high))]
        self.edges: list[Value] = distinct([*self.ends, *self.around((0.0, 1.0, -1.0, 0.5))])
        self.first_edges = self.edges

    def draw(self, pick: Pick) -> Value:
        """An edge, a value of any magnitude (mostly, where the range spans decades), or any value."""
        way = pick(10)
        if way < 2 or self.low == self.high:
            return one_of(pick, self.edges + self.also)
        far = max(self.low, self.high, key=abs)
        spans_decades = abs(far) >= 100 * abs(self.simplest)
        if spans_decades and way < (9 if self.simplest else 4):
            top = Decimal(repr(far)).adjusted()
            bottom = Decimal(repr(self.simplest)).adjusted() if self.simplest else top - 5
            digits = one_of(pick, (100, 125, 160, 200, 250, 315, 400, 500, 630, 800)) + pick(25)
            sign = one_of(pick, "+-") if self.low < 0 < self.high else "-" if far < 0 else "+"
            value = float(f"{sign}{digits}e{bottom + pick(top - bottom + 1) - 2}")
            if not self.low <= value <= self.high:
                value = float(f"{value / 10:.3g}")
        else:
            share = pick(1001) / 1000
            places = 3 - Decimal(repr(self.high - self.low)).adjusted()
            value = round(self.low * (1 - share) + self.high * share, places)
        return min(max(value, self.low), self.high)

    def below(self, limit: float) -> list[Value]:
        return [*sorted(number_of(value) for value in self.around((self.low, min(limit, self.high))))]

    def around(self, numbers: Iterable[float]) -> list[Value]:
        return [float(number) for number in numbers if self.low <= number <= self.high]

    def moved(self, value: float, share: float) -> float:
        """The value, or else a point on its way to the simplest (a share of -1) or to the end beyond it (1)."""
        beyond = self.low if value < self.simplest or self.high == self.simplest else self.high
        point = value * (1 - abs(share)) + (beyond if share > 0 else self.simplest) * abs(share)
        return min(max(point, self.low), self.high) if share else value

    def rank(self, value: Value) -> int:
        return 0 if value == self.simplest else len(Decimal(repr(number_of(value))).normalize().as_tuple().digits)


Domain = Listed | Whole | Real


def domain_of(param: Choices | RangeParam) -> Domain:
    if isinstance(param, Choices):
        return Listed(param.values)
    return Whole(param) if isinstance(param.min, int) and isinstance(param.max, int) else Real(param)


def number_of(value: Value) -> float:
    return value if isinstance(value, int | float) else 0
