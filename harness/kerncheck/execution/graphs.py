"""Captures a target in a CUDA graph and replays it. It uses only `torch.cuda`, so the GPU may be real or played."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch

from kerncheck.backends.base import Backend
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.calls import HostCall
from kerncheck.execution.naming import Results, snapshot
from kerncheck.execution.stimulus import Stimulus, seed_generators
from kerncheck.execution.targets import Inputs, Launches, PythonCall, Step


@dataclass(frozen=True)
class Replay:
    """A runner. It gives the results of a replay on the values of `other`."""

    target: HostCall | Launches | PythonCall
    other: Stimulus

    def __call__(self, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Results:
        assert backend.trial is not None
        others = self.other.for_target(backend.trial.conditions.unused_of)
        if isinstance(self.target, HostCall):
            return self.target.replay(others, stimulus, inputs, buffers, backend)
        with self.target.prepared(self.other, inputs, buffers, backend) as step:
            seed = self.other.example.seed
            return replay_in_graph(step, others, lambda: seed_generators(seed, backend.device))


def replay_in_graph(step: Step, others: Inputs, reseed: Callable[[], None]) -> Results:
    """Warms up, captures the step and replays it. Gives the results of a second replay, on the `others` values."""
    fresh = snapshot(step.tensors)

    def refill(values: Inputs) -> None:
        step.reset()
        for name, tensor in step.tensors.items():
            if tensor is not None and (content := values.get(name, fresh[name])) is not None:
                tensor.detach().copy_(content)

    caller, side, graph = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(caller)
    with torch.cuda.stream(side):
        step.run()
        refill({})
        results = _captured(step, graph, side)
    caller.wait_stream(side)
    for values in ({}, others):
        refill(values)
        reseed()
        graph.replay()
    results = snapshot(results)
    torch.cuda.synchronize()  # before the graph and its memory go
    return results


def _captured(step: Step, graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> Results:
    """A capture that the step has broken fails as it ends too, but the step's own error says more."""
    capture = torch.cuda.graph(graph, stream=stream)
    capture.__enter__()
    try:
        results = step.run()
    except BaseException:
        with suppress(RuntimeError):
            capture.__exit__(None, None, None)
        raise
    capture.__exit__(None, None, None)
    return results
