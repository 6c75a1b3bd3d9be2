"""What decides a drawn tensor's elements."""

from dataclasses import dataclass

from kerncheck.case.model import Regime
from kerncheck.dtypes import DType
from kerncheck.examples.generator import Stream


@dataclass(frozen=True)
class Recipe:
    """`bounds` is the tensor's `range`, either end of which may be infinite. `width` is the length of its rows."""

    stream: Stream
    dtype: DType
    regime: Regime
    bounds: tuple[float, float] | None = None
    width: int | None = None  # None for a tensor of fewer than two dimensions
