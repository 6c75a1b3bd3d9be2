"""The instructions with which one whole warp loads, stores, transposes and multiplies matrices."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from kerncheck.emulator.isa.builder import STEP, WARP, Builder, UnknownForm, defines
from kerncheck.emulator.isa.fragments import ELEMENT_BITS, Fragment, Shape
from kerncheck.emulator.isa.lanes import S64, U8, U16, U32, U64, Lanes, concatenated, unsigned
from kerncheck.emulator.isa.memory import set_access, vector_slots
from kerncheck.emulator.isa.rounding import ROUNDINGS
from kerncheck.emulator.isa.tensor_cores import ARCHITECTURES, FLOAT8, Product, multiply
from kerncheck.emulator.runtime import access, order, support
from kerncheck.emulator.runtime.state import ALL_LANES, Access, AddressSpace, Control, LaunchState, Misuse, Warp

_ROW = 16  # the most bytes of a matrix that one lane moves at once
INT8, _INT4, _HALF_OR_FLOAT = ("s8", "u8"), ("s4", "u4"), ("f16", "f32")
_WMMA_K16 = (Shape(16, 16, 16), Shape(32, 8, 16), Shape(8, 32, 16))
# The types of the factors, the types of the sums, and the shapes that those come in.
_Kinds = tuple[tuple[tuple[str, ...], tuple[str, ...], tuple[Shape, ...]], ...]
_MMA: _Kinds = (
    (("f16",), _HALF_OR_FLOAT, (Shape(16, 8, 8), Shape(16, 8, 16))),
    (("bf16",), ("f32",), (Shape(16, 8, 8), Shape(16, 8, 16))),
    (("tf32",), ("f32",), (Shape(16, 8, 4), Shape(16, 8, 8))),
    (FLOAT8, _HALF_OR_FLOAT, (Shape(16, 8, 16), Shape(16, 8, 32))),
    (("f64",), ("f64",), (Shape(8, 8, 4), Shape(16, 8, 4), Shape(16, 8, 8), Shape(16, 8, 16))),
    (INT8, ("s32",), (Shape(8, 8, 16), Shape(16, 8, 16), Shape(16, 8, 32))),
    (_INT4, ("s32",), (Shape(8, 8, 32), Shape(16, 8, 32), Shape(16, 8, 64))),
)
_WMMA: _Kinds = (
    (("f16",), _HALF_OR_FLOAT, _WMMA_K16),
    (("bf16",), ("f32",), _WMMA_K16),
    (("tf32",), ("f32",), (Shape(16, 16, 8),)),
    (("f64",), ("f64",), (Shape(8, 8, 4),)),
    (INT8, ("s32",), _WMMA_K16),
    (_INT4, ("s32",), (Shape(8, 8, 32),)),
)


@contextmanager
def whole_warp(b: Builder) -> Iterator[None]:
    """Defines an instruction that all 32 lanes carry out together. The `with` body writes what it does.

    Lanes that come early wait for the rest. If those exit, or go to another such instruction, the launch stops.
    """
    b.need("sync")
    b.take("aligned")
    b.traits.control, b.traits.meeting, b.traits.whole_warp = Control.MEET, zlib.crc32(b"matrix"), True
    b.merge(b.field(WARP, Warp, "members"), b.constant(ALL_LANES))
    b.return_if((b.mask.ne(0) & b.mask.ne(ALL_LANES)).scalar())
    with b.helper():
        b.return_if(b.mask.eq(0).scalar())
        stop_if(b, b.mask.ne(ALL_LANES), Misuse.PART_OF_A_WARP, b.mask)
        yield
        # Each lane has now handed over what it had read, as in a shuffle.
        clock = b.field(b.machine(), LaunchState, "time")
        now = b.load(clock, U64, 1) + 1
        b.store(clock, now)
        b.store(b.field(WARP, Warp, "met_all"), now.spread())
    b.call_helper()
    b.return_if(b.get(b.machine(), LaunchState, "status").scalar())


def stop_if(b: Builder, condition: Lanes, cause: Misuse, lanes: Lanes) -> None:
    """Stops the launch, and blames the first of `lanes`."""
    stop, go_on = b.text.labels(2)
    b.text.branch(b.text.let(f"icmp ne i64 {condition.scalar()}, 0"), stop, go_on)
    first, count = lanes.intrinsic("cttz", flag=True), lanes.intrinsic("ctpop")
    b.call(support.misuse, int(cause), WARP, STEP, first.scalar(), count.scalar())
    b.hand_over()
    b.text.start(go_on)


def _transfer(b: Builder, lanes: int) -> None:
    """Checks and moves `traits.size` bytes for each of the first few lanes."""
    b.return_if(b.call(access.access, WARP, STEP, (1 << lanes) - 1, b.traits.size))


def _transposed(words: Lanes) -> Lanes:
    """Transposes each 8 × 8 matrix of 16-bit elements. A register's lanes hold one row by row, as memory does."""
    return words.view(U16).pick([at & ~63 | at % 8 * 8 | at // 8 % 8 for at in range(2 * words.count)]).view(U32)


@defines("movmatrix")
def transpose(b: Builder) -> None:
    for modifier in ("m8n8", "trans", "b16"):
        b.need(modifier)
    with whole_warp(b):
        b.write(_transposed(b.read(1, "b32")))


@defines("ldmatrix", "stmatrix")
def move_rows(b: Builder) -> None:
    """Each of the first lanes gives the address of one row, and counts as the thread that accesses it."""
    b.need("m8n8")
    b.need("b16")
    count, loads = int(b.need("x1", "x2", "x4")[1]), b.name == "ldmatrix"
    arranged = _transposed if b.take("trans") else lambda words: words
    slots = vector_slots(b, int(not loads), count)
    with whole_warp(b):
        set_access(b, Access.READ if loads else Access.WRITE, int(loads), 2, _ROW // 2)
        if b.traits.space not in (AddressSpace.SHARED, AddressSpace.GENERIC):
            raise UnknownForm
        b.traits.space = AddressSpace.SHARED  # a generic address must point there too
        data = b.field(WARP, Warp, "data")
        if not loads:
            b.store(data, arranged(concatenated([b.read(slot, "b32") for slot in slots])))
        _transfer(b, 8 * count)
        for index, slot in enumerate(slots if loads else ()):
            b.write(arranged(b.load(b.offset(data, 128 * index), U32)), slot)


def _take_shape(b: Builder, kinds: _Kinds) -> Shape:
    shapes = {str(shape): shape for _, _, some in kinds for shape in some}
    return shapes[b.need(*shapes)]


def _multiply(b: Builder, kinds: _Kinds, d: str, left: str, right: str, c: str) -> None:
    shape, is_wmma = _take_shape(b, kinds), b.name == "wmma"
    if not any({left, right} <= {*factors} and {c, d} <= {*sums} and shape in some for factors, sums, some in kinds):
        raise UnknownForm
    option = b.take(*{"f64": ROUNDINGS, "s32": ("satfinite",)}.get(d, ()))
    architecture = int(b.need(*ARCHITECTURES).removeprefix("sm_"))
    # The assembler makes two instructions of `wmma`'s tf32 product, each with half of k.
    product = Product(shape, left, right, c, d, architecture, option, 4 if is_wmma and left == "tf32" else shape.k)
    repeated = is_wmma and left == "f16"
    with whole_warp(b):
        operands = (
            Fragment("a", shape, left, repeated).read(b, 1, by_column=True),
            Fragment("b", shape, right, repeated).read(b, 2),
            Fragment("c", shape, c).read(b, 3),
        )
        Fragment("c", shape, d).write(b, 0, multiply(b, product, *operands))


@defines("mma")
def multiply_fragments(b: Builder) -> None:
    """`program.flatten` has added the architecture to the modifiers."""
    d, left, right, c = (b.need(*ELEMENT_BITS) for _ in range(4))
    if (b.need("row", "col"), b.need("row", "col"), c) != ("row", "col", d):
        raise UnknownForm
    _multiply(b, _MMA, d, left, right, c)


@defines("wmma")
def warp_matrix(b: Builder) -> None:
    action = b.need("load", "store", "mma")
    if action != "mma":
        _move_matrix(b, loads=action == "load")
        return
    for _ in "ab":  # a fragment is the same whichever way its matrix lay in memory
        b.need("row", "col")
    d, *others = iter(lambda: b.take(*ELEMENT_BITS), "")
    if len(others) not in (1, 3):
        raise UnknownForm
    _multiply(b, _WMMA, d, *(others if len(others) == 3 else ["f16", "f16", *others]))


def _move_matrix(b: Builder, loads: bool) -> None:
    """Defines `wmma.load` and `wmma.store`. PTX does not say which lane moves what, so lanes take pieces in turn."""
    role = b.need("a", "b", "c") if loads else b.need("d").replace("d", "c")
    shape, name, by_column = _take_shape(b, _WMMA), b.need(*ELEMENT_BITS), b.need("row", "col") == "col"
    if not any(name in (sums if role == "c" else factors) and shape in some for factors, sums, some in _WMMA):
        raise UnknownForm
    fragment = Fragment(role, shape, name, repeated=name == "f16" and role != "c")
    if fragment.bits == 4 and by_column != (role == "b"):
        raise UnknownForm
    lines, length = fragment.size[::-1] if by_column else fragment.size
    line_size, kind = length * fragment.bits // 8, unsigned(max(fragment.bits, 8))
    size = min(line_size, _ROW)
    pieces, in_line = lines * line_size // size, line_size // size
    lanes = min(pieces, 32)
    with whole_warp(b):
        set_access(b, Access.READ if loads else Access.WRITE, int(loads), kind.bits // 8, 8 * size // kind.bits)
        addresses, data = b.field(WARP, Warp, "addresses"), b.field(WARP, Warp, "data")
        start = b.load(addresses, U64)
        stride = (b.read(2, "s32").to(S64) if len(b.operands) > 2 else b.constant(length, S64)) * fragment.bits >> 3
        differing = (start.ne(start.spread()) | stride.ne(stride.spread())).view(U32)
        stop_if(b, differing, Misuse.MATRIX_ADDRESS, differing)
        b.call(order.sync_lanes, WARP, ALL_LANES)  # CUDA promises that it waits for all lanes before it begins
        stored = None if loads else fragment.read(b, 1, by_column).view(U8)
        loaded = []
        for first in range(0, pieces, lanes):
            piece = (b.lane_ids() + first).to(U64)
            b.store(addresses, start + piece / in_line * stride.bits + (piece & in_line - 1) * size)
            if stored is not None:
                b.store(data, stored.pick(range(first * size, (first + lanes) * size)))
            _transfer(b, lanes)
            loaded.append(b.load(data, U8, lanes * size))
        if loads:
            elements = concatenated(loaded).view(kind)
            if fragment.bits == 4:
                count = elements.count
                elements = (elements & 15).pick([at // 2 + at % 2 * count for at in range(2 * count)], elements >> 4)
            fragment.write(b, 0, elements, by_column)
