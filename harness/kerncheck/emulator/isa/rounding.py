"""Narrow float formats, directed rounding, flushing and NaNs, in integer arithmetic that is the same on every CPU."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

from kerncheck.emulator.isa.builder import Builder
from kerncheck.emulator.isa.lanes import F32, F64, S32, U32, U64, Lanes, Type, unsigned

ROUNDINGS = ("rn", "rz", "rm", "rp")
_HOST_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # of llvm.set.rounding


class NarrowFormat(NamedTuple):
    exponent: int
    mantissa: int
    has_infinity: bool = True
    has_nan: bool = True

    @property
    def bits(self) -> int:
        return 1 + self.exponent + self.mantissa

    @property
    def bias(self) -> int:
        return (1 << self.exponent - 1) - 1

    @property
    def nan(self) -> int:
        """All bits but the sign. Where there is no NaN that is the greatest value, to which a NaN converts."""
        return (1 << self.bits - 1) - 1

    @property
    def greatest(self) -> int:
        return self.nan - (1 << self.mantissa if self.has_infinity else self.has_nan)


FORMATS = {
    "f16": NarrowFormat(5, 10),
    "bf16": NarrowFormat(8, 7),
    "tf32": NarrowFormat(8, 10),
    "e4m3": NarrowFormat(4, 3, has_infinity=False),
    "e5m2": NarrowFormat(5, 2),
    "e2m3": NarrowFormat(2, 3, has_infinity=False, has_nan=False),
    "e3m2": NarrowFormat(3, 2, has_infinity=False, has_nan=False),
    "e2m1": NarrowFormat(2, 1, has_infinity=False, has_nan=False),
}


def is_negative(x: Lanes) -> Lanes:
    return x.view(Type("s", x.type.bits)) < 0


def with_sign(x: Lanes, of: Lanes) -> Lanes:
    return x.intrinsic("copysign", of)


def canonical(x: Lanes) -> Lanes:
    """Gives each NaN the one pattern of bits that a GPU's float32 arithmetic produces."""
    return x.is_nan.choose(0x7FFFFFFF, x.bits).view(F32)


def propagated(result: Lanes, *inputs: Lanes) -> Lanes:
    """Replaces a float64 NaN as a GPU does: by the first NaN among `inputs`, made quiet, or by its default NaN."""
    nan = result.bits.like(0xFFF8 << 48)
    for x in reversed(inputs):
        nan = x.is_nan.choose(x.bits | 1 << 51, nan)
    return result.is_nan.choose(nan, result.bits).view(F64)


def flushed(x: Lanes, smallest: float = 2.0**-126) -> Lanes:
    return (abs(x) < smallest).choose(with_sign(x.like(0), x), x)


def widened(bits: Lanes, source: NarrowFormat) -> Lanes:
    """Converts the bits of a narrower format to float32, which holds every such value exactly."""
    bits = bits.to(U32)
    if source.exponent == 8:
        return (bits << 32 - source.bits).view(F32)
    magnitude = bits & source.nan
    moved = magnitude << 23 - source.mantissa
    subnormal = magnitude.view(S32).to(F32) * 2.0 ** (1 - source.bias - source.mantissa)
    result = (magnitude < 1 << source.mantissa).choose(subnormal.bits, moved + (127 - source.bias << 23))
    result = (magnitude > source.greatest).choose(moved | 0xFF << 23, result)
    return (result | bits >> source.bits - 1 << 31).view(F32)


def _rounds_away(mode: str, negative: Lanes) -> Lanes:
    return negative if mode == "rm" else ~negative if mode == "rp" else negative.like(mode != "rz")


def _shifted_and_rounded(magnitude: Lanes, by: Lanes, mode: str, negative: Lanes) -> Lanes:
    kept, lost = magnitude >> by, magnitude & (1 << by) - 1
    if mode in ("rn", "rna"):
        up = lost * 2 + (kept & 1 if mode == "rn" else 1) > 1 << by
    else:
        up = lost.ne(0) & _rounds_away(mode, negative)
    return kept + up.to(kept.type)


def _to_odd(nearest: Lanes, error: Lanes) -> Lanes:
    """Rounds `nearest + error` to its odd neighbour, so that a second rounding gives what a single one would."""
    inexact = (abs(error) > 0) & (abs(error) < inf)
    toward_zero = nearest.bits - (is_negative(nearest) ^ is_negative(error)).to(nearest.bits.type)
    return inexact.choose(toward_zero | 1, nearest.bits).view(nearest.type)


def sum_to_odd(x: Lanes, y: Lanes) -> Lanes:
    total = x + y
    part = total - x
    return _to_odd(total, (x - (total - part)) + (y - part))


def narrowed(x: Lanes, target: NarrowFormat, mode: str = "rn", finite: bool = False) -> Lanes:
    """The bits of a float32 or float64 in a narrower format. With `finite`, it saturates."""
    if x.type == F64:
        limited = (abs(x) < inf).choose(x.clamp(-(2.0**128 - 2.0**104), 2.0**128 - 2.0**104), x)
        nearest = limited.to(F32)
        x = _to_odd(nearest, limited - nearest.to(F64))
    negative, magnitude = is_negative(x), x.bits & 0x7FFFFFFF
    exponent, lowest = (magnitude >> 23).max(1), 128 - target.bias
    significand = magnitude - (exponent - 1 << 23)
    by = (23 - target.mantissa + lowest - exponent.min(lowest)).min(26)
    result = (exponent.max(lowest) - lowest << target.mantissa) + _shifted_and_rounded(significand, by, mode, negative)
    infinite = _rounds_away(mode, negative) | abs(x).eq(inf)
    result = result.min(target.greatest if finite else infinite.to(U32) + target.greatest)
    result = x.is_nan.choose(target.nan, result | negative.to(U32) << target.bits - 1)
    if target.bits > 16:
        return result << 32 - target.bits
    return result.to(unsigned(8 if target.bits == 6 else target.bits))  # a float6 takes up a byte


def integer_as_float(x: Lanes, precision: int, mode: str) -> Lanes:
    """An integer rounded to `precision` bits, as a float64."""
    negative, magnitude = x < 0, abs(x).bits.to(U64)
    by = (64 - magnitude.leading_zeros()).max(precision) - precision
    result = _shifted_and_rounded(magnitude, by, mode, negative).to(F64) * (by + 1023 << 52).view(F64)
    return negative.choose(-result, result)


def rounded(b: Builder, mode: str, operation: Callable[..., Lanes], inputs: Sequence[Lanes]) -> Lanes:
    """One IEEE operation in the host's own rounding mode. Volatile accesses hold it between the changes of mode."""
    if mode in ("", "rn"):
        return operation(*inputs)
    text = b.text

    def pinned(value: Lanes, then: str) -> Lanes:
        spot = text.let(f"ptrtoint ptr {text.stack(value.llvm)} to i64")
        b.store(spot, value, "volatile")
        text.call("void", "llvm.set.rounding", ("i32", str(_HOST_MODES[then])))
        return b.load(spot, value.type, value.count, "volatile")

    first = pinned(inputs[0], mode)
    return pinned(operation(first, *inputs[1:]), "rn")
