"""The approximate instructions. Series in float64 stand in for the hardware's tables, so that all CPUs agree."""

from collections.abc import Callable, Sequence
from math import factorial, inf, nan, pi

from kerncheck.emulator.isa.builder import HALVES, Builder, defines
from kerncheck.emulator.isa.floating import exact, floats
from kerncheck.emulator.isa.lanes import F32, F64, S32, Lanes
from kerncheck.emulator.isa.rounding import propagated, with_sign

_LN2 = 0.6931471805599453
_SQRT2 = 1.4142135623730951


def _series(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _nearest(x: Lanes) -> Lanes:
    return x.intrinsic("roundeven")


def _exp2(x: Lanes) -> Lanes:
    limited = x.clamp(-200, 200)
    whole = _nearest(limited)
    scale = ((whole + (2.0**52 + 1023)).bits << 52).view(F64)
    return x.is_nan.choose(x, _series((limited - whole) * _LN2, [1 / factorial(n) for n in range(10)]) * scale)


def _log2(x: Lanes) -> Lanes:
    exponent = ((x * _SQRT2).bits >> 52).to(S32) - 1023
    fraction = (x.bits - (exponent.to(x.bits.type) << 52)).view(F64)
    ratio = (fraction - 1) / (fraction + 1)
    result = exponent.to(F64) + ratio * _series(ratio * ratio, [2 / _LN2 / n for n in range(1, 14, 2)])
    return x.eq(0).choose(-inf, x.eq(inf).choose(inf, (x > 0).choose(result, nan)))


def _sine_of_turns(turns: Lanes) -> Lanes:
    """For at most a quarter turn either way."""
    x = turns * (2 * pi)
    return x * _series(x * x, [(-1) ** n / factorial(2 * n + 1) for n in range(8)])


def _turns(x: Lanes) -> Lanes:
    turns = x * (0.5 / pi)
    return x.eq(0).choose(x, turns - _nearest(turns))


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
