"""A huge example as rows along one param, and trials of which results the reference gives row by row.

The trials run on the CPU, where an index that a slice puts out of range cannot ruin the device.
"""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.case.model import Case, RangeParam, Regime
from kerncheck.checks.bits import as_bits
from kerncheck.checks.examination import Examination
from kerncheck.errors import KerncheckError, is_out_of_memory
from kerncheck.examples.domains import Whole, number_of
from kerncheck.examples.options import options_of
from kerncheck.examples.sizes import Params, declared, indexing, largest_tensor, outermost_first, shapes
from kerncheck.examples.space import Space
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.naming import Results, gradient_name
from kerncheck.execution.reference import Reference
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.tracebacks import Raised
from kerncheck.oracle.oracle import Oracle

_COARSEST = 12  # rows may come in groups of up to 2**12

# Far above what another order of summation does in float64, and far below what float32 could show.
_RELATIVE, _OF_THE_LARGEST = 2.0**-30, 2.0**-40
_NARROW = 8  # the other sizes of a tall example: at 1 or 2, many results are constants or rounding noise


@dataclass(frozen=True)
class Mask:
    """Tensors whose rows can be set to zero: inputs, or the upstream gradients of outputs."""

    inputs: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " and ".join([*self.inputs, *map(gradient_name, self.upstream)])


@dataclass(frozen=True)
class Rows:
    """The axes are those that grow in step with `param`. Whether the reference agrees is for `Prober` to find."""

    stimulus: Stimulus
    results: Results
    param: str
    unit: int  # slices start and end at its multiples
    input_axes: Mapping[str, int]
    result_axes: Mapping[str, int]

    @staticmethod
    def along(param: str, stimulus: Stimulus, results: Results) -> "Rows | None":
        """None if a declared tensor depends on the param in another way, as [n, n] or [n + 1] does."""
        case, params = stimulus.case, stimulus.example.params
        count = params[param]
        if param in indexing(case):  # offsets and indices would not be valid for a slice
            return None
        if type(count) is not int or count < 2 * (unit := _unit(case, params, param, count)):
            return None
        whole, part = shapes(case, params), shapes(case, {**params, param: unit})
        axes: dict[str, int | None] = {}
        for name, shape in whole.items():
            if shape is None or name in case.workspace:
                continue
            small = part.get(name) or ()
            moved = [axis for axis, sizes in enumerate(zip(shape, small, strict=False)) if sizes[0] != sizes[1]]
            is_in_step = len(moved) == 1 and shape[moved[0]] * unit == small[moved[0]] * count
            axes[name] = moved[0] if is_in_step and shape[moved[0]] % count == 0 else None
            if name in case.inputs and shape != small and axes[name] is None:
                return None
        input_axes = _axes(stimulus.inputs, axes, count)
        axes = {name: axis for name, axis in axes.items() if name not in case.inputs}
        axes |= {name: input_axes.get(name) for name in case.inplace}
        axes |= {gradient_name(name): input_axes.get(name) for name in case.grad_inputs}
        result_axes = _axes(results, axes, count)
        return Rows(stimulus, results, param, unit, input_axes, result_axes) if input_axes or result_axes else None

    @property
    def count(self) -> int:
        count = self.stimulus.example.params[self.param]
        assert isinstance(count, int)
        return count

    def index(self, tensor: torch.Tensor, axis: int | None, kept: range) -> tuple[slice, ...]:
        if axis is None:
            return ()
        each = tensor.shape[axis] // self.count
        return (*[slice(None)] * axis, slice(kept.start * each, kept.stop * each))

    def tensors(self) -> Iterator[tuple[str, torch.Tensor, int]]:
        """The inputs and results that have the rows, with their axes."""
        for tensors, axes in ((self.stimulus.inputs, self.input_axes), (self.results, self.result_axes)):
            yield from ((name, each, axes[name]) for name, each in tensors.items() if each is not None and name in axes)

    def cut(self, kept: range) -> "Rows":
        """Views of these rows alone."""
        part = self._mapped(lambda tensor, axis: tensor[self.index(tensor, axis, kept)])
        example = replace(self.stimulus.example, params={**self.stimulus.example.params, self.param: len(kept)})
        stimulus = replace(part.stimulus, example=example, scope=self.stimulus.case.scope(example.params))
        return replace(part, stimulus=stimulus)

    def copied_to_host(self) -> "Rows":
        return self._mapped(lambda tensor, _: tensor.to("cpu", copy=True))

    def clear_outside(self, kept: range, mask: Mask) -> None:
        """Sets the other rows of the masked tensors to zero, in place."""
        stimulus = self.stimulus
        masked = [(stimulus.inputs[name], self.input_axes[name]) for name in mask.inputs]
        masked += [(stimulus.upstream[name], self.result_axes[name]) for name in mask.upstream]
        for tensor, axis in masked:
            assert tensor is not None
            for others in (range(kept.start), range(kept.stop, self.count)):
                as_bits(tensor)[self.index(tensor, axis, others)].zero_()

    def _mapped(self, change: Callable[[torch.Tensor, int | None], torch.Tensor]) -> "Rows":
        def each_of(tensors: Mapping[str, torch.Tensor | None], axes: Mapping[str, int]) -> Results:
            return {name: None if each is None else change(each, axes.get(name)) for name, each in tensors.items()}

        whole = self.stimulus
        upstream = {name: change(each, self.result_axes.get(name)) for name, each in whole.upstream.items()}
        stimulus = replace(whole, inputs=each_of(whole.inputs, self.input_axes), upstream=upstream)
        return replace(self, stimulus=stimulus, results=each_of(self.results, self.result_axes))


def row_params(case: Case, params: Params) -> list[str]:
    """The params that may count rows: `batch`, then those of the largest tensor from the outside in."""
    largest = declared(case).get(largest_tensor(case, params)[0])
    return list(dict.fromkeys([*filter(None, [case.batch]), *(outermost_first(case, largest) if largest else ())]))


def _unit(case: Case, params: Params, param: str, count: int) -> int:
    """The fewest rows whose multiples `multiple_of` and `where` allow, as far as a few trials show."""
    spec = case.params[param]
    step = spec.multiple_of if isinstance(spec, RangeParam) and spec.multiple_of else 1
    units = [unit for power in range(_COARSEST + 1) if count % (unit := int(step) << power) == 0]
    allowed = (unit for unit in units if all(case.admits({**params, param: unit * times}) for times in (1, 2, 3)))
    return next(allowed, units[0] if units else 1)


def _axes(tensors: Mapping[str, torch.Tensor | None], known: Mapping[str, int | None], count: int) -> dict[str, int]:
    """Where no shape is declared, the axis is a guess from its size."""
    found = {}
    for name, tensor in tensors.items():
        shape = () if tensor is None else tuple(tensor.shape)
        fitting = [axis for axis, size in enumerate(shape) if size and not size % count]
        axis = known[name] if name in known else min(fitting, key=shape.__getitem__, default=None)
        if axis is not None and axis in fitting:
            found[name] = axis
    return found


@dataclass
class Prober:
    exam: Examination
    failure: str = ""  # what the reference last raised

    def reference(self, rows: Rows) -> Reference:
        assert self.exam.subject.reference is not None
        return Reference(self.exam.subject.reference, rows.stimulus, rows.results, self.exam.first.trial.narrowed)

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
        expected = Oracle(
            reference, reference.inputs, seed=rows.stimulus.example.seed, unordered=rows.stimulus.case.unordered
        ).expected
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
    sources = {name for spec in case.inputs.values() for name in spec.sources}
    sources |= {name for name, spec in case.inputs.items() if spec.is_index}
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
