"""The state that the checks share while they look at one example."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions
from kerncheck.case.model import Case
from kerncheck.checks.bits import changed, differing, digests, same_form
from kerncheck.checks.known import accepted_by, applying
from kerncheck.checks.verdict import Finding, LaunchRecord, Outcome, Refusal, Verdict
from kerncheck.compile.host.objects import HostSource
from kerncheck.compile.kernel import Kernel
from kerncheck.compile.output import unset_constants, uses_grid_workspace
from kerncheck.examples.budget import Huge
from kerncheck.execution.binding import Bound, bind_case
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.calls import HostCall
from kerncheck.execution.execute import Execution, execute
from kerncheck.execution.functions import idle_names
from kerncheck.execution.naming import Results, gradient_name
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.targets import Launches, PythonCall, Runner, runner_for
from kerncheck.execution.validator import Validator
from kerncheck.kinds import Kind
from kerncheck.launch import Launch, Observation, Turn
from kerncheck.oracle.figures import ErrorMap
from kerncheck.phases import Phase, during

if TYPE_CHECKING:
    from kerncheck.checks.accuracy import Judge
    from kerncheck.checks.huge.judging import SlicedJudge
    from kerncheck.checks.stability import Stability

MOST_SHOWN = 16  # elements of a tensor that a finding spells out


@dataclass(frozen=True)
class Subject:
    """A case with its code loaded."""

    case: Case
    backend: Backend
    target: HostCall | Launches | PythonCall
    twin: Runner | None  # `same_bits_as`
    reference: Bound | None
    parameter_gradients: frozenset[str]  # the results that are gradients of a module's parameters
    notes: tuple[str, ...]  # that hold for every example
    validator: Validator | None = None
    mostly_nan: dict[str, set[str]] = field(default_factory=dict)  # what the check for NaN has learned so far
    counted: set[Kernel] = field(default_factory=set)  # those whose arithmetic a verdict has given

    @staticmethod
    def load(case: Case, backend: Backend) -> "Subject":
        with during(Phase.IMPORT):
            code = bind_case(case, backend.device)
            idle = idle_names(case, code.validator.among([*case.inputs, *case.params]) if code.validator else ())
        target = runner_for(code.target)
        twin = None if code.twin is None else runner_for(code.twin)
        trained = frozenset(code.target.trained if isinstance(code.target, Bound) else ())
        notes = (f"Nothing gets {name}: no function has such a parameter, and no expression uses it." for name in idle)
        return Subject(case, backend, target, twin, code.reference, trained, (*notes, *code.notes), code.validator)

    @property
    def tensors(self) -> Literal["cpu", "cuda"] | None:
        """With no GPU, the device that a Python target's tensors say in the example in hand."""
        if not isinstance(self.target, PythonCall) or self.backend.device.type != "cpu":
            return None
        return "cuda" if self.target.is_played else "cpu"

    @property
    def gradients(self) -> set[str]:
        """The names of the results that are gradients."""
        return {*map(gradient_name, self.case.grad_inputs), *self.parameter_gradients}

    def is_free(self, name: str) -> bool:
        """Whether `validate` alone says what this result may be, so that any two answers that pass are alike."""
        case = self.case
        is_unreferenced = case.reference is None or name in case.given
        return (
            bool(self.validator and self.validator.among([name]))
            and is_unreferenced
            and not case.says_deterministic(name)
        )

    def promises_bits(self, name: str) -> bool:
        return self.case.is_deterministic(name) and not self.is_free(name)


class StoppedError(Exception):
    """An execution did not finish. That is among the findings, and the example cannot be examined further."""


