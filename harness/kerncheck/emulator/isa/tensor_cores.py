"""The sums of a matrix product, with each architecture's own alignment and truncation. See `docs/tensor-cores.md`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from kerncheck.emulator.isa.builder import Builder, UnknownForm
from kerncheck.emulator.isa.fragments import ELEMENT_BITS, Shape
from kerncheck.emulator.isa.lanes import F32, F64, S32, S64, U32, U64, Lanes, Type, unsigned
from kerncheck.emulator.isa.rounding import FORMATS, canonical, narrowed, propagated, rounded, widened

FLOAT8 = ("e4m3", "e5m2")
_NO_EXPONENT = -1000  # that of a zero, which takes no part in the alignment


class _Adder(NamedTuple):
    """Adds a block of products and an accumulator in one step."""

    width: int  # the bits of a row of factors that make one block
    kept: int  # the bits that each term keeps below the largest exponent
    float32_floor: int  # the least exponent that terms are aligned to, for each type of result
    float16_floor: int


_AMPERE, _HOPPER = _Adder(128, 24, -132, -20), _Adder(256, 25, -133, -21)
_ADA_FLOAT8 = _AMPERE._replace(kept=13)
_ADDERS = {**dict.fromkeys((75, 80, 86, 87, 88, 89), _AMPERE), **dict.fromkeys((90, 100, 103, 110, 120, 121), _HOPPER)}
_FLOAT8_ADDERS = {89: _ADA_FLOAT8, 120: _HOPPER, 121: _HOPPER}  # the others widen float8 to float16
ARCHITECTURES = tuple(f"sm_{number}" for number in _ADDERS)


@dataclass(frozen=True)
class Product:
    """D = A × B + C, with the PTX type of each matrix."""

    shape: Shape
    a: str
    b: str
    c: str
    d: str
    architecture: int
    option: str = ""  # a float64 rounding, or `satfinite`
    longest_block: int = 32
    by_warpgroup: bool = False  # a `wgmma`, which has a float8 adder of its own

    @property
    def adder(self) -> _Adder | None:
        """None where float8 is widened to float16."""
        if self.a not in FLOAT8:
            return _ADDERS[self.architecture]
        return _HOPPER._replace(kept=13) if self.by_warpgroup else _FLOAT8_ADDERS.get(self.architecture)


class _Term(NamedTuple):
    """`significand` × 2 ** `exponent`. An infinity or a NaN is its own significand."""

    significand: Lanes
    exponent: Lanes


# Gives, for a position along k, the parts of the two factors that meet there in each of 32 results.
_Factors = Callable[[int], tuple[list[Lanes], list[Lanes]]]


def multiply(b: Builder, product: Product, left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
    """The bits of D, row by row. It takes the bits of A column by column, and those of B and C row by row."""
    m, n, _ = product.shape
    lefts = _decoded(b, left, lambda bits: _parts(product, product.a, bits))
    rights = _decoded(b, right, lambda bits: _parts(product, product.b, bits))
    addends = _Scratch.holding(b, addend)
    results = _Scratch(b, unsigned(ELEMENT_BITS[product.d]), m * n)
    with _every_32(b, m * n) as first:
        row = first / n

        def factors(k: int) -> tuple[list[Lanes], list[Lanes]]:
            return (
                [part.load(row + k * m, 32 // n).pick([lane // n for lane in range(32)]) for part in lefts],
                [part.load(first.like(k * n), n).pick([lane % n for lane in range(32)]) for part in rights],
            )

        add = {"s32": _integer_sum, "f64": _float64_sum}.get(product.d, _float_sum)
        results.store(first, add(b, product, factors, addends.load(first, 32)))
    return results.load(b.mask.like(0, U64), m * n)


def _parts(product: Product, name: str, bits: Lanes) -> Sequence[Lanes]:
    """Decodes factors into what the sum works on."""
    if name == "f64":
        return [bits.view(F64)]
    if product.d == "s32":
        spare = 32 - ELEMENT_BITS[name]
        return [((bits.to(U32) << spare).view(Type(name[0], 32)) >> spare).view(S32)]
    return _term(_value(bits, name), name if product.adder else "f16")


def _integer_sum(_: Builder, product: Product, factors: _Factors, addend: Lanes) -> Lanes:
    total = reduce(Lanes.__add__, (x * y for (x,), (y,) in map(factors, range(product.shape.k))))
    if not product.option:
        return total.bits + addend
    return (total.to(S64) + addend.view(S32).to(S64)).clamp(S32.least, S32.greatest).to(U32)


def _float64_sum(b: Builder, product: Product, factors: _Factors, addend: Lanes) -> Lanes:
    total = addend.view(F64)
    for (x,), (y,) in map(factors, range(product.shape.k)):
        result = rounded(b, product.option, lambda x, y, z: x.intrinsic("fma", y, z), [x, y, total])
        total = propagated(result, y, total, x)
    return total.bits


def _float_sum(_: Builder, product: Product, factors: _Factors, addend: Lanes) -> Lanes:
    def block(adder: _Adder, positions: Sequence[int], start: Lanes) -> Lanes:
        terms = [_Term(x[0] * y[0], x[1] + y[1]) for x, y in map(factors, positions)]
        return _block_sum(adder, [_term(start, held), *terms], held)

    k, total = product.shape.k, _value(addend, product.c)
    held = "f16" if product.c == product.d == "f16" else "f32"
    if adder := product.adder:
        length = min(adder.width // ELEMENT_BITS[product.a], product.longest_block, k)
        for first in range(0, k, length):
            total = block(adder, range(first, first + length), total)
    elif product.architecture < 89:
        raise UnknownForm
    else:  # each half of a register becomes the factors of one float16 product, and C is added afterwards
        products = total.like(0)
        for half in (0, 1):
            products = block(_HOPPER, [at for at in range(k) if at % 4 // 2 == half], products)
        total = products + total
    return narrowed(total, FORMATS["f16"]) if product.d == "f16" else canonical(total).bits


def _value(bits: Lanes, name: str) -> Lanes:
    if name in ("f32", "tf32"):
        return (bits & -1 << 13 if name == "tf32" else bits).view(F32)
    return widened(bits, FORMATS[name])


def _power_of_two(exponent: Lanes, kind: Type = F32) -> Lanes:
    return (exponent + 127 << 23).view(F32) if kind == F32 else (exponent.to(S64) + 1023 << 52).view(F64)


def _term(value: Lanes, name: str) -> _Term:
    """Splits a float32 as the format `name` holds it, where a subnormal has the least normal exponent."""
    least = -126 if name == "f32" else 1 - FORMATS[name].bias
    exponent = ((value.bits >> 23 & 255).view(S32) - 127).clamp(least, 127)
    return _Term(value * _power_of_two(1 - exponent) * 0.5, value.eq(0).choose(_NO_EXPONENT, exponent))


def _block_sum(adder: _Adder, terms: Sequence[_Term], result: str) -> Lanes:
    """Aligns and truncates the terms, adds them exactly, and rounds once."""
    floor = adder.float16_floor if result == "f16" else adder.float32_floor
    unit = reduce(Lanes.max, (term.exponent for term in terms)).max(floor) - adder.kept
    # Every significand is below 4, so a term that is scaled by a quarter or less truncates to zero.
    aligned = (term.significand * _power_of_two((term.exponent - unit).max(-2)) for term in terms)
    total = reduce(Lanes.__add__, (term.intrinsic("trunc").to(F64) for term in aligned)) * _power_of_two(unit, F64)
    if result == "f16":
        return widened(narrowed(total, FORMATS["f16"]), FORMATS["f16"]) + 0.0
    nearest = total.to(F32)
    too_far = (abs(nearest.to(F64)) > abs(total)) & (abs(total) < 2.0**128)
    truncated = nearest.bits - too_far.to(U32) & -1 << max(23 - adder.kept, 0)
    return truncated.view(F32) + 0.0  # the addition makes a zero positive


class _Scratch:
    """An array on the stack, which a loop can index as it cannot a vector."""

    def __init__(self, b: Builder, kind: Type, count: int) -> None:
        self.b, self.kind = b, kind
        self.start = b.text.let(f"ptrtoint ptr {b.text.stack(f'[{count} x {kind.llvm}], align 64')} to i64")

    @classmethod
    def holding(cls, b: Builder, values: Lanes) -> "_Scratch":
        scratch = cls(b, values.type, values.count)
        b.store(scratch.start, values)
        return scratch

    def _address(self, index: Lanes) -> str:
        return self.b.offset(self.start, (index * (self.kind.bits // 8)).scalar())

    def load(self, index: Lanes, count: int) -> Lanes:
        return self.b.load(self._address(index), self.kind, count)

    def store(self, index: Lanes, values: Lanes) -> None:
        self.b.store(self._address(index), values)


@contextmanager
def _every_32(b: Builder, count: int) -> Iterator[Lanes]:
    """Writes a loop over `range(0, count, 32)`. Unrolled, a product would take seconds to compile."""
    counter = _Scratch.holding(b, b.mask.like(0, U64))
    loop, end = b.text.labels(2)
    b.text.jump(loop, loop)
    first = b.load(counter.start, U64, 1)
    yield first
    b.store(counter.start, first + 32)
    b.text.branch(b.text.let(f"icmp eq i64 {first.scalar()}, {count - 32}"), end, loop)


def _decoded(b: Builder, bits: Lanes, decode: Callable[[Lanes], Sequence[Lanes]]) -> list[_Scratch]:
    source = _Scratch.holding(b, bits)
    with _every_32(b, bits.count) as first:
        parts = decode(source.load(first, 32))
        arrays = [_Scratch(b, part.type, bits.count) for part in parts]
        for array, part in zip(arrays, parts, strict=True):
            array.store(first, part)
    return arrays
