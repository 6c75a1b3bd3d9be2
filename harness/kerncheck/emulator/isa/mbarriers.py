"""The barriers that live in shared memory."""

from kerncheck.emulator.isa.atomics import define_update
from kerncheck.emulator.isa.builder import STEP, WARP, Builder, defines
from kerncheck.emulator.isa.lanes import U32, U64, Lanes
from kerncheck.emulator.isa.memory import get_data, perform, put_data, set_access, take_order
from kerncheck.emulator.runtime import mbarriers
from kerncheck.emulator.runtime.mbarriers import BYTES_SHIFT, COUNT_MASK, EXPECTED_SHIFT, PHASE_SHIFT
from kerncheck.emulator.runtime.state import Access, Strength


def _arrival(old: Lanes, count: Lanes) -> Lanes:
    new = (old - count) << 1 >> 1 | old >> PHASE_SHIFT << PHASE_SHIFT
    return (
        (new & (COUNT_MASK | (1 << PHASE_SHIFT) - (1 << BYTES_SHIFT)))
        .eq(0)
        .choose((new ^ 1 << PHASE_SHIFT) | new >> EXPECTED_SHIFT & COUNT_MASK, new)
    )


def _set_up_access(b: Builder, kind: Access, semantics: str, which: int) -> None:
    """Libraries leave the scope at `.cta` also between the blocks of a cluster, and that works on a GPU."""
    b.take("cta", "cluster")
    b.modifiers.append("cluster")
    take_order(b, semantics)
    set_access(b, kind, which, 8)
    b.traits.phased, b.traits.may_wait = True, False  # a failed wait stalls the warp instead


def define_arrival(b: Builder, semantics: str, which: int) -> None:
    """Defines an access that takes its data off the barrier's word."""
    _set_up_access(b, Access.UPDATE, semantics, which)
    define_update(b, U64, 1, _arrival)


@defines("mbarrier")
def memory_barrier(b: Builder) -> None:
    """`mbarrier.copied` is not PTX: it stands for `cp.async.mbarrier.arrive`."""
    b.need("b64")
    operation = b.take("arrive", "arrive_drop") or b.need(
        "init", "inval", "copied", "expect_tx", "complete_tx", "test_wait", "try_wait"
    )
    if operation in ("init", "inval"):
        set_access(b, Access.WRITE, 0, 8)
        b.traits.phased = True
        if operation == "inval":  # cuda::pipeline does this with no fence after the other lanes' last arrivals
            b.traits.strength = Strength.CLUSTER_ATOMIC
        count = b.read(1, "u32").to(U64) if operation == "init" else b.constant(0, U64)
        put_data(b, [count << EXPECTED_SHIFT | count])
        perform(b, mbarriers.set_up)
    elif operation.endswith("wait"):
        _set_up_access(b, Access.READ, b.take("acquire", "relaxed"), 1)
        b.traits.remote = False
        seen = b.read(2, "u32").to(U64) & 1 if b.take("parity") else b.read(2, "b64") >> PHASE_SHIFT
        b.operand(min(len(b.operands) - 1, 3))  # how long it may sleep
        perform(b)
        opened = (get_data(b, U64, 1)[0] >> PHASE_SHIFT).ne(seen)
        b.call(mbarriers.end_wait, WARP, STEP, *((lanes.view(U32) & b.mask).scalar() for lanes in (opened, ~opened)))
        b.write(opened)
    else:
        _arrive(b, operation)


def _arrive(b: Builder, operation: str) -> None:
    arrives = operation.startswith("arrive")
    define_arrival(b, b.take("release", "relaxed") or "release", int(arrives))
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
    perform(b, mbarriers.update_after_copies if operation == "copied" else mbarriers.update)
    if arrives:
        b.write(get_data(b, U64, 1)[0])
