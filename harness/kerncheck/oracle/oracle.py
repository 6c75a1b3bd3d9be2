"""Judges a target's outputs against the reference, with a bound measured from the reference itself."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from kerncheck.case.model import Tolerance
from kerncheck.dtypes import DType
from kerncheck.kinds import Kind
from kerncheck.oracle import messages
from kerncheck.oracle.bounds import Cancelling, Expected
from kerncheck.oracle.comparison import Comparison, Judgement
from kerncheck.oracle.formats import FLOAT32, TF32, Format, format_of
from kerncheck.oracle.honest import HonestRuns
from kerncheck.oracle.ops import Role
from kerncheck.oracle.precision import ResultType, StepFormats, computed_in, following_data, narrowest
from kerncheck.oracle.reference import Compute, Tensors, WideReference, WithNumbers
from kerncheck.oracle.runs import Runs
from kerncheck.oracle.scan.kernels import INTEGERS, Scan, compare, runs_on
from kerncheck.oracle.whole import Evidence, WholeResult

__all__ = ["MOST_DRAWS", "Compute", "Draw", "Judgement", "Oracle", "Precision", "ResultType"]

MOST_DRAWS = 16  # of one example, whose evidence is pooled
_ONE_SIDED_ERROR = 2.0  # a whole step, where rounding to nearest errs by half of one

Precision = DType | Literal["tf32", "exact"]
Draw = tuple["Oracle", Tensors]  # the same example with another seed, and the target's results there


class Oracle:
    """The reference at one example. `compute` gets fresh float64 copies of `inputs` for each of its runs."""

    def __init__(
        self,
        compute: Compute,
        inputs: Tensors,
        *,
        seed: int,
        thorough: bool = False,
        with_numbers: WithNumbers | None = None,
        results: Mapping[str, ResultType] | None = None,
        unordered: Collection[str] = (),
        on_cpu: bool = False,
    ) -> None:
        """With `thorough`, a pass takes as many noisy runs as a failure, so that its ratio shows the true margin."""
        if on_cpu:
            inputs = {name: each if each is None else each.cpu() for name, each in inputs.items()}
        self._results = dict(results or {})
        self._reference = WideReference(
            compute, inputs, seed, with_numbers, [each.dtype for each in self._results.values()], unordered
        )
        self._runs = Runs(self._reference, seed)
        self._inputs = {
            computed_in(each.dtype) for each in inputs.values() if each is not None and each.is_floating_point()
        }
        self._honest: dict[StepFormats, HonestRuns] = {}
        self._scanned: dict[str, tuple[Tensor, Comparison, Scan]] = {}
        self._thorough, self._unordered = thorough, unordered

    @property
    def expected(self) -> Tensors:
        """The results of the clean float64 run."""
        return self._runs.clean.results

    @property
    def is_random(self) -> bool:
        return self._runs.clean.is_random

    @property
    def noisy_runs(self) -> int:
        return self._runs.noisy

    @property
    def notes(self) -> tuple[str, ...]:
        """What limits the judgements so far."""
        return self._runs.notes

    def last_cast(self, name: str) -> Format | None:
        """The type that the reference last named on its way to a floating result, or else float64."""
        return self._runs.clean.last_casts.get(name)

    def arranged(self, name: str, got: Tensor) -> Tensor:
        """An unordered result in the order of `expected`. It must come sorted."""
        expected, choice = self.expected.get(name), self._runs.clean.choices.get(name)
        if name not in self._unordered or expected is None or expected.shape != got.shape or not got.numel():
            return got
        if choice is not None:
            return choice.paired(got, expected)
        if got.dim() and got.is_floating_point() and bool((wide := got.double()).isnan().any()):  # whatever their sign
            bits = got.view(INTEGERS[got.itemsize])
            return bits.gather(-1, wide.argsort(stable=True)).view(got.dtype)
        return got

    def scan_ahead(self, results: Iterable[tuple[str, Tensor, Precision | None, Tolerance | None]]) -> None:
        """Takes the first look at results that `judge` will get, with one wait for the device."""
        looks = {}
        for name, got, precision, tolerance in results:
            if runs_on(got.device):
                comparison = self._comparison(name, got.dtype, precision, tolerance)
                if terms := comparison.terms(got):
                    looks[name] = got, comparison, terms
        scans = compare([(got, each.output.expected, terms) for got, each, terms in looks.values()]) if looks else ()
        self._scanned = {name: (*looks[name][:2], scan) for name, scan in zip(looks, scans, strict=True)}

    def judge(
        self,
        name: str,
        got: Tensor,
        *,
        precision: Precision | None,
        tolerance: Tolerance | None,
        ignore: Tensor | None = None,
        draws: Iterable[Draw] = (),
    ) -> Judgement:
        """Holds each element against the reference, and then all of them together.

        With no `precision` it follows the data. Elements under `ignore` are already explained. `draws` are taken only
        while the whole result is suspect, and neither right nor wrong beyond doubt.
        """
        if not got.numel():
            return Judgement((), 0.0, conclusive=True, rules_out_zeros=False)
        if (ahead := self._scanned.pop(name, None)) and ahead[0] is got:
            _, comparison, scan = ahead
        else:
            comparison, scan = self._comparison(name, got.dtype, precision, tolerance), None
            got = got.detach().to(comparison.output.expected.device)
        judgement = comparison.judge(got, ignore, scan)
        is_open = judgement.rules_out_zeros and not judgement.problems
        whole = self._whole(comparison, got, ignore) if is_open else None
        if whole is None or whole.is_rounded_once:
            return judgement
        if (direction := whole.one_sided_rounding()) is not None:
            return _failed(judgement, messages.rounded_one_way(name, direction), _ONE_SIDED_ERROR)
        evidence = None if not self._thorough and whole.is_plainly_honest() else whole.evidence()
        if evidence is None:
            return judgement
        others = iter(draws)
        while not evidence.is_settled and (draw := next(others, None)):
            if (more := draw[0]._evidence(name, draw[1].get(name), precision)) is not None:
                evidence += more
        if evidence.excess <= 1:
            return replace(judgement, ratio=max(judgement.ratio, evidence.excess))
        assert comparison.precision is not None
        return _failed(judgement, messages.wrong_throughout(name, evidence, comparison.precision.name), evidence.excess)

    def agree(
        self, name: str, a: Tensor, b: Tensor, *, precision: Precision | None, tolerance: Tolerance | None
    ) -> bool:
        """Whether two runs of a target are no further apart than two that are both within the bound can be."""
        if not a.numel():
            return True
        comparison = self._comparison(name, a.dtype, precision, tolerance)
        return comparison.agree(*(each.detach().to(comparison.output.expected.device) for each in (a, b)))

    def _evidence(self, name: str, got: Tensor | None, precision: Precision | None) -> Evidence | None:
        expected = self.expected.get(name)
        if got is None or expected is None or got.shape != expected.shape:
            return None
        whole = self._whole(self._comparison(name, got.dtype, precision, None), got.detach().to(expected.device), None)
        return None if whole is None else whole.evidence()

    def _whole(self, comparison: Comparison, got: Tensor, ignore: Tensor | None) -> WholeResult | None:
        """None where the bound for each element leaves no room to hide in: no step may round to a half type."""
        output, formats = comparison.output, comparison.precision
        if formats is None or comparison.tolerance or not (output.stored and output.expected.is_floating_point()):
            return None
        to = narrowest(
            [formats.narrowest, *(each for each in map(format_of, self._runs.clean.named) if not each.is_float8)]
        )
        if to.eps <= FLOAT32.eps or to.is_float8:
            return None
        if formats not in self._honest:
            self._honest[formats] = HonestRuns(self._runs, formats, to.unit)
        return WholeResult(output, got, ignore, self._honest[formats], to)

    def _comparison(
        self, name: str, dtype: torch.dtype, precision: Precision | None, tolerance: Tolerance | None
    ) -> Comparison:
        clean = self._runs.clean
        expected = clean.results[name]
        if expected is None:
            raise ValueError(f"the reference gives no {name}")
        choice = clean.choices.get(name)
        is_index = choice is not None or (Role.CHOICE in clean.jumps and expected.dtype in (torch.int64, torch.int32))
        output = Expected(
            name,
            expected,
            dtype,
            clean.final_casts.get(name),
            is_index,
            choice,
            partial(self._cancelling, name) if clean.has_sums else None,
            self._results[name].stored if name in self._results else None,
        )
        return Comparison(self._runs, output, self._formats(name, dtype, precision), tolerance, self._thorough)

    def _cancelling(self, name: str) -> Cancelling:
        """An FFT mixes the largest values of two inputs, and a gradient those of a result and an upstream one."""
        *_, second, first = sorted([0.0, 0.0, *map(_largest, self._reference.inputs.values())])
        result, anywhere = max(map(_largest, self.expected.values())), 0.0
        if self._runs.clean.only_sums_products:
            anywhere = first * second
        elif self._runs.is_opaque:
            anywhere = min(first * second, 16 * _largest(self.expected[name]))
        return Cancelling(min(anywhere, FLOAT32.largest), min(result * max(1.0, first), FLOAT32.largest))

    def _formats(self, name: str, dtype: torch.dtype, precision: Precision | None) -> StepFormats | None:
        clean = self._runs.clean
        if precision == "exact":
            return None
        if precision is None:
            results = {
                each: replace(result, is_declared=True) if _is(result.dtype, clean.final_casts.get(each)) else result
                for each, result in {name: ResultType(dtype, False), **self._results}.items()
            }
            formats = following_data(name, self._inputs, results, clean.lineage)
        elif precision == "tf32":
            formats = StepFormats.uniform(TF32)
        else:
            stated = DType(precision)
            formats = StepFormats.uniform(format_of(stated.as_torch) if stated.is_floating else FLOAT32)
        # After a cast that must be made, the reference's own steps are in that type until it casts again.
        made = (each for each in map(format_of, clean.named) if each.eps > self._reference.coarsest)
        return replace(
            formats, narrowest=narrowest([formats.narrowest, *(each for each in made if not each.is_float8)])
        )


def _failed(judgement: Judgement, message: str, excess: float) -> Judgement:
    return replace(judgement, problems=((Kind.ACCURACY, message),), ratio=excess)


def _largest(tensor: Tensor | None) -> float:
    if tensor is None or not tensor.is_floating_point() or not tensor.numel():
        return 0.0
    return float(tensor.double().abs().nan_to_num_(0.0, 0.0).max())


def _is(dtype: torch.dtype, to: Format | None) -> bool:
    return dtype.is_floating_point and format_of(dtype) == to
