"""Instructions that involve the scheduler: branches, barriers, and warp operations such as shuffles and votes.

In a warp operation, or meeting, each lane first offers its value. If all the lanes in its mask are there, the step's
helper computes the results at once. If not, the scheduler calls the helper when they have come.
"""

import operator
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kerncheck.emulator.isa.builder import STEP, WARP, Builder, defines
from kerncheck.emulator.isa.lanes import S32, U32, U64, Lanes, Type
from kerncheck.emulator.isa.memory import put_data
from kerncheck.emulator.runtime import clusters, order, support, warpgroups
from kerncheck.emulator.runtime.state import NO_ONE_BARRIER, Control, LaunchState, Status, Warp

_REDUCTIONS: dict[str, tuple[Callable[[Lanes, Lanes], Lanes], Callable[[Type], int]]] = {
    "add": (Lanes.__add__, lambda _: 0),
    "or": (operator.or_, lambda _: 0),
    "xor": (Lanes.__xor__, lambda _: 0),
    "and": (Lanes.__and__, lambda _: -1),
    "min": (Lanes.min, lambda kind: kind.greatest),
    "max": (Lanes.max, lambda kind: kind.least),
}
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
    if b.take("cluster"):
        b.need("arrive")
        b.take("aligned")
        releases = b.take("release", "relaxed") != "relaxed"
        b.return_if(b.call(clusters.arrive_in_cluster, WARP, STEP, b.mask.scalar(), int(releases)))
        return
    if b.take("warp"):
        left_out = _is_unnamed(b, b.read(0, "b32"))
        _call_for(b, left_out, order.leave_out)
        b.return_if((left_out.view(U32) & b.mask).scalar())
        with _meeting(b, "bar.warp", None):
            b.call(order.sync_lanes, WARP, b.get(WARP, Warp, "chosen").scalar())
        return
    b.take("cta")
    b.traits.meeting = int(bool(b.take("aligned")) or b.name == "bar")
    kind = b.need("sync", "arrive", "red")
    b.traits.control = Control.ARRIVE if kind == "arrive" else Control.BARRIER
    first = int(kind == "red")
    given = range(first, min(max(len(b.operands) - first, first + 1), first + 2))
    request = b.read(first, "u32").to(U64)
    if len(given) > 1:
        request |= b.read(first + 1, "u32").to(U64) << 32
    if all(b.slot(index).kind == "literal" for index in given):
        b.put("request", request.pick([0]))
    else:
        leader = b.mask.intrinsic("cttz", flag=True) & 31
        word = b.text.let(f"extractelement {request.typed}, i64 {leader.scalar()}")
        value = b.mask.let(f"bitcast i64 {word} to <1 x i64>", U64)
        b.put("request", (request.ne(value.spread()).view(U32) & b.mask).eq(0).choose(value, NO_ONE_BARRIER))
    if kind == "red":
        operation = b.need("popc", "and", "or")
        b.need("u32" if operation == "popc" else "pred")
        b.merge(b.field(WARP, Warp, "votes"), b.read(len(b.operands) - 1, "pred"))
        with b.helper():
            tally, voters = (b.get(WARP, Warp, name).to(U32).spread() for name in ("tally", "voters"))
            b.write({"popc": tally, "and": tally.eq(voters), "or": tally.ne(0)}[operation])


@defines("until")
def try_waiting(b: Builder) -> None:
    """Not PTX: sets a predicate if a wait is over, and otherwise stalls the warp."""
    match b.need("cluster", "committed", "registers"):
        case "cluster":
            over = b.call(clusters.wait_in_cluster, WARP, STEP, b.mask.scalar())
        case "committed":
            over = b.call(warpgroups.have_committed, WARP, STEP)
        case _:
            over = b.call(warpgroups.take_registers, WARP, STEP, b.literal(1).scalar())
    b.write(b.mask.let(f"bitcast i64 {over} to <1 x i64>", U64).ne(0).spread())


@defines("nanosleep")
def sleep(b: Builder) -> None:
    b.read(0, b.need("u32"))
    b.traits.may_wait = True


@defines("griddepcontrol")
def order_grids(b: Builder) -> None:
    """Does nothing: launches never overlap here, so the earlier one has always finished."""
    b.need("wait", "launch_dependents")


@contextmanager
def _meeting(b: Builder, kind: str, offer: Lanes | None) -> Iterator[Lanes]:
    """Defines a warp operation. The `with` body writes its helper, and gets each lane's mask of present members."""
    b.need("sync")
    b.traits.control, b.traits.meeting = Control.MEET, zlib.crc32(kind.encode())
    members = b.read(len(b.operands) - 1, "b32")
    b.merge(b.field(WARP, Warp, "members"), members)
    if offer is not None:
        b.merge(b.field(WARP, Warp, "offered"), offer)
    missing = (b.get(WARP, Warp, "live").to(U32) & ~b.mask).spread()
    b.return_if(((members & missing).ne(0).view(U32) & b.mask).scalar())
    b.put("chosen", b.mask)
    with b.helper():
        machine = b.machine()
        now = b.get(machine, LaunchState, "time") + 1
        b.store(b.field(machine, LaunchState, "time"), now)
        b.merge(b.field(WARP, Warp, "met"), now.spread())
        present = b.load(b.field(WARP, Warp, "members"), U32) & b.get(WARP, Warp, "chosen").to(U32).spread()
        everyone, met_all = present.eq(b.get(WARP, Warp, "live").to(U32).spread()), b.field(WARP, Warp, "met_all")
        b.merge(met_all, everyone.choose(now.spread(), b.load(met_all, now.type)))
        yield present
    b.call_helper()


def _is_unnamed(b: Builder, members: Lanes) -> Lanes:
    return (members >> b.lane_ids() & 1).eq(0)


