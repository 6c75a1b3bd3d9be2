"""Are the values as close to the reference's as the target's arithmetic explains?"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.checks import signature
from kerncheck.checks.bits import same_form
from kerncheck.checks.examination import Examination
from kerncheck.checks.verdict import NOTHING_TO_COMPARE, Verdict
from kerncheck.dtypes import DType
from kerncheck.errors import KerncheckError, MemoryLimitError, is_out_of_memory
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.execute import Execution
from kerncheck.execution.functions import describe_exception
from kerncheck.execution.naming import Results, gradient_name
from kerncheck.execution.reference import Reference
from kerncheck.kinds import Kind
from kerncheck.oracle.figures import Ulps
from kerncheck.oracle.formats import FLOAT4, FLOAT32, Format, format_of
from kerncheck.oracle.measures import measure_each
from kerncheck.oracle.oracle import MOST_DRAWS, Draw, Oracle, Precision, ResultType
from kerncheck.oracle.precision import computed_in, narrowest
from kerncheck.oracle.where import map_of

_LARGEST_REDRAWN = 2**18  # elements in the inputs
_RANDOM = (
    "\nThe reference draws random numbers. If the target draws others, hand them over with `given`, or use `eval()`."
)


def run_reference(exam: Examination, results: Results) -> None:
    """Comes before the repeats, because the oracle also says whether two results differ only by rounding."""
    exam.judge = judge_for(exam, exam.first, results)


def check_accuracy(exam: Examination, results: Results) -> None:
    """Judges the first results, and any others that the target gives as steadily with another alignment or build."""
    if (judge := exam.judge) is None:
        return
    names = signature.comparable(exam, results, judge.expected)
    if not names and not exam.has(Kind.SIGNATURE):
        exam.nothing_in_common = True
        exam.skip((Kind.ACCURACY, Kind.NONFINITE), NOTHING_TO_COMPARE)
    for each in (results, *(exam.stability.alternatives if exam.stability else ())):
        judge.check(each, [name for name in names if same_form(each.get(name), results[name])])
    if not exam.is_screen:
        judge.measure(results, names)


def judge_for(exam: Examination, execution: Execution, results: Results) -> "Judge | None":
    """None if there is no reference, or if a result that it is `given` has the wrong form."""
    call = exam.subject.reference
    if call is None or any((Kind.SIGNATURE, name) in exam.findings for name in exam.stimulus.case.given):
        return None
    return Judge(exam, Reference(call, exam.stimulus, execution.unsorted, execution.trial.narrowed))


def _oracle_for(reference: Reference) -> Oracle:
    """The oracle at the reference's example. Raises KerncheckError if the reference fails there."""
    case = reference.stimulus.case
    chosen_by_target = reference.results.keys() - {*case.outputs, *case.inplace}
    results = {
        name: ResultType(
            tensor.dtype,
            name not in chosen_by_target or name.startswith(gradient_name("")),
            FLOAT4 if reference.stimulus.dtype_of(name) is DType.FLOAT4_E2M1 else None,
        )
        for name, tensor in reference.results.items()
        if tensor is not None
    }
    seed = reference.stimulus.example.seed
    oracle = Oracle(
        reference,
        reference.inputs,
        seed=seed,
        with_numbers=reference.with_numbers,
        results=results,
        unordered=case.unordered,
        on_cpu=reference.code.needs_cpu,
    )
    try:
        _ = oracle.expected
    except KerncheckError:
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise MemoryLimitError(f"the reference does not fit in memory: {describe_exception(error)}") from None
        raise reference.error(f"the reference raises {describe_exception(error)}") from None
    return oracle


def _holds(to: Format, values: torch.Tensor) -> bool:
    values = values.double().nan_to_num(0.0, 0.0, 0.0)
    return torch.equal(to.round(values), values)


