"""Makes a failing example as small and plain as it can, in few runs and fewer failing ones.

A failing run may cost a new worker or a time limit, and a passing one is cheap. So each step tries its simplest
candidates first and stops at the first that fails, rather than descending from the original.
"""

import contextlib
import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from kerncheck.case.expressions import Value
from kerncheck.case.model import Case, Layout, Regime
from kerncheck.examples.domains import Listed, Real, Whole, number_of
from kerncheck.examples.example import Example
from kerncheck.examples.options import ANY_UPSTREAM, TensorOptions, options_of
from kerncheck.examples.sizes import Params, behind, declared
from kerncheck.examples.space import Space, divisors, key_of

_OTHER_SEEDS = 6
_ROOM = 4096  # a candidate may always have this many elements, and otherwise no more than the original


class Exhausted(Exception):
    """Raised by `still_fails` when it may run nothing more."""


def shrink(case: Case, example: Example, still_fails: Callable[[Example], bool]) -> Example:
    """The simplest failing example found. No candidate is run twice, nor the original again."""
    shrinker = _Shrinker(case, example, still_fails)
    with contextlib.suppress(Exhausted):
        shrinker.run()
    return shrinker.best


class _Shrinker:
    def __init__(self, case: Case, example: Example, still_fails: Callable[[Example], bool]) -> None:
        self.best = example
        self._still_fails = still_fails
        space = Space(case)
        self._space = space.under(condition for condition in space.conditions if condition.holds(example.params))
        self._options = options_of(case)
        self._seen = {_identity(example)}
        self._room = max(_ROOM, space.size(example.params))
        tensors = declared(case)
        given = [tensors.get(name) or tensors.get(name.removeprefix("grad_")) for name in example.data]
        used = [size for spec in given if spec for size in (*(spec.shape or ()), spec.dtype, spec.when) if size]
        used += [term for name, spec in case.inputs.items() if name in example.data for term in spec.index_terms]
        self._fixed = behind(case, (name for size in used for name in size.names))
        if any(spec is None or spec.shape is None for spec in given):  # its shape may follow from any size
            self._fixed.update(space.sizing)
        free = [name for name in space.domains if name not in self._fixed]
        self._wholes = [name for name in free if isinstance(space.domains[name], Whole)]
        self._others = [name for name in free if name not in self._wholes]

    def run(self) -> None:
        self._try_boldest()
        self._settle()
        if self._plain(self.best) != self.best:
            self._reseed()

    def _try_boldest(self) -> None:
        """Lowers all sizes at once, and then all but one, with and without the choices and the data."""
        wholes, others = self._wholes, self._others
        for kept in ([], *([name] for name in reversed(wholes) if len(wholes) > 1)):
            lowered = [name for name in wholes if name not in kept]
            bare, typed = self._lowest(lowered + others), self._lowest(lowered)
            if self._first([self._plain(bare), self._plain(typed), bare, typed]):
                return

    def _settle(self) -> None:
        """Simplifies one thing at a time, until nothing changes."""
        before = None
        while before != _identity(self.best):
            before = _identity(self.best)
            self._first([self._plain(self._lowest(self._others)), self._plain(self.best), self._lowest(self._others)])
            for name in self._wholes:
                self._first([self._lowest([name])])
            for name in sorted(self._wholes, key=lambda name: -self._space.domains[name].rank(self.best.params[name])):
                self._lower_size(name)
            for name in self._others:
                self._first(self._with({name: value}) for value in self._simpler(name))
            self._simplify_data()

    def _lower_size(self, name: str) -> None:
        """Tries a rising ladder of values, then bisects between the first that fails and the rung below."""
        domain = self._space.domains[name]
        assert isinstance(domain, Whole)
        start = int(number_of(self.best.params[name]))
        sign = 1 if start >= domain.simplest else -1
        floor, top = abs(domain.simplest), abs(start)
        # A power of two, one more, and the present value's low bits: the last keeps what remainders there are.
        marks = [floor + step * domain.step for step in range(4)]
        for power in (1 << bits for bits in range(top.bit_length())):
            marks += [power, power + 1, power + top % power]
        marks += divisors(top)[-2::-1][:3] + [factor for factor in divisors(top) if factor % 2][:4]
        values = [*domain.around(sign * mark for mark in marks), *domain.ends, *domain.also]
        rungs = sorted(rung for value in values if (rung := sign * int(number_of(value))) >= 0)
        passed = floor - domain.step
        for rung in (rung for rung in rungs if rung < top):
            if self._first([self._with({name: sign * rung})]):
                break
            passed = rung
        # A failure that is no threshold mostly passes one step down, and then there is nothing to bisect.
        failed = abs(int(number_of(self.best.params[name])))
        if not domain.low <= sign * failed <= domain.high:
            return
        steps_down = ((failed - (1 << bits)) // domain.step * domain.step for bits in range(failed.bit_length()))
        probe = first = next((down for down in steps_down if self._with({name: sign * down}) != self.best), passed)
        while max(passed, floor - 1) < probe < failed:
            if self._first([self._with({name: sign * probe})]):
                failed = min(probe, abs(int(number_of(self.best.params[name]))))
            elif probe == first:
                return
            else:
                passed = probe
            probe = (passed + failed) // 2 // domain.step * domain.step

    def _simpler(self, name: str) -> list[Value]:
        domain, present = self._space.domains[name], self.best.params[name]
        if isinstance(domain, Listed):
            return domain.edges[: domain.rank(present)]
        assert isinstance(domain, Real)
        rounded = [float(f"{number_of(present):.{digits}g}") for digits in (1, 2)]
        return [domain.simplest, *domain.around((1.0, *rounded))]

    def _simplify_data(self) -> None:
        """Makes regimes and layouts plain, all at once and then tensor by tensor, and lowers the seed."""
        self._first([replace(self.best, values=self._plain(self.best).values)])
        self._first([replace(self.best, layout=self._plain(self.best).layout)])
        plain = self._plain(self.best)
        for name, regime in plain.values.items():
            self._first([replace(self.best, values={**self.best.values, name: regime})])
        for name, layout in plain.layout.items():
            self._first([replace(self.best, layout={**self.best.layout, name: layout})])
        self._first(replace(self.best, seed=seed) for seed in range(3))

    def _reseed(self) -> None:
        """A failure that depends on the values may need other values to show in a smaller tensor."""
        unusual = [name for name, regime in self.best.values.items() if regime is not self._allowed(name).regimes[0]]
        larger = {name: Regime.LARGE for name in unusual if Regime.LARGE in self._allowed(name).regimes}
        seeds = range(_OTHER_SEEDS)
        lowest = self._lowest(self._wholes)
        candidates = [replace(lowest, seed=seed) for seed in seeds]
        candidates += [replace(lowest, seed=seed, values={**lowest.values, **larger}) for seed in seeds[:2]]
        for name in self._wholes:
            present = int(number_of(self.best.params[name]))
            smaller = self._space.domains[name].around([1, 2, present // 8, present // 2])
            candidates += [replace(self._with({name: value}), seed=seed) for value in smaller for seed in seeds[:3]]
        if self._first(candidates):
            self._settle()
            self._reseed()

    def _allowed(self, name: str) -> TensorOptions:
        options = self._options.get(name) or self._options.get(ANY_UPSTREAM) or TensorOptions((), ())
        return TensorOptions(options.regimes or (Regime.NORMAL,), options.layouts or (Layout.CONTIGUOUS,))

    def _plain(self, example: Example) -> Example:
        values = {name: self._allowed(name).regimes[0] for name in example.values}
        layout = {name: self._allowed(name).layouts[0] for name in example.layout}
        return replace(example, seed=0, values=values, layout=layout)

    def _lowest(self, names: Sequence[str]) -> Example:
        return self._with({name: self._space.domains[name].simplest for name in names})

    def _with(self, changes: Params) -> Example:
        """The best example with these params changed. If that breaks `where`, it adjusts the others, or else these."""
        params, rng = {**self.best.params, **changes}, random.Random(0)
        unchanged = [name for name in params if name not in changes]
        for pinned in (self._fixed.union(changes), self._fixed.union(unchanged), self._fixed):
            if (found := self._space.repair(params, pinned, rng)) is not None:
                candidate = replace(self.best, params=found)
                if self._complexity(candidate) < self._complexity(self.best):
                    return candidate
        return self.best

    def _first(self, candidates: Iterable[Example]) -> bool:
        """Takes the first candidate that is simpler than the best and still fails."""
        for candidate in candidates:
            if self._complexity(candidate) >= self._complexity(self.best) or _identity(candidate) in self._seen:
                continue
            self._seen.add(_identity(candidate))
            if self._space.size(candidate.params) <= self._room and self._still_fails(candidate):
                self.best = candidate
                return True
        return False

    def _complexity(self, example: Example) -> tuple[int, ...]:
        """Sizes count most, then the other params, regimes, layouts and the seed."""
        ranks = {name: domain.rank(example.params[name]) for name, domain in self._space.domains.items()}
        plain = self._plain(example)
        return (
            math.prod(ranks[name] + 1 for name in self._wholes),
            sum(ranks[name] for name in self._others),
            len(example.values.items() - plain.values.items()),
            len(example.layout.items() - plain.layout.items()),
            example.seed,
        )


def _identity(example: Example) -> tuple[str, int, str, str]:
    return key_of(example.params), example.seed, key_of(example.values), key_of(example.layout)
