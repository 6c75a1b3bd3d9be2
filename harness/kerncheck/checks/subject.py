"""A case, loaded in a worker and ready to be examined."""

from dataclasses import dataclass, field

from kerncheck.backends.base import Backend
from kerncheck.case.model import Case
from kerncheck.execution.binding import Bound, bind_case
from kerncheck.execution.naming import gradient_name
from kerncheck.execution.targets import Runner, runner_for
from kerncheck.execution.unused_inputs import idle_names
from kerncheck.phases import Phase, during


@dataclass(frozen=True)
class Subject:
    case: Case
    backend: Backend
    target: Runner
    twin: Runner | None  # `same_bits_as`
    reference: Bound | None
    parameter_gradients: frozenset[str]  # the results that are gradients of a module's parameters
    notes: tuple[str, ...]  # that hold for every example
    mostly_nan: dict[str, set[str]] = field(default_factory=dict)  # what the check for NaN has learned so far

    @staticmethod
    def load(case: Case, backend: Backend) -> "Subject":
        with during(Phase.IMPORT):
            code = bind_case(case, backend.device)
            idle = idle_names(case)
        target = runner_for(code.target)
        twin = None if code.twin is None else runner_for(code.twin)
        trained = frozenset(code.target.trained if isinstance(code.target, Bound) else ())
        notes = (f"Nothing gets {name}: no function has such a parameter, and no expression uses it." for name in idle)
        return Subject(case, backend, target, twin, code.reference, trained, (*notes, *code.notes))

    @property
    def gradients(self) -> set[str]:
        """The names of the results that are gradients."""
        return {*map(gradient_name, self.case.grad_inputs), *self.parameter_gradients}
