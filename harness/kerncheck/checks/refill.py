"""Does one call affect the next? The target is called again on the same tensors, refilled with other values.

That shows a stale cache in the second call's results, and a shared output buffer in the first call's.
"""

import random
from dataclasses import replace

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.checks import signature
from kerncheck.checks.accuracy import judge_for
from kerncheck.checks.bits import changed, describe_difference, map_difference, same_bits
from kerncheck.checks.bitwise import check_twin
from kerncheck.checks.examination import Examination
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.execute import Execution
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind
from kerncheck.oracle.measures import relative_errors

_SLACK = 3  # times the first call's error
_CONTEXT = "This was a second call, on the same tensors refilled with other values."
_OTHER_VALUES = "These are the values of the next seed, which each example is also run with."
_STALE = "It is the first call's result again, as from a cache that has gone stale."


def call_again(exam: Examination, results: Results) -> None:
    """Makes the second call. It must come straight after the first, because a cache may hold only one entry."""
    if any(map(exam.has_new, Kind)):
        return
    stimulus = with_other_values(exam)
    second = exam.attempt(AGAIN, stimulus=stimulus, refilling=exam.first.buffers)
    exam.second = stimulus, second
    if exam.subject.backend.is_ruined():
        exam.accept(second, _CONTEXT)
    if second.results is not None:
        _check_kept(exam, exam.first)


def check_second_call(exam: Examination, first: Results) -> None:
    """Judges the second call's results, once the other checks have said what is wrong with the first's."""
    if exam.second is None:
        return
    (stimulus, second), judge = exam.second, exam.judge
    results = exam.accept(second, _CONTEXT)
    _check_kept(exam, second)  # other calls have followed it, so this sees buffers that are used in turn
    # Where the first call's results are wrong already, the second's say nothing about state.
    spoiled = {*exam.explained, *(each.output for each in exam.findings.values() if each.kind != Kind.CLOBBERED)}
    names = [name for name, each in results.items() if each is not None and name not in spoiled]
    near = Examination(exam.subject, stimulus)
    judged = [name for name in names if judge is not None and name in judge.ratios]
    if judge is not None and judged and (other := judge_for(near, second, results)) is not None:
        comparable = signature.comparable(near, results, other.expected)
        both = [name for name in judged if name in comparable]
        sizes = relative_errors([*other.paired(results, both), *judge.paired(first, both)])
        errors = zip(both, sizes[: len(both)], sizes[len(both) :], strict=True)
        # A result that is about as accurate as the first needs none of the oracle's further runs.
        other.check(results, [name for name, error, usual in errors if not error <= _SLACK * usual])
    else:
        check_twin(near, results)
    if found := [each for each in near.findings.values() if (each.output or "") not in spoiled]:
        fresh = exam.run(AGAIN, stimulus, _CONTEXT)
        for finding in found:
            name = finding.output or ""
            if finding.kind == Kind.NONFINITE and _is_finite_without_poison(exam, stimulus, name):
                message = f"{name} depends on elements that are `unused`: {finding.message}"
                finding = replace(finding, kind=Kind.UNINITIALIZED, message=message)
            message = f"{finding.message}\n{_clue(first.get(name), results.get(name), fresh.get(name))}"
            message += "".join(f"\nThere {each}." for each in near.drawn_indices())
            exam.findings.setdefault(finding.key, replace(finding, message=message))
            if judge is not None and finding.excess is not None:
                judge.ratios[name] = max(finding.excess, judge.ratios.get(name, 0.0))
    _compare_with_fresh(exam, stimulus, results, [name for name in names if name not in judged])


def _is_finite_without_poison(exam: Examination, stimulus: Stimulus, name: str) -> bool:
    """The other values may have unused elements where the first had none."""
    if not stimulus.unused:
        return False
    result = exam.run(replace(AGAIN, poison=replace(AGAIN.poison, unused=0)), stimulus, _CONTEXT).get(name)
    return result is not None and bool(result.double().isfinite().all())


def _clue(first: torch.Tensor | None, second: torch.Tensor | None, fresh: torch.Tensor | None) -> str:
    """Whether state is behind a wrong second result, or only its values. `fresh` is from new tensors with those."""
    if second is not None and same_bits(first, second) and second.double().nan_to_num(0, 0, 0).any():
        return f"{_CONTEXT}\n{_STALE}"
    return _OTHER_VALUES if same_bits(second, fresh) else _CONTEXT


def _check_kept(exam: Examination, earlier: Execution) -> None:
    """Results must outlast later calls, unless they are views of what the target was given."""
    case, buffers, results = exam.stimulus.case, earlier.buffers, earlier.raw
    assert buffers is not None
    names = [
        name
        for name, tensor in buffers.returned.items()
        if tensor is not None and name not in (*case.reuses, *case.destroys) and not buffers.holds(tensor)
    ]
    for name in changed(results, buffers.returned, names):
        before, after = results[name], buffers.returned[name]
        difference = describe_difference(before, after, "was {}, is now {}")
        advice = f"If it is valid only until the next call, list {name} under `reuses`."
        message = f"a later call overwrites the {name} that an earlier one returned: {difference}\n{advice}"
        exam.report(Kind.CLOBBERED, message, name, map_difference(name, before, after))


def _compare_with_fresh(exam: Examination, stimulus: Stimulus, results: Results, names: list[str]) -> None:
    """With no reference, new tensors that hold the same values must give the same bits."""
    varies = any(map(exam.subject.is_free, stimulus.case.given))
    if not (names := [name for name in names if exam.subject.promises_bits(name) and not varies]):
        return
    fresh = exam.run(AGAIN, stimulus, _CONTEXT)
    for name in changed(results, fresh, names):
        one, other = results[name], fresh.get(name)
        message = f"{name} differs between tensors that were refilled after a call, and new ones with their values"
        message += f": {describe_difference(one, other)}"
        exam.report(Kind.NONDETERMINISTIC, message, name, map_difference(name, one, other))


def with_other_values(exam: Examination) -> Stimulus:
    """The example under another seed. Data that it spells out stays, since drawn values might not be valid there.

    In half of the examples one input is left alone, so that a cache which is keyed on it has a hit.
    """
    stimulus, case = exam.stimulus, exam.stimulus.case
    example = replace(stimulus.example, seed=(stimulus.example.seed + 1) % 2**64)
    inputs = make_inputs(case, example, exam.subject.backend.device)
    tied = {name for key, spec in case.inputs.items() if spec.derived or spec.unused for name in (key, *spec.sources)}
    changing = {*case.inplace, *case.destroys, *(each.output for each in exam.findings.values())}
    free = [name for name in inputs if name not in tied | changing]
    draw = random.Random(example.seed)
    if free and len(inputs) + bool(case.grad) > 1 and draw.random() < 0.5:
        name = draw.choice(free)
        inputs[name] = stimulus.inputs[name]
    return Stimulus(case, example, stimulus.scope, inputs)
