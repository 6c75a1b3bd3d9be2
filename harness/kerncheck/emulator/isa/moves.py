"""Moves, special registers and conversions between address spaces."""

from kerncheck.emulator.isa.builder import BITS, FLOATS, INTEGERS, WARP, Builder, UnknownForm, defines, type_of
from kerncheck.emulator.isa.lanes import BOOL, U32, U64, Lanes, joined, unsigned
from kerncheck.emulator.runtime.state import (
    GENERIC,
    MAX_CLUSTER,
    RANK_SHIFT,
    WINDOW_BITS,
    WINDOWS_A_SPACE,
    AddressSpace,
    Block,
    Cluster,
    LaunchState,
    Warp,
)

SPACES = {
    "global": AddressSpace.GLOBAL,
    "shared": AddressSpace.SHARED,
    "shared::cta": AddressSpace.SHARED,
    "shared::cluster": AddressSpace.SHARED,
    "const": AddressSpace.CONST,
    "param": AddressSpace.PARAM,
    "param::entry": AddressSpace.PARAM,
    "local": AddressSpace.LOCAL,
}
_AXES = {"x": 0, "y": 1, "z": 2}
_MACHINE_FIELDS = {
    "%ntid": "shape",
    "%nctaid": "grid",
    "%nclusterid": "cluster_grid",
    "%cluster_nctaid": "cluster_shape",
    "%cluster_nctarank": "cluster_size",
    "%is_explicit_cluster": "has_clusters",
    "%nsmid": "sm_count",
    "%dynamic_smem_size": "dynamic_shared",
}
_BLOCK_FIELDS = {"%ctaid": "ids", "%cluster_ctaid": "place", "%cluster_ctarank": "rank"}
_CONSTANTS = {"%gridid": 0, "%nwarpid": 64}
_CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
_CYCLES_A_READING = 1000


def generic(address: Lanes, space: AddressSpace) -> Lanes:
    is_generic = space in (AddressSpace.GLOBAL, AddressSpace.GENERIC)
    return address.to(U64) if is_generic else address.to(U32).to(U64) + GENERIC


def _special(b: Builder, register: str) -> Lanes:
    name, _, axis = register.partition(".")
    if axis and axis not in _AXES:
        raise UnknownForm
    index, lane = _AXES.get(axis, 0), b.lane_ids()
    block = b.get(WARP, Warp, "block").scalar()
    bit = 1 << lane
    lane_masks = {"eq": bit, "lt": bit - 1, "le": bit * 2 - 1, "gt": ~(bit * 2 - 1), "ge": ~(bit - 1)}
    if name in _CONSTANTS:
        return b.constant(_CONSTANTS[name])
    if name in _MACHINE_FIELDS:
        return b.get(b.machine(), LaunchState, _MACHINE_FIELDS[name], index).spread()
    if name in _BLOCK_FIELDS:
        return b.get(block, Block, _BLOCK_FIELDS[name], index).spread()
    if name in _CLOCKS:  # a clock advances only when it is read, so that runs repeat and timed waits end
        now = b.get(WARP, Warp, "clock") + _CYCLES_A_READING
        b.put("clock", now)
        return now.spread()
    match name:
        case "%tid":
            return b.load(b.field(WARP, Warp, "thread_ids", 16 * index), U32)
        case "%clusterid":
            return b.get(b.get(block, Block, "cluster").scalar(), Cluster, "ids", index).spread()
        case "%laneid":
            return lane
        case "%warpid":
            return b.get(WARP, Warp, "index").spread()
        case "%smid":
            serial, count = b.get(block, Block, "serial"), b.get(b.machine(), LaunchState, "sm_count")
            return (serial - serial / count * count).spread()
        case "%envreg1" | "%envreg2":  # the halves of the pointer that a grid synchronises through
            return b.get(b.machine(), LaunchState, "grid_workspace").split(2)[name == "%envreg1"].spread()
    if name.removeprefix("%lanemask_") in lane_masks:
        return lane_masks[name[-2:]]
    raise UnknownForm


@defines("mov")
def move(b: Builder) -> None:
    name = b.need("pred", "b128", *BITS, *INTEGERS, *FLOATS)
    targets, sources, bits = b.items(0, "vector"), b.items(1, "vector"), type_of(name).bits
    if any(len(slots) not in (1, 2, 4) or (len(slots) > 1 and bits < 8 * len(slots)) for slots in (targets, sources)):
        raise UnknownForm
    if sources[0].kind == "special":
        value = _special(b, sources[0].name).to(unsigned(bits))
    elif len(sources) > 1:
        value = joined([b.read(slot, f"b{bits // len(sources)}") for slot in sources])
    else:
        value = b.read(1, name)
    for slot, part in zip(targets, value.split(len(targets)) if len(targets) > 1 else [value], strict=True):
        b.write(part, slot)


@defines("poison")
def poison(b: Builder) -> None:
    """Not PTX: fills a register that may be read before it is set."""
    value, bits = b.get(b.machine(), LaunchState, "poison"), b.slot(0).bits
    if bits == 1:
        b.write((value >> 7).to(BOOL).spread())
    else:
        b.write((joined([value, value]) if bits > 64 else value.to(unsigned(bits))).spread())


@defines("cvta")
def convert_address(b: Builder) -> None:
    space, address = SPACES[b.need(*SPACES)], b.read(1, b.need("u64"))
    if space != AddressSpace.GLOBAL and b.take("to"):
        b.write(address & U32.greatest)
    else:
        b.take("to")
        b.write(generic(address, space))


@defines("isspacep")
def is_in_space(b: Builder) -> None:
    name = b.need(*SPACES)
    space, address = SPACES[name], b.read(1, "u64") - GENERIC
    window = address >> WINDOW_BITS
    if space == AddressSpace.GLOBAL:
        b.write(window >= AddressSpace.GENERIC * WINDOWS_A_SPACE)
        return
    inside = window - space * WINDOWS_A_SPACE < WINDOWS_A_SPACE
    if space == AddressSpace.SHARED:
        inside |= address >> RANK_SHIFT <= (MAX_CLUSTER if name == "shared::cluster" else 0)
    b.write(inside)


@defines("mapa", "getctarank")
def map_address(b: Builder) -> None:
    b.take("shared::cluster")
    address = b.read(1, b.need("u32", "u64"))
    own = b.get(b.get(WARP, Warp, "block").scalar(), Block, "rank").to(U32).spread()
    if b.name == "getctarank":
        named = address.to(U32) >> RANK_SHIFT
        b.write(named.eq(0).choose(own, named - 1))
        return
    rank = b.read(2, "u32")
    named = rank.eq(own).choose(0, rank.min(MAX_CLUSTER) + 1)
    b.write(address & ~(255 << RANK_SHIFT) | (named << RANK_SHIFT).to(address.type))
