"""Adds to a `nonfinite` finding the source lines that made the infinity or NaN, where kernels are emulated."""

from dataclasses import replace

from kerncheck.backends.conditions import Conditions
from kerncheck.checks.examination import Examination
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind

_MOST_LINES = 4


def trace_nonfinite(exam: Examination, _: Results) -> None:
    if not (exam.subject.backend.sees_races and exam.first.trial.launches and exam.has_new(Kind.NONFINITE)):
        return
    lines = exam.attempt(Conditions(probes=True)).trial.origins[:_MOST_LINES]
    for key, finding in exam.findings.items():
        if finding.kind == Kind.NONFINITE:
            exam.findings[key] = replace(finding, message="\n".join([finding.message, *lines]))
