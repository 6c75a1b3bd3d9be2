"""Floating-point formats as grids laid over float64."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from kerncheck.oracle.scan.steps import fused

_EXPONENT_BITS = 0x7FF << 52


@dataclass(frozen=True)
class Format:
    name: str
    eps: float  # the distance from 1 to the next value
    tiny: float  # the smallest normal value
    largest: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return self.eps / 2

    @property
    def is_float8(self) -> bool:
        """Whether it has 8 bits or fewer. Such a format only stores, and conversions to it saturate."""
        return self.name.startswith(("float8", "float4"))

    def ulp(self, values: Tensor) -> Tensor:
        """The grid's spacing at each float64 value. The grid goes on past the format's largest value."""
        binade = (values.view(torch.int64) & _EXPONENT_BITS).view(torch.float64)
        return binade.clamp_(self.tiny, 2.0**1023).mul_(self.eps)

    def round(self, values: Tensor, stretch: float = 1.0) -> Tensor:
        """Rounds float64 values once, to nearest even, without overflow. `stretch` divides the grid's points."""
        if (rounded := fused("round_on_grid", values, self.tiny, self.eps, stretch, 1 / stretch)) is not None:
            return rounded
        if stretch == 1:
            ulp = self.ulp(values)
            return (values / ulp).round_().mul_(ulp)
        ulp = self.ulp(stretched := values * stretch)
        return stretched.div_(ulp).round_().mul_(ulp).mul_(1 / stretch)

    def store(self, values: Tensor) -> Tensor:
        """Rounds as `round` does, but what does not fit becomes infinite."""
        rounded = self.round(values)
        return torch.where(rounded.abs() > self.largest, rounded * math.inf, rounded)

    def convert(self, values: Tensor) -> Tensor:
        """Rounds as a kernel's conversion does: one to float8 saturates, and the others overflow."""
        return self.round(values).clamp_(-self.largest, self.largest) if self.is_float8 else self.store(values)


@cache
def format_of(dtype: torch.dtype) -> Format:
    info = torch.finfo(dtype)
    return Format(str(dtype).removeprefix("torch."), info.eps, info.tiny, info.max)


FLOAT64 = format_of(torch.float64)
FLOAT32 = format_of(torch.float32)
FLOAT16 = format_of(torch.float16)
BFLOAT16 = format_of(torch.bfloat16)
FLOAT4 = Format("float4_e2m1", 0.5, 1.0, 6.0)
TF32 = Format("tf32", FLOAT16.eps, FLOAT32.tiny, FLOAT32.largest)