def _call_for(b: Builder, chosen: Lanes, function: Callable[..., None], *first: int) -> None:
    """Writes a call with the warp, the step and the chosen lanes, which is made only if there are any."""
    lanes, (some, end) = (chosen.view(U32) & b.mask).scalar(), b.text.labels(2)
    b.text.branch(b.text.let(f"icmp ne i64 {lanes}, 0"), some, end)
    b.call(function, *first, WARP, STEP, lanes)
    b.text.jump(end, end)


def _poisoned(b: Builder, lanes: Lanes, value: Lanes) -> Lanes:
    poison = b.get(b.machine(), LaunchState, "poison").to(value.type).spread()
    return lanes.choose(poison, value)


def _write_results(b: Builder, members: Lanes, *results: Lanes) -> None:
    """Sets a warp operation's result, or pair of results. A lane that its own mask leaves out gets the poison."""
    unnamed = _is_unnamed(b, members)
    _call_for(b, unnamed, support.note_lanes, int(Status.UNNAMED_LANE))
    for slot, result in zip(b.items(0, "pair"), results, strict=False):
        b.write(_poisoned(b, unnamed, result), slot)


def _offers(b: Builder, kind: Type = U32) -> Lanes:
    return b.load(b.field(WARP, Warp, "offered"), kind)


def _fold(b: Builder, start: Lanes, kind: Type, step: Callable[[Lanes, Lanes, Lanes], Lanes]) -> Lanes:
    """Writes a loop over the lanes. `step` gets the result so far, a lane's bit and that lane's offer."""
    text = b.text
    total, counter = (text.let(f"ptrtoint ptr {text.stack(each)} to i64") for each in (start.llvm, "i64"))
    b.store(total, start)
    b.store(counter, b.mask.like(0, U64))
    loop, end = text.labels(2)
    text.jump(loop, loop)
    lane = b.load(counter, U64, 1)
    offer = b.load(b.offset(b.field(WARP, Warp, "offered"), (lane * (kind.bits // 8)).scalar()), kind, 1)
    b.store(total, step(b.load(total, start.type), (1 << lane).to(U32).spread(), offer.spread()))
    b.store(counter, lane + 1)
    text.branch(text.let(f"icmp eq i64 {lane.scalar()}, 31"), end, loop)
    return b.load(total, start.type)


def _gather(b: Builder, lanes: Lanes) -> Lanes:
    offsets = (lanes * 4).view(S32)
    base = b.text.let(f"inttoptr i64 {b.field(WARP, Warp, 'offered')} to ptr")
    pointers = b.text.let(f"getelementptr i8, ptr {base}, {offsets.typed}")
    arguments = [("<32 x ptr>", pointers), ("i32", "4"), ("<32 x i1>", "splat (i1 1)"), (lanes.llvm, "poison")]
    return Lanes(b.text, b.text.call(lanes.llvm, "llvm.masked.gather.v32i32.v32p0", *arguments), U32)


@defines("shfl")
def shuffle(b: Builder) -> None:
    mode = b.need("up", "down", "bfly", "idx")
    with _meeting(b, f"shfl.{mode}", b.read(1, b.need("b32"))) as members:
        lane, by, control = b.lane_ids().view(S32), b.read(2, "s32") & 31, b.read(3, "s32")
        segment = control >> 8 & 31
        limit = lane & segment | control & 31 & ~segment
        source = {"up": lane - by, "down": lane + by, "bfly": lane ^ by, "idx": lane & segment | by & ~segment}[mode]
        valid = source >= limit if mode == "up" else source <= limit
        source = valid.choose(source, lane).bits
        absent = (members >> source & 1).eq(0)
        _write_results(b, members, _poisoned(b, absent, _gather(b, source)), valid)
        _call_for(b, absent, support.note_lanes, int(Status.ABSENT_LANE))


@defines("vote")
def vote(b: Builder) -> None:
    mode = b.need("all", "any", "uni", "ballot")
    b.need("b32" if mode == "ballot" else "pred")
    with _meeting(b, f"vote.{mode}", b.read(1, "pred").to(U32)) as members:
        ballot = _offers(b).ne(0).view(U32).spread() & members
        everyone, anyone = ballot.eq(members), ballot.ne(0)
        results = {"all": everyone, "any": anyone, "uni": everyone | ~anyone, "ballot": ballot}
        _write_results(b, members, results[mode])


@defines("match")
def match(b: Builder) -> None:
    mode, value = b.need("any", "all"), b.read(1, b.need("b32", "b64"))
    with _meeting(b, f"match.{mode}", value) as members:
        own = _offers(b, value.type)
        alike = members & _fold(b, b.constant(0), own.type, lambda seen, bit, x: own.eq(x).choose(seen | bit, seen))
        results = [alike] if mode == "any" else [alike.eq(members).choose(members, 0), alike.eq(members)]
        _write_results(b, members, *results)


@defines("redux")
def reduce(b: Builder) -> None:
    operation, value = b.need(*_REDUCTIONS), b.read(1, b.need("u32", "s32", "b32"))
    combine, identity = _REDUCTIONS[operation]
    with _meeting(b, f"redux.{operation}", value) as members:
        start = b.constant(identity(value.type), value.type)
        total = _fold(b, start, value.type, lambda seen, bit, x: (members & bit).ne(0).choose(combine(seen, x), seen))
        _write_results(b, members, total)


@defines("elect")
def elect(b: Builder) -> None:
    with _meeting(b, "elect", None) as members:
        leader = members.intrinsic("cttz", flag=True)
        _write_results(b, members, leader, leader.eq(b.lane_ids()))


@defines("activemask")
def active_mask(b: Builder) -> None:
    b.need("b32")
    b.write(b.mask.spread())
