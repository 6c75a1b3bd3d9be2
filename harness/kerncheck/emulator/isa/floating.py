"""Floating-point instructions in every width: the exact ones, then the approximate ones as series in float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import factorial, inf, nan, pi

from kerncheck.emulator.isa.builder import FLOATS, HALVES, Builder, UnknownForm, defines
from kerncheck.emulator.isa.lanes import F32, F64, S32, Lanes, joined
from kerncheck.emulator.isa.rounding import (
    FORMATS,
    ROUNDINGS,
    canonical,
    flushed,
    is_negative,
    narrowed,
    propagated,
    rounded,
    sum_to_odd,
    widened,
    with_sign,
)

_LN2 = 0.6931471805599453
_SQRT2 = 1.4142135623730951


def _fused(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return x.intrinsic("fma", y, z)


# Each operation, with the order in which its operands are searched for the float64 NaN to pass on.
_OPERATIONS: dict[str, tuple[Callable[..., Lanes], tuple[int, ...]]] = {
    "add": (Lanes.__add__, (1, 0)),
    "sub": (Lanes.__sub__, (1, 0)),
    "mul": (Lanes.__mul__, (1, 0)),
    "div": (Lanes.__truediv__, (0, 1)),
    "fma": (_fused, (1, 2, 0)),
    "mad": (_fused, (1, 2, 0)),
    "rcp": (lambda x: 1 / x, (0,)),
    "sqrt": (lambda x: x.intrinsic("sqrt"), (0,)),
}


@dataclass(frozen=True)
class FloatType:
    """A PTX float type, and whether it flushes subnormals. Every type but float64 is computed in float32."""

    name: str
    flush: bool = False

    @property
    def element(self) -> str:
        return self.name.removesuffix("x2")

    def _flushed(self, x: Lanes) -> Lanes:
        return flushed(x, {"f16": 2.0**-14, "f64": 2.0**-1022}.get(self.element, 2.0**-126)) if self.flush else x

    def unpack(self, value: Lanes) -> list[Lanes]:
        parts = value.split(2) if self.name != self.element else [value]
        if self.element in FORMATS:
            return [self._flushed(widened(part, FORMATS[self.element])) for part in parts]
        return [self._flushed(part.view(F64 if self.name == "f64" else F32)) for part in parts]

    def pack(self, elements: list[Lanes]) -> Lanes:
        if self.element in FORMATS:
            target = FORMATS[self.element]
            parts = [narrowed(x, target) for x in elements]
            if self.flush:
                parts = [((x & target.nan) < 1 << target.mantissa).choose(x & ~target.nan, x) for x in parts]
        else:
            parts = [self._flushed(x if self.name == "f64" else canonical(x)) for x in elements]
        return joined(parts)

    def apply(self, operation: Callable[..., Lanes], inputs: list[Lanes]) -> Lanes:
        return self.pack([operation(*row) for row in zip(*map(self.unpack, inputs), strict=True)])


def floats(b: Builder, *names: str) -> FloatType:
    return FloatType(b.need(*names), bool(b.take("ftz")))


def arithmetic(b: Builder) -> None:
    if b.name in ("min", "max"):
        _extreme(b)
    elif b.name in ("abs", "neg"):
        _sign(b)
    elif b.name == "div" and (precision := b.take("approx", "full")):
        kind = floats(b, "f32")
        b.write(kind.apply(Lanes.__truediv__ if precision == "full" else _quick_quotient, b.sources("f32", 2)))
    else:
        exact(b)


def _quick_quotient(x: Lanes, y: Lanes) -> Lanes:
    """Divides as `div.approx` does: it multiplies by a reciprocal, which is zero for the largest divisors."""
    scale = (abs(y) < 2.0**-126).choose(2.0**24, 1, F32)
    return x * scale * flushed(1 / (y * scale))


@defines("fma")
def exact(b: Builder) -> None:
    """Defines a correctly rounded operation. `.minus_product` and `.minus_addend` come from `program.fusion`."""
    if b.name not in _OPERATIONS:
        raise UnknownForm
    operation, nan_order = _OPERATIONS[b.name]
    kind = floats(b, *(FLOATS if b.name in ("div", "rcp", "sqrt") else (*FLOATS, *HALVES, "f32x2")))
    narrow = kind.element in FORMATS
    mode = b.take("rn") if narrow else b.take(*ROUNDINGS)
    kind = FloatType("f64") if kind.name == "f64" else kind  # the hardware ignores .ftz here
    limit = b.take("sat", *(["relu"] if narrow else []))
    minus = [index for index, name in ((0, "minus_product"), (2, "minus_addend")) if b.take(name)]

    def compute(*given: Lanes) -> Lanes:
        inputs = [-x if index in minus else x for index, x in enumerate(given)]
        if not narrow:
            result = rounded(b, mode, operation, inputs)
            if kind.flush and b.name in ("mul", "div", "fma", "mad"):
                # The GPU rounds to full precision before it decides to flush. Twice the result has that precision.
                doubled = rounded(b, mode, operation, [x if index == 1 else x * 2 for index, x in enumerate(inputs)])
                result = (abs(doubled) < 2.0**-125).choose(with_sign(result.like(0), result), result)
        elif operation is _fused:
            x, y, z = (value.to(F64) for value in inputs)
            result = sum_to_odd(x * y, z)
        else:  # float32 has over twice the precision, so rounding twice is harmless; only its range can fall short
            result = operation(*(x.to(F64) if (b.name, kind.element) == ("mul", "bf16") else x for x in inputs))
        if kind.flush and kind.element == "f16":
            result = flushed(result, 2.0**-14 - 2.0**-26)
        if limit:
            return result.clamp(0, 1) if limit == "sat" else (result <= 0).choose(0, result)
        return propagated(result, *(given[index] for index in nan_order)) if kind.name == "f64" else result

    b.write(kind.apply(compute, b.sources(kind.name, len(nan_order))))


def _sign(b: Builder) -> None:
    kind = floats(b, *FLOATS, *HALVES)

    def compute(x: Lanes) -> Lanes:
        result = abs(x) if b.name == "abs" else -x
        return propagated(result, x) if kind.name == "f64" else result

    b.write(kind.apply(compute, b.sources(kind.name, 1)))


def extreme_of(x: Lanes, y: Lanes, greatest: bool, keep_nan: bool = False) -> Lanes:
    """The maximum or minimum, where −0 is below +0. A NaN is ignored unless `keep_nan` is set."""
    below = (x < y) | (x.eq(y) & is_negative(x))
    result = below.choose(y, x) if greatest else below.choose(x, y)
    if keep_nan:
        return (x.is_nan | y.is_nan).choose(x + y, result)
    return x.is_nan.choose(y, y.is_nan.choose(x, result))


def _extreme(b: Builder) -> None:
    kind = floats(b, *FLOATS, *HALVES)
    keep_nan, xor_sign, magnitudes = b.take("NaN"), b.take("xorsign"), b.take("abs")

    def compute(*inputs: Lanes) -> Lanes:
        result, *others = (abs(x) if magnitudes else x for x in inputs)
        for x in others:
            result = extreme_of(result, x, b.name == "max", bool(keep_nan))
        if xor_sign:
            result = with_sign(result, (inputs[0].bits ^ inputs[1].bits).view(result.type))
        return propagated(result, *reversed(inputs)) if kind.name == "f64" else result

    b.write(kind.apply(compute, b.sources(kind.name, 3 if len(b.operands) == 4 and kind.name == "f32" else 2)))


@defines("copysign")
def copy_sign(b: Builder) -> None:
    sign, magnitude = b.sources(b.need(*FLOATS), 2)
    b.write(with_sign(magnitude, sign))


@defines("testp")
def classify(b: Builder) -> None:
    x = abs(b.read(1, b.need(*FLOATS)))
    subnormal = (x > 0) & (x < (2.0**-126 if x.type == F32 else 2.0**-1022))
    tests = {
        "finite": x < inf,
        "infinite": x.eq(inf),
        "number": ~x.is_nan,
        "notanumber": x.is_nan,
        "normal": (x < inf) & ~subnormal,
        "subnormal": subnormal,
    }
    b.write(tests[b.need(*tests)])


def _series(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _exp2(x: Lanes) -> Lanes:
    limited = x.clamp(-200, 200)
    whole = limited.intrinsic("roundeven")
    scale = ((whole + (2.0**52 + 1023)).bits << 52).view(F64)
    return x.is_nan.choose(x, _series((limited - whole) * _LN2, [1 / factorial(n) for n in range(10)]) * scale)


def _log2(x: Lanes) -> Lanes:
    exponent = ((x * _SQRT2).bits >> 52).to(S32) - 1023
    fraction = (x.bits - (exponent.to(x.bits.type) << 52)).view(F64)
    ratio = (fraction - 1) / (fraction + 1)
    result = exponent.to(F64) + ratio * _series(ratio * ratio, [2 / _LN2 / n for n in range(1, 14, 2)])
    return x.eq(0).choose(-inf, x.eq(inf).choose(inf, (x > 0).choose(result, nan)))


def _sine_of_turns(turns: Lanes) -> Lanes:
    """The sine of an angle in turns, for at most a quarter turn either way."""
    x = turns * (2 * pi)
    return x * _series(x * x, [(-1) ** n / factorial(2 * n + 1) for n in range(8)])


def _turns(x: Lanes) -> Lanes:
    turns = x * (0.5 / pi)
    return x.eq(0).choose(x, turns - turns.intrinsic("roundeven"))


def _sin(x: Lanes) -> Lanes:
    turns = _turns(x)
    return _sine_of_turns((abs(turns) > 0.25).choose(with_sign(0.5 - abs(turns), turns), turns))


def _cos(x: Lanes) -> Lanes:
    return _sine_of_turns(0.25 - abs(_turns(x)))


def _tanh(x: Lanes) -> Lanes:
    decay = _exp2(abs(x) * (-2 / _LN2))
    return (abs(x) < 2.0**-13).choose(x, with_sign((1 - decay) / (1 + decay), x))


_FUNCTIONS: dict[str, tuple[Callable[[Lanes], Lanes], tuple[str, ...]]] = {
    "ex2": (_exp2, HALVES),
    "tanh": (_tanh, HALVES),
    "lg2": (_log2, ()),
    "sin": (_sin, ()),
    "cos": (_cos, ()),
    "rcp": (lambda x: 1 / x, ("f64",)),
    "sqrt": (lambda x: x.intrinsic("sqrt"), ()),
    "rsqrt": (lambda x: 1 / x.intrinsic("sqrt"), ("f64",)),
}


@defines(*_FUNCTIONS)
def approximate(b: Builder) -> None:
    if not b.take("approx"):
        exact(b)
        return
    function, more_types = _FUNCTIONS[b.name]
    kind = floats(b, "f32", *more_types)

    def compute(x: Lanes) -> Lanes:
        if kind.name != "f64":
            return function(x) if b.name in ("rcp", "sqrt") else function(x.to(F64)).to(F32)
        if not kind.flush:
            return propagated(function(x), x)
        result = function((x.bits & -1 << 32).view(F64))  # these forms see and give the upper word alone
        return (result.is_nan.choose(2**63 - 1, result.bits) & -1 << 32).view(F64)

    b.write(kind.apply(compute, b.sources(kind.name, 1)))
