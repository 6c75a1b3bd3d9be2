"""Moves, special registers and conversions between address spaces."""

from kerncheck.emulator.isa.builder import BITS, FLOATS, INTEGERS, WARP, Builder, UnknownForm, defines, type_of
from kerncheck.emulator.isa.lanes import BOOL, U32, U64, Lanes, joined, unsigned
from kerncheck.emulator.runtime.state import (
    GENERIC,
    WINDOW_BITS,
    WINDOWS_A_SPACE,
    AddressSpace,
    Block,
    LaunchState,
    Warp,
)

SPACES = {
    "global": AddressSpace.GLOBAL,
    "shared": AddressSpace.SHARED,
    "shared::cta": AddressSpace.SHARED,
    "const": AddressSpace.CONST,
    "param": AddressSpace.PARAM,
    "param::entry": AddressSpace.PARAM,
    "local": AddressSpace.LOCAL,
}
_AXES = {"x": 0, "y": 1, "z": 2}
_MACHINE_FIELDS = {
    "%ntid": "shape",
    "%nctaid": "grid",
    "%nclusterid": "grid",
    "%nsmid": "sm_count",
    "%dynamic_smem_size": "dynamic_shared",
}
# A launch without clusters has one block in each.
_CONSTANTS = {
    **dict.fromkeys(["%cluster_ctaid", "%cluster_ctarank", "%is_explicit_cluster", "%gridid"], 0),
    **dict.fromkeys(["%cluster_nctaid", "%cluster_nctarank"], 1),
    "%nwarpid": 64,
}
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
    if name in _CLOCKS:  # a clock advances only when it is read, so that runs repeat and timed waits end
        now = b.get(WARP, Warp, "clock") + _CYCLES_A_READING
        b.put("clock", now)
        return now.spread()
    match name:
        case "%tid":
            return b.load(b.field(WARP, Warp, "thread_ids", 16 * index), U32)
        case "%ctaid" | "%clusterid":
            return b.get(block, Block, "ids", index).spread()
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
    space = AddressSpace.SHARED if b.take("shared::cluster") else SPACES[b.need(*SPACES)]
    window = b.read(1, "u64") - GENERIC >> WINDOW_BITS
    if space == AddressSpace.GLOBAL:
        b.write(window >= AddressSpace.GENERIC * WINDOWS_A_SPACE)
    else:
        b.write(window - space * WINDOWS_A_SPACE < WINDOWS_A_SPACE)
