"""Steps that hand their lanes back to the scheduler, and those that do nothing here."""

from kerncheck.emulator.isa.builder import WARP, Builder, defines
from kerncheck.emulator.isa.lanes import U32
from kerncheck.emulator.isa.memory import put_data
from kerncheck.emulator.isa.warp import sync_warp
from kerncheck.emulator.runtime.state import Control, Warp

_CONTROLS = {"bra": Control.BRANCH, "exit": Control.EXIT, "trap": Control.HOST, "brkpt": Control.HOST}


@defines(*_CONTROLS)
def leave(b: Builder) -> None:
    b.traits.control = _CONTROLS[b.name]


@defines("host")
def call_host(b: Builder) -> None:
    """Not PTX: a call that Python carries out. It finds each lane's four arguments in `Warp.data`."""
    b.traits.control = Control.PRINT if b.need("vprintf", "__assertfail", "refuse") == "vprintf" else Control.HOST
    put_data(b, [b.read(index, "u64") for index in range(4)])


@defines("bar", "barrier")
def barrier(b: Builder) -> None:
    if b.take("warp"):
        sync_warp(b)
        return
    b.take("cta")
    b.take("aligned")
    kind = b.need("sync", "arrive", "red")
    b.traits.control = Control.ARRIVE if kind == "arrive" else Control.BARRIER
    first = int(kind == "red")
    numbers = [b.read(index, "u32") for index in range(first, min(max(len(b.operands) - first, first + 1), first + 2))]
    leader = b.mask.intrinsic("cttz", flag=True) & 31
    for field, number in zip(("barrier", "expected"), [*numbers, b.constant(0)], strict=False):
        word = b.text.let(f"extractelement {number.typed}, i64 {leader.scalar()}")
        value = b.mask.let(f"bitcast i32 {word} to <1 x i32>")
        b.put(field, b.mask.eq(0).choose(b.get(WARP, Warp, field).to(U32), value))
    if kind == "red":
        operation = b.need("popc", "and", "or")
        b.need("u32" if operation == "popc" else "pred")
        b.merge(b.field(WARP, Warp, "votes"), b.read(len(b.operands) - 1, "pred"))
        with b.helper():
            tally, voters = (b.get(WARP, Warp, name).to(U32).spread() for name in ("tally", "voters"))
            b.write({"popc": tally, "and": tally.eq(voters), "or": tally.ne(0)}[operation])


@defines("nanosleep")
def sleep(b: Builder) -> None:
    b.read(0, b.need("u32"))
    b.traits.may_wait = True


@defines("griddepcontrol")
def order_grids(b: Builder) -> None:
    """Launches never overlap here, so the earlier one has always finished."""
    b.need("wait", "launch_dependents")
