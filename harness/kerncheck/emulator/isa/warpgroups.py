"""The parts that `program.lowering` makes of a `wgmma`, and the instructions around it.

A warp first gathers its rows of A and all of B in `machine.factors`. It then multiplies eight columns at a time.
"""

from kerncheck.emulator.isa.builder import STEP, WARP, Builder, UnknownForm, defines
from kerncheck.emulator.isa.fragments import ELEMENT_BITS, Fragment, Shape
from kerncheck.emulator.isa.lanes import U32, U64, Lanes, unsigned
from kerncheck.emulator.isa.matrices import INT8, stop_if, whole_warp
from kerncheck.emulator.isa.tensor_cores import FLOAT8, Product, multiply
from kerncheck.emulator.runtime import accumulators, warpgroups
from kerncheck.emulator.runtime.state import FACTOR_ROW, PIECE, Access, AddressSpace, Hazard, LaunchState, Misuse
from kerncheck.emulator.runtime.warpgroups import A_ROWS

# The types of the factors, and those of the sums.
_TYPES = (
    (("f16",), ("f16", "f32")),
    (("bf16",), ("f32",)),
    (("tf32",), ("f32",)),
    (FLOAT8, ("f16", "f32")),
    (INT8, ("s32",)),
)
WATCHERS = {
    "read": accumulators.on_read,
    "write": accumulators.on_write,
    "move": accumulators.on_move,
    "factor": accumulators.on_factor,
    "accumulate": accumulators.on_accumulate,
}


def _shape(element: str) -> Shape:
    return Shape(A_ROWS, 8, 8 * FACTOR_ROW // ELEMENT_BITS[element])


def _factors(b: Builder) -> str:
    return b.get(b.machine(), LaunchState, "factors").scalar()


@defines("wgmma")
def order_products(b: Builder) -> None:
    action = b.need("fence", "commit_group", "wait_group")
    with whole_warp(b):
        if action == "wait_group":
            b.call(warpgroups.await_products, WARP, b.literal(0).scalar())
        else:
            b.call(warpgroups.fence_products if action == "fence" else warpgroups.commit_products, WARP)


@defines("factor")
def gather_factor(b: Builder) -> None:
    """Not PTX. It takes A's registers, or a descriptor, the columns of B (0 for A) and whether it is transposed."""
    with whole_warp(b):
        if element := b.take(*ELEMENT_BITS):
            b.store(_factors(b), Fragment("a", _shape(element), element).read(b, 0))
        else:
            traits, descriptor = b.traits, b.read(0, "u64")
            traits.access, traits.space, traits.route = Access.READ, AddressSpace.SHARED, Hazard.NO_PROXY_FENCE
            traits.size, traits.element = PIECE, 2
            differing = descriptor.ne(descriptor.spread()).view(U32)
            stop_if(b, differing, Misuse.MATRIX_ADDRESS, differing)
            arguments = descriptor.scalar(), b.literal(1).scalar(), b.literal(2).scalar()
            b.return_if(b.call(warpgroups.gather, WARP, STEP, *arguments))


def _factor(b: Builder, first_row: Lanes, rows: int, element: str, sign: int) -> Lanes:
    """Loads rows of `machine.factors`, with k as the outer index. The operand `sign` is 1 or -1."""
    kind, k = unsigned(ELEMENT_BITS[element]), _shape(element).k
    values = b.load(b.offset(_factors(b), (first_row * FACTOR_ROW).scalar()), kind, rows * k)
    values ^= (b.literal(sign) >> 63 << kind.bits - 1).to(kind).pick([0] * values.count)
    return values.pick([row * k + at for at in range(k) for row in range(rows)])


@defines("product")
def multiply_columns(b: Builder) -> None:
    """Not PTX. It takes accumulators, their first column, whether to add to them, the signs, and the whole shape."""
    d, left, right = (b.need(*ELEMENT_BITS) for _ in range(3))
    if not any({left, right} <= {*factors} and d in sums for factors, sums in _TYPES):
        raise UnknownForm
    shape, sums = _shape(left), Fragment("c", _shape(left), d)
    product = Product(shape, left, right, d, d, 90, b.take("satfinite") if d == "s32" else "", by_warpgroup=True)
    b.literal(5)
    addend = sums.read(b, 0)
    addend = b.read(2, "pred").pick([0] * addend.count).choose(addend, 0)
    factors = _factor(b, b.mask.like(0, U64), A_ROWS, left, 3), _factor(b, b.literal(1) + A_ROWS, 8, right, 4)
    sums.write(b, 0, multiply(b, product, *factors, addend))


@defines("watch")
def watch(b: Builder) -> None:
    """Not PTX: tells the runtime what the next instruction does with one of the registers that have a tag."""
    act, skip = b.text.labels(2)
    b.text.branch(b.text.let(f"icmp ne i64 {b.mask.scalar()}, 0"), act, skip)
    b.call(WATCHERS[b.need(*WATCHERS)], WARP, STEP, b.literal(0).scalar(), b.literal(1).scalar())
    b.text.jump(skip, skip)
