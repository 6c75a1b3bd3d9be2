"""Puts a huge example through the checks that can be made with two copies of its tensors."""

from dataclasses import replace

from kerncheck.checks import signature
from kerncheck.checks.examination import Examination, StoppedError
from kerncheck.checks.examine import accept_first, begin, digests_of, examine, note_unfinished, withdraw_after_race
from kerncheck.checks.huge.judging import SlicedJudge
from kerncheck.checks.huge.repeats import check_repeats
from kerncheck.checks.refusals import attempt_allowing_refusal
from kerncheck.checks.subject import Subject
from kerncheck.checks.twin import check_twin
from kerncheck.checks.verdict import Verdict
from kerncheck.errors import is_out_of_memory
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind

_PIECES_IN_A_COPY = 64  # to the host, for a digest


def examine_huge(subject: Subject, example: Example, huge: Huge) -> Verdict:
    case = subject.case
    if case.rejects is not None and case.rejects.holds(case.scope(example.params)):
        return examine(subject, example)
    exam = begin(subject, example)
    exam.unchecked[Kind.RACE] = "threads are not delayed in a huge example"
    if case.batch is not None:
        exam.unchecked[Kind.BITWISE] = "a huge example is not run with other rows"
    first = attempt_allowing_refusal(exam, subject.target)
    exam.keeps_results = False
    judge = SlicedJudge(exam, first.trial.narrowed, huge)
    of_inputs, of_results = "", dict[str, str]()
    try:
        results = accept_first(exam, first)
        first = replace(first, buffers=None)  # which frees them
        if not subject.backend.is_ruined():
            of_inputs, of_results = digests_of(exam, results, _PIECES_IN_A_COPY * huge.piece)
        if not exam.has_new(Kind.RACE):
            check_repeats(exam, first, huge)
        if exam.has_new(Kind.RACE):
            withdraw_after_race(exam)
        else:
            signature.check_absent(exam, results)
            check_twin(exam, results)
            judge.check(results)  # last, since it may change the inputs
            _note(exam, judge)
    except StoppedError:
        note_unfinished(exam)
    except Exception as error:
        if not is_out_of_memory(error) or not any(map(exam.has_new, Kind)):
            raise
        params = exam.stimulus.example.describe_params()
        exam.notes.append(f"With {params}, memory ran out after a finding, so the remaining checks were not made.")
    verdict = judge.added_to(exam.verdict("passed" if exam.stimulus.example == example else "refused"))
    return replace(verdict, input_digest=of_inputs, output_digests=of_results)


def _note(exam: Examination, judge: SlicedJudge) -> None:
    exam.notes.append(
        "Huge examples run under three poisons, but with no guard pages, delays, refill or `batch` check."
    )
    params = exam.stimulus.example.describe_params()
    exam.notes += [f"With {params}, {clause}." for clause in judge.account()]
