"""The lists of a case's examples, for a run and for the launch audit, fixed before any of them runs."""

import itertools
import random
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kerncheck.case.arguments import Cxx, parts
from kerncheck.case.expressions import Expr, Value
from kerncheck.case.model import Case, Choices, CudaTarget, GivenExample, Layout
from kerncheck.case.requirements import possible_dtypes
from kerncheck.errors import CaseError
from kerncheck.examples.budget import Budget
from kerncheck.examples.domains import Domain, Listed, Pick, Whole, distinct, number_of
from kerncheck.examples.drawing import Aim, draw_example, draw_params, layout_options, picker, regime_options
from kerncheck.examples.example import Example
from kerncheck.examples.largest import Tops
from kerncheck.examples.options import ANY_UPSTREAM
from kerncheck.examples.schedule import Schedule
from kerncheck.examples.sizes import Params, Shape, behind, shaping
from kerncheck.examples.space import Space, accepted, key_of, sides
from kerncheck.structure import leaves

DEFAULT_COUNT = 100
_LEAST_OTHERS = 50  # however many values must be tried, so many examples are left for edges
_BEFORE_THE_TOPS = 80  # the tops of the ranges may be slow, and whoever asks for fewer examples wants a quick run
_FEW = 5  # the default where even the smallest example is over the budget

_MAX_SETS = 500  # of the launch audit
_POOL = 10_000  # sets looked at, to find those that select a new instantiation
_MAX_CORNERS = 16
_MAX_LAID_OUT = 100


def plan(case: Case, *, seed: int, count: int | None, budget: Budget) -> list[Example]:
    """The given examples, then `count` drawn ones. A shorter list is the start of a longer one.

    With no count there are enough to try every choice, every `also` value with every combination of dtypes, and
    the top of every range.
    """
    examples = given_examples(case, seed, budget)
    if not case.draw or count == 0:
        return examples
    schedule = Schedule(case, seed, budget)
    oversize = schedule.least > budget.elements
    least, others = (_FEW, 0) if oversize else (DEFAULT_COUNT, _LEAST_OTHERS)
    drawn: dict[tuple[str, int], Example] = {}
    tops: deque[Example] | None = None

    def is_short() -> bool:
        if count is not None:
            return len(drawn) < count
        return len(drawn) < least or bool(schedule.owed or tops) or schedule.others < others

    while is_short():
        example = tops.popleft() if tops else next(schedule)
        drawn.setdefault((key_of(example.params), example.seed), example)
        if tops is None and len(drawn) == min(least, _BEFORE_THE_TOPS):
            tops = deque(Tops(case, seed, budget).missing(drawn.values()))
    return [*examples, *drawn.values()]


def left_out(case: Case, examples: Sequence[Example]) -> list[str]:
    """The choices and `also` values that no example has, as `name=value`: too large, not admitted or past the count."""
    missing = []
    for name, param in case.params.items() if case.draw else ():
        tried = {repr(example.params[name]) for example in examples}
        listed = param.values if isinstance(param, Choices) else param.also
        missing += [f"{name}={value}" for value in listed if repr(value) not in tried]
    if case.draw and case.rejects and not any(case.rejects.holds(case.scope(each.params)) for each in examples):
        missing.insert(0, "params that meet `rejects`")
    return missing


def given_examples(case: Case, seed: int, budget: Budget) -> list[Example]:
    """Missing params and seeds are drawn. Missing regimes and layouts are the plainest that the input allows."""
    examples = []
    for index, entry in enumerate(case.examples):
        pick = picker(random.Random(f"given/{seed}/{index}"))
        plain = draw_example(pick, case, _params(case, entry, budget, pick))
        values, layout = dict(plain.values), dict(plain.layout)
        for name in [name for name in layout if name not in case.inputs]:
            values[name] = entry.values.get(ANY_UPSTREAM, values[name])
            layout[name] = entry.layout.get(ANY_UPSTREAM, layout[name])
        seed_of_entry = plain.seed if entry.seed is None else entry.seed
        values, layout = {**values, **entry.values}, {**layout, **entry.layout}
        examples.append(Example(plain.params, seed_of_entry, values, layout, entry.data, entry.arch))
    return examples


