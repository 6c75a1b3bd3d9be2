"""Puts a huge example through the checks that can be made with two copies of its tensors.

Nothing else varies, so no difference is lawful. Where there is one, the usual search for its cause runs on the first
piece that shows it.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch

from kerncheck.backends.base import Backend
from kerncheck.backends.conditions import LARGE, NAN, ZERO, Conditions
from kerncheck.checks import signature
from kerncheck.checks.bits import Spot, describe_difference, differing, first_spot, hint, holds_byte, same_form
from kerncheck.checks.examination import Examination, StoppedError, Subject
from kerncheck.checks.examine import accept_first, begin, digests_of, examine, note_unfinished, withdraw_after_race
from kerncheck.checks.huge.judging import SlicedJudge
from kerncheck.checks.refusals import attempt_allowing_refusal
from kerncheck.checks.stability import Stability
from kerncheck.checks.twin import check_twin
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.errors import is_out_of_memory
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.pieces import indexed
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.execute import Execution
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.targets import Inputs
from kerncheck.kinds import Kind

_PIECES_IN_A_COPY = 64  # to the host, for a digest


def check_repeats(exam: Examination, first: Execution, huge: Huge) -> None:
    """An output that gets a finding counts as explained throughout."""
    case, results = exam.stimulus.case, first.results
    assert results is not None
    spots: dict[str, Spot] = {}
    for poison in (LARGE, ZERO):
        spots = _spots(exam, results, exam.run(Conditions(poison)), huge) | spots
    exam.ran |= {Kind.UNWRITTEN, Kind.UNINITIALIZED}
    if any(map(case.is_deterministic, results)):
        exam.ran.add(Kind.NONDETERMINISTIC)
    if loose := [name for name in results if not case.is_deterministic(name)]:
        reason = f"in a huge example, {', '.join(loose)} may differ between runs by any amount"
        exam.unchecked[Kind.NONDETERMINISTIC] = reason
        exam.notes.append(f"With `deterministic: false` {reason}: only NaN and poison were looked for.")
    if not spots:
        return
    causes = _causes(exam, first, spots)
    has_cause = bool(causes) or exam.has(Kind.OUT_OF_BOUNDS) or exam.has(Kind.RACE)
    for name, spot in spots.items():
        tensor = results[name]
        assert tensor is not None
        place = f"{spot.describe()}.{hint(name, spot.first, tensor.dtype.itemsize, huge)}"
        own = [finding for finding in causes if finding.map is not None and finding.map.tensor == name]
        for finding in own:
            part = indexed(name, spot.piece.index)
            whole = f"\nThe indices are those of {part}. In all of {name} the runs differ in {place}"
            drawn = finding.map and replace(finding.map, tensor=part)
            exam.report(finding.kind, finding.message + (whole if spot.piece.index else ""), finding.output, drawn)
        if not has_cause and case.is_deterministic(name):  # seen once, and never dropped because it does not recur
            exam.report(Kind.NONDETERMINISTIC, f"{name} differs between runs on the same inputs: {place}", name)
        if own or case.is_deterministic(name):
            exam.explain(name, torch.tensor(True))
    for finding in causes:
        exam.findings.setdefault(finding.key, finding)


def _spots(exam: Examination, results: Results, again: Results, huge: Huge) -> dict[str, Spot]:
    spots = {}
    for name in {**results, **again}:
        one, other = results.get(name), again.get(name)
        if not same_form(one, other):
            message = f"{name} differs between runs on the same inputs: {describe_difference(one, other)}"
            exam.report(Kind.NONDETERMINISTIC, message, name)
        elif one is not None and other is not None:
            marks = differing if exam.stimulus.case.is_deterministic(name) else _poisoned
            if (spot := first_spot(one, other, huge.piece, marks)) is not None:
                spots[name] = spot
    return spots


def _poisoned(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """`first` is from under the poison that is NaN."""
    return differing(first, second) & (holds_byte(first, NAN.output) | first.float().isnan())


def _causes(exam: Examination, first: Execution, spots: Mapping[str, Spot]) -> list[Finding]:
    """The findings about a target that runs in full, but gives only the pieces that have the spots."""

    def narrowed(results: Results) -> Results:
        return {
            name: tensor[spot.piece.index] if tensor is not None and tensor.shape == spot.shape else tensor
            for name, spot in spots.items()
            for tensor in [results.get(name)]
        }

    def target(stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Results:
        results = exam.subject.target(stimulus, inputs, buffers, backend)
        buffers.returned = {}  # so that the pieces are copied, and the rest is freed
        return narrowed(results)

    assert first.results is not None
    near = Examination(replace(exam.subject, target=target), exam.stimulus, dict(exam.findings))
    try:
        Stability(near, replace(first, results=narrowed(first.results)), None, guard_pages=False).check()
    except StoppedError:
        exam.findings |= near.findings
        raise
    return [finding for key, finding in near.findings.items() if key not in exam.findings]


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