class Judge:
    """The oracle for one example, with the case's `precision` and `tolerance`. It runs the reference when made."""

    def __init__(self, exam: Examination, reference: Reference) -> None:
        self._exam, self._reference = exam, reference
        self._oracle = _oracle_for(reference)
        self._draws: list[Draw] = []
        self.expected: Mapping[str, torch.Tensor | None] = self._oracle.expected
        self.updated = frozenset(reference.updated)  # the buffers that the reference changes, if it is a module
        self.ratios: dict[str, float] = {}
        self.rms_errors: dict[str, float] = {}
        self.ulps: dict[str, Ulps] = {}
        self.rules_out_zeros: dict[str, bool] = {}
        self.only_nan: set[str] = set()
        self.checksums: list[tuple[torch.Tensor, int]] = []  # those that came with a judgement
        self.conclusive = True

    def check(self, results: Results, names: list[str]) -> None:
        exam, case = self._exam, self._exam.stimulus.case
        arranged = {name: self._oracle.arranged(name, got) for name in names if (got := results[name]) is not None}
        self._oracle.scan_ahead(
            (name, got, self._precision(name), case.tolerance_of(name)) for name, got in arranged.items()
        )
        for name, got in arranged.items():
            ignore = exam.explained.get(name)
            if ignore is not None and ignore.ndim and name in case.unordered:
                ignore = ignore.any(-1, keepdim=True).expand(ignore.shape)
            if ignore is not None and (ignore.shape != got.shape or bool(ignore.all())):
                continue
            if self._is_too_narrow(name, got):
                continue
            judgement = self._oracle.judge(
                name,
                got,
                precision=self._precision(name),
                tolerance=case.tolerance_of(name),
                ignore=ignore,
                draws=self._other_draws() if ignore is None else (),
            )
            exam.ran |= {Kind.ACCURACY, Kind.NONFINITE}
            if judgement.checksum is not None:
                self.checksums.append((got, judgement.checksum))
            for kind, message in judgement.problems:
                excess = judgement.ratio if kind == Kind.ACCURACY else None
                where = map_of(name, judgement.wrong[kind]) if kind in judgement.wrong else None
                exam.report(kind, message + _RANDOM * self._oracle.is_random, name, where, excess=excess)
            self.ratios[name] = max(judgement.ratio, self.ratios.get(name, 0.0))
            self.rules_out_zeros[name] = judgement.rules_out_zeros and judgement.conclusive and not judgement.only_nan
            self.conclusive &= judgement.conclusive and not judgement.only_nan
            if judgement.only_nan:
                self.only_nan.add(name)
            exam.notes += judgement.notes
            if exam.is_screen and exam.findings:  # failing is slow, and the full examination will judge them all
                break
        exam.notes += self._oracle.notes

    def measure(self, results: Results, names: list[str]) -> None:
        """Takes the figures that reports show, of the execution whose digests are stored."""
        outputs = {
            name: (got, expected, self._exam.explained.get(name))
            for name in names
            if name in self.ratios
            and (got := self.arranged(name, results[name])) is not None
            and (expected := self.expected[name]) is not None
        }
        for name, measures in zip(outputs, measure_each(list(outputs.values())), strict=True):
            if measures.rms is not None:
                self.rms_errors[name] = measures.rms
            if measures.ulps is not None and self._reference.stimulus.dtype_of(name) is not DType.FLOAT4_E2M1:
                self.ulps[name] = measures.ulps

    def paired(self, results: Results, names: list[str]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each result with what is expected of it."""
        pairs = [(self.arranged(name, results[name]), self.expected[name]) for name in names]
        return [(got, expected) for got, expected in pairs if got is not None and expected is not None]

    def added_to(self, verdict: Verdict) -> Verdict:
        return replace(
            verdict,
            outcome="inconclusive" if verdict.outcome == "passed" and not self.conclusive else verdict.outcome,
            rules_out_zeros=self.rules_out_zeros,
            error_ratio=self.ratios,
            rms_error=self.rms_errors,
            ulps=self.ulps,
            only_nan=frozenset(self.only_nan),
        )

    def arranged(self, name: str, got: torch.Tensor | None) -> torch.Tensor | None:
        """The result with each element where it is held against `expected`."""
        return got if got is None else self._oracle.arranged(name, got)

    def covers(self, name: str, tensor: torch.Tensor | None) -> bool:
        expected = self.expected.get(name)
        return expected is not None and tensor is not None and expected.shape == tensor.shape

    def agree(self, name: str, first: torch.Tensor, second: torch.Tensor) -> bool:
        """Whether two results differ by no more than rounding in another order could make them."""
        tolerance = self._exam.stimulus.case.tolerance_of(name)
        precision = self._precision(name)
        return same_form(first, second) and self._oracle.agree(
            name,
            *(self._oracle.arranged(name, each) for each in (first, second)),
            precision=precision,
            tolerance=tolerance,
        )

    def _precision(self, name: str) -> Precision | None:
        return self._exam.stimulus.case.precision_of(name, self._exam.stimulus.scope)

    def _is_too_narrow(self, name: str, got: torch.Tensor) -> bool:
        """Reports a result whose type only the target chose, and that loses digits which the data has."""
        stimulus, cast = self._exam.stimulus, self._oracle.last_cast(name)
        if stimulus.case.outputs or name in stimulus.case.inplace or name.startswith(gradient_name("")):
            return False
        inputs = (*stimulus.inputs.values(), *self._reference.code.values.values())
        types = [each.dtype for each in inputs if each is not None and each.is_floating_point()]
        formats = list(map(computed_in, types))
        if isinstance(stated := self._precision(name), DType) and stated.is_floating:
            formats.append(format_of(stated.as_torch))
        if cast is None or not got.is_floating_point():
            return False
        own, allowed = format_of(got.dtype), narrowest([cast, *formats] if types else [cast, FLOAT32, *formats])
        if own.eps <= allowed.eps:
            return False
        # Float8 values that are only moved, and small integers, lose nothing in a narrow type.
        expected = self.expected[name]
        if (got.dtype in types or not types) and expected is not None and _holds(own, expected):
            return False
        message = f"{name} is {own.name}, although its inputs and the reference call for {allowed.name} at least"
        self._exam.report(Kind.SIGNATURE, f"{message}\nIf that is intended, declare its dtype under `outputs`.", name)
        return True

    def _other_draws(self) -> Iterator[Draw]:
        """The example with other seeds, for a result that has too few independent errors to be judged alone."""
        exam, stimulus = self._exam, self._reference.stimulus
        size = sum(each.numel() for each in stimulus.inputs.values() if each is not None)
        if stimulus is not exam.stimulus or stimulus.example.data or not 0 < size <= _LARGEST_REDRAWN:
            return
        for turn in range(MOST_DRAWS - 1):
            if turn == len(self._draws):
                example = replace(stimulus.example, seed=(stimulus.example.seed + turn + 1) % 2**64)
                inputs = make_inputs(stimulus.case, example, exam.subject.backend.device)
                other = replace(stimulus, example=example, inputs=inputs, upstream={})
                execution = exam.attempt(AGAIN, stimulus=other)
                results = exam.accept(execution, f"This was a run with seed {example.seed}.")
                reference = replace(self._reference, stimulus=other, results=execution.unsorted)
                self._draws.append((_oracle_for(reference), results))
            yield self._draws[turn]
