"""Makes an example that differs a little from a given one."""

import random
from collections.abc import Mapping, Sequence

from kerncheck.case.expressions import Value
from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Domain, Whole, number_of
from kerncheck.examples.drawing import MAX_SEED, T, layout_options, regime_options
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import Params
from kerncheck.examples.space import Space


def varied(start: Example, space: Space, budget: Budget, numbers: Sequence[int], rng: random.Random) -> Example:
    """The example with a new seed, and one or two changes of a param, a regime or a layout.

    Whole params are drawn towards `numbers`, and their multiples.
    """
    names = [name for name, domain in space.domains.items() if domain.count > 1]
    changed: dict[str, Value] = {}
    values, layout = dict(start.values), dict(start.layout)
    for _ in range(rng.choice((1, 1, 2))):
        way = rng.random()
        if way < 0.55 and names:
            name = rng.choice(names)
            changed[name] = _moved(start.params[name], space.domains[name], numbers, rng)
        elif way < 0.85:
            values |= _another(regime_options(space.case, start.params), values, rng)
        else:
            layout |= _another(layout_options(space.case, start.params), layout, rng)
    example = Example(start.params, rng.randint(0, MAX_SEED), values, layout)
    return with_params(example, changed, space, budget, rng) or example


def with_params(start: Example, changed: Params, space: Space, budget: Budget, rng: random.Random) -> Example | None:
    """The example with these params. The others give way to `where` and keep it cheap, or else this gives None."""
    cap = min(budget.elements, max(budget.typical, space.size(start.params)))
    params = space.repair(space.cut({**start.params, **changed}, changed, cap, rng), changed, rng)
    if params is None or space.size(params) > min(budget.elements, 4 * cap):
        return None
    values = _allowed(start.values, regime_options(space.case, params))
    return Example(params, start.seed, values, _allowed(start.layout, layout_options(space.case, params)))


def _moved(value: Value, domain: Domain, numbers: Sequence[int], rng: random.Random) -> Value:
    way = rng.randrange(4)
    if not isinstance(domain, Whole) or way == 0:
        return domain.draw(rng.randrange)
    present = int(number_of(value))
    if way == 1 or not numbers:
        return domain.nearest(rng.choice((present - domain.step, present + domain.step, present // 2, 2 * present)))
    one, other = rng.choice(numbers), rng.choice(numbers)
    if way == 2:  # a kernel may compare a count of vectors, where the param counts elements
        return domain.nearest(one * rng.choice((1, 1, 2, 4, 8)) + rng.choice((-1, 0, 0, 1)))
    return domain.nearest((present // one + rng.randrange(2)) * one + rng.choice((0, other % one)))


def _another(options: Mapping[str, Sequence[T]], present: Mapping[str, T], rng: random.Random) -> dict[str, T]:
    others = [{name: each} for name, its in options.items() for each in its if each != present.get(name)]
    return rng.choice(others) if others else {}


def _allowed(chosen: Mapping[str, T], options: Mapping[str, Sequence[T]]) -> dict[str, T]:
    return {name: chosen[name] if chosen.get(name) in its else its[0] for name, its in options.items()}
