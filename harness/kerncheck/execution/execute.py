"""One execution of a target, under given conditions."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions
from kerncheck.backends.launch import KernelError
from kerncheck.case.model import Layout
from kerncheck.errors import KerncheckError, MemoryLimitError, UnsupportedError, is_out_of_memory
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.functions import describe_exception
from kerncheck.execution.naming import MalformedError, Results, detached, snapshot
from kerncheck.execution.needs import refuse_if_it_needs_a_gpu
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.targets import Runner
from kerncheck.phases import Phase, during


@dataclass(frozen=True)
class Execution:
    """`results` is None if the target did not finish: `raised`, `malformed` or the trial's observations say why."""

    trial: Trial
    results: Results | None
    inputs: Mapping[str, torch.Tensor | None]  # as the target left them
    raised: str | None = None
    malformed: str | None = None


def execute(
    runner: Runner, stimulus: Stimulus, backend: Backend, conditions: Conditions, copies: bool = True
) -> Execution:
    """Raises KerncheckError if the case, not the target, is at fault. Without `copies`, results stay the target's."""
    results, raised, malformed = None, None, None
    seed_generators(stimulus.example.seed, backend.device)
    with during(Phase.TARGET), backend.watch(conditions) as trial:
        buffers = Buffers(backend, trial)
        layout = stimulus.example.layout
        inputs = {
            name: values if values is None else buffers.copy(name, values, layout.get(name, Layout.CONTIGUOUS))
            for name, values in stimulus.inputs.items()
        }
        try:
            results = runner(stimulus, inputs, buffers, backend)
        except KerncheckError:
            raise
        except KernelError:
            pass  # it is among the trial's observations
        except MalformedError as error:
            malformed = str(error)
        except (Exception, SystemExit) as error:
            raised = describe_exception(error)
            if is_out_of_memory(error):
                raise MemoryLimitError(f"the example does not fit in memory: {raised}") from None
    if raised and "CUDAPluggableAllocator" in raised:
        raise UnsupportedError(f"the target needs torch's own allocator, which kerncheck replaces: {raised}")
    if trial.error is not None:
        raise trial.error
    if raised and backend.device.type == "cpu":
        refuse_if_it_needs_a_gpu(raised, has_cpu_tensors=True)
    if results is None or backend.is_ruined():
        return Execution(trial, None, inputs, raised, malformed)
    if backend.device.type != "meta":
        trial.observations += buffers.writes_in_gaps()
    return Execution(trial, snapshot(results) if copies else detached(results), inputs)


def seed_generators(seed: int, device: torch.device) -> None:
    """A target that draws random numbers draws the same ones in every execution of an example."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed % 2**63)
