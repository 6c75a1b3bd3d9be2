"""Draws an example's params, a regime and a layout for each tensor, and a seed.

Every choice is made by a `pick` function. `run` passes one that follows its seed alone, and the strategies pass
one that asks Hypothesis. Hypothesis's own choices change with its release and with the modules that are imported.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kerncheck.case.expressions import Value
from kerncheck.case.model import Case, Layout, Regime
from kerncheck.examples.domains import Pick, Whole, one_of
from kerncheck.examples.example import Example
from kerncheck.examples.layouts import applies, keeps_pairs
from kerncheck.examples.options import options_of
from kerncheck.examples.sizes import Params, is_packed, shapes
from kerncheck.examples.space import Space

T = TypeVar("T", Regime, Layout)

MAX_SEED = 2**31 - 1
_ATTEMPTS = 4

# How often a regime or a layout is drawn, where that is not 1.
_WEIGHTS: dict[Regime | Layout, float] = {
    **{Regime.NORMAL: 1.5, Regime.OFFSET: 2.4, Regime.LARGE: 1.3, Regime.SPECIAL: 2.5, Regime.EXTREME: 1.5},
    **{Regime.TINY_ROWS: 0.6, Regime.SPARSE_ROWS: 0.6, Regime.EXTREME_ROWS: 1.5},
    # These tend to have kernels of their own, or to pass a wrapper's guard. The others are often copied.
    **{Layout.CHANNELS_LAST: 4.0, Layout.PERMUTED: 1.5},
}


@dataclass(frozen=True)
class Aim:
    """What a draw of params is after.

    `pinned` values stay, and `wanted` ones stay if `where` and the sizes allow. The rest are cut to bring the size
    under `cap`, or if that cannot be, under `ceiling`. With `large` they start from the tops of their ranges.
    Beside a pinned value no size is zero, since an empty tensor would not try that value.
    """

    cap: int
    ceiling: int
    pinned: Params = field(default_factory=dict)
    wanted: Params = field(default_factory=dict)
    large: bool = False


@dataclass(frozen=True)
class Theme(Generic[T]):
    """A regime or a layout for the tensors that are named. The others stay plain, or with `mixed` draw their own."""

    value: T
    names: tuple[str, ...]
    mixed: bool = False


def picker(rng: random.Random) -> Pick:
    """Makes each choice with `rng`. A choice of one must not advance it, or a seed would give other examples."""
    return lambda count: rng.randrange(count) if count > 1 else 0


def draw_params(pick: Pick, space: Space, aim: Aim) -> dict[str, Value] | None:
    """Admitted params, or None if none were found under the aim's ceiling."""
    rng = random.Random(pick(2**32))  # for the search, whose many steps need not be choices of their own
    best = None
    for attempt in range(_ATTEMPTS):
        params = {**aim.wanted, **aim.pinned}
        for name, domain in space.domains.items():
            if aim.large and isinstance(domain, Whole) and name in space.sizing:
                params.setdefault(name, one_of(pick, domain.below(domain.high)[-2:]))
            elif name not in params:
                value = domain.draw(pick)
                params[name] = space.filled(name, value) if aim.pinned else value
        params = space.cut({name: params[name] for name in space.domains}, aim.pinned, aim.cap >> attempt, rng)
        found = space.repair(params, {*aim.pinned, *aim.wanted}, rng)
        if found is None and aim.wanted:
            found = space.repair(params, aim.pinned, rng)
        if found is not None and (best is None or space.size(found) < space.size(best)):
            best = found
        if best is not None and (space.size(best) <= aim.cap or not space.conditions):
            break
    return best if best is not None and space.size(best) <= aim.ceiling else None


def regime_options(case: Case, params: Params) -> dict[str, Sequence[Regime]]:
    """The regimes open to each tensor that is drawn under these params."""
    present = shapes(case, params)
    return {
        name: options.regimes
        for name, options in options_of(case).items()
        if options.regimes and (name in present or name not in case.inputs)
    }


def layout_options(case: Case, params: Params) -> dict[str, Sequence[Layout]]:
    """The layouts that apply to each tensor. An undeclared output is taken to be shaped like the first input."""
    present = shapes(case, params)
    first = next((present[name] for name in case.inputs if name in present), None)
    found: dict[str, Sequence[Layout]] = {}
    for name, options in options_of(case).items():
        if name in present or name not in case.inputs:
            shape = present.get(name if name in case.inputs else name.removeprefix("grad_"), first)
            usable = [layout for layout in options.layouts if shape is None or applies(layout, shape)]
            if name in case.inputs and is_packed(case, case.inputs[name], params):
                usable = [layout for layout in usable if keeps_pairs(layout, 2 if shape is None else len(shape))]
            found[name] = usable or options.layouts[:1]
    return found


def draw_example(
    pick: Pick, case: Case, params: Params, regimes: Theme[Regime] | None = None, layouts: Theme[Layout] | None = None
) -> Example:
    """An example with these params and themes. With no theme, every tensor is plain."""

    def choose(theme: Theme[T] | None, name: str, allowed: Sequence[T]) -> T:
        if theme is not None and name in theme.names and theme.value in allowed:
            return theme.value
        return one_of(pick, allowed) if theme is not None and theme.mixed else allowed[0]

    values = {name: choose(regimes, name, allowed) for name, allowed in regime_options(case, params).items()}
    layout = {name: choose(layouts, name, allowed) for name, allowed in layout_options(case, params).items()}
    return Example(dict(params), pick(MAX_SEED + 1), values, layout)


def weighted(options: Mapping[str, Sequence[T]]) -> dict[T, float]:
    """The regimes or layouts, other than `contiguous`, that some tensor can take, with their weights."""
    return {each: _WEIGHTS.get(each, 1.0) for its in options.values() for each in its if each is not Layout.CONTIGUOUS}


def themes_for(value: T, options: Mapping[str, Sequence[T]]) -> dict[Theme[T], float]:
    """The ways to hand out a regime or a layout, with their weights.

    One tensor alone comes most often, the first above all: a fault must not always be drowned by the others.
    """
    takers = tuple(name for name, allowed in options.items() if value in allowed)
    if len(options) == 1:
        return {Theme(value, takers): 1.0}
    if all(options[name][0] is value for name in takers):
        return {Theme(value, takers): 3.0, Theme(value, takers[:1], mixed=True): 1.0}
    ways = {Theme(value, (name,)): min(1.5, 3 / len(takers)) for name in takers}
    ways[Theme(value, takers[:1])] = 3.0
    ways.setdefault(Theme(value, takers), 2.0)
    ways[Theme(value, takers[:1], mixed=True)] = 1.0
    return ways
