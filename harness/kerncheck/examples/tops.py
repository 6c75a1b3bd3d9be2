"""The upper end of each range, with the other sizes at their least, or the nearest to it that fits."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kerncheck.case.expressions import Value
from kerncheck.case.model import Case
from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Listed, Whole, number_of
from kerncheck.examples.example import Example
from kerncheck.examples.sampler import sample
from kerncheck.examples.sizes import Params, is_hollow
from kerncheck.examples.space import sides
from kerncheck.examples.strategies import themed


class Tops:
    """`ends` has the upper end of each range, by name. An example past `ordinary` elements is oversize."""

    def __init__(self, case: Case, seed: int, budget: Budget) -> None:
        self._case, self._seed = case, seed
        self._space = space = sides(case)[0]
        self._least: Params = space.refilled(space.smallest())
        self._is_always_hollow = is_hollow(case, self._least)
        self.ends = {name: dom.high for name, dom in space.domains.items() if not isinstance(dom, Listed)}
        self.ordinary = max(budget.elements, space.size(self._least))
        self.most = max(budget.reach, self.ordinary)

    def example(self, name: str, cap: float | None = None) -> Example:
        """The plain example with the range's highest value that `where` admits within `cap` elements, or `most`."""
        params = self.highest(name, self.most if cap is None else cap)
        return sample(themed(self._case, params, None, None), random.Random(f"top/{self._seed}/{name}"))

    def smaller(self, example: Example, factor: int) -> Example:
        """The example with one size cut by about `factor`: the one that comes nearest to cutting its elements so."""
        space, params = self._space, example.params
        cut = (
            space.repair({**params, name: value}, (), random.Random(0))
            for name in space.sizing
            for value in space.domains[name].around([number_of(params[name]) // factor])
        )
        wanted = space.size(params) / factor
        nearest = min(filter(None, cut), key=lambda each: abs(space.size(each) - wanted), default=self._least)
        return replace(example, params=nearest)

    def missing(self, examples: Iterable[Example]) -> Iterator[Example]:
        """One for each range whose top these examples lack, or have only beside other sizes that are larger."""
        tried = [example.params for example in examples if self._counts(example.params)]
        for name in self.ends:
            top = self.example(name)
            alike = self._space.sizing if name in self._space.sizing else [name]
            is_passed = any(number_of(top.params[name]) < number_of(each[name]) <= self.ends[name] for each in tried)
            if not is_passed and not any(all(each[size] == top.params[size] for size in alike) for each in tried):
                tried.append(top.params)
                yield top

    def reached(self, name: str, examples: Iterable[Example]) -> float:
        """The highest value within the range that the examples try, or minus infinity."""
        values = (number_of(example.params[name]) for example in examples if self._counts(example.params))
        return max((value for value in values if value <= self.ends[name]), default=-math.inf)

    def highest(self, name: str, cap: float = math.inf) -> Params:
        """It tries the end, then the edges below, then bisects: `where` may admit only powers of two, or no edge."""
        domain, best = self._space.domains[name], self._least
        if top := self._with(name, self.ends[name], cap) or self._found(name, self.ends[name], cap):
            return top
        if not isinstance(domain, Whole):
            return best
        high = domain.high
        for edge in (int(number_of(each)) for each in reversed(domain.below(domain.high - 1))):
            if edge <= number_of(best[name]):
                break
            if found := self._with(name, edge, cap):
                best = found
                break
        low = int(number_of(best[name]))
        while high - low > domain.step:
            probe = low + max(1, (high - low) // domain.step // 2) * domain.step
            near = self._with(name, probe, cap) or self._with(name, probe, cap, gives_way=True)
            if near and number_of(near[name]) > number_of(best[name]):
                best, low = near, max(probe, int(number_of(near[name])))
            elif near and near[name] == best[name] and self._space.size({**best, name: probe}) <= cap:
                low = probe  # nothing is admitted in between, and something may be further up
            else:
                high = probe
        return best

    def _with(self, name: str, value: Value, cap: float, gives_way: bool = False) -> Params | None:
        """Where `where` objects to the value, other params move, or with `gives_way` the value does."""
        pinned = set(self._least) - {name} if gives_way else {name}
        return self._fitting([self._space.repair({**self._least, name: value}, pinned, random.Random(0))], cap)

    def _found(self, name: str, value: Value, cap: float) -> Params | None:
        """As `_with`, by a slower search that starts from other choices too."""
        space = self._space
        starts = [{name: value}, *({name: value, other: self._least[other]} for other in space.sizing if other != name)]
        return self._fitting([space.find(start, restarts=8, lower=False) for start in starts], cap)

    def _fitting(self, sets: Iterable[Params | None], cap: float) -> Params | None:
        fitting = (each for each in sets if each and self._space.size(each) <= cap and self._counts(each))
        return min(fitting, key=self._space.size, default=None)

    def _counts(self, params: Params) -> bool:
        """An example that is rejected, or has an empty tensor, does not try its values."""
        return self._space.admits(params) and (self._is_always_hollow or not is_hollow(self._case, params))
