"""An example together with its tensors."""

import random
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from kerncheck.case.expressions import Value
from kerncheck.case.model import Buffer, Case
from kerncheck.dtypes import DType
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.packing import for_target, target_form
from kerncheck.examples.tensors import make_upstream, unused_mask
from kerncheck.phases import Phase, during


@dataclass(frozen=True)
class Stimulus:
    """No target or reference sees these tensors: each execution gets copies."""

    case: Case
    example: Example
    scope: Mapping[str, Value]
    inputs: Mapping[str, torch.Tensor | None]
    upstream: dict[str, torch.Tensor] = field(default_factory=dict)  # by output, drawn once its shape is known

    @cached_property
    def unused(self) -> dict[str, torch.Tensor]:
        """The masks, for the inputs that have one. Meta tensors have no values to make one from."""
        real = [name for name, each in self.inputs.items() if each is not None and not each.is_meta]
        masks = {name: unused_mask(self.case, self.example, name, self.inputs) for name in real}
        return {name: mask for name, mask in masks.items() if mask is not None}

    @cached_property
    def untouched(self) -> dict[str, torch.Tensor]:
        """For inputs that are updated in place: the unused elements that the target is known to leave alone."""
        return {}

    @cached_property
    def _dtypes(self) -> dict[str, DType | None]:
        return {}

    def dtype_of(self, name: str) -> DType | None:
        """That of an input, output or workspace which the case declares and which is present."""
        if name not in self._dtypes:
            spec = self.case.inputs.get(name) or self.case.outputs.get(name) or self.case.workspace.get(name)
            is_present = spec is not None and (spec.when is None or spec.when.holds(self.scope))
            self._dtypes[name] = spec.dtype.dtype(self.scope) if spec is not None and is_present else None
        return self._dtypes[name]

    def for_target(self, poison: Callable[[str], int]) -> dict[str, torch.Tensor | None]:
        """The inputs in the form that a target takes, with each one's byte of `poison` where they are unused."""
        return {
            name: each
            if each is None
            else for_target(each, self.case.inputs[name].dtype.dtype(self.scope), self.unused.get(name), poison(name))
            for name, each in self.inputs.items()
        }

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
        """The shape and dtype in which a target has an output or workspace, or None where its `when` is false."""
        if buffer.when is not None and not buffer.when.holds(self.scope):
            return None
        return target_form([size.integer(self.scope) for size in buffer.shape], buffer.dtype.dtype(self.scope))


def seed_generators(seed: int, device: torch.device) -> None:
    """A target that draws random numbers draws the same ones in every execution of an example."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed % 2**63)
