"""The parts that `program.lowering` makes of a bulk copy, and the waits for bulk stores."""

from kerncheck.emulator.isa.atomics import UPDATES, float_update
from kerncheck.emulator.isa.builder import STEP, WARP, Builder, UnknownForm, defines, type_of
from kerncheck.emulator.isa.lanes import U8, U32, U64, Lanes
from kerncheck.emulator.isa.mbarriers import define_arrival
from kerncheck.emulator.isa.memory import set_access
from kerncheck.emulator.runtime import bulk
from kerncheck.emulator.runtime.state import (
    PIECE,
    TENSOR_ELEMENTS,
    Access,
    AddressSpace,
    End,
    Hazard,
    LaunchState,
    Strength,
    Transfer,
)

_INTEGERS = ("u32", "s32", "u64", "s64")
# The elements of a tensor map that each reduction is defined for.
REDUCED = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f32.ftz", "f64", "tf32", "tf32.ftz"),
    **dict.fromkeys(("min", "max"), (*_INTEGERS, "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), _INTEGERS),
}


def _transfer(b: Builder, name: str) -> str:
    return b.field(b.get(b.machine(), LaunchState, "transfer").scalar(), Transfer, name)


@defines("end")
def name_end(b: Builder) -> None:
    """Not PTX: one address of a bulk copy. With no operand, it is the tensor that the copy's map names."""
    which = End[b.need(*(end.name for end in End))]
    reduction = b.take(*REDUCED)
    if which == End.SIGNAL:
        define_arrival(b, "relaxed", 0)
    else:
        kind = Access.UPDATE if reduction else Access.ASYNC_WRITE if which == End.DESTINATION else Access.READ
        if b.operands:
            set_access(b, kind, 0, 4, PIECE // 4)
        else:
            b.traits.access, b.traits.space, b.traits.size, b.traits.element = kind, AddressSpace.GLOBAL, PIECE, 4
        b.traits.route = Hazard.NO_PROXY_FENCE
    if reduction:
        _define_reduction(b, reduction)
    b.call(bulk.name_end, WARP, STEP, int(which))


def _define_reduction(b: Builder, operation: str) -> None:
    """Writes the helper for a piece. It takes the memory, the operand, and the element's type and the piece's size."""
    b.traits.strength = Strength.ATOMIC
    b.store(
        _transfer(b, "types"), b.mask.like(sum(1 << TENSOR_ELEMENTS.index(each) for each in REDUCED[operation]), U64)
    )
    with b.helper(masked=False):
        old, given, told = b.load("%a0", U8, PIECE), b.load("%a1", U8, PIECE), b.load("%a2", U8, 2)
        new = old
        for element in REDUCED[operation]:
            name = element.removesuffix(".ftz").replace("tf32", "f32")
            update = UPDATES[operation] if name in _INTEGERS else float_update(b, name, operation, "ftz" in element)
            result = update(old.view(type_of(name)), given.view(type_of(name))).bits.view(U8)
            new = told.pick([0] * PIECE).eq(TENSOR_ELEMENTS.index(element)).choose(result, new)
        b.store("%a0", (old.listing(range(PIECE)) < told.pick([1] * PIECE).to(U32)).choose(new, old))
        b.text.do("ret i64 1")


@defines("bulk")
def start_or_await(b: Builder) -> None:
    """Not PTX. `bytes` takes a size and an element type, and `box` coordinates. A multicast's mask may follow."""
    action, lanes = b.need("bytes", "box", "commit_group", "wait_group"), b.mask.scalar()
    if action == "commit_group":
        b.call(bulk.commit_stores, WARP, lanes)
    elif action == "wait_group":
        b.call(bulk.await_stores, WARP, lanes, b.literal(0).scalar(), int(bool(b.take("read"))))
    elif action == "bytes":
        _take_receivers(b, 2)
        b.store(_transfer(b, "sizes"), b.read(0, "u32"))
        b.return_if(b.call(bulk.copy_bytes, WARP, STEP, lanes, b.literal(1).scalar()))
    else:
        _take_receivers(b, 1)
        coordinates: list[Lanes] = [b.read(slot, "u32") for slot in b.items(0, "vector")]
        if len(coordinates) > 5:
            raise UnknownForm
        for axis, coordinate in enumerate(coordinates):
            b.store(b.offset(_transfer(b, "coordinates"), 4 * 32 * axis), coordinate)
        b.return_if(b.call(bulk.copy_boxes, WARP, STEP, lanes, len(coordinates)))


def _take_receivers(b: Builder, which: int) -> None:
    multicast = len(b.operands) > which
    b.store(_transfer(b, "multicast"), b.mask.like(multicast, U64))
    if multicast:
        b.store(_transfer(b, "receivers"), b.read(which, "u16").to(U32))
