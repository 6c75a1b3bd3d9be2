"""One execution of a target, under given conditions.

With no GPU, a Python target gets CPU tensors, or tensors that say `cuda` on a GPU that is played. The first execution
of each example chooses.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions
from kerncheck.case.model import Layout
from kerncheck.errors import CompileError, KerncheckError, MemoryLimitError, NoGpuError, is_out_of_memory
from kerncheck.examples.layouts import keeps_pairs
from kerncheck.examples.packing import as_pairs
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.calls import HostCall
from kerncheck.execution.compilers import is_dynamos, uncompiled
from kerncheck.execution.graphs import Replay
from kerncheck.execution.naming import MalformedError, Results, detached, snapshot
from kerncheck.execution.needs import (
    needs_the_host,
    played_gpu,
    refuse_if_it_needs_a_gpu,
    refuse_if_it_needs_torchs_allocator,
)
from kerncheck.execution.reading import cleared, in_order, still_poisoned, values_of
from kerncheck.execution.signs import defines_kernels, signs
from kerncheck.execution.stimulus import Stimulus, seed_generators
from kerncheck.execution.targets import Inputs, PythonCall, Runner
from kerncheck.execution.tracebacks import Raised, describe_exception
from kerncheck.execution.triton_errors import compile_error, out_of_resources
from kerncheck.launch import KernelError, LauncherError, TensorMapError
from kerncheck.phases import Phase, during

_PLAYED = "The target got tensors that say `cuda`. Its kernels ran in the emulator, and torch's ops as on the CPU."
_PLAIN = "The target got CPU tensors. With ones that say `cuda`, {}"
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
    # `results` are the values that are compared. These are their earlier forms, and mostly the very same tensors.
    raw: Results = field(default_factory=dict)  # the target's own bytes
    unsorted: Results = field(default_factory=dict)  # their values, in the target's order
    stimulus: Stimulus | None = None  # whose results they are

    @property
    def raised(self) -> str | None:
        return self.error.text if self.error else None

    @property
    def has_launched(self) -> bool:
        return bool(self.trial.launches or self.trial.triton_kernels)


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
    execution = _on_a_device(
        partial(_execute, runner, stimulus, backend, conditions, copies, refilling),
        runner,
        stimulus,
        backend,
        conditions,
    )
    if execution.results is None or backend.device.type == "meta":
        return execution
    if isinstance(runner, Replay):
        stimulus, runner = runner.other, runner.target
    values = values_of(execution.results, stimulus)
    if poisoned := still_poisoned(values, stimulus, conditions.unused_of):
        if not stimulus.untouched:  # a value that was written may equal one poison, but not two
            other = Conditions(replace(conditions.poison, unused=0 if conditions.poison.unused else 0xFF))
            probe = _on_a_device(
                partial(_execute, runner, stimulus, backend, other, copies, None), runner, stimulus, backend, other
            )
            again = still_poisoned(values_of(probe.results or {}, stimulus), stimulus, other.unused_of)
            stimulus.untouched.update({name: mask & again.get(name, mask) for name, mask in poisoned.items()})
        values = cleared(values, {name: mask & stimulus.untouched.get(name, mask) for name, mask in poisoned.items()})
    return replace(
        execution, results=in_order(values, stimulus), raw=execution.results, unsorted=values, stimulus=stimulus
    )


def _on_a_device(
    run: Callable[[bool], Execution], runner: Runner, stimulus: Stimulus, backend: Backend, conditions: Conditions
) -> Execution:
    """`run` is told whether the target's tensors are to be on a played GPU."""
    if backend.device.type != "cpu":
        return run(False)
    if isinstance(runner, Replay):
        return run(not isinstance(runner.target, HostCall))
    if not isinstance(runner, PythonCall) or stimulus.case.framework:
        return run(False)
    if not conditions.thorough:
        return run(runner.is_played)
    chosen = _choose(run, runner, needs_gpu=stimulus.case.graph or signs.is_claimed)
    runner.is_played = chosen.trial.is_played
    runner.has_kernels |= chosen.has_launched
    return chosen


def _choose(run: Callable[[bool], Execution], runner: PythonCall, *, needs_gpu: bool) -> Execution:
    """Code with kernels runs as on a GPU, where no fallback hides them, unless it works only on CPU tensors."""
    plain = None
    if not (needs_gpu or runner.has_kernels or defines_kernels()):
        plain = run(False)
        if not plain.has_launched:
            return plain
    try:
        played = run(True)
    except NoGpuError as error:
        plain = plain or _unless_it_needs_a_gpu(run)
        if plain is None or not (plain.results is not None or plain.has_launched):
            raise
        plain.trial.notes.append(_PLAIN.format(f"{error.cause}."))
        return plain
    if played.error is None:
        is_idle = played.results is not None and not (played.has_launched or played.trial.observations)
        return (_unless_it_needs_a_gpu(run) if is_idle and not (needs_gpu or runner.has_kernels) else None) or played
    if played.uncompiled or played.trial.observations or (plain := plain or _unless_it_needs_a_gpu(run)) is None:
        return played
    if needs_the_host(played.error) or (plain.has_launched and plain.results is not None):
        plain.trial.notes.append(_PLAIN.format(f"it raises {played.error.summary}"))
        return plain
    return played