def _params(case: Case, entry: GivenExample, budget: Budget, pick: Pick) -> Params:
    """The entry's params and drawn ones for the rest. Neither ranges nor conditions bind those that it gives."""
    pinned = dict(entry.params)
    if all(name in pinned for name in case.params):
        return {name: pinned[name] for name in case.params}
    equations = []
    for size, length in _dimensions(case, entry):
        if size.text in case.params:
            pinned.setdefault(size.text, length)
        else:
            equations.append(replace(size, text=f"({size.text}) == {length}"))
    equations += _index_bounds(case, entry)
    for extra in ([*equations, *accepted(case)], equations):
        space = Space(case, extra)
        open_names = {name for name, domain in space.domains.items() if domain.count > 1} - set(pinned)
        space = space.under(condition for condition in space.conditions if open_names & set(condition.params))
        aim = Aim(budget.typical, budget.elements, pinned)
        if (params := draw_params(pick, space, aim) or space.search(pinned)) is not None:
            return params
    missing = ", ".join(name for name in case.params if name not in pinned)
    raise CaseError(f"found no value of {missing} that fits this example and meets `where`", entry.where)


def _dimensions(case: Case, entry: GivenExample) -> Iterator[tuple[Expr, int]]:
    """Each size expression whose value the entry's data settles."""
    for name, data in entry.data.items():
        spec = case.inputs.get(name)
        if spec and spec.shape and any(param not in entry.params for param in shaping(case, [spec])):
            shape = _nested_shape(data)
            if isinstance(data, Path | str):
                from kerncheck.examples.tensors import read_file  # here, since planning otherwise needs no torch

                shape = tuple(read_file(name, Path(data), entry.where).shape)
            is_complex = any(dtype.is_complex for dtype in possible_dtypes(case, spec))
            if len(shape) == len(spec.shape) or (is_complex and shape[len(spec.shape) :] == (2,)):
                yield from zip(spec.shape, shape, strict=False)


def _index_bounds(case: Case, entry: GivenExample) -> Iterator[Expr]:
    """The conditions under which the entry's offsets and indices are valid."""
    for name, spec in case.inputs.items():
        if spec.is_index and (data := entry.data.get(name)) is not None:
            if isinstance(data, Path | str):
                from kerncheck.examples.tensors import read_file

                data = read_file(name, Path(data), entry.where).flatten().tolist()
            numbers = [each for each in leaves([data]) if isinstance(each, int | float)]
            if spec.total is not None and numbers:
                yield replace(spec.total, text=f"({spec.total.text}) == {numbers[-1]}")
            if spec.indices is not None and numbers:
                *_, second, first = sorted({-2, -1, *numbers})
                padded = (
                    f" or ({spec.padding.text}) == {first} and ({spec.indices.text}) > {second}" if spec.padding else ""
                )
                yield replace(spec.indices, text=f"({spec.indices.text}) > {first}{padded}")


def _nested_shape(data: object) -> Shape:
    """The shape of a nested list, going by its first entries."""
    return (len(data), *_nested_shape(data[0] if data else None)) if isinstance(data, list | tuple) else ()


def survey(case: Case) -> list[Example]:
    """The given examples, then up to 500 param sets that reach every instantiation and the largest launches."""
    given = given_examples(case, 0, Budget(elements=2**62, typical=2**62))
    if not case.draw:
        return given
    space, _ = sides(case)
    smallest = space.smallest()
    pool = {key_of(smallest): smallest}
    rng = random.Random(0)
    for params, pinned in itertools.islice(_candidates(space, rng), _POOL):
        found = space.repair(params, pinned, rng) or space.repair(params, set(pinned) & set(space.choices), rng)
        if found is not None:
            pool.setdefault(key_of(found), found)
        if len(pool) >= _MAX_SETS and not _sizes_select(space):
            break
    firsts = {_selection(case, params): key for key, params in reversed(pool.items())}
    leading = set(firsts.values())
    ordered = [pool[key] for key in sorted(pool, key=lambda key: key not in leading)]
    return [*given, *_laid_out(space, ordered[:_MAX_SETS])]


