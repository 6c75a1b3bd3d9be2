"""The order in which a case's examples are drawn: small ones first, then what must be tried between the edges."""

import itertools
import random
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kerncheck.case.expressions import Value
from kerncheck.case.model import Case, Layout, Regime
from kerncheck.errors import CaseError
from kerncheck.examples import drawing
from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Listed, Whole, distinct, number_of
from kerncheck.examples.drawing import Aim, Theme, draw_example, draw_params, picker, themes_for, weighted
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import Params, is_hollow
from kerncheck.examples.space import key_of, sides

T = TypeVar("T", bound=Hashable)

OPENING = 10  # examples that are kept small, and so are much the same in every schedule

_LARGE_EVERY = 12  # one example in so many may fill the budget, and one lies between that and the typical size
_REJECTED_EVERY = 10
_OWED_IN_A_ROW = 3
_CANDIDATES = 3  # of which a telling example is the largest


class _Coverage:
    """Counts how often options were drawn beside features, such as a choice, a regime or the kind of a width."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.seen: Counter[tuple[Hashable, Hashable]] = Counter()

    def rarest(self, weights: Mapping[T, float], context: Sequence[Hashable] = ()) -> T:
        """The option seen least for its weight, alone and beside each feature of `context`."""

        def use(option: T) -> float:
            counts = [self.seen[option, feature] for feature in (None, *context)]
            return (sum(counts) + self._rng.random()) / weights[option] - 2 * counts.count(0)

        return min(weights, key=use)

    def note(self, option: Hashable, context: Iterable[Hashable] = ()) -> None:
        self.seen.update((option, feature) for feature in (None, *context))

    def take(self, weights: Mapping[T, float], context: Sequence[Hashable] = ()) -> T:
        option = self.rarest(weights, context)
        self.note(option, context)
        return option


def width_kind(value: int) -> str:
    """The class of a size, as vector and warp code sees it."""
    if value <= 1:
        return str(value)
    return "odd" if value % 2 else "warps" if value % 32 == 0 else "even"


class Schedule:
    """An endless, deterministic series of examples. `owed` holds the values that must be tried and have not been."""

    def __init__(self, case: Case, seed: int, budget: Budget) -> None:
        self._case, self._budget = case, budget
        self._rng = random.Random(f"drawn/{seed}")
        self._pick = picker(self._rng)
        self._draw = partial(draw_params, self._pick)
        self._space, self._rejected = sides(case)
        self._coverage = _Coverage(self._rng)
        self._tried: set[str] = set()
        self._count = 0
        smallest = self._space.smallest()
        self._filled = self._space.refilled(smallest)
        self._raised = {n: v for n, v in self._filled.items() if smallest[n] == 0 and v != 0}
        self._first = distinct([smallest, self._filled])
        self.least = self._space.size(self._filled)
        if self.least > budget.limit:
            cause = f"the smallest example has {self.least:,} elements, over this back end's limit of {budget.limit:,}"
            raise CaseError(cause, case.locate("inputs"))
        self._combinations = list(self._space.combinations(self._space.dtypes)) or [{}]
        self.owed = deque(self._required())
        self.others = 0  # examples drawn for another reason than that they were owed
        self._wide = 0  # how many of those are past the typical size
        self._edges = deque(self._edge_series())

    def __next__(self) -> Example:
        params: Params | None = self._first[self._count] if self._count < len(self._first) else None
        if self._count >= OPENING and self._count % (_OWED_IN_A_ROW + 1):
            params = self._next_owed()
        if params is None:
            params = self._next_other()
            self.others += 1
            self._wide += self._space.size(params) > max(self._budget.typical, 4 * self.least)
        self._tried.add(key_of(params))
        if self._space.admits(params) and not is_hollow(self._case, params):
            self._note(params)
        example = self._example_with(params, is_plain=self._count < len(self._first))
        self._count += 1
        return example

    def telling(self, like: Example) -> Example | None:
        """A cheap example that is large enough to show most faults, in the dtypes of `like`."""
        space = self._space
        pinned = {name: like.params[name] for name in space.dtypes}
        cap = max(self._budget.typical // 4, self.least)
        aim = replace(self._aim(pinned), cap=cap, ceiling=cap)
        drawn = [params for _ in range(_CANDIDATES) if (params := self._draw(space, aim)) is not None]
        if not drawn:
            return None
        params = max(drawn, key=space.size)
        if not is_hollow(self._case, params):
            self._note(params)
        return self._example_with(params, is_plain=True)

    def _note(self, params: Params) -> None:
        """Counts the params as tried. That is not done for a set that is rejected or has an empty tensor."""
        self.owed = deque(must for must in self.owed if any(repr(params[n]) != repr(v) for n, v in must.items()))
        kinds, dtypes = self._kinds(params), self._dtypes(params)
        self._coverage.note(dtypes, kinds)
        for name, value in params.items():
            self._coverage.note((name, repr(value)), [*kinds, dtypes])

    def _required(self) -> Iterator[Params]:
        """Each choice, and each `also` value with each combination of dtypes: every value once before any twice."""
        space = self._space
        yield from filter(None, self._combinations)
        also = [(name, value) for name, domain in space.domains.items() for value in domain.also]
        for turn in range(len(self._combinations)):
            for index, (name, value) in enumerate(also):
                yield {**self._combinations[(index + turn) % len(self._combinations)], name: value}
            if not turn:
                yield from ({name: value} for name, domain in space.choices.items() for value in domain.edges)

    def _edge_series(self) -> Iterator[Params]:
        """The ranges take turns. Each gives its first edges, and then the others in random order."""
        series = []
        for name, domain in self._space.domains.items():
            if not isinstance(domain, Listed) and domain.count > 1:
                later = sorted(domain.edges[len(domain.first_edges) :], key=lambda _: self._rng.random())
                series.append([{name: value} for value in (*domain.first_edges, *later)])
        return (edge for turn in itertools.zip_longest(*series) for edge in turn if edge is not None)

    def _next_owed(self) -> Params | None:
        while self.owed:
            must = self.owed.popleft()
            for space in filter(None, (self._space, self._rejected)):
                params = self._draw(space, self._aim(must))
                if params is None:
                    params = space.find({**self._raised, **must}, restarts=2) or space.find(must, restarts=12)
                if params is not None and space.size(params) <= self._budget.elements:
                    return params
                if params is not None and space.size(params) <= self._budget.limit and self._is_new(must):
                    return params
        return None

    def _is_new(self, must: Params) -> bool:
        """Whether it has a value that no example has had. Only that is worth passing the budget for."""
        return not all(self._coverage.seen[(name, repr(value)), None] for name, value in must.items())

    def _next_other(self) -> Params:
        params: Params | None
        if self._rejected is not None and self._count % _REJECTED_EVERY == _REJECTED_EVERY - 2:
            return self._draw(self._rejected, self._aim({})) or self._within_budget(self._rejected.find({}))
        if self._count >= OPENING and self.others % _LARGE_EVERY == 0:
            aim = replace(self._aim({}), cap=self._budget.elements, large=True)
            if (params := self._draw(self._space, aim)) is not None and key_of(params) not in self._tried:
                return params
        if self.least > self._budget.elements:
            return self._within_budget(self._space.find({**self._aim({}).wanted, **self._raised}, restarts=2))
        if self.others % 5 != 4 and (params := self._next_edge()) is not None:
            return params
        for _ in range(4):
            if (params := self._draw(self._space, self._aim({}))) is not None and key_of(params) not in self._tried:
                return params
        if params is None:  # the space is tight
            params = self._space.find(self._aim({}).wanted, restarts=2)
        return self._within_budget(params)

    def _next_edge(self) -> Params | None:
        """Edges that make a large example wait through the opening, and while over a third of examples are large."""
        room = self._cap() if self._count < OPENING else self._budget.typical
        may_be_wide = self._count >= OPENING and 3 * self._wide <= self.others
        waiting = []
        params = None
        while self._edges and params is None:
            edge = self._space.snapped(self._edges.popleft(), self._rng)
            floor = self._space.size({**self._filled, **edge})
            if floor > max(room, 4 * self.least) and not may_be_wide:
                waiting.append(edge)
            elif self._is_new(edge):
                params = self._draw(self._space, self._aim(edge))
        self._edges.extendleft(reversed(waiting))
        return params

    def _within_budget(self, params: Params | None) -> Params:
        fits = params is not None and self._space.size(params) <= max(self._budget.elements, self.least)
        return params if params is not None and fits else self._filled

    def _cap(self) -> int:
        typical, most = min(self._budget.typical, self._budget.elements), self._budget.elements
        if self._count < OPENING:
            return min(typical, max(4096, typical // 16))
        if self._count % (_LARGE_EVERY + 1) == 0:
            return min(most, typical << self._rng.randint(1, max(1, (most // max(typical, 1)).bit_length() - 1)))
        return typical

    def _aim(self, pinned: Params) -> Aim:
        """Adds the rarest choices to the pinned values. Beside a large value, the other params keep a little room."""
        space = self._space
        context = self._kinds(pinned)
        wanted: dict[str, Value] = {}
        if not any(name in pinned for name in space.dtypes):
            named = {key_of(combination): combination for combination in self._combinations}
            wanted |= named[self._coverage.rarest(dict.fromkeys(named, 1.0), context)]
        context.append(self._dtypes({**wanted, **pinned}))
        for name, domain in space.choices.items():
            if name not in space.dtypes and name not in pinned:
                options = {(name, repr(value)): value for value in domain.edges}
                wanted[name] = options[self._coverage.rarest(dict.fromkeys(options, 1.0), context)]
        cap = self._cap()
        large = cap > self._budget.typical
        if (floor := space.size({**self._filled, **pinned})) > cap:
            cap = floor * self._rng.choice((1, 2, 2, 3))
        return Aim(min(cap, self._budget.elements), self._budget.elements, pinned, wanted, large)

    def _dtypes(self, params: Params) -> str:
        return key_of({name: params[name] for name in self._space.dtypes if name in params})

    def _kinds(self, params: Params) -> list[Hashable]:
        wholes = [name for name in params if isinstance(self._space.domains[name], Whole)]
        return [(name, "is", width_kind(int(number_of(params[name])))) for name in wholes]

    def _example_with(self, params: Params, is_plain: bool) -> Example:
        """Gives the params the regime and the layout that have been seen least beside their dtypes and sizes."""
        case, coverage, dtypes = self._case, self._coverage, self._dtypes(params)
        kinds = self._kinds(params)
        size = self._space.size(params)
        if is_plain or not size:
            return draw_example(self._pick, case, params)

        scale = "few" if size < 64 else "many" if size > self._budget.typical // 4 else "some"
        context: list[Hashable] = [dtypes, scale, *kinds[-2:]]
        regimes, layouts = drawing.regime_options(case, params), drawing.layout_options(case, params)
        regime_theme: Theme[Regime] | None = None
        layout_theme: Theme[Layout] | None = None
        if open_regimes := weighted(regimes):
            regime = coverage.take(open_regimes, context)
            regime_theme = coverage.take(themes_for(regime, regimes), [dtypes])
            context = [regime, dtypes, *kinds[-1:]]
        unusual = weighted(layouts)
        if unusual and coverage.take({"plain": 1.0, "laid out": 1.0}, context) == "laid out":
            layout = coverage.take(unusual, context)
            layout_theme = coverage.take(themes_for(layout, layouts))
        return draw_example(self._pick, case, params, regime_theme, layout_theme)
