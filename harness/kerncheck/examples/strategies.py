"""Hypothesis strategies for a case's examples: any example, and those near a given one."""

import random
from collections.abc import Mapping, Sequence
from typing import TypeVar

from hypothesis import strategies as st

from kerncheck.case.expressions import Value
from kerncheck.case.model import Layout, Regime
from kerncheck.examples import drawing
from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Domain, Listed, Pick, Whole, number_of, one_of
from kerncheck.examples.drawing import MAX_SEED, Aim, Theme, layout_options, regime_options
from kerncheck.examples.example import Example
from kerncheck.examples.options import options_of
from kerncheck.examples.sizes import Params
from kerncheck.examples.space import Space

T = TypeVar("T")
Plain = TypeVar("Plain", Regime, Layout)

_REAL_STEPS = 4096


def examples_in(spaces: Sequence[Space], budget: Budget) -> st.SearchStrategy[Example]:
    """Examples within the budget, from the first space and one time in ten from the last.

    The choices that reach edges and fit sizes together are no good for shrinking: a smaller one need not give a
    smaller example. So they only propose an example, whose every value is then drawn as an integer of its own, from
    a range that holds nothing else. The first choice, at zero, opens those ranges. Hypothesis can therefore lower it
    and keep the example, and then lower each value directly.
    """
    options = options_of(spaces[0].case)
    smallest = {space: space.smallest() for space in spaces}

    @st.composite
    def example(draw: st.DrawFn) -> Example:
        is_open = not draw(st.integers(0, 7))
        space = spaces[-1] if _picker(draw)(10 if spaces[1:] else 1) == 9 else spaces[0]
        proposed = draw(_proposals(space, budget, smallest[space]))

        def integer(value: int, low: int, high: int) -> int:
            return draw(st.integers(low, high) if is_open else st.integers(value, value))

        def member(value: T | None, listed: Sequence[T]) -> T:
            return listed[integer(next((i for i, each in enumerate(listed) if each is value), 0), 0, len(listed) - 1)]

        def param(value: Value, domain: Domain) -> Value:
            if isinstance(domain, Whole):
                ends = [int(number_of(each)) for each in (*domain.ends, *domain.also)]
                return domain.nearest(integer(int(number_of(value)), min(ends), max(ends)))
            if isinstance(domain, Listed):
                return member(value, domain.edges)
            return domain.simplest if not integer(1, 0, 1) else value

        params = {name: param(proposed.params[name], domain) for name, domain in space.domains.items()}
        values = {name: member(proposed.values.get(name), its.regimes) for name, its in options.items() if its.regimes}
        layout = {name: member(proposed.layout.get(name), its.layouts) for name, its in options.items()}
        wanted = Example(params, draw(st.integers(0, MAX_SEED)), values, layout)
        return _fitted(wanted, space, budget.elements, smallest[space])

    return example()


@st.composite
def _proposals(draw: st.DrawFn, space: Space, budget: Budget, fallback: Params) -> Example:
    """Draws as `run` does, but with no memory of earlier examples. Half of the draws are after one edge."""
    pick, case = _picker(draw), space.case
    ranges = {name: domain for name, domain in space.domains.items() if not isinstance(domain, Listed)}
    pinned: Params = {}
    if ranges and pick(2):
        name = one_of(pick, list(ranges))
        domain = ranges[name]
        edges = one_of(pick, [domain.first_edges, domain.first_edges, domain.edges + domain.also])
        pinned = space.snapped({name: one_of(pick, edges)}, random.Random(0))
    size = pick(8)
    aim = Aim(budget.elements if size == 7 else budget.typical, budget.elements, pinned, large=size > 5)
    params = drawing.draw_params(pick, space, aim) or fallback
    regimes = _any_theme(pick, regime_options(case, params)) if pick(8) else None
    layouts = _any_theme(pick, layout_options(case, params)) if pick(3) else None
    return drawing.draw_example(pick, case, params, regimes, layouts)


def _picker(draw: st.DrawFn) -> Pick:
    return lambda count: draw(st.integers(0, count - 1)) if count > 1 else 0


def _any_theme(pick: Pick, options: Mapping[str, Sequence[Plain]]) -> Theme[Plain] | None:
    if not options:
        return None
    themes = drawing.themes_for(one_of(pick, one_of(pick, list(options.values()))), options)
    return one_of(pick, [theme for theme, weight in themes.items() for _ in range(round(2 * weight))])


@st.composite
def examples_near(draw: st.DrawFn, start: Example, space: Space, budget: Budget, seed: int) -> Example:
    """Each choice is a distance from `start`, so that a small change to one is a small change to the example."""
    regimes, layouts = regime_options(space.case, start.params), layout_options(space.case, start.params)
    layout = {name: _other(draw, options, start.layout.get(name)) for name, options in layouts.items()}
    values = {name: _other(draw, options, start.values.get(name)) for name, options in regimes.items()}
    # Hypothesis climbs along the last choices first.
    names = sorted(space.domains, key=lambda name: not isinstance(space.domains[name], Listed))
    moved = {name: _moved(draw, space.domains[name], start.params[name]) for name in names}
    cap = min(budget.elements, max(budget.typical, 2 * space.size(start.params)))
    # The data's seed is the same throughout, or the climb would follow noise.
    return _fitted(Example(moved, seed % MAX_SEED, values, layout), space, cap, start.params)


def _other(draw: st.DrawFn, options: Sequence[T], present: T | None) -> T:
    """Any of the options, but mostly the present one."""
    kept = [option for option in options if repr(option) == repr(present)]
    return one_of(_picker(draw), [*options, *kept * 2 * len(options)] if options[1:] else options)


def _moved(draw: st.DrawFn, domain: Domain, present: Value) -> Value:
    if isinstance(domain, Listed):
        return _other(draw, domain.edges, present)
    origin = min(max(number_of(present), domain.low), domain.high)
    if isinstance(domain, Whole):
        steps = int(origin - domain.low) // domain.step
        return domain.low + (steps + draw(st.integers(-steps, domain.count - 1 - steps))) * domain.step
    share = draw(st.integers(-_REAL_STEPS, _REAL_STEPS)) / _REAL_STEPS
    end = domain.high if share > 0 else domain.low
    return min(max(origin * (1 - abs(share)) + end * abs(share), domain.low), domain.high)


def _fitted(wanted: Example, space: Space, cap: int, fallback: Params) -> Example:
    """The example with its params moved into the space and under `cap`, and the regimes and layouts that they allow."""
    rng = random.Random(0)
    params: Params = {name: wanted.params[name] for name in space.domains}
    if space.size(params) > cap or not space.admits(params):
        found = space.repair(space.cut(params, (), cap, rng), (), rng)
        params = found if found is not None and space.size(found) <= cap else fallback

    def allowed(chosen: Mapping[str, T], options: Mapping[str, Sequence[T]]) -> dict[str, T]:
        return {name: chosen[name] if chosen.get(name) in its else its[0] for name, its in options.items()}

    values = allowed(wanted.values, regime_options(space.case, params))
    return Example(dict(params), wanted.seed, values, allowed(wanted.layout, layout_options(space.case, params)))