def _candidates(space: Space, rng: random.Random) -> Iterator[tuple[dict[str, Value], list[str]]]:
    """Param sets, each with the names that it is about. The combinations of choices take turns."""
    case = space.case
    selecting = behind(case, _selectors(case))
    # A list of floats, such as learning rates, selects no kernel unless the case says that it does.
    crossed = [
        name
        for name, domain in space.choices.items()
        if name in selecting or not all(isinstance(value, float) for value in domain.edges)
    ]
    combinations = list(space.combinations(crossed))
    if len(combinations) > _MAX_SETS // 4:
        rng.shuffle(combinations)
    points = {name: _points(dom, name in selecting) for name, dom in space.domains.items() if name not in crossed}
    wholes = {name: domain for name, domain in space.domains.items() if isinstance(domain, Whole)}

    def series(combination: Params) -> Iterator[tuple[dict[str, Value], list[str]]]:
        base = {**space.simplest(), **combination}
        tops = [distinct([dom.top, max(dom.low, dom.high - dom.step), dom.low]) for dom in wholes.values()]
        even = [[top[min(level, len(top) - 1)] for top in tops] for level in range(3)]
        for corner in itertools.chain(even, itertools.islice(itertools.product(*tops), _MAX_CORNERS)):
            yield {**base, **dict(zip(wholes, corner, strict=True))}, list(combination)
        # One pass puts every point of every param in some set. Under `where`, each param leads a pass of its own.
        longest = max(map(len, points.values()), default=0)
        for lead in sorted(points, key=lambda name: -len(points[name])):
            orders = {name: rng.sample(values, len(values)) for name, values in points.items()}
            orders[lead].sort(key=space.domains[lead].also.__contains__, reverse=True)
            for index in range(longest if not space.conditions else len(points[lead])):
                paired = {name: values[index % len(values)] for name, values in orders.items()}
                yield {**base, **paired}, [*combination, lead]
            if not space.conditions:
                break
        chosen = [name for name in points if name in selecting and len(points[name]) > 1]
        for row in itertools.product(*(points[name] for name in chosen)) if chosen else ():
            yield {**base, **dict(zip(chosen, row, strict=True))}, [*combination, *chosen]

    for turn in itertools.zip_longest(*map(series, combinations)):
        yield from filter(None, turn)


def _points(domain: Domain, selects: bool) -> list[Value]:
    if not isinstance(domain, Whole):
        return domain.edges if isinstance(domain, Listed) else distinct([*domain.ends, *domain.also])
    if domain.count <= (256 if selects else 32):
        return distinct([*range(domain.low, domain.high + 1, domain.step), *domain.also])
    steps = (-1, 0, 1, 2, 4, 8) if selects else (-1, 0, 1)
    powers = [2**power + step for power in range(domain.high.bit_length() + 1) for step in steps]
    return distinct([*domain.ends, *domain.also, *domain.around([*powers, 6, 12, 24])])


def _selectors(case: Case) -> list[str]:
    """The params and `let` values that choose a CUDA target's kernels."""
    names: set[str] = set()
    for target in (case.target, case.same_bits_as):
        if isinstance(target, CudaTarget):
            texts = [*target.options, *(launch.kernel for launch in target.launches)]
            written = (each for launch in target.launches for each in (*launch.sizes, *launch.args))
            texts += [part.text for each in written for part in parts(each) if isinstance(part, Cxx)]
            texts += target.call.texts if target.call else []
            names.update(name for text in texts for name in re.findall(r"\{\s*(\w+)\s*\}", text))
    return sorted(name for name in names if name in case.params or name in case.let)


def _sizes_select(space: Space) -> bool:
    """Whether a range has a say in which kernels are instantiated."""
    names = behind(space.case, _selectors(space.case))
    return any(name in names and not isinstance(domain, Listed) for name, domain in space.domains.items())


def _selection(case: Case, params: Params) -> str:
    try:
        scope = case.scope(params)
    except CaseError:
        return ""
    return repr([scope[name] for name in _selectors(case)])


def _laid_out(space: Space, ordered: list[dict[str, Value]]) -> Iterator[Example]:
    """Each set with its plainest layouts, and with each named one where its choices and alignment are new."""
    case = space.case
    named = [layout for layout in Layout if any(layout in (spec.layout or ()) for spec in case.inputs.values())]
    seen: set[tuple[str, Layout, bool]] = set()
    for params in ordered:
        values = {name: allowed[0] for name, allowed in regime_options(case, params).items()}
        options = layout_options(case, params)
        plain = {name: allowed[0] for name, allowed in options.items()}
        yield Example(params, 0, values, plain)
        choices = key_of({name: params[name] for name in space.choices})
        aligned = all(number_of(params[name]) % 8 == 0 for name in space.sizing)
        for layout in named:
            takers = [name for name, spec in case.inputs.items() if spec.layout and layout in options.get(name, ())[1:]]
            if takers and len(seen) < _MAX_LAID_OUT and (choices, layout, aligned) not in seen:
                seen.add((choices, layout, aligned))
                yield Example(params, 0, values, {**plain, **dict.fromkeys(takers, layout)})
