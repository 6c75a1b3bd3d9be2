"""Runs of the reference whose errors are as large as an honest kernel's, and no larger.

The bound for one element needs runs that reach beyond any kernel. A whole result is held against these instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from kerncheck.oracle import allowances
from kerncheck.oracle.arithmetic import Jitter, Noisy, Outside
from kerncheck.oracle.formats import FLOAT32, TF32, Format
from kerncheck.oracle.noise import Noise
from kerncheck.oracle.ops import Role, is_matrix_product, name_of
from kerncheck.oracle.precision import StepFormats
from kerncheck.oracle.runs import Runs
from kerncheck.oracle.spread import over_rows
from kerncheck.oracle.stepwise import UNROUNDED
from kerncheck.oracle.widening import Args, Kwargs, Widening, map_tensors

RANDOM_RUNS = 12
_CONSTANT_RUNS = 4
_MOST_ELEMENTS = 2**16  # of a larger result, this many are judged
_LARGE_PRIME = 2_654_435_761
_FUNCTIONS = (Role.FUNCTION, Role.INTRINSIC)
_SUBNORMAL_ROOM = 8
_WORST_CONSTANT = 16  # roundings, for one that is subnormal in its type


class Honest(Noisy):
    """Each step's operands and result are rounded once, since a kernel may regroup the steps."""

    @property
    def size(self) -> float:
        return self.format.unit

    def disturb(self, values: Tensor) -> Tensor:
        # A kernel may scale a value earlier or later than the reference, and so lose more of it as a subnormal.
        return self.noise.round_once(values, replace(self.format, tiny=self.format.tiny * _SUBNORMAL_ROOM))

    def cast(self, values: Tensor, to: Format) -> Tensor:
        return to.convert(values) if to.is_float8 else self.noise.round_once(values, to)

    def rounded_step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        result = op(*args, **kwargs)
        if role in UNROUNDED:
            return result
        if role is not Role.SCALING:
            result = self.on_rounded_operands(op, args, kwargs, result)
        if allowances.is_made_in_parts(op, args):
            result = allowances.from_rounded_parts(op, args, result, self.noise, self.size)
        if role in _FUNCTIONS:  # a kernel builds it from a few steps of its own
            result = map_tensors(lambda each: self.noise.scale(each, self.size), result)
        return map_tensors(self.disturb, result)


class OnTheGrid(Noisy):
    """Each step's result is rounded on the type's real grid, where a small term may always be lost in a large one."""

    @property
    def size(self) -> float:
        return 0.0

    def disturb(self, values: Tensor) -> Tensor:
        return values if values.is_complex() else self.format.round(values)

    def cast(self, values: Tensor, to: Format) -> Tensor:
        return to.convert(values)

    def rounded_step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        result = op(*args, **kwargs)
        return result if role in UNROUNDED else map_tensors(self.disturb, result)


class RoundedConstants(Noisy):
    """No value is rounded, but each constant is, up or down. Those errors are the same in every element."""

    @property
    def size(self) -> float:
        return 0.0

    def disturb(self, values: Tensor) -> Tensor:
        return values

    def cast(self, values: Tensor, to: Format) -> Tensor:
        return values

    def rounded_step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        if role in (Role.SCALING, Role.ADDITION, *_FUNCTIONS) and not _stays_integer(op, args, kwargs):
            is_factor = name_of(op) in ("mul", "div")
            args = tuple(
                each * self._error(each, is_factor) if _is_constant(each, parameter) else each
                for each, parameter in zip(args, op._schema.arguments, strict=False)
            )
            if _is_constant(alpha := kwargs.get("alpha", ""), None):
                kwargs = {**kwargs, "alpha": alpha * self._error(alpha, True)}
        if role in _FUNCTIONS and name_of(op) != "pow":  # a kernel scales the argument, as by log2(e)
            args = (map_tensors(lambda each: each * self._either_way(self.format.unit / 2), args[0]), *args[1:])
        result = op(*args, **kwargs)
        if name_of(op) == "mean" and result.numel():
            return result * self._error(args[0].numel() / result.numel(), True)
        if self.format == TF32 and is_matrix_product(op):  # tensor cores cut off both operands
            return map_tensors(lambda each: each * (1 - 2 * TF32.unit), result)
        return result

    def _error(self, value: Any, is_factor: bool) -> float:
        """What rounding multiplies a constant by. A factor may be held as its reciprocal, or folded into another."""
        if not value or not math.isfinite(value):
            return 1
        held = torch.tensor((value, 1 / value)[: 1 + is_factor], dtype=torch.float64, device="cpu")
        error = min(float((self.format.round(held) / held - 1).abs().max()), _WORST_CONSTANT * self.format.unit)
        return self._either_way(max(error, self.format.unit / 2)) if error else 1

    def _either_way(self, error: float) -> float:
        return 1 + self.noise.random.choice((error, -error))


