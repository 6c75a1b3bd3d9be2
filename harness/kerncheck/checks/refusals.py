"""When a target may fail: on a layout that the case did not ask for, or where `rejects` holds."""

from dataclasses import replace

from kerncheck.backends.conditions import FIRST, Conditions
from kerncheck.case.model import Layout
from kerncheck.checks.examination import Examination
from kerncheck.checks.verdict import Refusal
from kerncheck.execution.execute import Execution
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.targets import Runner
from kerncheck.kinds import Kind


def with_named_layouts_only(stimulus: Stimulus, keep_upstream: bool = False) -> Stimulus:
    """Tensors are contiguous unless the case asked for their layout."""
    case, example = stimulus.case, stimulus.example
    named = {(name, layout) for name, spec in case.inputs.items() for layout in spec.layout or ()}
    named |= {pair for given in case.examples for pair in given.layout.items()}
    named |= {(name, each) for name, each in example.layout.items() if keep_upstream and name not in case.inputs}
    layout = {name: each if (name, each) in named else Layout.CONTIGUOUS for name, each in example.layout.items()}
    return replace(stimulus, example=replace(example, layout=layout))


def attempt_allowing_refusal(exam: Examination, runner: Runner, conditions: Conditions = FIRST) -> Execution:
    """If the runner raises on a layout that it may refuse, the examination goes on with contiguous tensors.

    The target may not refuse an upstream gradient: autograd chooses that layout, and no caller does.
    """
    execution = exam.attempt(conditions, runner)
    error, is_target = execution.error or execution.refusal, runner is exam.subject.target
    plain = with_named_layouts_only(exam.stimulus, keep_upstream=is_target)
    seen = execution.trial.observations[: -1 if execution.refusal else None]
    if not (error and error.is_deliberate) or seen or plain.example == exam.stimulus.example:
        return execution
    if is_target:
        drawn = exam.stimulus.example.layout
        layouts = {name: str(each) for name, each in drawn.items() if each != plain.example.layout[name]}
        exam.refusal = Refusal(layouts, error.summary, error.places)
    exam.stimulus = plain
    return exam.attempt(conditions, runner)


def check_rejection(exam: Examination) -> None:
    """A deliberate exception, a failed launch or a failed assert is a rejection. A stray access is not."""
    rejects = exam.stimulus.case.rejects
    assert rejects is not None
    execution = exam.attempt(FIRST, stimulus=with_named_layouts_only(exam.stimulus))
    exam.ran.add(Kind.SIGNATURE)
    for observation in execution.trial.observations:
        if observation.kind not in (Kind.LAUNCH, Kind.CRASH):
            exam.report(observation.kind, observation.message, buffer=observation.buffer)
    if execution.error and not execution.error.is_deliberate:
        exam.report(Kind.CRASH, f"raises {execution.error.text}")
    if execution.results is not None or execution.malformed:
        exam.report(Kind.SIGNATURE, f"returns results although it must raise when {rejects.text}")
