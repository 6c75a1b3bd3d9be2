"""Puts one example through every check, causes before symptoms."""

import sys
from dataclasses import replace

from kerncheck.backends.conditions import Conditions, Placement
from kerncheck.checks import signature
from kerncheck.checks.accuracy import Judge
from kerncheck.checks.batch import check_batch
from kerncheck.checks.bits import Known, digests, same_form
from kerncheck.checks.clobbered import check_clobbered
from kerncheck.checks.examination import Examination, StoppedError, Subject
from kerncheck.checks.prebuilt import refuse_if_nothing_could_launch
from kerncheck.checks.refill import Refill
from kerncheck.checks.refusals import attempt_allowing_refusal, check_rejection
from kerncheck.checks.stability import Stability
from kerncheck.checks.twin import check_twin
from kerncheck.checks.unreferenced import check_nan
from kerncheck.checks.verdict import NOTHING_TO_COMPARE, Outcome, Verdict
from kerncheck.examples.example import Example
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.execute import Execution
from kerncheck.execution.naming import Results
from kerncheck.execution.reference import Reference
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind

# What a race can cause.
_ABOUT_VALUES = (Kind.ACCURACY, Kind.NONFINITE, Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.BITWISE, Kind.NONDETERMINISTIC)


def examine(subject: Subject, example: Example, insist: bool = False) -> Verdict:
    """Raises KerncheckError if the case is at fault. `insist` spends more executions on finding a race."""
    case, exam = subject.case, begin(subject, example)
    if case.rejects is not None and case.rejects.holds(exam.stimulus.scope):
        check_rejection(exam)
        return exam.verdict("rejected")

    first = attempt_allowing_refusal(exam, subject.target)
    judge = None
    try:
        judge = _check_results(exam, first, insist)
    except StoppedError:
        if first.error and not first.trial.observations and not case.given:
            _judge(exam, first, {})  # if the reference cannot take this example either, the case is at fault
        note_unfinished(exam)
    refuse_if_nothing_could_launch(exam, first)

    outcome: Outcome = "inconclusive" if judge is not None and not judge.conclusive else "passed"
    verdict = exam.verdict(outcome if exam.stimulus.example == example else "refused")
    if judge is not None:
        verdict = replace(
            verdict,
            telling=judge.telling,
            error_ratio=judge.ratios,
            rms_error=judge.rms_errors,
            ulps=judge.ulps,
            only_nan=frozenset(judge.only_nan),
        )
    if verdict.fatal:
        return verdict
    of_inputs, of_results = digests_of(exam, first.results or {}, known=judge.checksums if judge else ())
    return replace(verdict, input_digest=of_inputs, output_digests=of_results)


def begin(subject: Subject, example: Example) -> Examination:
    case = subject.case
    inputs = make_inputs(case, example, subject.backend.device)
    stimulus = Stimulus(case, example, case.scope(example.params), inputs)
    return Examination(subject, stimulus, ran={Kind.CRASH, Kind.HANG}, notes=[*subject.notes])


def digests_of(
    exam: Examination, results: Results, most: int = sys.maxsize, known: Known = ()
) -> tuple[str, dict[str, str]]:
    """One of all the inputs and upstream gradients, and one of each result."""
    drawn = [*exam.stimulus.inputs.values(), *exam.stimulus.upstream.values()]
    of_inputs, *of_results = digests([drawn, *([tensor] for tensor in results.values())], most, known)
    return of_inputs, dict(zip(results, of_results, strict=True))


def accept_first(exam: Examination, first: Execution) -> Results:
    """Makes the checks that one execution settles."""
    backend = exam.subject.backend
    on_gpu, launched = backend.device.type == "cuda", bool(first.trial.launches)
    exam.ran |= {Kind.OUT_OF_BOUNDS, Kind.LAUNCH, Kind.MISALIGNED} if on_gpu or launched else {Kind.OUT_OF_BOUNDS}
    if launched and backend.sees_races and first.results is not None:
        exam.ran.add(Kind.RACE)
    results = exam.accept(first)
    check_clobbered(exam, first)
    signature.check_declared(exam, results)
    return results


def note_unfinished(exam: Examination) -> None:
    exam.unchecked |= dict.fromkeys((*_ABOUT_VALUES, Kind.CLOBBERED, Kind.SIGNATURE), "the target did not finish")


def withdraw_after_race(exam: Examination) -> None:
    exam.withdraw(_ABOUT_VALUES, "a race makes the results meaningless")


def _check_results(exam: Examination, first: Execution, insist: bool) -> Judge | None:
    backend = exam.subject.backend
    on_gpu, launched = backend.device.type == "cuda", bool(first.trial.launches)
    results = accept_first(exam, first)
    refill = Refill(exam, first)
    judge = _judge(exam, first, results)
    if not exam.has_new(Kind.RACE):
        # A guard page costs the process, so it waits until the end where a stray access is already expected.
        expects_stray = exam.has(Kind.OUT_OF_BOUNDS) or exam.may_accept(Kind.OUT_OF_BOUNDS)
        stability = Stability(exam, first, judge, guard_pages=not expects_stray)
        _check_values(exam, results, stability, judge)
        refill.check(judge, _judge)
        # A race can give the same wrong values in a few runs, so wrong values call for many more.
        suspicious = insist or any(map(exam.has, _ABOUT_VALUES))
        if suspicious and launched and not backend.sees_races and not exam.has_new(Kind.RACE):
            stability.search_timing(set(results))
        if on_gpu and expects_stray and not exam.has(Kind.OUT_OF_BOUNDS):
            for placement in (Placement.END, Placement.START):
                exam.run(Conditions(placement=placement))
    if not exam.has_new(Kind.RACE):
        return judge
    withdraw_after_race(exam)
    return None


def _check_values(exam: Examination, results: Results, stability: Stability, judge: Judge | None) -> None:
    lawful = stability.check()
    if exam.has_new(Kind.RACE):
        return
    signature.check_absent(exam, results)
    if judge is None:
        check_nan(exam, results)
    else:
        names = signature.comparable(exam, results, judge.expected)
        if not names and not exam.has(Kind.SIGNATURE):
            exam.nothing_in_common = True
            exam.unchecked |= dict.fromkeys((Kind.ACCURACY, Kind.NONFINITE), NOTHING_TO_COMPARE)
        for each in (results, *lawful):
            judge.check(each, [name for name in names if same_form(each.get(name), results[name])])
        judge.measure(results, names)
    check_twin(exam, results)
    check_batch(exam, results)


def _judge(exam: Examination, first: Execution, results: Results) -> Judge | None:
    call = exam.subject.reference
    if call is None or any((Kind.SIGNATURE, name) in exam.findings for name in exam.stimulus.case.given):
        return None
    return Judge(exam, Reference(call, exam.stimulus, results, first.trial.narrowed))
