"""Loads, stores, asynchronous copies and fences. The runtime checks each access and moves the bytes."""

from collections.abc import Callable, Sequence

from kerncheck.emulator.isa.builder import (
    BITS,
    BYTES,
    FLOATS,
    INTEGERS,
    STEP,
    WARP,
    Builder,
    Bundle,
    Slot,
    UnknownForm,
    defines,
    type_of,
)
from kerncheck.emulator.isa.lanes import U64, Lanes, Type, concatenated, unsigned
from kerncheck.emulator.isa.moves import SPACES, generic
from kerncheck.emulator.runtime import access, bulk, copies, order, proxies
from kerncheck.emulator.runtime.state import (
    MAX_ACCESS,
    Access,
    AddressSpace,
    FenceScope,
    Hazard,
    LaunchState,
    Strength,
    Warp,
)

_SCOPES = ("cta", "cluster", "gpu", "sys")
_RESTRICTIONS = ("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
_TYPES = (*BYTES, *BITS, *INTEGERS, *FLOATS, "b128")
_EVICTION = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
_HINTS = (
    *(f"{level}::{policy}" for level in ("L1", "L2") for policy in _EVICTION),
    *("L2::64B", "L2::128B", "L2::256B", "ca", "cs", "lu", "wb", "wt"),
)


def _fence_scope(scope: str) -> FenceScope:
    return {"cta": FenceScope.BLOCK, "cluster": FenceScope.CLUSTER}.get(scope, FenceScope.DEVICE)


def take_hints(b: Builder, *more: str) -> None:
    """Consumes the cache hints, which change no result."""
    while b.take(*_HINTS, *more):
        pass
    if b.take("L2::cache_hint"):
        b.operand(len(b.operands) - 1)


def take_order(b: Builder, semantics: str) -> None:
    """Consumes an atomic access's scope, and records what the access releases and acquires."""
    scope = _fence_scope(b.take(*_SCOPES))
    b.traits.strength = Strength(Strength.BLOCK_ATOMIC + scope - FenceScope.BLOCK)
    b.traits.releases = scope if semantics in ("release", "acq_rel") else FenceScope.NONE
    # CUDA's own last-block reductions put no fence after their atomic, so an atomic update always acquires.
    b.traits.acquires = semantics not in ("relaxed", "release") or b.name in ("atom", "red")
    b.traits.may_wait = True


def take_vector(b: Builder, *names: str) -> tuple[str, int]:
    return b.need(*names), int((b.take("v2", "v4", "v8") or "v1")[1])


def set_access(b: Builder, kind: Access, which: int, element: int, count: int = 1) -> None:
    """Takes the state space, and leaves the addresses where the runtime expects them."""
    operand, traits = b.operand(which), b.traits
    if not isinstance(operand, Bundle) or operand.kind != "address" or element * count > MAX_ACCESS:
        raise UnknownForm
    base, offset = operand.items
    traits.access, traits.size, traits.element, traits.base = kind, element * count, element, base.position
    space = b.take(*SPACES)
    traits.space, traits.remote = SPACES.get(space, AddressSpace.GENERIC), space in ("", "shared::cluster")
    name = "u32" if base.bits == 32 else "u64"
    b.store(b.field(WARP, Warp, "addresses"), generic(b.read(base, name) + b.read(offset, name), traits.space))


def perform(b: Builder, function: Callable[..., int] = access.access) -> None:
    b.return_if(b.call(function, WARP, STEP, b.mask.scalar(), b.traits.size))


def vector_slots(b: Builder, which: int, count: int) -> tuple[Slot, ...]:
    slots = b.items(which, "vector")
    if len(slots) != count:
        raise UnknownForm
    return slots


def put_data(b: Builder, values: Sequence[Lanes], field: str = "data") -> None:
    """Lays the values out lane by lane, as they lie in memory."""
    data = concatenated([value.bits for value in values])
    order = [32 * element + lane for lane in range(32) for element in range(len(values))]
    b.store(b.field(WARP, Warp, field), data.pick(order) if len(values) > 1 else data)


def get_data(b: Builder, kind: Type, count: int) -> list[Lanes]:
    data = b.load(b.field(WARP, Warp, "data"), unsigned(kind.bits), 32 * count)
    return [(data.pick(range(first, 32 * count, count)) if count > 1 else data).view(kind) for first in range(count)]


def _take_strength(b: Builder) -> None:
    b.take("mmio", "weak")
    if semantics := b.take("relaxed", "acquire" if b.name == "ld" else "release"):
        take_order(b, semantics)
    elif b.take("volatile"):
        b.traits.strength = Strength.VOLATILE
    b.traits.may_wait = b.name == "ld" and bool(b.traits.strength or {"cg", "cv"} & set(b.modifiers))
    take_hints(b, "cg", "cv")


@defines("ld", "ldu")
def load(b: Builder) -> None:
    name, count = take_vector(b, *_TYPES)
    if b.take("nc") or b.name == "ldu":
        b.traits.route = Hazard.READ_ONLY_CACHE
    _take_strength(b)
    set_access(b, Access.READ, 1, type_of(name).bits // 8, count)
    perform(b)
    for slot, value in zip(vector_slots(b, 0, count), get_data(b, type_of(name), count), strict=True):
        b.write(value, slot)


@defines("argument")
def load_argument(b: Builder) -> None:
    """Not PTX: an `ld.param` from a known offset in the kernel's parameters."""
    name, count = take_vector(b, *_TYPES)
    start = b.get(b.machine(), LaunchState, "parameters") + b.literal(1)
    values = b.load(start.scalar(), type_of(name), count)
    for index, slot in enumerate(vector_slots(b, 0, count)):
        b.write(values.pick([index] * 32), slot)


@defines("st")
def store(b: Builder) -> None:
    name, count = take_vector(b, *_TYPES)
    _take_strength(b)
    set_access(b, Access.WRITE, 0, type_of(name).bits // 8, count)
    put_data(b, [b.read(slot, name) for slot in vector_slots(b, 1, count)])
    if b.take("async"):  # `program.lowering` has named its mbarrier
        b.take("cluster")
        perform(b, bulk.store_and_signal)
    else:
        perform(b)


@defines("fetch")
def fetch(b: Builder) -> None:
    """Not PTX: the read of a `cp.async`. Its operand is a number of bytes, or a predicate that says to read none."""
    size = int(b.need("4", "8", "16"))
    set_access(b, Access.READ, 0, 4, size // 4)
    lengths = b.read(1, "pred").choose(0, size) if b.slot(1).bits == 1 else b.read(1, "u32")
    b.store(b.field(WARP, Warp, "lengths"), lengths)
    perform(b, copies.fetch)


@defines("cp")
def copy_asynchronously(b: Builder) -> None:
    b.need("async")
    if b.take("commit_group"):
        b.call(copies.commit, WARP, b.mask.scalar())
    elif how := b.take("wait_group", "wait_all"):
        b.call(copies.await_copies, WARP, b.mask.scalar(), b.literal(0).scalar() if how == "wait_group" else -1)
    else:  # the write, straight after its `fetch`
        size = int(b.need("4", "8", "16"))
        b.need("global")
        b.take("L2::cache_hint")
        take_hints(b, "cg")
        set_access(b, Access.ASYNC_WRITE, 0, 4, size // 4)
        perform(b, copies.deliver)


@defines("membar", "fence")
def fence(b: Builder) -> None:
    if b.take("proxy"):
        kind, space = b.need("async", "async::generic", "alias"), b.take("global", "shared::cta", "shared::cluster")
        if kind == "async::generic":
            space = b.need(*_RESTRICTIONS)
            b.need("acquire", "release")
            b.need("cluster")
        if kind != "alias":  # no two addresses are aliases here, so the other kind has nothing to order
            spaces = (space != "global") << AddressSpace.SHARED | (space in ("", "global")) << AddressSpace.GLOBAL
            b.call(proxies.fence, WARP, b.mask.scalar(), spaces)
        return
    b.take("mbarrier_init", *_RESTRICTIONS)
    b.traits.may_wait = True
    semantics, scope = b.take("sc", "acq_rel", "acquire", "release"), b.need(*_SCOPES, "gl")
    if semantics != "release":
        b.call(order.acquire, WARP, b.mask.scalar(), int(_fence_scope(scope)))
    if semantics != "acquire":
        b.call(order.fence, WARP, b.mask.scalar(), int(_fence_scope(scope)))


@defines("prefetch", "prefetchu")
def prefetch(b: Builder) -> None:
    b.take("global", "local")
    b.need("L1", "L2", "L2::evict_last", "L2::evict_normal")
    b.operand(0)


@defines("createpolicy")
def create_policy(b: Builder) -> None:
    b.need("fractional")
    b.need("b64")
    take_hints(b)
    b.operand(len(b.operands) - 1)
    b.write(b.constant(0, U64))