def _unless_it_needs_a_gpu(run: Callable[[bool], Execution]) -> Execution | None:
    try:
        return run(False)
    except NoGpuError:
        return None


def _execute(
    runner: Runner,
    stimulus: Stimulus,
    backend: Backend,
    conditions: Conditions,
    copies: bool,
    refilling: Buffers | None,
    is_played: bool,
) -> Execution:
    results, error, refusal = None, None, None
    values = stimulus.for_target(conditions.unused_of)
    with during(Phase.TARGET), backend.watch(conditions) as trial:
        trial.is_played = is_played
        buffers = Buffers(backend, trial, refilling)
        inputs = _inputs(stimulus, values, buffers)
        try:
            results = _call(runner, stimulus, inputs, buffers, backend, is_played)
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

    def again(as_on_a_gpu: bool) -> None:
        with during(Phase.TARGET), backend.watch(Conditions()) as other:
            fresh = Buffers(backend, other)
            _call(runner, stimulus, _inputs(stimulus, values, fresh), fresh, backend, is_played or as_on_a_gpu)

    if trial.error is not None:
        raise trial.error
    if is_played and isinstance(runner, PythonCall):
        if error is not None and is_dynamos(error) and not runner.is_eager:
            runner.is_eager = True
            return _execute(runner, stimulus, backend, conditions, copies, refilling, is_played)
        trial.notes += [_PLAYED, *[_EAGER] * runner.is_eager]
    if isinstance(error, MalformedError):
        return Execution(trial, None, malformed=str(error))
    if error is not None:
        refuse_if_it_needs_torchs_allocator(error)
        failure, is_playable = None, backend.device.type == "cpu" and not stimulus.case.framework
        if backend.device.type != "meta" and not isinstance(error, LauncherError):
            if shortage := out_of_resources(error, backend.arch):
                trial.observations.append(shortage)
                return Execution(trial, None)
            if not (failure := compile_error(error, backend.arch)) and is_playable:
                refuse_if_it_needs_a_gpu(error, again, is_played=is_played)
        described = Raised.of(error)
        error.__traceback__ = None  # or its frames' tensors would live until the next collection
        return Execution(trial, None, error=described, uncompiled=failure)
    if results is None or backend.is_ruined():
        return Execution(trial, None, refusal=refusal)
    if backend.device.type != "meta":
        trial.observations += buffers.writes_in_gaps()
    results = {name: tensor if tensor is None else as_pairs(tensor) for name, tensor in results.items()}
    # What the runner has not copied already is still in the target's own memory.
    own = detached({name: tensor for name, tensor in results.items() if name not in buffers.returned})
    buffers.returned |= own
    return Execution(trial, results | (snapshot(own) if copies else own), buffers)


def _inputs(stimulus: Stimulus, values: Inputs, buffers: Buffers) -> Inputs:
    layouts = dict.fromkeys(values, Layout.CONTIGUOUS) | dict(stimulus.example.layout)
    strides = stimulus.case.strides_in(stimulus.example.params, layouts)

    def copy(name: str, tensor: torch.Tensor) -> torch.Tensor:
        dtype = stimulus.dtype_of(name)
        if dtype is not None and dtype.is_packed:
            return buffers.copy(
                name, tensor, layouts[name] if keeps_pairs(layouts[name], tensor.ndim) else Layout.CONTIGUOUS
            )
        return buffers.copy(name, tensor, layouts[name], strides.get(name, ()))

    return {name: each if each is None else copy(name, each) for name, each in values.items()}


def _call(
    runner: Runner, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend, is_played: bool
) -> Results:
    seed_generators(stimulus.example.seed, backend.device)
    if not is_played:
        return runner(stimulus, inputs, buffers, backend)
    assert backend.trial is not None
    # The call that follows the first stays on its stream, as a real caller's would.
    on_side_stream = backend.trial.conditions.thorough or buffers.earlier is not None
    target = runner.target if isinstance(runner, Replay) else runner
    with (
        played_gpu(backend) as gpu,
        gpu.called(on_side_stream=on_side_stream),
        uncompiled() if isinstance(target, PythonCall) and target.is_eager else nullcontext(),
    ):
        shown = {name: each if each is None else buffers.shown(name, each) for name, each in inputs.items()}
        results = runner(stimulus, shown, buffers, backend)
        buffers.returned = {
            name: each if each is None else gpu.on_host(each) for name, each in buffers.returned.items()
        }
        return {name: each if each is None else gpu.taken(each) for name, each in results.items()}
