"""Guesses, from real calls, which sizes belong together and how each may vary."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from kerncheck.api.seen import SeenTensor

Point = Mapping[str, int]  # a value for each param
Series = tuple[int, ...]  # a value for each call

_RATIOS = (2, 3, 4, 8)  # as between packed, gated or grouped dimensions
_MOST_STEPS = 8


class Sizes:
    """Sizes that are equal in every call are one param. A size of 0 or 1 stays as it is."""

    def __init__(self, shapes: Mapping[str, Sequence[Sequence[int]]], name_for: Callable[[str, int], str]) -> None:
        """`shapes` has each tensor's in every call. `name_for` names a size after a tensor and an axis."""
        names: dict[Series, str] = {}
        self.axes: dict[str, list[int | str]] = {}  # by tensor
        for tensor, each in shapes.items():
            self.axes[tensor] = []
            for axis, series in enumerate(zip(*each, strict=True)):
                if set(series) not in ({0}, {1}) and series not in names:
                    names[series] = name_for(tensor, axis)
                self.axes[tensor].append(names.get(series, series[0]))
        self.seen = {name: series for series, name in names.items()}
        self.fixed: set[str] = set()
        self.least = dict.fromkeys(self.seen, 1)
        self.step = dict.fromkeys(self.seen, 1)
        self.products: dict[str, tuple[int | str, ...]] = {}  # the sizes that follow from others, with their factors

    @property
    def params(self) -> list[str]:
        return [name for name in self.seen if name not in self.products]

    @property
    def free(self) -> list[str]:
        return [name for name in self.params if name not in self.fixed]

    def point(self, call: int) -> dict[str, int]:
        return {name: self.seen[name][call] for name in self.params}

    def value(self, factors: Iterable[int | str], point: Point) -> int:
        return math.prod(
            each if isinstance(each, int) else point[each] if each in point else self.value(self.products[each], point)
            for each in factors
        )

    def shape(self, tensor: str, point: Point) -> tuple[int, ...]:
        return tuple(self.value([size], point) for size in self.axes[tensor])

    def named(self, tensor: str) -> list[str]:
        return [size for size in self.axes[tensor] if isinstance(size, str)]

    def factors_of(self, numbers: Series) -> tuple[str, ...] | None:
        """The size, or the run of one tensor's sizes, that an integer argument counts in every call."""
        for length in range(1, max(map(len, self.axes.values()), default=0) + 1):
            for sizes in map(self.named, self.axes):
                for start in range(len(sizes) - length + 1):
                    if self._series(run := tuple(sizes[start : start + length])) == numbers:
                        return run
        return None

    def fix(self, names: Iterable[str]) -> None:
        for name in names:
            self.fixed.add(name)
            self.fix(each for each in self.products.get(name, ()) if isinstance(each, str))

    def hold(self, tensor: str, seen: SeenTensor, total: int | None) -> None:
        """The tensor keeps its data from the first call. If that may count or index elements, they must still exist."""
        self.fix(self.named(tensor))
        if not seen.is_integer or seen.dtype.size < 4:
            return
        top, first = int(max(seen.high, -seen.low if seen.low > -100 else 0)), self.point(0)
        self.fix(name for name, size in first.items() if size in (top, total))
        larger = [name for name, size in first.items() if size > top]
        for name, size in first.items():
            self.least[name] = max(self.least[name], top + 1 if name in larger else 1 if larger else size)

    def relate(self) -> None:
        """With nothing to ask, keeps what may be a rule between sizes that no one tensor has together."""
        together = [set(self.named(tensor)) for tensor in self.axes]
        for name in sorted(self.seen, key=self.seen.__getitem__):
            apart = [each for each in self.params if each != name and not any({name, each} <= its for its in together)]
            ways: list[tuple[int | str, ...]] = [*itertools.combinations(apart, 2), *itertools.product(_RATIOS, apart)]
            if way := next((each for each in ways if self._series(each) == self.seen[name]), None):
                self.products[name] = way
                if name in self.fixed or self.least[name] > 1:
                    self.fix([name])
            elif near := [each for each in apart if self._is_near(name, each)]:
                self.fix([name, *near])

    def probe(self, accepts: Callable[[Point], bool], call: int = 0) -> None:
        """Fixes each size that cannot change alone, and finds the multiples to which the others keep."""
        point = self.point(call)
        for name in self.free:
            common = math.gcd(*self.seen[name])
            steps = [step for step in range(1, min(common, 1024) + 1) if common % step == 0][:_MOST_STEPS]
            if step := next((each for each in steps if accepts({**point, name: point[name] + each})), None):
                self.step[name] = step
            else:
                self.fixed.add(name)

    def range(self, name: str, most: int = 0) -> dict[str, int]:
        """It reaches twice as far as the calls did, or to `most`."""
        step = self.step[name]
        ends = {"min": -(-self.least[name] // step) * step, "max": max(2 * max(self.seen[name]), most // step * step)}
        return ends | ({"multiple_of": step} if step > 1 else {})

    def _series(self, factors: Sequence[int | str]) -> Series:
        calls = range(len(next(iter(self.seen.values()))))
        return tuple(self.value(factors, self.point(call)) for call in calls)

    def _is_near(self, name: str, other: str) -> bool:
        """As an array of offsets is to its count, or a scale for each group of 16 or more to its tensor."""
        pairs = list(zip(self.seen[name], self.seen[other], strict=True))
        groups = (16, 32, 64, 128)
        return all(a == b + 1 for a, b in pairs) or any(all(-(-a // n) == b for a, b in pairs) for n in groups)


def spelled_product(factors: Iterable[int | str]) -> str:
    return " * ".join(map(str, factors))
