"""Logic, shifts and bit fields, and then comparisons and selection."""

import operator
from collections.abc import Callable

from kerncheck.emulator.isa.builder import BITS, FLOATS, HALVES, INTEGERS, Builder, UnknownForm, defines, type_of
from kerncheck.emulator.isa.floating import FloatType
from kerncheck.emulator.isa.lanes import BOOL, S32, U8, U32, Lanes, joined, unsigned

_WORDS = ("u32", "u64", "s32", "s64")
# The bytes that each mode of prmt takes, as a selector of the default mode, for the four values of its operand.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
_Test = Callable[[Lanes, Lanes], Lanes]
_PLAIN = (*BITS, *INTEGERS, *FLOATS)
_ORDERED: dict[str, _Test] = {
    "eq": Lanes.eq,
    "ne": lambda x, y: (x < y) | (x > y) if x.type.kind == "f" else x.ne(y),
    "lt": Lanes.__lt__,
    "le": Lanes.__le__,
    "gt": Lanes.__gt__,
    "ge": Lanes.__ge__,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_COMBINE: dict[str, _Test] = {"and": Lanes.__and__, "or": operator.or_, "xor": Lanes.__xor__}
_ONE = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}


def _shifted(x: Lanes, by: Lanes, left: bool) -> Lanes:
    """Shifts by any amount, also by the width or more, which LLVM leaves undefined."""
    amount = by.min(x.type.bits - 1).to(x.type)
    result = x << amount if left else x >> amount
    return result if x.type.kind == "s" and not left else (by < x.type.bits).choose(result, 0)


def _low_bits(like: Lanes, count: Lanes) -> Lanes:
    return ~_shifted(like.bits.like(-1), count, left=True)


@defines("and", "or", "xor")
def logic(b: Builder) -> None:
    x, y = b.sources(b.need("pred", *BITS), 2)
    if x.type == BOOL:  # as one word, not 32 lanes
        x, y = x.view(U32), y.view(U32)
    result = _COMBINE[b.name](x, y)
    b.write(result.view(BOOL) if result.count == 1 else result)


@defines("not")
def invert(b: Builder) -> None:
    b.write(~b.read(1, b.need("pred", *BITS)))


@defines("cnot")
def is_zero(b: Builder) -> None:
    x = b.read(1, b.need(*BITS))
    b.write(x.eq(0).to(x.type))


@defines("lop3")
def truth_table(b: Builder) -> None:
    *inputs, table = b.sources(b.need("b32"), 4)
    rows = [-(table >> row & 1) for row in range(8)]
    for x in reversed(inputs):
        rows = [~x & clear | x & given for clear, given in zip(rows[::2], rows[1::2], strict=True)]
    b.write(rows[0])


@defines("shl", "shr")
def shift(b: Builder) -> None:
    name = b.need(*BITS, *(INTEGERS if b.name == "shr" else ()))
    b.write(_shifted(b.read(1, name), b.read(2, "u32"), b.name == "shl"))


@defines("shf")
def funnel(b: Builder) -> None:
    low, high, by = b.sources(b.need("b32"), 3)
    both = joined([low, high])
    by = (by.min(32) if b.need("clamp", "wrap") == "clamp" else by & 31).to(both.type)
    b.write((both << by >> 32 if b.need("l", "r") == "l" else both >> by).to(U32))


@defines("popc", "clz", "brev")
def count(b: Builder) -> None:
    x = b.read(1, b.need("b32", "b64"))
    if b.name == "brev":
        b.write(x.intrinsic("bitreverse"))
    else:
        b.write((x.intrinsic("ctpop") if b.name == "popc" else x.leading_zeros()).to(U32))


@defines("bfind")
def find_highest(b: Builder) -> None:
    x = b.read(1, b.need(*_WORDS))
    x = (x < 0).choose(~x, x)
    zeros = x.leading_zeros().to(U32)
    b.write(x.eq(0).choose(-1, zeros if b.take("shiftamt") else x.type.bits - 1 - zeros))


@defines("fns")
def find_nth(b: Builder) -> None:
    mask, base, offset = b.sources(b.need("b32"), 3)
    base, offset = base & 31, offset.view(S32)
    down, wanted = offset < 0, abs(offset).bits.max(1)
    start = down.choose(31 - base, base)
    candidates = down.choose(mask.intrinsic("bitreverse"), mask) & offset.eq(0).choose(1, -1) << start
    position = b.constant(0)
    for width in (16, 8, 4, 2, 1):
        below = (candidates & _low_bits(mask, position + width)).intrinsic("ctpop")
        position = (below < wanted).choose(position + width, position)
    b.write((candidates.intrinsic("ctpop") < wanted).choose(-1, down.choose(31 - position, position)))


