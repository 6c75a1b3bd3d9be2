"""With no reference: does the target make NaN from ordinary numbers, in most of the case's examples?"""

from dataclasses import replace

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.case.model import Regime
from kerncheck.checks.examination import Examination
from kerncheck.errors import UnsupportedError
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.plan import plan
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind
from kerncheck.oracle.where import map_of

_SMALL = Budget(elements=2**16, typical=2**12)
_DRAWN, _ASKED = 40, 15  # the first examples are the smallest, so the last ones are asked
_ADVICE = (
    "If it is undefined for some values, as the root of a negative number is, give that input a `range`. "
    "If the NaN is right, give the case a `reference`."
)


def check_nan(exam: Examination, results: Results) -> None:
    """One example's NaN may be right, as the variance of one number is, so other examples are asked."""
    if exam.judge is not None:
        return
    if exam.subject.reference is None:
        exam.limited[Kind.NONFINITE] = "only for NaN in most examples: the case has no reference"
    is_ordinary = _is_ordinary(exam.stimulus)
    exam.ran |= {Kind.NONFINITE} if is_ordinary else set()
    for name, marked in _nan_in(results).items():
        if name in exam.explained:
            continue
        if is_ordinary and name in _mostly_nan(exam):
            drawn = map_of(name, marked)
            message = f"{name} is NaN or all infinite on ordinary inputs, as in most examples: {drawn.where}\n{_ADVICE}"
            exam.report(Kind.NONFINITE, message, name, drawn)
        else:
            exam.notes.append(f"{name} holds NaN in some examples, and no reference says whether it should.")


def _nan_in(results: Results) -> dict[str, torch.Tensor]:
    """A mask makes some values infinite on purpose, so an infinity counts as NaN only if all values are one."""
    wide = {name: each.double() for name, each in results.items() if each is not None and each.is_floating_point()}
    marks = {name: each.isnan() | each.isinf().all() for name, each in wide.items()}
    return {name: marked for name, marked in marks.items() if marked.any()}


def _is_ordinary(stimulus: Stimulus) -> bool:
    if any(regime.family in (Regime.EXTREME, Regime.SPECIAL) for regime in stimulus.example.values.values()):
        return False
    # A mask of −inf may come from `from`, or be given as data.
    made = {name for name, spec in stimulus.case.inputs.items() if spec.derived} | stimulus.example.data.keys()
    made.update(stimulus.case.keep)
    tensors = (stimulus.inputs.get(name) for name in made)
    return all(bool(each.double().isfinite().all()) for each in tensors if each is not None)


def _mostly_nan(exam: Examination) -> set[str]:
    """The results that hold NaN in over half of some small examples with this one's dtypes, flags and words."""
    subject, example = exam.subject, exam.stimulus.example
    shared = {name: value for name, value in example.params.items() if isinstance(value, bool | str)}
    if (key := repr(shared)) not in subject.mostly_nan:
        others = plan(subject.case, seed=0, count=_DRAWN, budget=_SMALL)[-_ASKED:]
        answers = [each for other in others if (each := _ask(exam, other, shared)) is not None]
        names = [name for each in answers for name in each]
        subject.mostly_nan[key] = {name for name in names if 2 * names.count(name) > len(answers)}
    return subject.mostly_nan[key]


def _ask(exam: Examination, example: Example, shared: dict[str, bool | str]) -> set[str] | None:
    """The results that hold NaN, or None if the example has no say. Its own examination reports what else is wrong."""
    case, params = exam.subject.case, {**example.params, **shared}
    example = replace(example, params=params if case.draw and case.admits(params) else example.params, layout={})
    scope = case.scope(example.params)
    if case.rejects is not None and case.rejects.holds(scope):
        return None
    stimulus = Stimulus(case, example, scope, make_inputs(case, example, exam.subject.backend.device))
    try:
        execution = exam.attempt(AGAIN, stimulus=stimulus) if _is_ordinary(stimulus) else None
    except UnsupportedError:
        return None
    if execution is not None and exam.subject.backend.is_ruined():
        exam.accept(execution, f"This was a run with {example.describe_params()}.")
    return None if execution is None or execution.results is None else set(_nan_in(execution.results))