@dataclass
class Examination:
    subject: Subject
    stimulus: Stimulus
    findings: dict[tuple[Kind, str | None], Finding] = field(default_factory=dict)
    is_listed: bool = False
    huge: Huge | None = None
    is_screen: bool = False

    # How far the checks ran. `Verdict` says what each of these means.
    ran: set[Kind] = field(default_factory=set)
    unchecked: dict[Kind, str] = field(default_factory=dict)
    limited: dict[Kind, str] = field(default_factory=dict)
    undeclared: set[Kind] = field(default_factory=set)
    impaired: dict[Kind, str] = field(default_factory=dict)  # checks that the back end could not make in full

    notes: list[str] = field(default_factory=list)
    launches: dict[LaunchRecord, None] = field(default_factory=dict)
    triton_kernels: set[str] = field(default_factory=set)
    turns: dict[Turn, None] = field(default_factory=dict)
    # Elements whose values a finding already accounts for. Later checks leave them out, so as not to report symptoms.
    explained: dict[str, torch.Tensor] = field(default_factory=dict)
    refusal: Refusal | None = None
    nothing_in_common: bool = False  # the target and the reference have no result to compare
    keeps_results: bool = True  # if not, an execution's results hold only until the next one
    input_digest: str = ""
    output_digests: dict[str, str] = field(default_factory=dict)

    # What checks leave for later ones.
    first: Execution = field(init=False)
    second: tuple[Stimulus, Execution] | None = None  # the call on refilled tensors
    other_answers: list[Execution] = field(default_factory=list)  # runs whose results `validate` must see too
    judge: "Judge | None" = None
    sliced_judge: "SlicedJudge | None" = None
    stability: "Stability | None" = None
    has_repeated: bool = False  # the repeats under other conditions are done, and found no race

    @property
    def first_schedule(self) -> int:
        """Odd, so that it delays whole warps. The next one parts their lanes."""
        return 2 * (self.stimulus.example.seed % 2**24) + 1

    def report(
        self,
        kind: Kind,
        message: str,
        output: str | None = None,
        where: ErrorMap | None = None,
        *,
        excess: float | None = None,
        buffer: str | None = None,
    ) -> None:
        finding = Finding(kind, message, output, where, excess, buffer)
        self.findings.setdefault(finding.key, finding)

    def has(self, kind: Kind) -> bool:
        return any(found == kind for found, _ in self.findings)

    def has_new(self, kind: Kind) -> bool:
        """Whether there is such a finding that `known` does not accept."""
        case, example, device = self.stimulus.case, self.stimulus.example, self.subject.backend.device.type
        return any(
            each.kind == kind and not accepted_by(case, each, example, device) for each in self.findings.values()
        )

    def may_accept(self, kind: Kind) -> bool:
        """Whether a `known` entry of this kind applies to this example."""
        return bool(applying(self.stimulus.case, kind, self.stimulus.example, self.subject.backend.device.type))

    def skip(self, kinds: Collection[Kind], reason: str) -> None:
        """Says why these were not looked for. It counts only for those that nothing adds to `ran`."""
        self.unchecked |= dict.fromkeys(kinds, reason)

    def withdraw(self, kinds: Collection[Kind], reason: str) -> None:
        """These checks looked at symptoms, so they count as not run."""
        self.findings = {key: finding for key, finding in self.findings.items() if finding.kind not in kinds}
        self.ran -= set(kinds)
        self.skip(kinds, reason)

    def explain_difference(self, name: str, one: torch.Tensor | None, other: torch.Tensor | None) -> None:
        """Marks the elements in which two results differ, or all of them if they cannot be compared."""
        if one is not None and other is not None and same_form(one, other):
            self.explain(name, differing(one, other))
        elif one is not None:
            self.explain(name, torch.ones_like(one, dtype=torch.bool))

    def explain(self, name: str, elements: torch.Tensor) -> None:
        earlier = self.explained.get(name)
        self.explained[name] = (
            elements | earlier if earlier is not None and earlier.shape == elements.shape else elements
        )

    def attempt(
        self,
        conditions: Conditions,
        runner: Runner | None = None,
        stimulus: Stimulus | None = None,
        refilling: Buffers | None = None,
    ) -> Execution:
        """Executes the target, and reports nothing yet."""
        conditions = replace(conditions, survive_strays=self.may_accept(Kind.OUT_OF_BOUNDS))
        runner, stimulus = runner or self.subject.target, stimulus or self.stimulus
        return execute(runner, stimulus, self.subject.backend, conditions, self.keeps_results, refilling)

    def accept(self, execution: Execution, context: str = "") -> Results:
        """Reports what went wrong while the target ran. Raises StoppedError if it left no results."""
        trial = execution.trial
        self._record(trial)
        suffix = f"\n{context}" if context else ""
        for observation in trial.observations:
            self.report(observation.kind, _with_hint(observation, trial.launches) + suffix, buffer=observation.buffer)
        if execution.results is not None:
            if not context:  # or else it is of other inputs, or another target
                self._keep_other_answer(execution)
            return execution.results
        if execution.malformed:
            self.report(Kind.SIGNATURE, execution.malformed + suffix)
        elif execution.error and all(self._survived(each, trial) for each in trial.observations):
            if execution.uncompiled:
                raise execution.uncompiled
            self.report(Kind.CRASH, f"raises {execution.error.text}{suffix}")
        raise StoppedError

    def run(self, conditions: Conditions, stimulus: Stimulus | None = None, context: str = "") -> Results:
        """Executes the target, and reports what goes wrong. `context` tells the user which execution that was."""
        return self.accept(self.attempt(conditions, stimulus=stimulus), context)

    def objection(self, execution: Execution) -> str | None:
        """What `validate` has against the results of an execution that finished."""
        validator, stimulus = self.subject.validator, execution.stimulus
        return None if validator is None or stimulus is None else validator.objection(stimulus, execution.unsorted)

    def take_digests(self, most: int = sys.maxsize) -> None:
        """Makes one of all the inputs and upstream gradients, and one of each of the first results.

        All answers that pass `validate` have one digest, which is that of zeros.
        """
        drawn, results = (
            [*self.stimulus.inputs.values(), *self.stimulus.upstream.values()],
            dict(self.first.results or {}),
        )
        is_valid = not (self.has(Kind.ACCURACY) or self.explained)
        for name, tensor in results.items():
            if tensor is not None and is_valid and self.subject.is_free(name):
                results[name] = tensor.new_zeros(()).expand(tensor.shape)
        groups = [drawn, *([tensor] for tensor in results.values())]
        self.input_digest, *of_results = digests(groups, most, self.judge.checksums if self.judge else ())
        self.output_digests = dict(zip(results, of_results, strict=True))

    def verdict(self, outcome: Outcome) -> Verdict:
        """`outcome` holds if there is no finding."""
        # What a back end could not do outweighs that the check was attempted; a check's own excuses do not.
        ran = self.ran - self.impaired.keys()
        configs = dict.fromkeys(f"\n{turn.kernel} had the config {turn.configs[turn.taken]}." for turn in self.turns)
        indices = [f"\nThe example's {each}." for each in self.drawn_indices()] if self.findings else []
        details = "".join([*configs, *indices])
        return Verdict(
            outcome="failed" if self.findings else outcome,
            findings=tuple(replace(each, message=each.message + details) for each in self.findings.values()),
            ran=frozenset(ran),
            unchecked={kind: why for kind, why in (self.unchecked | self.impaired).items() if kind not in ran},
            limited=self.limited,
            undeclared=frozenset(self.undeclared),
            notes=tuple(dict.fromkeys([*self.notes, *(f"{kind}: {why}." for kind, why in self.impaired.items())])),
            launches=tuple(self.launches),
            triton_kernels=frozenset(self.triton_kernels),
            tensors=self.subject.tensors,
            turns=tuple(self.turns),
            fatal=self.subject.backend.is_ruined(),
            refusal=self.refusal,
            nothing_in_common=self.nothing_in_common,
        )

    def drawn_indices(self) -> Iterator[str]:
        """A clause for each short tensor of offsets or indices, whose values the params do not tell."""
        for name, tensor in () if self.subject.backend.is_ruined() else self.stimulus.inputs.items():
            if tensor is not None and self.stimulus.case.inputs[name].is_index and tensor.numel() <= MOST_SHOWN:
                yield f"{name} is {tensor.tolist()}"

    def _keep_other_answer(self, execution: Execution) -> None:
        validator, stimulus = self.subject.validator, execution.stimulus
        if validator is None or self.huge or stimulus is not self.stimulus or not hasattr(self, "first"):
            return
        names = validator.among(execution.unsorted)
        if all(changed(each.unsorted, execution.unsorted, names) for each in (self.first, *self.other_answers)):
            self.other_answers.append(replace(execution, buffers=None))

    def _survived(self, observation: Observation, trial: Trial) -> bool:
        """Whether this cannot be why the target raised."""
        emulated = self.subject.backend.device.type == "cpu"
        return emulated and trial.conditions.survive_strays and observation.kind == Kind.OUT_OF_BOUNDS

    def _record(self, trial: Trial) -> None:
        self.impaired |= trial.unchecked
        self.ran |= trial.checked
        self.triton_kernels |= trial.triton_kernels
        self.turns |= dict.fromkeys(trial.turns)
        self.notes += trial.notes
        self.notes += [
            f"The target's {name} is not differentiable, so it got no upstream gradient." for name in trial.detached
        ]
        for launch in trial.launches:
            self.launches[launch.kernel.source, launch.kernel.name, launch.geometry] = None
            self.notes += [
                f"{launch.kernel.name} reads the __constant__ {name}, which holds zeros: no host code runs to fill it. "
                "If it needs other values, give it an initializer."
                for name in unset_constants(launch.kernel)
                if not isinstance(launch.kernel.source, HostSource)
            ]


def _with_hint(observation: Observation, launches: Sequence[Launch]) -> str:
    """The observation's message, with the cure if the crash may be a grid's sync outside a cooperative launch."""
    for launch in launches if observation.kind == Kind.CRASH else ():
        if not launch.geometry.cooperative and uses_grid_workspace(launch.kernel):
            is_called = isinstance(launch.kernel.source, HostSource)
            how = "use cudaLaunchCooperativeKernel" if is_called else "set `cooperative: true`"
            cure = f"which needs a cooperative launch: {how}"
            return f"{observation.message}\n{launch.kernel.name} synchronizes its grid, {cure}."
    return observation.message