@defines("bfe")
def extract(b: Builder) -> None:
    x = b.read(1, b.need(*_WORDS))
    start, length = b.read(2, "u32") & 0xFF, b.read(3, "u32") & 0xFF
    keep = _low_bits(x, length)
    field = _shifted(x, start, left=False) & keep
    if x.type.kind == "s":
        negative = (_shifted(x, start + length - 1, left=False) & 1).ne(0) & length.ne(0)
        field = negative.choose(field | ~keep, field)
    b.write(field)


@defines("bfi")
def insert(b: Builder) -> None:
    field, into = b.sources(b.need("b32", "b64"), 2)
    start, length = b.read(3, "u32") & 0xFF, b.read(4, "u32") & 0xFF
    where = _shifted(_low_bits(field, length), start, left=True)
    b.write(into & ~where | _shifted(field, start, left=True) & where)


@defines("bmsk")
def bit_mask(b: Builder) -> None:
    start, length = b.sources(b.need("b32"), 2)
    if b.need("clamp", "wrap") == "wrap":
        start, length = start & 31, length & 31
    b.write(_shifted(_low_bits(start, length), start, left=True))


@defines("szext")
def extend(b: Builder) -> None:
    x, length = b.read(1, b.need("u32", "s32")), b.read(2, "u32")
    length = length.min(32) if b.need("clamp", "wrap") == "clamp" else length & 31
    b.write(length.eq(0).choose(0, _shifted(_shifted(x, 32 - length, left=True), 32 - length, left=False)))


@defines("prmt")
def permute(b: Builder) -> None:
    low, high, selector = b.sources(b.need("b32"), 3)
    if mode := b.take(*_PERMUTATIONS):
        which, selector = selector & 3, b.constant(0)
        for index, nibbles in enumerate(_PERMUTATIONS[mode]):
            selector = which.eq(index).choose(nibbles, selector)
    result = b.constant(0)
    for index in range(4):
        nibble = selector >> 4 * index
        byte = (nibble & 4).eq(0).choose(low, high) >> (nibble & 3) * 8 & U8.greatest
        result |= (nibble & 8).eq(0).choose(byte, (byte >> 7) * U8.greatest) << 8 * index
    b.write(result)


def _outcomes(b: Builder, name: str) -> list[Lanes]:
    """Compares the operands, and gives one outcome for each of their packed elements."""
    inputs = b.sources(name, 2)
    if name in BITS or name in INTEGERS:
        test = b.need(*_ORDERED, *(_UNSIGNED if name[0] == "u" else ()))
        return [_ORDERED[_UNSIGNED.get(test, test)](*inputs)]
    test = b.need(*_ORDERED, *(f"{each}u" for each in _ORDERED), "num", "nan")
    outcomes = []
    for x, y in zip(*map(FloatType(name, bool(b.take("ftz"))).unpack, inputs), strict=True):
        unordered = x.is_nan | y.is_nan
        if test in ("num", "nan"):
            outcomes.append(unordered if test == "nan" else ~unordered)
        else:
            outcomes.append(_ORDERED[test](x, y) if test in _ORDERED else _ORDERED[test[:2]](x, y) | unordered)
    return outcomes


def _combined(b: Builder, outcomes: list[Lanes]) -> list[Lanes]:
    how = b.take(*_COMBINE)
    return [_COMBINE[how](outcome, b.read(3, "pred")) for outcome in outcomes] if how else outcomes


@defines("setp")
def set_predicate(b: Builder) -> None:
    outcomes = _outcomes(b, b.need(*_PLAIN, *HALVES))
    both = _combined(b, outcomes if len(outcomes) == 2 else [outcomes[0], ~outcomes[0]])
    for slot, outcome in zip(b.items(0, "pair"), both, strict=False):
        b.write(outcome, slot)


@defines("set")
def set_value(b: Builder) -> None:
    target = b.need("u16", "s16", "u32", "s32", "f32", *HALVES)
    outcomes = _combined(b, _outcomes(b, b.need(*_PLAIN, *HALVES)))
    if target.endswith("x2") and len(outcomes) != 2:
        raise UnknownForm
    kind = unsigned(type_of(target).bits // len(outcomes))
    b.write(joined([outcome.choose(_ONE.get(target.removesuffix("x2"), -1), 0, kind) for outcome in outcomes]))


@defines("selp")
def select(b: Builder) -> None:
    yes, no = b.sources(b.need(*_PLAIN), 2)
    b.write(b.read(3, "pred").choose(yes, no))


@defines("slct")
def select_by_sign(b: Builder) -> None:
    yes, no = b.sources(b.need(*_PLAIN), 2)
    sign = b.read(3, name := b.need("s32", "f32"))
    if name == "f32":
        (sign,) = FloatType(name, bool(b.take("ftz"))).unpack(sign)
    b.write((sign >= 0).choose(yes, no))
