"""Are the values as close to the reference's as the target's arithmetic explains?"""

from collections.abc import Mapping
from typing import Literal

import torch

from kerncheck.checks.bits import same_form
from kerncheck.checks.examination import Examination
from kerncheck.dtypes import DType
from kerncheck.errors import KerncheckError, MemoryLimitError, is_out_of_memory
from kerncheck.execution.functions import describe_exception
from kerncheck.execution.naming import Results
from kerncheck.execution.reference import Reference
from kerncheck.kinds import Kind
from kerncheck.oracle.figures import Ulps
from kerncheck.oracle.maps import map_of
from kerncheck.oracle.measures import measure_each
from kerncheck.oracle.oracle import Oracle


class Judge:
    """The oracle for one example, with the case's `precision` and `tolerance`. It runs the reference when made."""

    def __init__(self, exam: Examination, reference: Reference) -> None:
        self._exam = exam
        self._oracle = Oracle(
            reference, reference.inputs, seed=exam.stimulus.example.seed, with_numbers=reference.with_numbers
        )
        self.ratios: dict[str, float] = {}
        self.rms_errors: dict[str, float] = {}
        self.ulps: dict[str, Ulps] = {}
        self.telling: dict[str, bool] = {}
        self.only_nan: set[str] = set()
        self.checksums: list[tuple[torch.Tensor, int]] = []  # those that came with a judgement
        self.conclusive = True
        try:
            self.expected: Mapping[str, torch.Tensor | None] = self._oracle.expected
        except KerncheckError:
            raise
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise MemoryLimitError(f"the reference does not fit in memory: {describe_exception(error)}") from None
            raise reference.error(f"the reference raises {describe_exception(error)}") from None

    def check(self, results: Results, names: list[str]) -> None:
        exam = self._exam
        for name in names:
            got, ignore = results[name], exam.explained.get(name)
            assert got is not None
            if ignore is not None and (ignore.shape != got.shape or bool(ignore.all())):
                continue
            judgement = self._oracle.judge(
                name,
                got,
                precision=self._precision(name, got),
                tolerance=exam.stimulus.case.tolerance_of(name),
                ignore=ignore,
            )
            exam.ran |= {Kind.ACCURACY, Kind.NONFINITE}
            if judgement.checksum is not None:
                self.checksums.append((got, judgement.checksum))
            for kind, message in judgement.problems:
                excess = judgement.ratio if kind == Kind.ACCURACY else None
                exam.report(kind, message, name, map_of(name, judgement.wrong[kind]), excess=excess)
            self.ratios[name] = max(judgement.ratio, self.ratios.get(name, 0.0))
            self.telling[name] = judgement.telling and judgement.conclusive and not judgement.only_nan
            self.conclusive &= judgement.conclusive and not judgement.only_nan
            if judgement.only_nan:
                self.only_nan.add(name)
            exam.notes += judgement.notes
        exam.notes += self._oracle.notes

    def measure(self, results: Results, names: list[str]) -> None:
        """Takes the figures that reports show, of the execution whose digests are stored."""
        outputs = {
            name: (got, expected, self._exam.explained.get(name))
            for name in names
            if name in self.ratios
            and (got := results[name]) is not None
            and (expected := self.expected[name]) is not None
        }
        for name, measures in zip(outputs, measure_each(list(outputs.values())), strict=True):
            if measures.rms is not None:
                self.rms_errors[name] = measures.rms
            if measures.ulps is not None:
                self.ulps[name] = measures.ulps

    def covers(self, name: str, tensor: torch.Tensor) -> bool:
        expected = self.expected.get(name)
        return expected is not None and expected.shape == tensor.shape

    def agree(self, name: str, first: torch.Tensor, second: torch.Tensor) -> bool:
        """Whether two results differ by no more than rounding in another order could make them."""
        tolerance = self._exam.stimulus.case.tolerance_of(name)
        precision = self._precision(name, first)
        return same_form(first, second) and self._oracle.agree(
            name, first, second, precision=precision, tolerance=tolerance
        )

    def _precision(self, name: str, got: torch.Tensor) -> DType | Literal["tf32", "exact"]:
        stimulus = self._exam.stimulus
        if (declared := stimulus.case.precision_of(name, stimulus.scope)) is not None:
            return declared
        floating = [
            tensor.dtype for tensor in stimulus.inputs.values() if tensor is not None and tensor.is_floating_point()
        ]
        floating = floating or [got.dtype if got.is_floating_point() else torch.float32]
        return DType.parse(max(floating, key=lambda dtype: torch.finfo(dtype).eps)) or DType.FLOAT32
