"""A case's examples as Hypothesis strategies: `examples` for a user's own `@given`, and two more for `fuzz`."""

import math
import os
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from hypothesis import strategies as st

from kerncheck.case.expressions import Value
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Case, Layout
from kerncheck.errors import CaseError, display_path, suggestion
from kerncheck.examples import drawing
from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Domain, Listed, Pick, Whole, number_of, one_of
from kerncheck.examples.drawing import MAX_SEED, Aim, Theme, layout_options, regime_options
from kerncheck.examples.example import Example
from kerncheck.examples.layouts import arrangement
from kerncheck.examples.options import options_of
from kerncheck.examples.plan import given_examples
from kerncheck.examples.sizes import Params
from kerncheck.examples.space import Space, accepted

if TYPE_CHECKING:
    import torch

__all__ = ["CaseExample", "examples"]

T = TypeVar("T")
_Integer = Callable[[int, int, int], int]  # draws one, given the present value and the lowest and highest

_REAL_STEPS = 4096


@dataclass(frozen=True)
class CaseExample(Example):
    """An example that can make its tensors. `params`, `seed`, `values` and `layout` are as in a case's `examples`."""

    case: Case = field(kw_only=True, repr=False, compare=False)

    def inputs(self, device: "torch.device | str" = "cpu") -> "dict[str, torch.Tensor | None]":
        """New tensors by name, in the case's order and their drawn layouts. One whose `when` is false is None.

        They are as a target gets them: 4-bit values are packed in uint8. `unused` elements are zero.
        """
        from kerncheck.examples.packing import for_target  # here, since the supervisor of `fuzz` loads no torch
        from kerncheck.examples.tensors import make_inputs

        inputs, scope = make_inputs(self.case, self, device), self.case.scope(self.params)
        for name, held in inputs.items():
            if held is not None:
                values = for_target(held, self.case.inputs[name].dtype.dtype(scope))
                plan = arrangement(values.shape, self.layout.get(name, Layout.CONTIGUOUS))
                view = values.new_zeros(plan.extent).as_strided(values.shape, plan.strides, plan.offset)
                inputs[name] = view.copy_(values).detach()
        return inputs


