"""The ways to run a target: launches written in the case, a C++ launcher, or a call into Python."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from kerncheck.backends.base import Backend, Request
from kerncheck.case.expressions import fill
from kerncheck.case.model import CudaTarget, LaunchSpec, Layout
from kerncheck.compile.kernel import Geometry, Source
from kerncheck.compile.limits import DEFAULT_ARCH
from kerncheck.examples.instantiations import Instantiations
from kerncheck.examples.packing import as_pairs
from kerncheck.examples.tensors import upstream_layout
from kerncheck.execution.arguments import Evaluator, by_element
from kerncheck.execution.binding import Bound
from kerncheck.execution.buffers import Buffers, renew_version
from kerncheck.execution.calls import HostCall
from kerncheck.execution.gradients import Tape, depend_on_parameters, differentiable
from kerncheck.execution.naming import Results, detached, gradient_name, name_results, snapshot
from kerncheck.execution.stimulus import Stimulus

Inputs = Mapping[str, torch.Tensor | None]
Runner = Callable[[Stimulus, Inputs, Buffers, Backend], Results]

_LARGEST_IN_BETWEEN = 2**14  # elements: that fault needs no size, and the call costs time


@dataclass(frozen=True)
class Step:
    """One call of a target, which may be made again on the same memory. Making it allocates no buffer of ours."""

    run: Callable[[], Results]
    tensors: Results  # what it is given
    reset: Callable[[], object] = lambda: None  # undoes what it changes beside those


_HIDDEN_PARAMETERS = (
    "The target calls a module whose parameters' gradients were not checked. "
    "To check them, make the target and the reference modules themselves."
)


def runner_for(target: Bound | CudaTarget) -> "HostCall | Launches | PythonCall":
    if isinstance(target, CudaTarget):
        return HostCall(target) if target.call else Launches(target, Instantiations(target))
    return PythonCall(target)


@dataclass
class PythonCall:
    """A runner. With no GPU, it remembers how its target is best run."""

    target: Bound
    is_played: bool = False  # in the example in hand, it gets tensors that say `cuda`
    has_kernels: bool = False
    is_eager: bool = False  # `torch.compile` has failed on it

    def __call__(self, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Results:
        assert backend.trial is not None
        with self.target.scope.entered(), self.target.weights.shown():
            if updated := self.target.weights.reset(self.target.values):
                note = f"The module updates {', '.join(updated)}. The new values were not checked."
                backend.trial.notes.append(note)
            results = _run_python(self.target, stimulus, inputs, buffers, backend, {})
            if backend.trial.conditions.thorough:
                backend.trial.updated = self.target.weights.changed(self.target.values)
            return results

    @contextmanager
    def prepared(self, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Iterator[Step]:
        upstream: dict[str, torch.Tensor] = {}

        def reset() -> None:
            self.target.weights.reset(self.target.values)
            for name, tensor in upstream.items():
                tensor.copy_(buffers.copies[gradient_name(name)].values)

        def run() -> Results:
            return detached(_run_python(self.target, stimulus, detached(dict(inputs)), buffers, backend, upstream))

        with self.target.scope.entered(), self.target.weights.shown():
            reset()
            yield Step(run, dict(inputs), reset)


def _run_python(
    target: Bound,
    stimulus: Stimulus,
    inputs: Inputs,
    buffers: Buffers,
    backend: Backend,
    upstream: dict[str, torch.Tensor],
) -> Results:
    """The gradients that `upstream` lacks are added to it."""
    case = stimulus.case
    assert backend.trial is not None
    tape = Tape(case, inputs, {gradient: target.weights.parameters[name] for gradient, name in target.trained.items()})
    results = name_results(target.call({**stimulus.scope, **tape.tracked}), stimulus, ignoring=case.inplace)
    results |= {name: None if (each := tape.tracked[name]) is None else as_pairs(each) for name in case.inplace}
    is_asked = backend.trial.conditions.thorough and (case.grad or target.is_for_training)
    if is_asked and target.weights.module is None and depend_on_parameters(results):
        backend.trial.notes.append(_HIDDEN_PARAMETERS)
    if not case.grad:
        return results
    floating = {name: each for name, each in results.items() if each is not None and each.is_floating_point()}
    # If nothing is differentiable, the reference still gets upstream gradients: it shows what the target lacks.
    ends = differentiable(results) or {name: each for name, each in floating.items() if name not in case.given}
    backend.trial.detached = [name for name in floating if name not in (*ends, *case.given, *case.inplace)]
    for name, output in ends.items():
        ours = Backend.played.on_host(output) if Backend.played else output
        if name not in upstream and ours.device == backend.device:
            is_complex = output.grad_fn is not None and output.grad_fn.name() == "ViewAsRealBackward0"
            # Autograd makes the pairs contiguous again, and fails on those that start at an odd element.
            layout = Layout.CONTIGUOUS if is_complex else upstream_layout(stimulus.example, name)
            copy = buffers.copy(gradient_name(name), stimulus.upstream_for(name, ours), layout)
            upstream[name] = copy if ours is output else buffers.shown(gradient_name(name), copy)
    # A backward pass may reuse the memory of an output, so the outputs are kept as the forward pass left them.
    buffers.returned, buffers.outputs = detached(results), tuple(results)
    kept = snapshot(results)
    _call_in_between(target, stimulus, buffers)
    return kept | tape.gradients(results, upstream)


def _call_in_between(target: Bound, stimulus: Stimulus, buffers: Buffers) -> None:
    """Runs another forward pass before a second call's backward pass, as the next layer of a model does.

    That overwrites activations which the target keeps in a workspace or on its class, instead of with each call.
    A module that updates its state in each forward pass may rightly need the backward pass to come first.
    """
    if buffers.earlier is None or stimulus.case.reuses or target.weights.changed(target.values):
        return
    copies = buffers.earlier.copies
    values = {name: None if each is None else copies[name].values for name, each in stimulus.inputs.items()}
    if sum(each.numel() for each in values.values() if each is not None) <= _LARGEST_IN_BETWEEN:
        device = torch.device("cuda", 0) if Backend.played else None
        others = {
            name: each if each is None else renew_version(each.to(device, copy=True)) for name, each in values.items()
        }
        target.call({**stimulus.scope, **Tape(stimulus.case, others, {}).tracked})


@dataclass(frozen=True)
class Launches:
    """A runner of the launches that a case writes out."""

    target: CudaTarget
    known: Instantiations

    def __call__(self, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Results:
        with self.prepared(stimulus, inputs, buffers, backend) as step:
            return step.run()

    @contextmanager
    def prepared(self, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Iterator[Step]:
        target, case, tensors = self.target, stimulus.case, {**inputs, **buffers.declared(stimulus)}
        scope = {"sm_count": backend.sm_count, **stimulus.scope, **by_element(tensors, stimulus)}
        source = self.known.source(case, stimulus.scope)
        specs = [spec for spec in target.launches if spec.when is None or spec.when.holds(scope)]
        evaluator = Evaluator(scope, buffers, source, (backend.arch, DEFAULT_ARCH, *case.archs))
        requests = [_request(spec, source, scope, evaluator) for spec in specs]

        def run() -> Results:
            backend.launch(*requests)
            return {name: tensors[name] for name in (*case.outputs, *case.inplace)}

        yield Step(run, tensors)


def _request(spec: LaunchSpec, source: Source, scope: Mapping[str, Any], evaluator: Evaluator) -> Request:
    grid, block = evaluator.sizes(spec.grid), evaluator.sizes(spec.block)
    cluster = evaluator.sizes(spec.cluster) if spec.cluster else None
    geometry = Geometry(grid, block, evaluator.size(spec.shared), spec.cooperative, cluster)
    arguments = [evaluator.value(argument) for argument in spec.args]
    return Request(source, fill(spec.kernel, scope), geometry, arguments, where=spec.where)
