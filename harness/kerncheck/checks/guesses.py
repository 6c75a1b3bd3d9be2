"""Where a case's ranges are `guessed`, a drawn example may be one that nobody meant. Such an example is left out."""

from contextlib import suppress

import torch

from kerncheck.case.model import Case
from kerncheck.checks.examination import Examination, Subject
from kerncheck.checks.verdict import Refusal
from kerncheck.errors import KerncheckError
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.plan import given_examples
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.reference import Reference
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.tracebacks import Raised
from kerncheck.kinds import Kind
from kerncheck.oracle.reference import WideReference

_CPU = torch.device("cpu")
_OF_VALUES = (Kind.ACCURACY, Kind.NONFINITE)


class LeftOutError(Exception):
    def __init__(self, reason: str, places: tuple[str, ...] = ()) -> None:
        super().__init__(reason)
        self.refusal = Refusal({}, reason, places)


def is_guess(case: Case, example: Example) -> bool:
    """Whether it differs from every listed example in a param, or in having no data."""
    return (case.guessed and case.draw) and not any(
        entry.params.items() <= example.params.items() and entry.data.keys() <= {*example.data, *case.keep}
        for entry in case.examples
    )


def ask_reference(exam: Examination) -> None:
    """Comes before the target, which need not survive sizes that make no sense."""
    subject, stimulus = exam.subject, exam.stimulus
    if subject.reference is None or subject.case.given or exam.huge:
        return
    indexes = any(each is not None and not each.is_floating_point() for each in stimulus.inputs.values())
    if indexes and subject.backend.device != _CPU:  # there, an index out of range would end the process
        error = _error_of(subject, stimulus.example, _CPU)
        if error is not None and not _fails_on_the_cpu(subject):
            raise LeftOutError(f"the reference raises {error.summary}", error.places)
    if error := _error_of(subject, stimulus.example, subject.backend.device):
        raise LeftOutError(f"the reference raises {error.summary}", error.places)


def ask_target(exam: Examination) -> None:
    """Looks at the first execution. A kernel that does not compile for these sizes has refused them too."""
    first = exam.first
    if first.error and (first.error.is_deliberate or first.uncompiled) and not first.trial.observations:
        raise LeftOutError(f"the target raises {first.error.summary}", first.error.places)


def ask_domain(exam: Examination) -> None:
    """Wrong values say nothing where the reference has none, as for the logarithm of a negative number."""
    if exam.judge is not None and exam.findings and all(kind in _OF_VALUES for kind, _ in exam.findings):
        for name, expected in exam.judge.expected.items():
            if expected is not None and bool(expected.isnan().any()):
                raise LeftOutError(f"the reference's {name} holds NaN")


def _fails_on_the_cpu(subject: Subject) -> bool:
    """Whether the reference cannot take even the first listed example there."""
    listed = given_examples(subject.case, 0, Budget(elements=2**62, typical=2**12))
    return any(_error_of(subject, example, _CPU) for example in listed[:1])


def _error_of(subject: Subject, example: Example, device: torch.device) -> Raised | None:
    assert subject.reference is not None
    case = subject.case
    with suppress(KerncheckError):  # the case is at fault, and the examination will say so
        stimulus = Stimulus(case, example, case.scope(example.params), make_inputs(case, example, device))
        reference = Reference(subject.reference, stimulus, {}, {})
        try:
            WideReference(reference, reference.inputs, example.seed).clean()
        except KerncheckError:
            raise
        except Exception as error:
            return Raised.of(error)
    return None
