"""The largest examples: the top of each range, and the few that overflow a 32-bit offset or a grid."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from kerncheck.case.expressions import Value
from kerncheck.case.model import Case
from kerncheck.dtypes import DType
from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Domain, Listed, Whole, distinct, number_of
from kerncheck.examples.drawing import draw_example, picker
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import Params, declared, is_hollow, outermost_first, shapes
from kerncheck.examples.space import Space, sides

_MOST_TENSORS, _MOST_COUNTS = 3, 2  # that get an example of their own
_MOST_COMBINATIONS = 8  # of dtypes that are tried, the narrowest first
_ROWS_IN_A_PIECE = 64
_BEYOND = 128  # a tensor passes the offset by one part in so many


def huge_examples(case: Case, seed: int, budget: Budget) -> list[Example]:
    """Examples with a size past 65,535, or a tensor past the signed or the unsigned offset, as the ranges allow."""
    if not case.draw:
        return []
    planner, offset = _HugeSets(case, budget), budget.huge.offset
    signed = list(itertools.islice(planner.past(offset), _MOST_TENSORS))
    unsigned = list(itertools.islice(planner.past(2 * offset), 1))
    counts = list(itertools.islice(planner.long_counts([*signed, *unsigned]), _MOST_COUNTS))
    pick = picker(random.Random(f"huge/{seed}"))
    return [draw_example(pick, case, params) for params in distinct([*counts, *signed, *unsigned])]


class _HugeSets:
    def __init__(self, case: Case, budget: Budget) -> None:
        self._case, self._budget = case, budget
        self._space: Space = sides(case)[0]
        self._rng = random.Random(0)
        combinations = list(self._space.combinations(self._space.dtypes))
        combinations.sort(key=lambda each: sum(value.size for value in each.values() if isinstance(value, DType)))
        found = (self._space.find(combination, restarts=12) for combination in combinations[:_MOST_COMBINATIONS])
        self._smallest = [self._filled(params) for params in found if params is not None]

    def past(self, offset: int) -> Iterator[Params]:
        """For each tensor that can have more elements than `offset`, and does not in an earlier set."""
        earlier: list[Params] = []
        tensors = declared(self._case)
        for name in sorted(tensors, key=lambda name: len(tensors[name].shape or ()))[::-1]:
            if all(self._count(name, params) <= offset for params in earlier):
                grown = (self._grown(name, params, offset) for params in self._smallest)
                if (found := next(filter(None, grown), None)) is not None:
                    earlier.append(found)
                    yield found

    def long_counts(self, others: list[Params]) -> Iterator[Params]:
        """For each range that passes 65,535 only in examples that the budget leaves out."""
        space, count = self._space, self._budget.huge.count
        for name in space.sizing:
            domain = space.domains[name]
            if not isinstance(domain, Whole) or not domain.low < count <= domain.high:
                continue
            if any(number_of(value) >= count for value in (*domain.also, *(params[name] for params in others))):
                continue
            raised = (self._with(params, name, _at_least(domain, count + 1)) for params in self._smallest)
            found = next((params for params in raised if params and number_of(params[name]) >= count), None)
            if found is not None and space.size(found) > self._budget.elements:
                yield found

    def _filled(self, params: dict[str, Value]) -> Params:
        for name in self._space.sizing:
            params = self._with(params, name, self._space.filled(name, params[name])) or params
        return params

    def _grown(self, tensor: str, smallest: Params, offset: int) -> Params | None:
        """Takes the tensor as far as it goes, then back to just past the offset, with rows of a handy length."""
        case, domains = self._case, self._space.domains
        names = [name for name in outermost_first(case, declared(case)[tensor]) if _sizes(domains[name])]
        names.sort(key=lambda name: name != case.batch)
        params = self._largest(tensor, names, smallest)
        if self._count(tensor, params) <= offset:
            return None
        row = self._budget.huge.piece // _ROWS_IN_A_PIECE

        def passes(each: Params) -> bool:
            return self._last_row(tensor, each) >= offset + offset // _BEYOND

        def has_long_rows(each: Params) -> bool:
            return passes(each) and self._count(tensor, each) >= row * number_of(each[names[0]])

        for name in names[1:]:
            params = self._lowered(params, name, has_long_rows)
        for name in names:
            params = self._lowered(params, name, passes)
        return params

    def _largest(self, tensor: str, names: list[str], smallest: Params) -> Params:
        """`where` may stop a param short of its top, or tie it to others, which then go up with it."""
        params = smallest
        for name in reversed(names):
            top = _sizes(self._space.domains[name])[-1]
            options = [self._with(params, name, top), self._with(params, name, top, alone=True), params]
            params = max(filter(None, options), key=lambda each: self._count(tensor, each))
        return params

    def _lowered(self, params: Params, name: str, is_enough: Callable[[Params], bool]) -> Params:
        domain = self._space.domains[name]
        low, high = 1, int(number_of(params[name]))
        while low < high:
            middle = (low + high) // 2
            value = _at_least(domain, middle)
            options = filter(None, (self._with(params, name, value, alone=True), self._with(params, name, value)))
            moved = (each for each in options if each[name] == value or number_of(each[name]) < high)
            enough = list(filter(is_enough, moved))
            params = min([params, *enough], key=self._space.size)
            low, high = (low, middle) if enough else (middle + 1, high)
        return params

    def _with(self, params: Params, name: str, value: Value, alone: bool = False) -> dict[str, Value] | None:
        """Sets one param. If that breaks `where`, it adjusts the other sizes, or with `alone` this one."""
        space = self._space
        pinned = set(params) - {name} if alone else {name, *space.dtypes}
        return space.repair({**params, name: value}, pinned, self._rng)

    def _count(self, tensor: str, params: Params) -> int:
        return math.prod(shapes(self._case, params).get(tensor) or (0,))

    def _last_row(self, tensor: str, params: Params) -> int:
        """The offset of the last row: the product of its index and its stride must overflow, not only a later sum."""
        shape = shapes(self._case, params).get(tensor) or (0,)
        return math.prod(shape) - math.prod(shape) // next((extent for extent in shape if extent > 1), 1)


def _sizes(domain: Domain) -> list[int]:
    """The whole numbers that are listed or that end the range, rising."""
    values = [*domain.ends, *domain.also] if isinstance(domain, Whole) else domain.edges
    return sorted(value for value in values if type(value) is int)


def _at_least(domain: Domain, number: int) -> int:
    """The least value from `number` up, or else the greatest."""
    near = domain.around([number]) if isinstance(domain, Whole) else ()
    values = sorted([*_sizes(domain), *(int(number_of(value)) for value in near)])
    return next((value for value in values if value >= number), values[-1])


class Tops:
    """Examples at the ranges' upper `ends`, which are by name. An example past `ordinary` elements is oversize."""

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
        return draw_example(picker(random.Random(f"top/{self._seed}/{name}")), self._case, params)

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
        """The set with the range's highest value: its end, or an edge below, or else a value found by bisection."""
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
            near = self._with(name, probe, cap) or self._with(name, probe, cap, alone=True)
            if near and number_of(near[name]) > number_of(best[name]):
                best, low = near, max(probe, int(number_of(near[name])))
            elif near and near[name] == best[name] and self._space.size({**best, name: probe}) <= cap:
                low = probe  # nothing is admitted in between, and something may be further up
            else:
                high = probe
        return best

    def _with(self, name: str, value: Value, cap: float, alone: bool = False) -> Params | None:
        """Sets one param of the least set. If that breaks `where`, it adjusts the others, or with `alone` this one."""
        pinned = set(self._least) - {name} if alone else {name}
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
        """Whether the set tries its values. One that is rejected, or has an empty tensor, does not."""
        return self._space.admits(params) and (self._is_always_hollow or not is_hollow(self._case, params))
