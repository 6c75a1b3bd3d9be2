"""The shapes that params give to a case's tensors, with no data made."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import cast

from kerncheck.case.expressions import Value
from kerncheck.case.model import Buffer, Case, Input, RangeParam
from kerncheck.errors import CaseError
from kerncheck.examples.budget import Budget

Params = Mapping[str, Value]
Shape = tuple[int, ...]


def behind(case: Case, names: Iterable[str]) -> set[str]:
    """The names, and every param and `let` value that they follow from."""
    found = set(names)
    for name in reversed(list(case.let)):
        if name in found:
            found |= case.let[name].names
    return found


def shaping(case: Case, tensors: Iterable[Input | Buffer]) -> list[str]:
    """The params on which the tensors' shapes depend, in the case's order."""
    used = behind(case, (name for spec in tensors for size in spec.shape or () for name in size.names))
    return [name for name in case.params if name in used]


def outermost_first(case: Case, tensor: Input | Buffer) -> list[str]:
    """The params on which a tensor's shape depends, in the order of its dimensions."""
    used = [behind(case, size.names) for size in tensor.shape or ()]
    return list(dict.fromkeys(name for each in used for name in case.params if name in each))


def declared(case: Case) -> dict[str, Input | Buffer]:
    return {**case.workspace, **case.outputs, **case.inputs}


def shapes(case: Case, params: Params) -> dict[str, Shape | None]:
    """The shape of each tensor that is present.

    It is None for an input made by `from`, and where an expression fails: running the example reports that.
    """
    try:
        scope = case.scope(params)
    except CaseError:
        return dict.fromkeys(declared(case))
    found: dict[str, Shape | None] = {}
    for name, spec in declared(case).items():
        try:
            if spec.when is None or spec.when.holds(scope):
                found[name] = None if spec.shape is None else tuple([size.integer(scope) for size in spec.shape])
        except CaseError:
            found[name] = None
    return found


def is_packed(case: Case, spec: Input | Buffer, params: Params) -> bool:
    """Whether the tensor has a 4-bit type. Where an expression fails, running the example reports that."""
    try:
        return spec.dtype.dtype(case.scope(params) if spec.dtype.names else {}).is_packed
    except CaseError:
        return False


def indexing(case: Case) -> set[str]:
    """The params on which it depends whether offsets and indices are valid."""
    terms = (term for spec in case.inputs.values() for term in spec.index_terms)
    return behind(case, (name for term in terms for name in term.names)) & case.params.keys()


def elements(case: Case, params: Params) -> int:
    """The elements in all of an example's tensors.

    An input made by `from` counts as the largest that it uses, and undeclared outputs as the largest input.
    """
    counts = {name: 0 if shape is None else math.prod(shape) for name, shape in shapes(case, params).items()}
    for name, spec in case.inputs.items():
        if spec.derived is not None and name in counts:
            counts[name] = max((counts.get(used, 0) for used in spec.derived.names), default=0)
    return sum(counts.values()) + (0 if case.outputs or case.inplace else max(counts.values(), default=0))


def contraction(case: Case, params: Params) -> int:
    """A guess at an undeclared output that outgrows the inputs: m × n, for inputs of [m, k] and [k, n]."""
    if case.outputs or case.inplace or len(case.inputs) < 2:
        return 0
    known = shapes(case, params)
    axes = [
        {size.text: length for size, length in zip(spec.shape, shape, strict=True)}
        for name, spec in case.inputs.items()
        if spec.shape and (shape := known.get(name))
    ]
    pairs = [(a, b) for a, b in itertools.combinations(axes, 2) if a.keys() & b.keys()]
    return max((a[m] * b[n] for a, b in pairs for m in a.keys() - b.keys() for n in b.keys() - a.keys()), default=0)


def is_hollow(case: Case, params: Params) -> bool:
    """Whether some tensor is empty, so that the example shows little about its other sizes."""
    return any(0 in shape for shape in shapes(case, params).values() if shape)


def is_huge(case: Case, params: Params, budget: Budget) -> bool:
    """Whether the example is judged in slices. None that the schedule draws is, but the top of a range may be."""
    huge, size = budget.huge, elements(case, params)
    if size > min(budget.limit, huge.offset):
        return True
    return size > huge.whole and any(
        isinstance(param, RangeParam)
        and param.min < huge.count <= cast(int, params[name])
        and params[name] not in param.also
        for name, param in case.params.items()
    )


def largest_tensor(case: Case, params: Params) -> tuple[str, int]:
    """Its name and its number of elements, among those with a declared shape."""
    counts = {name: math.prod(shape) for name, shape in reversed(shapes(case, params).items()) if shape is not None}
    return max(counts.items(), key=lambda each: each[1], default=("", 0))


def batch_axes(case: Case) -> dict[str, int]:
    """For each input and declared output that has the `batch` param as a whole dimension, the first such axis."""
    shapes = {name: spec.shape or () for name, spec in case.inputs.items()}
    shapes |= {name: spec.shape for name, spec in case.outputs.items()}
    dimensions = {name: [size.text.strip("() ") for size in shape] for name, shape in shapes.items()}
    return {name: sizes.index(case.batch) for name, sizes in dimensions.items() if case.batch in sizes}
