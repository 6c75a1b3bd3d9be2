"""One execution of a target, under given conditions."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions
from kerncheck.case.model import Layout
from kerncheck.errors import CompileError, KerncheckError, MemoryLimitError, NoGpuError, is_out_of_memory
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.compilers import is_dynamos, uncompiled
from kerncheck.execution.naming import MalformedError, Results, detached, snapshot
from kerncheck.execution.needs import refuse_if_it_needs_a_gpu, refuse_if_it_needs_torchs_allocator
from kerncheck.execution.pretence import need, pretending
from kerncheck.execution.stimulus import Stimulus, seed_generators
from kerncheck.execution.targets import Inputs, Runner
from kerncheck.execution.tracebacks import Raised, describe_exception
from kerncheck.execution.triton_errors import compile_error, out_of_resources
from kerncheck.launch import KernelError, LauncherError, TensorMapError
from kerncheck.phases import Phase, during

_BLANK_MAP = bytes(128)
_TOLD = "The target was told that its tensors are on a GPU, and its Triton kernels ran in the emulator."
_EAGER = "torch.compile cannot trace the target with no GPU, so its Python code ran uncompiled."


@dataclass(frozen=True)
class Execution:
    """`results` is None if the target did not finish: `error`, `malformed` or the trial's observations say why."""

    trial: Trial
    results: Results | None
    buffers: Buffers | None = None  # as the target left them, if it finished
    error: Raised | None = None
    malformed: str | None = None
    uncompiled: CompileError | None = None  # what `error` amounts to, unless the target may refuse the example
    refusal: Raised | None = None  # of a tensor map, which is also the trial's last observation

    @property
    def raised(self) -> str | None:
        return self.error.text if self.error else None


def execute(
    runner: Runner,
    stimulus: Stimulus,
    backend: Backend,
    conditions: Conditions,
    copies: bool = True,
    refilling: Buffers | None = None,
) -> Execution:
    """Raises KerncheckError if the case, not the target, is at fault. Without `copies`, results stay the target's.

    With `refilling`, the target gets the very tensors of that earlier execution, with this one's values in them.
    """
    run = partial(_execute, runner, stimulus, backend, conditions, copies, refilling)
    if backend.device.type != "cpu" or need.is_on:
        return run(is_told=backend.device.type == "cpu")
    # Code that defines Triton kernels is told that there is a GPU, for good once that has made it launch one.
    if need.defines_kernels and conditions.thorough:
        with suppress(NoGpuError):
            told = run(is_told=True)
            if told.trial.triton_kernels or told.trial.observations or told.uncompiled:
                need.is_on = True
                return told
    try:
        plain = run(is_told=False)
        # A launcher that finds no GPU may leave its tensor maps blank, and then its kernel cannot go on.
        if plain.results is not None or not any(_BLANK_MAP in each.arguments for each in plain.trial.launches):
            return plain
    except NoGpuError:
        if not need.defines_kernels:
            raise
    need.is_on = True
    return run(is_told=True)


def _execute(
    runner: Runner,
    stimulus: Stimulus,
    backend: Backend,
    conditions: Conditions,
    copies: bool,
    refilling: Buffers | None,
    is_told: bool,
) -> Execution:
    results, error, refusal = None, None, None
    with during(Phase.TARGET), backend.watch(conditions) as trial:
        buffers = Buffers(backend, trial, refilling)
        inputs = _inputs(stimulus, buffers)
        try:
            results = _call(runner, stimulus, inputs, buffers, backend, is_told)
        except KerncheckError:
            raise
        except TensorMapError as raised:
            trial.record(raised)
            refusal = Raised.of(raised)
        except KernelError:
            pass  # it is among the trial's observations
        except (Exception, SystemExit) as raised:
            if is_out_of_memory(raised):
                raise MemoryLimitError(f"the example does not fit in memory: {describe_exception(raised)}") from None
            error = raised

    def again() -> None:
        with during(Phase.TARGET), backend.watch(Conditions()) as other:
            fresh = Buffers(backend, other)
            _call(runner, stimulus, _inputs(stimulus, fresh), fresh, backend, is_told)

    if trial.error is not None:
        raise trial.error
    if is_told:
        if error is not None and is_dynamos(error) and not need.is_eager:
            need.is_eager = True
            return _execute(runner, stimulus, backend, conditions, copies, refilling, is_told)
        trial.notes += [*[_TOLD] * bool(trial.triton_kernels), *[_EAGER] * need.is_eager]
    if isinstance(error, MalformedError):
        return Execution(trial, None, malformed=str(error))
    if error is not None:
        refuse_if_it_needs_torchs_allocator(error)
        failure = None
        if backend.device.type != "meta" and not isinstance(error, LauncherError):
            if shortage := out_of_resources(error, backend.arch):
                trial.observations.append(shortage)
                return Execution(trial, None)
            if not (failure := compile_error(error, backend.arch)) and backend.device.type == "cpu":
                refuse_if_it_needs_a_gpu(error, again)
        described = Raised.of(error)
        error.__traceback__ = None  # or its frames' tensors would live until the next collection
        return Execution(trial, None, error=described, uncompiled=failure)
    if results is None or backend.is_ruined():
        return Execution(trial, None, refusal=refusal)
    if backend.device.type != "meta":
        trial.observations += buffers.writes_in_gaps()
    # What the runner has not copied already is still in the target's own memory.
    own = detached({name: tensor for name, tensor in results.items() if name not in buffers.returned})
    buffers.returned |= own
    return Execution(trial, results | (snapshot(own) if copies else own), buffers)


def _inputs(stimulus: Stimulus, buffers: Buffers) -> Inputs:
    layout = stimulus.example.layout
    return {
        name: values if values is None else buffers.copy(name, values, layout.get(name, Layout.CONTIGUOUS))
        for name, values in stimulus.inputs.items()
    }


def _call(
    runner: Runner, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend, is_told: bool
) -> Results:
    seed_generators(stimulus.example.seed, backend.device)
    with pretending() if is_told else nullcontext(), uncompiled() if is_told and need.is_eager else nullcontext():
        return runner(stimulus, inputs, buffers, backend)
