"""Atomics, and the barriers that live in shared memory. The runtime calls a helper for one lane after another."""

import operator
from collections.abc import Callable

from kerncheck.emulator.isa.builder import FLOATS, HALVES, STEP, WARP, Builder, defines, type_of
from kerncheck.emulator.isa.floating import FloatType, extreme_of
from kerncheck.emulator.isa.lanes import U32, U64, Lanes, Type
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
from kerncheck.emulator.runtime import copies, mbarriers
from kerncheck.emulator.runtime.mbarriers import BYTES_SHIFT, COUNT_MASK, EXPECTED_SHIFT, PHASE_SHIFT
from kerncheck.emulator.runtime.state import Access, AddressSpace, Strength

_Update = Callable[[Lanes, Lanes], Lanes]
_UPDATES: dict[str, _Update] = {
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


def _define_update(b: Builder, kind: Type, count: int, update: _Update) -> None:
    """Writes an atomic's helper. That takes the memory, the operand (replaced by the old value) and the comparand."""
    with b.helper(masked=False):
        old = b.load("%a0", kind, count)
        new = update(old, b.load("%a1", kind, count))
        b.store("%a0", new)
        b.store("%a1", old)
        changed = old.bits.ne(new.bits).view(Type("u", count))
        b.text.do(f"ret i64 {changed.scalar()}")


def _float_update(b: Builder, name: str, operation: str) -> _Update:
    if name in HALVES:
        b.need("noftz")
    # Only the adder in front of global memory flushes subnormals.
    kind = FloatType(name, flush=name == "f32" and b.traits.space != AddressSpace.SHARED)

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
    operation = b.need("add", "min", "max") if real else b.need(*_UPDATES, "cas")
    take_order(b, b.take("relaxed", "acquire", "release", "acq_rel"))
    take_hints(b)
    set_access(b, Access.UPDATE, first, kind.bits // 8, count)
    if operation == "cas":
        b.traits.compared = b.slot(first + 1).position
        put_data(b, [b.read(first + 1, name)], "compared")
        put_data(b, [b.read(first + 2, name)])
        _define_update(b, kind, 1, lambda old, given: old.eq(b.load("%a2", kind, 1)).choose(given, old))
    else:
        put_data(b, [b.read(slot, name) for slot in vector_slots(b, first + 1, count)])
        _define_update(b, kind, count, _float_update(b, name, operation) if real else _UPDATES[operation])
    perform(b)
    if first:
        for slot, value in zip(vector_slots(b, 0, count), get_data(b, kind, count), strict=True):
            b.write(value, slot)


def _arrival(old: Lanes, count: Lanes) -> Lanes:
    new = (old - count) << 1 >> 1 | old >> PHASE_SHIFT << PHASE_SHIFT
    return (
        (new & (COUNT_MASK | (1 << PHASE_SHIFT) - (1 << BYTES_SHIFT)))
        .eq(0)
        .choose((new ^ 1 << PHASE_SHIFT) | new >> EXPECTED_SHIFT & COUNT_MASK, new)
    )


@defines("mbarrier")
def memory_barrier(b: Builder) -> None:
    """`mbarrier.copied` is not PTX: it stands for `cp.async.mbarrier.arrive`. `.piece` ends a bulk copy."""
    b.need("b64")
    operation = b.take("arrive", "arrive_drop") or b.need(
        "init", "inval", "copied", "expect_tx", "complete_tx", "test_wait", "try_wait"
    )
    if operation in ("init", "inval"):
        set_access(b, Access.WRITE, 0, 8)
        if operation == "inval":  # cuda::pipeline does this with no fence after the other lanes' last arrivals
            b.traits.strength = Strength.BLOCK_ATOMIC
        count = b.read(1, "u32").to(U64) if operation == "init" else b.constant(0, U64)
        put_data(b, [count << EXPECTED_SHIFT | count])
        perform(b)
    elif operation.endswith("wait"):
        take_order(b, b.take("acquire", "relaxed"))
        set_access(b, Access.READ, 1, 8)
        seen = b.read(2, "u32").to(U64) & 1 if b.take("parity") else b.read(2, "b64") >> PHASE_SHIFT
        b.operand(min(len(b.operands) - 1, 3))  # how long it may sleep
        perform(b)
        opened = (get_data(b, U64, 1)[0] >> PHASE_SHIFT).ne(seen)
        b.call(copies.land, WARP, STEP, (opened.view(U32) & b.mask).scalar())
        b.write(opened)
    else:
        _arrive(b, operation)


def _arrive(b: Builder, operation: str) -> None:
    b.modifiers.append(b.take("cta", "cluster") or "cta")
    take_order(b, b.take("release", "relaxed") or "release")
    arrives = operation.startswith("arrive")
    set_access(b, Access.UPDATE, int(arrives), 8)
    is_bulk = b.take("piece")
    if operation == "copied" or is_bulk:
        b.call(copies.track, WARP, b.mask.scalar(), int(operation != "copied"))
    if operation == "copied":
        count = b.constant(bool(b.take("noinc")), U64)
    elif not arrives:
        count = b.read(1, "u32").to(U64) << BYTES_SHIFT
        count = count if operation == "complete_tx" else 0 - count
    else:
        b.take("noComplete")
        count = b.read(2, "u32").to(U64) if len(b.operands) > 2 else b.constant(1, U64)
        each = 1 + (1 << EXPECTED_SHIFT) * (operation == "arrive_drop")
        count = each - (count << BYTES_SHIFT) if b.take("expect_tx") else count * each
    put_data(b, [count])
    _define_update(b, U64, 1, _arrival)
    perform(b, mbarriers.end_bulk_copy if is_bulk else mbarriers.update)
    if arrives:
        b.write(get_data(b, U64, 1)[0])
