"""Runs of the reference that go one primitive step at a time, and those among them that need no noise."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn.functional import hardshrink

from kerncheck.oracle.formats import Format
from kerncheck.oracle.ops import Role, is_norm, name_of, out_of_place, role_of, steps_of, written
from kerncheck.oracle.widening import Args, Kwargs, Widening, map_tensors

UNROUNDED = (Role.EXACT, Role.STEP, Role.CHOICE)


def flush(values: Tensor, below: float) -> Tensor:
    return values if values.is_complex() else hardshrink(values, below)


class Stepwise(Widening):
    """Takes each op apart as far as it goes, and hands `step` only ops that return new tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.inside: list[OpOverload] = []  # the fused ops that enclose the present one

    def disturb(self, values: Tensor) -> Tensor:
        """One result's error."""
        raise NotImplementedError

    def step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        result = op(*args, **kwargs)
        return result if role in UNROUNDED else map_tensors(self.disturb, result)

    def apply(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        role = role_of(op, args, kwargs)
        if op._schema.is_mutable and not is_norm(op):
            return op(*args, **kwargs) if role is Role.EXACT else self._in_place(op, args, kwargs)
        if role in (Role.FUNCTION, Role.UNKNOWN) and (steps := steps_of(op)):
            self.inside.append(op)
            try:
                with self:
                    result = steps(*args, **kwargs)
            finally:
                self.inside.pop()
            if result is not NotImplemented:
                return result
        return self.step(op, role, args, kwargs)

    def _in_place(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        targets, plain = written(op, args, kwargs), out_of_place(op)
        if plain is None or len(targets) != 1 or not op._schema.returns:
            result = op(*args, **kwargs)
            map_tensors(lambda target: target.copy_(self.disturb(target)), targets)
            return result
        (target,) = targets
        values = self.apply(plain, args, {key: value for key, value in kwargs.items() if value is not target})
        return (target if target.shape == values.shape else target.resize_(values.shape)).copy_(values)


class Casting(Widening):
    """The reference with its casts really made, and no other error."""

    def cast(self, values: Tensor, to: Format) -> Tensor:
        return to.convert(values) if to.is_float8 else to.round(values)


class Flushing(Stepwise):
    """The reference with small values taken as zero, and no other error."""

    def __init__(self, below: float) -> None:
        super().__init__()
        self._below = below

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        return self.disturb(wide)

    def disturb(self, values: Tensor) -> Tensor:
        return flush(values, self._below)


class Overflowing(Stepwise):
    """The reference with every value that a format cannot hold made infinite, and no other error."""

    def __init__(self, to: Format, *, inside_sums: bool) -> None:
        super().__init__()
        self._largest, self._inside_sums = to.largest, inside_sums

    def disturb(self, values: Tensor) -> Tensor:
        return torch.where(values.abs() > self._largest, values * math.inf, values)

    def step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        result = super().step(op, role, args, kwargs)
        if not self._inside_sums or role not in (Role.SUM, Role.CONTRACTION) or not args[0].numel():
            return result
        # A partial sum may overflow where the whole does not, and a mean's sum comes before its division.
        totals = op(*map_tensors(torch.abs, args), **kwargs)
        if isinstance(result, tuple):
            return tuple(
                each if each is None else self._spill(each, total) for each, total in zip(result, totals, strict=True)
            )
        return self._spill(result, totals * (args[0].numel() // result.numel() if name_of(op) == "mean" else 1))

    def _spill(self, result: Tensor, total: Tensor) -> Tensor:
        return (
            torch.where(total.abs() > self._largest, result * math.inf, result)
            if result.is_floating_point()
            else result
        )


class Spilling(Overflowing):
    """The reference with NaN wherever a value on the way is too large for a format. The result itself may be."""

    def __init__(self, to: Format) -> None:
        super().__init__(to, inside_sums=True)

    def disturb(self, values: Tensor) -> Tensor:
        return values

    def step(self, op: OpOverload, role: Role, args: Args, kwargs: Kwargs) -> Any:
        return super().step(op, role, args if role in UNROUNDED else map_tensors(self._held, args), kwargs)

    def _held(self, values: Tensor) -> Tensor:
        return values.masked_fill((values.abs() > self._largest) & values.isfinite(), math.nan)

    def _spill(self, result: Tensor, total: Tensor) -> Tensor:
        if not result.is_floating_point():
            return result
        # A sum that overflows in any case ends otherwise only if its terms of the other sign overflow too.
        partial = torch.where(result.abs() > self._largest, (total - result.abs()) / 2, total)
        return result.masked_fill(partial > self._largest, math.nan)
