"""Finds by trial which results the reference gives row by row. No other may be judged in slices.

The trials run on the CPU, where an index that a slice puts out of range cannot ruin the device.
"""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.case.model import Regime
from kerncheck.checks.examination import Examination
from kerncheck.checks.huge.rows import Mask, Rows
from kerncheck.errors import KerncheckError, is_out_of_memory
from kerncheck.examples.domains import Whole, number_of
from kerncheck.examples.options import options_of
from kerncheck.examples.space import Space
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.reference import Reference
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.tracebacks import Raised
from kerncheck.oracle.oracle import Oracle

# Far above what another order of summation does in float64, and far below what float32 could show.
_RELATIVE, _OF_THE_LARGEST = 2.0**-30, 2.0**-40
_NARROW = 8  # the other sizes of a tall example: at 1 or 2, many results are constants or rounding noise


@dataclass
class Prober:
    exam: Examination
    narrowed: Mapping[float, float]
    failure: str = ""  # what the reference last raised

    def reference(self, rows: Rows) -> Reference:
        assert self.exam.subject.reference is not None
        return Reference(self.exam.subject.reference, rows.stimulus, rows.results, self.narrowed)

    def separable(self, rows: Rows, mask: Mask | None) -> set[str] | None:
        """The results that some rows give on their own as they do among the others. None if the reference fails.

        With no mask, those are results that have the rows. With one they are sums over rows, such as a weight's
        gradient, to which a row adds nothing once the masked tensors are zero there.
        """
        rows = rows.copied_to_host()
        names = {name for name in rows.results if (name in rows.result_axes) == (mask is None)}
        try:
            whole = self._expected(rows) if mask is None else {}
            for kept in _parts(rows):
                part = rows.cut(kept)
                alone = self._expected(part)
                if mask is not None:
                    (cleared := rows.copied_to_host()).clear_outside(kept, mask)
                    whole = self._expected(cleared)
                names = {
                    name
                    for name in names & whole.keys() & alone.keys()
                    if _agree(whole[name][rows.index(whole[name], rows.result_axes.get(name), kept)], alone[name])
                }
        except (Exception, SystemExit) as error:  # the user's code may raise anything on rows that it does not expect
            if is_out_of_memory(error):
                raise
            self.failure = Raised.of(error).summary
            return None
        return names

    def tall(self, rows: Rows, size: int) -> Rows | None:
        """An example of about `size` elements with as many rows as can be: an index may matter only in late rows."""
        case, example = rows.stimulus.case, rows.stimulus.example
        space = Space(case)
        lowered = {
            name: min(example.params[name], *domain.around([max(_NARROW, domain.low)]), key=number_of)
            for name, domain in space.domains.items()
            if isinstance(domain, Whole) and name in space.sizing and name != rows.param and domain.high > _NARROW
        }
        pinned = set(example.params) - set(lowered)
        params = space.repair({**example.params, **lowered}, pinned, random.Random(0)) or example.params
        count = rows.count * size // max(1, space.size(params)) // rows.unit * rows.unit
        params = {**params, rows.param: min(rows.count, max(2 * rows.unit, count))}
        example = replace(example, params=params, values={}, layout={}, data={})
        try:
            inputs = make_inputs(case, example, self.exam.subject.backend.device)
            stimulus = Stimulus(case, example, case.scope(params), inputs)
            results = self.exam.attempt(AGAIN, stimulus=stimulus).results  # for its shapes, and for `given`
        except KerncheckError:
            return None
        return None if results is None else Rows.along(rows.param, stimulus, results)

    def _expected(self, rows: Rows) -> dict[str, torch.Tensor]:
        """The reference's results that have the shapes of the target's."""
        reference = self.reference(rows)
        expected = Oracle(reference, reference.inputs, seed=rows.stimulus.example.seed).expected
        fitting = {
            name: each
            for name, each in expected.items()
            if each is not None and (got := rows.results.get(name)) is not None and got.shape == each.shape
        }
        if any(expected.get(name) is not None and name not in fitting for name in rows.stimulus.upstream):
            return {name: each for name, each in fitting.items() if name not in self.exam.subject.gradients}
        return fitting


def masks(rows: Rows) -> Iterator[Mask]:
    """The upstream gradients, then each input that the case allows to be zero whatever the others are."""
    case, options = rows.stimulus.case, options_of(rows.stimulus.case)
    upstream = tuple(name for name in rows.stimulus.upstream if name in rows.result_axes)
    if upstream and case.grad_range is None:
        yield Mask(upstream=upstream)
    sources = {name for spec in case.inputs.values() if spec.derived for name in spec.derived.names}
    for name in rows.input_axes:
        if name not in sources and case.inputs[name].range is None and Regime.SPARSE in options[name].regimes:
            yield Mask(inputs=(name,))


def _parts(rows: Rows) -> list[range]:
    """The first and the last alone, all moved up by one, and a stretch of the middle."""
    unit, count = rows.unit, rows.count
    third = max(1, count // unit // 3) * unit
    parts = [range(unit), range(count - unit, count), range(unit, count), range(third, 2 * third)]
    return list(dict.fromkeys(parts))


def _agree(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.shape != other.shape or not one.is_floating_point() or not one.numel():
        return torch.equal(one, other)
    slack = _OF_THE_LARGEST * float(one.abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(one, other, rtol=_RELATIVE, atol=slack, equal_nan=True)
