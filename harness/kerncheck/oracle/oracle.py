"""Judges a target's outputs against the reference, with a bound measured from the reference itself."""

from typing import Literal

import torch
from torch import Tensor

from kerncheck.case.model import Tolerance
from kerncheck.dtypes import DType
from kerncheck.oracle.bounds import Output
from kerncheck.oracle.comparison import Comparison, Judgement
from kerncheck.oracle.formats import FLOAT32, TF32, Format, format_of
from kerncheck.oracle.ops import Role
from kerncheck.oracle.reference import Compute, Reference, Tensors, WithNumbers
from kerncheck.oracle.runs import Runs

__all__ = ["Compute", "Judgement", "Oracle", "Precision"]

Precision = DType | Literal["tf32", "exact"]


class Oracle:
    """The reference at one example. `compute` gets fresh float64 copies of `inputs` for each of its runs."""

    def __init__(
        self,
        compute: Compute,
        inputs: Tensors,
        *,
        seed: int,
        thorough: bool = False,
        with_numbers: WithNumbers | None = None,
    ) -> None:
        """With `thorough`, a pass takes as many noisy runs as a failure, so that its ratio shows the true margin."""
        self._runs = Runs(Reference(compute, inputs, seed, with_numbers), seed)
        self._thorough = thorough

    @property
    def expected(self) -> Tensors:
        """The results of the clean float64 run."""
        return self._runs.clean.results

    @property
    def noisy_runs(self) -> int:
        return self._runs.noisy

    @property
    def notes(self) -> tuple[str, ...]:
        """What limits the judgements so far."""
        return self._runs.notes

    def judge(
        self, name: str, got: Tensor, *, precision: Precision, tolerance: Tolerance | None, ignore: Tensor | None = None
    ) -> Judgement:
        """Holds one output against the reference. Elements under `ignore` are already explained."""
        if not got.numel():
            return Judgement((), 0.0, conclusive=True, telling=False)
        comparison = self._comparison(name, got.dtype, precision, tolerance)
        return comparison.judge(got.detach().to(comparison.output.expected.device), ignore)

    def agree(self, name: str, a: Tensor, b: Tensor, *, precision: Precision, tolerance: Tolerance | None) -> bool:
        """Whether two runs of a target are no further apart than two that are both within the bound can be."""
        if not a.numel():
            return True
        comparison = self._comparison(name, a.dtype, precision, tolerance)
        return comparison.agree(*(each.detach().to(comparison.output.expected.device) for each in (a, b)))

    def _comparison(
        self, name: str, dtype: torch.dtype, precision: Precision, tolerance: Tolerance | None
    ) -> Comparison:
        clean = self._runs.clean
        expected = clean.results[name]
        if expected is None:
            raise ValueError(f"the reference gives no {name}")
        choice = clean.choices.get(name)
        is_index = choice is not None or (Role.CHOICE in clean.jumps and expected.dtype in (torch.int64, torch.int32))
        output = Output(name, expected, dtype, clean.final_casts.get(name), is_index, choice)
        return Comparison(self._runs, output, _format(precision), tolerance, self._thorough)


def _format(precision: Precision) -> Format | None:
    if precision == "exact":
        return None
    if precision == "tf32":
        return TF32
    dtype = DType(precision)
    return format_of(dtype.as_torch) if dtype.is_floating else FLOAT32
