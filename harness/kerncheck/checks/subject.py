"""A case, loaded in a worker and ready to be examined."""

from dataclasses import dataclass

from kerncheck.backends.base import Backend
from kerncheck.case.model import Case
from kerncheck.execution.functions import Call, bind
from kerncheck.execution.idle import idle_names
from kerncheck.execution.targets import Runner, runner_for
from kerncheck.phases import Phase, during


@dataclass(frozen=True)
class Subject:
    case: Case
    backend: Backend
    target: Runner
    twin: Runner | None  # `same_bits_as`
    reference: Call | None
    notes: tuple[str, ...] = ()  # that hold for every example

    @staticmethod
    def load(case: Case, backend: Backend) -> "Subject":
        with during(Phase.IMPORT):
            target = runner_for(case.target, case)
            twin = None if case.same_bits_as is None else runner_for(case.same_bits_as, case)
            reference = None if case.reference is None else bind(case.reference, case, case.given)
            idle = idle_names(case)
        notes = (f"Nothing gets {name}: no function has such a parameter, and no expression uses it." for name in idle)
        return Subject(case, backend, target, twin, reference, tuple(notes))
