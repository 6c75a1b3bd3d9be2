"""What offsets, indices and 4-bit tensors require of the params. These conditions hold as those of `where` do."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kerncheck.case.expressions import Expr, Value
from kerncheck.case.model import Buffer, Case, Choices, Input
from kerncheck.dtypes import PACKED, SCALARS, DType
from kerncheck.errors import CaseError, Location

_LARGEST = {dtype: 2 ** (8 * dtype.size - dtype.startswith("int")) - 1 for dtype in SCALARS if "int" in dtype}


@dataclass(frozen=True)
class Requirement(Expr):
    """`problem` says what is wrong where it does not hold."""

    problem: str = ""


def requirements(case: Case) -> Iterator[Requirement]:
    for section in ("inputs", "outputs", "workspace"):
        for name, spec in getattr(case, section).items():
            shadowed = frozenset(word for part in _terms(spec) for word in part.shadowed)
            for text, problem, where in _required(case, name, spec, case.locate(f"{section}.{name}")):
                guarded = text if spec.when is None else f"not ({spec.when.text}) or ({text})"
                yield Requirement(guarded, where, shadowed, problem)


def require_met(case: Case, scope: Mapping[str, Value]) -> None:
    """Raises CaseError for params that break a requirement. Only an entry of `examples` can have such."""
    for each in case.where:
        if isinstance(each, Requirement) and not each.holds(scope):
            used = ", ".join(f"{name}={scope[name]}" for name in sorted(each.names))
            raise CaseError(f"{each.problem}{used and f' ({used})'}", each.where)


def possible_dtypes(case: Case, spec: Input | Buffer) -> set[DType]:
    """Those that its `dtype` names, or the params and `let` values behind that."""
    found: set[DType | None] = set()
    pending = [spec.dtype]
    while pending:
        expression = pending.pop()
        words = set[Value](re.findall(r"\w+", expression.text)) - expression.names
        for name in expression.names:
            param = case.params.get(name)
            words |= set(param.values if isinstance(param, Choices) else ())
            pending += [case.let[name]] if name in case.let else []
        found |= {DType(str(word)) if word in PACKED else DType.parse(word) for word in words}
    return set(filter(None, found))


def _terms(spec: Input | Buffer) -> list[Expr]:
    own = spec.index_terms if isinstance(spec, Input) else ()
    return [*(spec.shape or ()), spec.dtype, *filter(None, [spec.when]), *own]


def _required(case: Case, name: str, spec: Input | Buffer, where: Location) -> Iterator[tuple[str, str, Location]]:
    dtypes = possible_dtypes(case, spec)
    if spec.shape is not None and dtypes.intersection(PACKED):
        last = spec.shape[-1].text if spec.shape else "1"
        odd = f"two 4-bit values go in a byte, so the last size of {name} must be even, and `{last}` is odd"
        yield f"({spec.dtype.text}) not in [{', '.join(PACKED)}] or ({last}) % 2 == 0", odd, where
    if not isinstance(spec, Input):
        return
    highest = ""
    if spec.offsets is not None and spec.total is not None:
        parts, highest, least = spec.offsets.text, spec.total.text, spec.least.text if spec.least else "0"
        yield f"({parts}) > 0 or ({highest}) == 0", f"with no parts, offsets cannot reach the total `{highest}`", where
        if spec.least is not None:
            problem = f"`{parts}` parts of at least `{least}` do not fit in the total `{highest}`"
            yield f"({highest}) >= ({parts}) * ({least})", problem, where
    if spec.indices is not None and spec.shape is not None:
        count, highest = spec.indices.text, f"({spec.indices.text}) - 1"
        every = " * ".join(f"({size.text})" for size in spec.shape) or "1"
        if spec.padding is None and spec.unique:
            sizes = [size.text for size in (spec.shape[-1:] if spec.unique == "rows" else spec.shape)]
            needed = " * ".join(f"({size})" if len(sizes) > 1 and not size.isidentifier() else size for size in sizes)
            problem = f"`{needed or 1}` unique indices are more than the `{count}` that exist"
            yield f"({count}) >= ({needed or 1}) or {every} == 0", problem, where
        elif spec.padding is None:
            yield f"({count}) > 0 or {every} == 0", f"`{count}` is 0, so {name} has no index to hold", where
    for dtype in sorted(dtypes & _LARGEST.keys()) if highest else ():
        problem = f"{dtype} cannot hold `{highest}`, the highest value of {name}"
        yield f"({spec.dtype.text}) != '{dtype}' or ({highest}) <= {_LARGEST[dtype]}", problem, where
