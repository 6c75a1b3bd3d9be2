"""Integer arithmetic. An opcode that floats share is passed on to `floating` by its type."""

from collections.abc import Callable

from kerncheck.emulator.isa import floating
from kerncheck.emulator.isa.builder import INTEGERS, SIGNED, WARP, Builder, Definition, defines, type_of
from kerncheck.emulator.isa.lanes import BOOL, F64, S32, S64, U32, U64, Lanes, Type, joined
from kerncheck.emulator.runtime.state import Warp

_PAIRS = ("u16x2", "s16x2")


def _or_floating(definition: Definition) -> Definition:
    def choose(b: Builder) -> None:
        (definition if set(b.modifiers) & {*INTEGERS, *_PAIRS} else floating.arithmetic)(b)

    return choose


def _wide(value: Lanes) -> Lanes:
    return value.to(Type(value.type.kind, 2 * value.type.bits))


def saturated(value: Lanes, kind: Type) -> Lanes:
    """The nearest integer that `kind` holds."""
    if kind.least > value.type.least:
        value = value.max(kind.least)
    if kind.greatest < value.type.greatest:
        value = value.min(kind.greatest)
    return value.to(kind)


def _elementwise(b: Builder, name: str, operation: Callable[[Lanes, Lanes], Lanes]) -> None:
    x, y = b.sources(name, 2)
    if name in _PAIRS:
        kind = type_of(name[:3])
        b.write(joined([operation(p.view(kind), q.view(kind)) for p, q in zip(x.split(2), y.split(2), strict=True)]))
    else:
        b.write(operation(x, y))


def _carrying(b: Builder, x: Lanes, y: Lanes) -> Lanes:
    """x + y or x - y, with the carry flag coming in for addc, subc and madc, and going out for `.cc`."""
    subtract = b.name.startswith("sub")
    x, y = x.bits, ~y.bits if subtract else y.bits
    flag = b.field(WARP, Warp, "carry")
    carry = b.load(flag, U32, 1).view(BOOL) if b.name.endswith("c") else b.constant(subtract, BOOL)
    total = x + y + carry.to(x.type)
    if b.take("cc"):
        b.merge(flag, carry.choose(total <= x, total < x))
    return total


@defines("add", "sub", "addc", "subc")
@_or_floating
def add(b: Builder) -> None:
    name = b.need(*INTEGERS, *(_PAIRS if b.name == "add" else ()))
    operation = Lanes.__sub__ if b.name == "sub" else Lanes.__add__
    if b.name.endswith("c") or "cc" in b.modifiers:
        b.write(_carrying(b, *b.sources(name, 2)))
    elif name == "s32" and b.take("sat"):
        b.write(saturated(operation(*map(_wide, b.sources(name, 2))), S32))
    else:
        _elementwise(b, name, operation)


def _high_product(x: Lanes, y: Lanes) -> Lanes:
    if x.type.bits < 64:
        return (_wide(x) * _wide(y) >> x.type.bits).to(x.type)
    (x0, x1), (y0, y1) = ([half.to(U64) for half in value.split(2)] for value in (x, y))
    middle = x1 * y0 + (x0 * y0 >> 32)
    high = x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & 0xFFFFFFFF) >> 32)
    return high - (x >> 63 & y) - (y >> 63 & x) if x.type.kind == "s" else high


@defines("mul", "mad", "madc", "mul24", "mad24")
@_or_floating
def multiply(b: Builder) -> None:
    name = b.need(*INTEGERS)
    x, y = b.sources(name, 2)
    part = b.need("lo", "hi", *(["wide"] if x.type.bits < 64 and b.name in ("mul", "mad") else []))
    if b.name.endswith("24"):
        product = (_wide(x << 8 >> 8) * _wide(y << 8 >> 8) >> (16 if part == "hi" else 0)).to(x.type)
    else:
        product = x * y if part == "lo" else _high_product(x, y) if part == "hi" else _wide(x) * _wide(y)
    if b.name.startswith("mad"):
        addend = b.read(3, f"{name[0]}{product.type.bits}")
        if b.name == "madc" or "cc" in b.modifiers:
            product = _carrying(b, product, addend)
        elif (name, part) == ("s32", "hi") and b.take("sat"):
            product = saturated(_wide(product) + _wide(addend), S32)
        else:
            product += addend
    b.write(product)


@defines("div", "rem")
@_or_floating
def divide(b: Builder) -> None:
    x, y = b.sources(b.need(*INTEGERS), 2)
    divisor = y.eq(0).choose(1, y)
    if x.type.bits < 64:  # float64 gets these quotients right, and does many at once
        quotient = (x.to(F64) / divisor.to(F64)).to(S64).to(x.type)
    elif x.type.kind == "s":
        quotient = y.eq(-1).choose(-x, x / y.eq(-1).choose(1, divisor))
    else:
        quotient = x / divisor
    b.write(y.eq(0).choose(-1, quotient if b.name == "div" else x - quotient * y))


@defines("abs", "neg")
@_or_floating
def sign(b: Builder) -> None:
    x = b.read(1, b.need(*SIGNED))
    b.write(abs(x) if b.name == "abs" else -x)


@defines("min", "max")
@_or_floating
def extreme(b: Builder) -> None:
    name = b.need(*INTEGERS, *_PAIRS)
    relu = name in ("s32", "s16x2") and b.take("relu")

    def operation(x: Lanes, y: Lanes) -> Lanes:
        result = x.min(y) if b.name == "min" else x.max(y)
        return result.max(0) if relu else result

    _elementwise(b, name, operation)


@defines("sad")
def sum_of_difference(b: Builder) -> None:
    x, y, z = b.sources(b.need(*INTEGERS), 3)
    b.write(x.max(y) - x.min(y) + z)


@defines("dp4a", "dp2a")
def dot(b: Builder) -> None:
    first, second = b.need("u32", "s32"), b.need("u32", "s32")
    xs = [part.view(Type(first[0], part.type.bits)).to(S32) for part in b.read(1, first).split(int(b.name[2]))]
    ys = [part.view(Type(second[0], 8)).to(S32) for part in b.read(2, second).split(4)]
    if b.name == "dp2a":
        ys = ys[2:] if b.need("lo", "hi") == "hi" else ys[:2]
    b.write(sum((x * y for x, y in zip(xs, ys, strict=True)), b.read(3, "s32")))


@defines("vabsdiff2", "vabsdiff4")
def packed_difference(b: Builder) -> None:
    """The only video instructions that CUDA's SIMD intrinsics still compile to."""
    x, y, total = b.sources(b.need("u32") and b.need("u32") and b.need("u32"), 3)
    count = int(b.name[-1])
    differences = [p.max(q) - p.min(q) for p, q in zip(x.split(count), y.split(count), strict=True)]
    b.write(sum((each.to(U32) for each in differences), total) if b.take("add") else joined(differences))
