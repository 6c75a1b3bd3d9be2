"""On a GPU: do the results stay the same when the caller's stream is busy, and when the target's other streams are?

The CPU back end follows every stream and event instead, and sees unordered work as it is issued.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NoReturn

import torch

from kerncheck.backends.base import Backend
from kerncheck.backends.conditions import ZERO, Conditions, Late
from kerncheck.checks.bits import describe_difference, map_difference
from kerncheck.checks.examination import Examination, StoppedError
from kerncheck.checks.stability import Likeness
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.execute import Execution
from kerncheck.execution.naming import Results, snapshot
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind

_CALM = Conditions(ZERO)  # work that starts too early reads the poison, and zero is the safest index or length
_CONFIRMATIONS = 3
_WHEN = {
    Late.CALLER: "when the caller's stream is a busy side stream",
    Late.OTHERS: "when the target's other streams are busy",
}
_CURES = {
    Late.CALLER: "Some work does not wait for the caller's. Launch it on the current stream, or wait for that.",
    Late.OTHERS: "The caller's stream does not wait for some work. Launch it on the current stream, or join its own.",
}


def check_streams(exam: Examination, first: Results) -> None:
    case = exam.stimulus.case
    if not exam.first.trial.follows_stream:
        return

    is_valid = case.validator is not None and not any(map(exam.has, Kind))

    def taking_results(
        stimulus: Stimulus, inputs: Mapping[str, torch.Tensor | None], buffers: Buffers, backend: Backend
    ) -> Results:
        """At once and on the caller's stream, as its next op would."""
        return snapshot(exam.subject.target(stimulus, inputs, buffers, backend))

    def run(late: Late) -> Execution:
        execution = exam.attempt(replace(_CALM, late=late), taking_results)
        if execution.results is None:
            _report_failure(exam, late, execution)
        if is_valid and (objection := exam.objection(execution)) and not exam.objection(exam.attempt(_CALM)):
            exam.report(Kind.RACE, f"fails `validate` {_WHEN[late]}: {objection}\n{_CURES[late]}")
        return execution

    likeness = Likeness(exam, exam.judge, leaving_out={})

    def differences(one: Results | None, other: Results | None, names: Iterable[str]) -> set[str]:
        return set(likeness.differences(one or {}, other or {}, names, likeness.within_rounding))

    executions = {Late.CALLER: run(Late.CALLER)}
    if executions[Late.CALLER].trial.has_other_streams:
        executions[Late.OTHERS] = run(Late.OTHERS)
    for late, execution in reversed(executions.items()):  # a missing join can show in both
        if not (changed := differences(first, execution.results, first)):
            continue
        calm = exam.run(_CALM)
        changed = differences(calm, execution.results, changed)
        # Results that vary for another reason, such as state or a race between threads, do so on any stream.
        for _ in range(_CONFIRMATIONS):
            changed -= differences(calm, exam.run(_CALM), changed) if changed else set()
        if changed and any(differences(calm, run(late).results, changed) for _ in range(_CONFIRMATIONS)):
            name = min(changed)
            pair = (execution.results or {}).get(name), calm.get(name)
            difference = describe_difference(*pair, "{}, but {} on the default stream")
            message = f"{name} is wrong {_WHEN[late]}: {difference}\n{_CURES[late]}"
            exam.report(Kind.RACE, message, None, map_difference(name, *pair))
            return


def _report_failure(exam: Examination, late: Late, execution: Execution) -> NoReturn:
    seen = [each.message for each in execution.trial.observations]
    if not exam.subject.backend.is_ruined():
        exam.run(_CALM)  # which reports what has nothing to do with streams
    what = seen[0] if seen else execution.malformed or f"raises {execution.raised}"
    exam.report(Kind.RACE, f"fails {_WHEN[late]}: {what}\n{_CURES[late]}")
    raise StoppedError
