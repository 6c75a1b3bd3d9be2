"""Comparisons and selection."""

import operator
from collections.abc import Callable

from kerncheck.emulator.isa.builder import BITS, FLOATS, HALVES, INTEGERS, Builder, defines, type_of
from kerncheck.emulator.isa.floating import Floats
from kerncheck.emulator.isa.form import Refusal
from kerncheck.emulator.isa.lanes import Lanes, joined, unsigned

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


def _outcomes(b: Builder, name: str) -> list[Lanes]:
    """One for each element of the operands."""
    inputs = b.sources(name, 2)
    if name in BITS or name in INTEGERS:
        test = b.need(*_ORDERED, *(_UNSIGNED if name[0] == "u" else ()))
        return [_ORDERED[_UNSIGNED.get(test, test)](*inputs)]
    test = b.need(*_ORDERED, *(f"{each}u" for each in _ORDERED), "num", "nan")
    outcomes = []
    for x, y in zip(*map(Floats(name, bool(b.take("ftz"))).unpack, inputs), strict=True):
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
        raise Refusal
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
        (sign,) = Floats(name, bool(b.take("ftz"))).unpack(sign)
    b.write((sign >= 0).choose(yes, no))
