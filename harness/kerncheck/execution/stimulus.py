"""An example together with its tensors."""

import random
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch

from kerncheck.case.expressions import Value
from kerncheck.case.model import Buffer, Case
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.tensors import make_upstream
from kerncheck.phases import Phase, during


@dataclass(frozen=True)
class Stimulus:
    """No target or reference sees these tensors: each execution gets copies."""

    case: Case
    example: Example
    scope: Mapping[str, Value]
    inputs: Mapping[str, torch.Tensor | None]
    upstream: dict[str, torch.Tensor] = field(default_factory=dict)  # by output, drawn once its shape is known

    def upstream_for(self, name: str, output: torch.Tensor) -> torch.Tensor:
        """The upstream gradient of an output. A smaller batch gets the leading part of the one already drawn."""
        if output.is_meta:
            return torch.empty(output.shape, dtype=output.dtype, device=output.device)
        known = self.upstream.get(name)
        if known is not None and (known.ndim, known.dtype) == (output.ndim, output.dtype):
            leading = known[tuple(map(slice, output.shape))]
            if leading.shape == output.shape:
                return leading
        # Drawing a huge tensor can take longer than the target may.
        with during(Phase.HARNESS) if output.numel() > Huge().whole else nullcontext():
            drawn = make_upstream(self.case, self.example, name, tuple(output.shape), output.dtype, output.device)
        self.upstream.setdefault(name, drawn)
        return drawn

    def declared(self, buffer: Buffer) -> tuple[tuple[int, ...], torch.dtype] | None:
        """The shape and dtype of an output or workspace, or None where its `when` is false."""
        if buffer.when is not None and not buffer.when.holds(self.scope):
            return None
        return tuple(size.integer(self.scope) for size in buffer.shape), buffer.dtype.dtype(self.scope).as_torch


def seed_generators(seed: int, device: torch.device) -> None:
    """A target that draws random numbers draws the same ones in every execution of an example."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed % 2**63)