def _stays_integer(op: OpOverload, args: Args, kwargs: Kwargs) -> bool:
    """Arithmetic on indices and hashes is exact, constants included."""
    if any(isinstance(each, Tensor) and (each.is_floating_point() or each.is_complex()) for each in args):
        return False
    result = op(*args, **kwargs)
    return isinstance(result, Tensor) and not (result.is_floating_point() or result.is_complex())


def _is_constant(value: object, parameter: torch.Argument | None) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and (parameter is None or str(parameter.type) in ("Tensor", "number"))


class Float32Only(Jitter):
    """The errors of float32 arithmetic, without those of the casts that the reference names."""

    def cast(self, values: Tensor, to: Format) -> Tensor:
        return values


@dataclass(frozen=True)
class Sample:
    """Some elements of a run's errors, each with the mean square of its whole row."""

    errors: Tensor
    row_squares: Tensor


def chosen(values: Tensor) -> Tensor:
    """Flat. A large tensor gives elements from all of its rows and columns."""
    if (count := values.numel()) <= _MOST_ELEMENTS:
        return values.reshape(-1)
    places = torch.arange(_MOST_ELEMENTS, device=values.device) * _LARGE_PRIME % count
    return values.view(torch.uint8).take(places).view(values.dtype) if values.itemsize == 1 else values.take(places)


def sample_of(errors: Tensor) -> Sample:
    squares = over_rows(errors.nan_to_num(0.0, 0.0, 0.0).square_(), lambda rows: rows.mean(1))
    return Sample(chosen(errors), chosen(squares.expand(errors.shape)))


class HonestRuns:
    """The honest runs for one choice of formats, which all results share. Each is made when it is first needed.

    Their noise is the same at every example, so an error that examples have in common does not average out.
    """

    def __init__(self, runs: Runs, formats: StepFormats, unit: float) -> None:
        self._runs, self._formats, self._unit = runs, formats, unit
        self._made: dict[str, dict[str, Sample]] = {}

    def rounds_as_stored(self, to: Format) -> bool:
        """Whether every run's last step rounds as storing a result in this format does."""
        return self._formats.everywhere.eps >= to.eps and self._formats.everywhere.tiny >= to.tiny

    def random(self, name: str, count: int) -> list[Sample]:
        def mode(noise: Noise) -> Widening:
            is_opaque = self._runs.is_opaque
            return Outside(self._formats, noise, 2 * self._unit) if is_opaque else Honest(self._formats, noise)

        return self._samples(name, "random", count, mode)

    def systematic(self, name: str) -> list[Sample]:
        if self._runs.is_opaque:
            return []
        constants = self._samples(name, "constants", _CONSTANT_RUNS, lambda each: RoundedConstants(self._formats, each))
        return constants + self._samples(name, "grid", 1, lambda each: OnTheGrid(self._formats, each))

    def float32(self, name: str) -> list[Sample]:
        wide = StepFormats.uniform(FLOAT32)
        return self._samples(name, "float32", 2, lambda each: Float32Only(wide, each, flushes=True))

    def _samples(self, name: str, kind: str, count: int, mode_for: Callable[[Noise], Widening]) -> list[Sample]:
        for key in (keys := [f"{kind} {turn}" for turn in range(count)]):
            if key not in self._made:
                mode = mode_for(Noise(key, coherent=key != "float32 0"))
                results = self._runs.attempt(mode, "with honest rounding, so whole results were not judged")
                results = mode.leave(results) if isinstance(mode, Outside) else results
                self._made[key] = {
                    each: sample_of(result - expected)
                    for each, result in results.items()
                    if (expected := self._runs.clean.results[each]) is not None and expected.is_floating_point()
                }
        return [self._made[key][name] for key in keys if name in self._made[key]]
