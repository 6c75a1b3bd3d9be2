"""Atomics. The runtime calls a helper for one lane after another."""

import operator
from collections.abc import Callable

from kerncheck.emulator.isa.builder import FLOATS, HALVES, Builder, defines, type_of
from kerncheck.emulator.isa.floating import FloatType, extreme_of
from kerncheck.emulator.isa.lanes import Lanes, Type
from kerncheck.emulator.isa.memory import (
    get_data,
    perform,
    put_data,
    set_access,
    take_hints,
    take_order,
    take_vector,
    vector_slots,
)
from kerncheck.emulator.isa.rounding import propagated
from kerncheck.emulator.runtime import access, bulk
from kerncheck.emulator.runtime.state import Access, AddressSpace

_Update = Callable[[Lanes, Lanes], Lanes]
UPDATES: dict[str, _Update] = {
    "add": Lanes.__add__,
    "and": Lanes.__and__,
    "or": operator.or_,
    "xor": Lanes.__xor__,
    "min": Lanes.min,
    "max": Lanes.max,
    "exch": lambda _, given: given,
    "inc": lambda old, limit: (old >= limit).choose(0, old + 1),
    "dec": lambda old, limit: (old.eq(0) | (old > limit)).choose(limit, old - 1),
}


def define_update(b: Builder, kind: Type, count: int, update: _Update) -> None:
    """Writes an atomic's helper. That takes the memory, the operand (replaced by the old value) and the comparand."""
    with b.helper(masked=False):
        old = b.load("%a0", kind, count)
        new = update(old, b.load("%a1", kind, count))
        b.store("%a0", new)
        b.store("%a1", old)
        changed = old.bits.ne(new.bits).view(Type("u", count))
        b.text.do(f"ret i64 {changed.scalar()}")


def float_update(b: Builder, name: str, operation: str, may_flush: bool = True) -> _Update:
    # Only the adder in front of global memory flushes subnormals.
    kind = FloatType(name, flush=may_flush and name == "f32" and b.traits.space != AddressSpace.SHARED)

    def combine(old: Lanes, given: Lanes) -> Lanes:
        if operation != "add":
            return extreme_of(old, given, operation == "max")
        if name != "f64":
            return old + given
        if b.traits.space == AddressSpace.SHARED:
            return propagated(old + given, old, given)
        return given.is_nan.choose(given, old.is_nan.choose(old, propagated(old + given)))  # a NaN is not made quiet

    return lambda old, given: kind.apply(combine, [old, given])


@defines("atom", "red")
def atomic(b: Builder) -> None:
    name, count = take_vector(b, "b16", "b32", "b64", "b128", "u32", "u64", "s32", "s64", *FLOATS, *HALVES)
    kind, first, real = type_of(name), int(b.name == "atom"), name in FLOATS or name in HALVES
    operation = b.need("add", "min", "max") if real else b.need(*UPDATES, "cas")
    take_order(b, b.take("relaxed", "acquire", "release", "acq_rel"))
    take_hints(b)
    if name in HALVES:
        b.need("noftz")
    set_access(b, Access.UPDATE, first, kind.bits // 8, count)
    if operation == "cas":
        b.traits.compared = b.slot(first + 1).position
        put_data(b, [b.read(first + 1, name)], "compared")
        put_data(b, [b.read(first + 2, name)])
        define_update(b, kind, 1, lambda old, given: old.eq(b.load("%a2", kind, 1)).choose(given, old))
    else:
        put_data(b, [b.read(slot, name) for slot in vector_slots(b, first + 1, count)])
        define_update(b, kind, count, float_update(b, name, operation) if real else UPDATES[operation])
    perform(b, bulk.store_and_signal if b.take("async") else access.access)
    if first:
        for slot, value in zip(vector_slots(b, 0, count), get_data(b, kind, count), strict=True):
            b.write(value, slot)