def examples(
    path: str | os.PathLike[str], *, name: str | None = None, max_elements: int = 2**20
) -> st.SearchStrategy[CaseExample]:
    """The examples of the case in a file, which meet its `where` and not its `rejects`.

    `name` picks one of a file's several cases. `max_elements` bounds the elements of an example's inputs and outputs
    together. A case with `draw: false` gives the examples that it lists, whatever their size.
    """
    case = _case_in(Path(path), name)
    space, budget = Space(case, accepted(case)), Budget(elements=max_elements, typical=max_elements // 16)
    if not case.draw:
        listed = given_examples(case, 0, budget)
        kept = [each for each in listed if not (case.rejects and case.rejects.holds(case.scope(each.params)))]
        strategy = st.sampled_from(kept)
    elif (least := space.size(space.refilled(space.smallest()))) > max_elements:
        cause = f"the smallest example has {least:,} elements, over max_elements={max_elements!r}"
        raise CaseError(cause, case.locate("inputs"))
    else:
        strategy = examples_in([space], budget)

    @st.composite  # with `map`, Hypothesis would print the function beside a failing example
    def of_the_case(draw: st.DrawFn) -> CaseExample:
        return CaseExample(**vars(draw(strategy)), case=case)

    return of_the_case()


def _case_in(path: Path, name: str | None) -> Case:
    cases = load_file(path)
    chosen = [case for case in cases if name in (None, case.name)]
    if len(chosen) == 1 and isinstance(chosen[0], Case):
        return chosen[0]
    for case in chosen or cases:  # a case that does not load may have lost its name
        if isinstance(case, BadCase):
            raise case.error
    names = [case.name for case in cases]
    held = f"{display_path(path)} holds {', '.join(map(repr, names)) or 'no case'}"
    if name is not None:
        raise CaseError(f"no case is named {name!r}: {held}.{suggestion(name, names)}")
    raise CaseError(f"{held}. Pick one with `name=`" if cases else held)


def examples_in(spaces: Sequence[Space], budget: Budget) -> st.SearchStrategy[Example]:
    """Examples within the budget, from the first space and one time in ten from the last.

    The choices that reach edges and fit sizes together are no good for shrinking: a smaller one need not give a
    smaller example. So they only propose an example, whose every value is then drawn as an integer of its own, from
    a range that holds nothing else. The first choice, at zero, opens those ranges. Hypothesis can therefore lower it
    and keep the example, and then lower each value directly.
    """
    least = {space: space.refilled(space.smallest()) for space in spaces}
    budget = replace(budget, elements=max(budget.elements, spaces[0].size(least[spaces[0]])))

    @st.composite
    def example(draw: st.DrawFn) -> Example:
        def integer(value: int, low: int, high: int) -> int:
            return draw(st.integers(low, high) if is_open else st.integers(value, value))

        is_open = not draw(st.integers(0, 7))
        space = spaces[-1] if spaces[1:] and draw(st.integers(0, 9)) == 9 else spaces[0]
        redrawn = _redrawn(draw(_proposals(space, budget, least[space])), space, integer, budget.elements, least[space])
        return replace(redrawn, seed=draw(st.integers(0, MAX_SEED)))

    return example()


@st.composite
def examples_near(draw: st.DrawFn, start: Example, space: Space, budget: Budget) -> Example:
    """Each choice is a distance from `start`, so that a small change to one is a small change to the example."""

    def integer(value: int, low: int, high: int) -> int:
        return value + draw(st.integers(low - value, high - value))

    cap = min(budget.elements, max(budget.typical, 2 * space.size(start.params)))
    return _redrawn(start, space, integer, cap, start.params)


@st.composite
def _proposals(draw: st.DrawFn, space: Space, budget: Budget, fallback: Params) -> Example:
    """Draws as `run` does, but with no memory of earlier examples. Half of the draws are after one edge."""

    def pick(count: int) -> int:
        return draw(st.integers(0, count - 1)) if count > 1 else 0

    ranges = [(name, domain) for name, domain in space.domains.items() if not isinstance(domain, Listed)]
    pinned: Params = {}
    if ranges and pick(2):
        name, domain = one_of(pick, ranges)
        edge = one_of(pick, one_of(pick, [each for each in (domain.also, domain.first_edges, domain.edges) if each]))
        pinned = space.snapped({name: edge}, random.Random(0))
    size = pick(8)
    aim = Aim(budget.elements if size > 5 else budget.typical, budget.elements, pinned, large=size > 6)
    params = drawing.draw_params(pick, space, aim) or fallback
    regimes = _any_theme(pick, regime_options(space.case, params))
    layouts = _any_theme(pick, layout_options(space.case, params)) if pick(2) else None
    return drawing.draw_example(pick, space.case, params, regimes, layouts)


def _any_theme(pick: Pick, options: Mapping[str, Sequence[drawing.T]]) -> Theme[drawing.T] | None:
    def by_weight(weights: Mapping[T, float]) -> T:
        return one_of(pick, [option for option, weight in weights.items() for _ in range(math.ceil(4 * weight))])

    weights = drawing.weighted(options)
    return by_weight(drawing.themes_for(by_weight(weights), options)) if weights else None


def _redrawn(example: Example, space: Space, integer: _Integer, cap: int, fallback: Params) -> Example:
    """The example with each of its values drawn by `integer`, then moved into the space and under `cap`."""

    def member(value: T | None, listed: Sequence[T]) -> T:
        present = next((index for index, each in enumerate(listed) if repr(each) == repr(value)), 0)
        index = integer(present, 0, 3 * len(listed) - 1) if listed[1:] else 0  # two in three keep the present one
        return listed[index if index < len(listed) else present]

    def param(value: Value, domain: Domain) -> Value:
        if isinstance(domain, Listed):
            return member(value, domain.edges)
        if isinstance(domain, Whole):
            ends = [int(number_of(each)) for each in (value, *domain.ends, *domain.also)]
            return domain.nearest(integer(ends[0], min(ends), max(ends)))
        return domain.moved(number_of(value), integer(_REAL_STEPS, 0, 2 * _REAL_STEPS) / _REAL_STEPS - 1)

    def allowed(chosen: Mapping[str, T], options: Mapping[str, Sequence[T]]) -> dict[str, T]:
        return {name: chosen[name] if chosen[name] in its else its[0] for name, its in options.items()}

    tensors = options_of(space.case).items()
    layout = {name: member(example.layout.get(name), its.layouts) for name, its in tensors}
    values = {name: member(example.values.get(name), its.regimes) for name, its in tensors if its.regimes}
    params: Params = {name: param(example.params[name], domain) for name, domain in space.domains.items()}
    if space.size(params) > cap or not space.admits(params):
        rng = random.Random(0)
        found = space.repair(space.cut(params, (), cap, rng), (), rng)
        params = found if found is not None and space.size(found) <= cap else fallback
    values = allowed(values, regime_options(space.case, params))
    return Example(dict(params), example.seed, values, allowed(layout, layout_options(space.case, params)))
