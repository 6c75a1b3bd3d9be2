"""The list of checks, and the loop that puts one example through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from kerncheck.backends.conditions import FIRST, Conditions
from kerncheck.checks import (
    accuracy,
    bitwise,
    clobbered,
    graph,
    guesses,
    origins,
    refill,
    screening,
    signature,
    stability,
    streams,
    tuning,
    unreferenced,
    validity,
)
from kerncheck.checks.examination import Examination, StoppedError, Subject
from kerncheck.checks.huge import judging, repeats
from kerncheck.checks.movement import packed
from kerncheck.checks.prebuilt import refuse_if_nothing_could_launch
from kerncheck.checks.refusals import attempt_allowing_refusal, check_rejection
from kerncheck.checks.verdict import Refusal, Verdict
from kerncheck.compile.arithmetic import arithmetic_of
from kerncheck.errors import CaseError, MemoryLimitError, is_out_of_memory
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.targets import Launches, PythonCall
from kerncheck.kinds import Kind

Step = Callable[[Examination, Results], None]


class Needs(Enum):
    RESULTS = auto()  # the first execution finished
    NO_RACE = auto()  # and no race has been found so far
    REPEATS = auto()  # and the repeats under other conditions found none, so `exam.explained` marks what they did find


@dataclass(frozen=True)
class Check:
    """`run` gets the first execution's results. It reports to the examination what it finds, and how far it ran.

    `huge` runs in its place on a huge example, or says why nothing does. None leaves that to another check.
    A check that executes the target has a `turn`, in which screens make it. They always make the others.
    """

    run: Step | None
    finds: tuple[Kind, ...] = ()
    needs: Needs = Needs.REPEATS
    applies: Callable[[Subject], object] = lambda subject: True
    huge: Step | str | None = "it is not looked for in a huge example"
    turn: str | None = None


def _has_host_code(subject: Subject) -> bool:
    """Launches that the case spells out keep no state and choose no stream."""
    return not isinstance(subject.target, Launches)


def _may_race_on_streams(subject: Subject) -> bool:
    return _has_host_code(subject) and subject.backend.device.type == "cuda"


def _is_emulated_python(subject: Subject) -> bool:
    return isinstance(subject.target, PythonCall) and subject.backend.device.type == "cpu"


_OF_MEMORY = (Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.NONDETERMINISTIC)
_OF_VALUES = (Kind.ACCURACY, Kind.NONFINITE)
_NO_OTHER_ROWS, _NO_DELAYS = "a huge example is not run with other rows", "threads are not delayed in a huge example"
_NOT_VALIDATED = "`validate` is not run on a huge example"

# In the order in which they run: causes before symptoms.
CHECKS = (
    Check(clobbered.check_clobbered, (Kind.CLOBBERED,), Needs.RESULTS, huge=clobbered.check_clobbered),
    Check(signature.check_declared, (Kind.SIGNATURE,), Needs.RESULTS, huge=signature.check_declared),
    Check(refill.call_again, (Kind.CLOBBERED,), Needs.RESULTS, _has_host_code, huge=None, turn="refill"),
    Check(accuracy.run_reference, (), Needs.RESULTS, huge=repeats.digest_and_free),
    Check(signature.check_buffers_updated, (), Needs.RESULTS, huge=None),
    Check(stability.check_stability, _OF_MEMORY, Needs.NO_RACE, huge=repeats.check_repeats, turn=screening.REPEATS),
    Check(signature.check_absent, (Kind.SIGNATURE,), huge=signature.check_absent),
    Check(accuracy.check_accuracy, _OF_VALUES, applies=lambda it: it.case.reference, huge=None),
    Check(unreferenced.check_nan, (Kind.NONFINITE,), huge=None),
    Check(origins.trace_nonfinite, (), huge=None),
    Check(
        bitwise.check_twin,
        (Kind.BITWISE,),
        applies=lambda it: it.case.same_bits_as,
        huge=bitwise.check_twin,
        turn="twin",
    ),
    Check(bitwise.check_batch, (Kind.BITWISE,), applies=lambda it: it.case.batch, huge=_NO_OTHER_ROWS, turn="batch"),
    Check(
        refill.check_second_call,
        (Kind.CLOBBERED, Kind.NONDETERMINISTIC),
        Needs.NO_RACE,
        _has_host_code,
        huge=None,
        turn="refill",
    ),
    Check(streams.check_streams, (), applies=_may_race_on_streams, huge=None, turn="streams"),
    Check(tuning.check_tuning_call, (), applies=_is_emulated_python, huge=None, turn=screening.REPEATS),
    Check(validity.check_validity, (Kind.ACCURACY,), applies=lambda it: it.case.validator, huge=_NOT_VALIDATED),
    Check(graph.check_graph, (Kind.GRAPH,), applies=lambda it: it.case.graph, turn="graph"),
    Check(stability.search_for_race, (Kind.RACE,), Needs.NO_RACE, huge=_NO_DELAYS),
    Check(stability.try_guard_pages, (Kind.OUT_OF_BOUNDS,), Needs.RESULTS, huge=None),
    Check(None, _OF_VALUES, huge=judging.check_slices),  # last, because it may change the inputs
)


def examine(
    subject: Subject, example: Example, is_listed: bool = False, huge: Huge | None = None, screen: int | None = None
) -> Verdict:
    """Puts the example through the checks. Raises KerncheckError if the case is at fault.

    A listed example gets more executions to show a race. With `huge`, only two copies of the tensors are held.
    With `screen`, which counts the screens before this one, it makes only some checks, and stops at a finding.
    """
    case, exam = subject.case, begin(subject, example)
    if case.rejects is not None and case.rejects.holds(exam.stimulus.scope):
        check_rejection(exam)
        return exam.verdict("rejected")
    exam.is_listed, exam.huge, exam.is_screen = is_listed, huge, screen is not None
    is_guess = not is_listed and guesses.is_guess(case, example)
    try:
        _run_checks(exam, *_chosen(exam, screen), is_guess)
        if huge is None and screen is None:
            refuse_if_nothing_could_launch(exam)
        verdict = exam.verdict("passed" if exam.stimulus.example == example else "refused")
        if huge is None and screen is None and not verdict.fatal:
            exam.take_digests()
        if judge := exam.judge or exam.sliced_judge:
            verdict = judge.added_to(verdict)
        trial, has_second_call = exam.first.trial, exam.second is not None
        verdict = replace(
            verdict, reached=trial.reached(), failed_launch=trial.failed_launch, has_second_call=has_second_call
        )
        if screen is not None:
            return replace(verdict, is_screen=True)
        fresh = [each for each in dict.fromkeys(trial.kernels) if each.ptx and each not in subject.counted]
        subject.counted.update(fresh)
        verdict = replace(verdict, arithmetic=tuple(map(arithmetic_of, fresh)))
        return replace(verdict, input_digest=exam.input_digest, output_digests=exam.output_digests)
    except guesses.LeftOutError as error:
        return Verdict("rejected", refusal=error.refusal, fatal=subject.backend.is_ruined())
    except (CaseError, MemoryLimitError) as error:  # as when the reference refuses the values of a second call
        if not is_guess or (isinstance(error, CaseError) and error.where != case.locate("reference")):
            raise
        return Verdict("rejected", refusal=Refusal({}, error.cause), fatal=subject.backend.is_ruined())
    finally:  # These refer back to the examination, and a cycle would keep its tensors until the collector runs.
        exam.judge = exam.sliced_judge = exam.stability = None


def take_values(subject: Subject, example: Example) -> Verdict:
    """Makes the first execution and no check. The verdict has its digests and `values`, unless it did not finish."""
    exam = begin(subject, example)
    exam.first = attempt_allowing_refusal(exam, subject.target)
    try:
        values = packed(exam, exam.accept(exam.first))
    except StoppedError:
        return exam.verdict("failed")
    exam.take_digests()
    verdict = replace(exam.verdict("passed"), values=values)
    return replace(verdict, input_digest=exam.input_digest, output_digests=exam.output_digests)


def begin(subject: Subject, example: Example) -> Examination:
    case = subject.case
    inputs = make_inputs(case, example, subject.backend.device)
    stimulus = Stimulus(case, example, case.scope(example.params), inputs)
    return Examination(subject, stimulus, ran={Kind.CRASH, Kind.HANG}, notes=[*subject.notes])


def _chosen(exam: Examination, screen: int | None) -> tuple[list[Check], Conditions]:
    """The checks to make, and the conditions of the first execution."""
    checks = [check for check in CHECKS if check.applies(exam.subject)]
    exam.undeclared = _kinds(*CHECKS) - _kinds(*checks)
    if screen is None:
        return checks, FIRST
    turns, conditions = screening.plan(exam, screen, [*dict.fromkeys(check.turn for check in checks if check.turn)])
    return [check for check in checks if check.turn is None or check.turn in turns], conditions


def _run_checks(exam: Examination, checks: list[Check], conditions: Conditions, is_guess: bool) -> None:
    for check in checks:
        if exam.huge and isinstance(check.huge, str):
            exam.skip(check.finds, check.huge)
    if is_guess:
        guesses.ask_reference(exam)
    exam.first = attempt_allowing_refusal(exam, exam.subject.target, conditions)
    if is_guess:
        guesses.ask_target(exam)
    exam.keeps_results = exam.huge is None
    try:
        results = _accept_first(exam)
        for check in checks:
            step = check.huge if exam.huge else check.run
            if callable(step) and _is_met(check.needs, exam):
                step(exam, results)
        # In a huge example only a race that the first runs show withdraws the others' findings.
        if exam.has_new(Kind.RACE) and not (exam.huge and exam.has_repeated):
            unaffected = _kinds(*(check for check in CHECKS if check.needs is Needs.RESULTS))
            exam.withdraw(_kinds(*CHECKS) - unaffected, "a race makes the results meaningless")
            exam.judge = None
        if is_guess:
            guesses.ask_domain(exam)
    except StoppedError:
        if exam.first.error and not (exam.huge or exam.first.trial.observations or exam.subject.case.given):
            accuracy.run_reference(exam, {})  # if the reference cannot take this example either, the case is at fault
        exam.skip(_kinds(*CHECKS), "the target did not finish")
        exam.judge, exam.nothing_in_common = None, False
    except Exception as error:
        if not (exam.huge and is_out_of_memory(error) and any(map(exam.has_new, Kind))):
            raise
        params = exam.stimulus.example.describe_params()
        exam.notes.append(f"With {params}, memory ran out after a finding, so the remaining checks were not made.")


def _accept_first(exam: Examination) -> Results:
    """Reports what the back end saw in the first execution, and returns its results."""
    backend, launched = exam.subject.backend, bool(exam.first.trial.launches)
    exam.ran.add(Kind.OUT_OF_BOUNDS)
    if launched or backend.device.type == "cuda":
        exam.ran |= {Kind.LAUNCH, Kind.MISALIGNED}
    if launched and backend.sees_races and exam.first.results is not None:
        exam.ran.add(Kind.RACE)
    return exam.accept(exam.first)


def _is_met(needs: Needs, exam: Examination) -> bool:
    if exam.is_screen:  # the full examination will look for the cause
        return not exam.findings
    return exam.has_repeated if needs is Needs.REPEATS else needs is Needs.RESULTS or not exam.has_new(Kind.RACE)


def _kinds(*checks: Check) -> set[Kind]:
    """What these checks find in results. A race or a stray access may show in any execution, finished or not."""
    return {kind for check in checks for kind in check.finds} - {Kind.RACE, Kind.OUT_OF_BOUNDS}
