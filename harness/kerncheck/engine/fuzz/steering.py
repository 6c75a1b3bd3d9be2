"""Steers by the kernels' branches: it varies the *pathfinders*, the examples at which a branch first went some way."""

import random
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations, product

from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Whole, number_of
from kerncheck.examples.drawing import MAX_SEED
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import Params
from kerncheck.examples.space import Space
from kerncheck.examples.varying import varied, with_params
from kerncheck.launch import Reach

_AIMED_IN_A_ROW = 2
_MOST_PAIRED = 4  # of the constants of one branch


class Steering:
    """A series of examples for one turn. `constants` decide the branches that have gone only one way so far."""

    def __init__(
        self, space: Space, budget: Budget, seed: int, pathfinders: Iterable[Example], constants: Sequence[int]
    ) -> None:
        self._space, self._budget, self._rng = space, budget, random.Random(f"steering/{seed}")
        self._pathfinders, self._constants = list(pathfinders), list(constants)
        self._aimed: deque[tuple[Example, Params]] = deque()
        self._has_aimed: set[frozenset[tuple[str, object]]] = set()
        self._count = 0

    def can_vary(self, example: Example) -> bool:
        """A listed example may lie outside the ranges, or be far larger than any that is drawn."""
        space, params = self._space, example.params
        is_in_range = all(
            params[name] in (*domain.also, *domain.around([number_of(params[name])]))
            for name, domain in space.domains.items()
        )
        return is_in_range and space.admits(params) and space.size(params) <= self._budget.elements

    def add(self, example: Example, reaches: Iterable[Reach]) -> None:
        """Takes a new pathfinder. Each constant that it left open is tried as each param that can have that value.

        Later, so are two of one branch's constants at once, since a compiler makes one branch of `a == 5 && b == 7`.
        """
        self._pathfinders.append(example)
        branches = sorted({tuple(each) for reach in reaches for each in reach.open_constants()})
        constants = sorted({number for each in branches for number in each})
        self._constants = sorted({*self._constants, *constants})
        fitting = {number: self._params_for(number) for number in constants}
        for number in constants:
            above = [name for name in self._params_for(number + 1) if isinstance(self._space.domains[name], Whole)]
            for name, value in (*((name, number) for name in fitting[number]), *((name, number + 1) for name in above)):
                if value != example.params[name] and self._is_new({name: value}):
                    self._aimed.append((example, {name: value}))
        for one, other in (pair for each in branches for pair in combinations(each[:_MOST_PAIRED], 2)):
            for first, second in product(fitting[one], fitting[other]):
                if first != second and self._is_new(params := {first: one, second: other}):
                    self._aimed.appendleft((example, params))

    def next_example(self) -> Example | None:
        """None while there is no pathfinder."""
        rng = self._rng
        self._count += 1
        while self._aimed and self._count % (_AIMED_IN_A_ROW + 1):
            start, params = self._aimed.pop()  # the newest lies deepest in the kernel
            if example := with_params(start, params, self._space, self._budget, rng):
                return replace(example, seed=rng.randint(0, MAX_SEED))
        if not self._pathfinders:
            return None
        # Those that were found late reach what is rare, and small ones are quick.
        late = (self._pathfinders[max(rng.choices(range(len(self._pathfinders)), k=2))] for _ in range(2))
        start = min(late, key=lambda each: max(self._space.size(each.params), self._budget.typical))
        return varied(start, self._space, self._budget, self._constants, rng)

    def _params_for(self, value: int) -> list[str]:
        """Those that can have it. `repr` tells 2 from 2.0."""
        return [
            name for name, domain in self._space.domains.items() if repr(value) in map(repr, domain.around([value]))
        ]

    def _is_new(self, params: Params) -> bool:
        """Whether no example has been aimed at these. From now on one has."""
        key = frozenset(params.items())
        is_new = key not in self._has_aimed
        self._has_aimed.add(key)
        return is_new
