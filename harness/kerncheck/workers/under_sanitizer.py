"""The program that compute-sanitizer watches. It executes the target, and writes to ANSWER why it could not, if so.

python -m kerncheck.workers.under_sanitizer JOB ANSWER
"""

import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from kerncheck.backends.conditions import Conditions, Placement
from kerncheck.checks.examine import begin
from kerncheck.checks.refusals import attempt_allowing_refusal
from kerncheck.errors import KerncheckError
from kerncheck.execution.compilers import skip_timing_configs
from kerncheck.workers.protocol import Assignment, Sanitize
from kerncheck.workers.serve import WorkerSetup

# racecheck would spend its time on the harness's own kernels, which plain memory does without.
# memcheck knows the exact size of a plain allocation. A guard page shows a stride that reaches into another one.
_PLACEMENTS = {"racecheck": [Placement.PLAIN], "memcheck": [Placement.PLAIN, Placement.END, Placement.START]}


def _failure(assignment: Assignment, request: Sanitize, give_up: Callable[[str], NoReturn]) -> str:
    skip_timing_configs()  # under the tool that takes minutes, and its times mean nothing
    setup = WorkerSetup(assignment, give_up)
    for each in request.examples:
        subject, example = setup.operator.as_case(each) if setup.operator else (setup.subject, each)
        exam = begin(subject, example)
        for placement in _PLACEMENTS[request.tool]:
            if attempt_allowing_refusal(exam, subject.target, Conditions(placement=placement)).results is None:
                return "the target did not finish under it"
    return ""


def main(job: str, answer: str) -> None:
    def give_up(reason: str) -> NoReturn:
        Path(answer).write_text(reason)
        os._exit(0)  # no exception gets out of the allocator, and the tool would take another status for its trouble

    assignment, request = pickle.loads(Path(job).read_bytes())
    try:
        failure = _failure(assignment, request, give_up)
    except KerncheckError as error:
        failure = error.cause.partition("\n")[0]
    Path(answer).write_text(failure)


if __name__ == "__main__":
    main(*sys.argv[1:])
