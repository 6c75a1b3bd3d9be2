"""Does the call that tunes a Triton kernel give what later calls give?"""

from dataclasses import replace

from kerncheck.backends.conditions import AGAIN
from kerncheck.checks.bits import describe_difference, map_difference
from kerncheck.checks.examination import Examination
from kerncheck.checks.stability import Likeness
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind

_ADVICE = (
    "On a GPU, that call launches every config many times on the same tensors. List what a launch leaves for the next "
    "in the autotuner's `restore_value`, or in `reset_to_zero` if it starts as zeros."
)


def check_tuning_call(exam: Examination, first: Results) -> None:
    """Reports only changed results. Whatever else is wrong with a config shows when that has its own turn."""
    kernels = dict.fromkeys(turn.kernel for turn in exam.first.trial.turns)
    if not kernels or exam.findings or (tuning := exam.attempt(replace(AGAIN, tunes=True)).results) is None:
        return
    likeness = Likeness(exam, exam.judge)
    if changed := likeness.differences(first, tuning, (name for name in first if not exam.subject.is_free(name))):
        unsteady = likeness.differences(first, exam.run(AGAIN), changed)
        for name in (each for each in changed if each not in unsteady):
            difference = describe_difference(tuning.get(name), first[name], "{}, but {} in later calls")
            message = f"{name} is different in the call that tunes {' and '.join(kernels)}: {difference}\n{_ADVICE}"
            exam.report(Kind.NONDETERMINISTIC, message, name, map_difference(name, tuning.get(name), first[name]))
