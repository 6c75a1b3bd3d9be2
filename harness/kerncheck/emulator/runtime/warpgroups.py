"""What `wgmma` reads from shared memory, the groups that its four warps commit together, and `setmaxnreg`."""

from kerncheck.emulator.native.memory import U16, Array, copy, view
from kerncheck.emulator.runtime.access import access
from kerncheck.emulator.runtime.bulk import swizzled
from kerncheck.emulator.runtime.operations import await_groups, close_group, current
from kerncheck.emulator.runtime.order import tick, with_reads
from kerncheck.emulator.runtime.state import FACTOR_ROW, GENERIC, PIECE, Step, Warp, Warpgroup
from kerncheck.emulator.runtime.support import stall, warp_of

A_ROWS = 16  # that each warp multiplies
_REGISTERS_A_LANE = 65536 // 32  # in a multiprocessor


def _warpgroup(warp: Warp) -> Warpgroup:
    return warp.block.warpgroups[warp.index >> 2]


def _piece_address(descriptor: int, first_row: int, piece: int, transposed: int) -> int:
    """Where a piece of a factor lies. It is half of a row or, if `transposed`, eight rows at one k."""
    leading = (descriptor >> 16 & 0x3FFF) << 4
    stride = (descriptor >> 32 & 0x3FFF) << 4
    mode = 4 - (descriptor >> 62) & 3
    span = PIECE << mode
    if not transposed:
        row = first_row + piece // 2
        offset = row % 8 * span + row // 8 * stride + piece % 2 * (PIECE if mode else leading)
    else:
        eight = first_row // 8 + piece // 16
        offset = (eight & (1 << mode) - 1) * PIECE + (eight >> mode) * (leading if mode else stride)
        offset += piece % 8 * span + piece // 8 % 2 * (stride if mode else leading)
    return GENERIC + swizzled(((descriptor & 0x3FFF) << 4) + offset & 0x3FFFF, mode, descriptor >> 49 & 7)


def gather(warp: Warp, step: Step, descriptor: int, columns: int, transposed: int) -> int:
    """Reads into `machine.factors` the columns of B or, if there are none, this warp's rows of A."""
    machine = warp.machine
    first_row = 0 if columns else (warp.index & 3) * A_ROWS
    pieces = 2 * (columns if columns else A_ROWS)
    to = machine.factors + (A_ROWS * FACTOR_ROW if columns else 0)
    machine.operation = current(machine, _warpgroup(warp).products[0])
    first = 0
    while first < pieces and not machine.status:
        count = min(pieces - first, 32)
        for lane in range(count):
            warp.addresses[lane] = _piece_address(descriptor, first_row, first + lane, transposed)
        access(warp, step, (1 << count) - 1, PIECE)
        if transposed:
            elements = view(Array[U16], to + first * PIECE)
            for at in range(8 * count):
                elements[at & ~127 | at % 8 * 16 | at // 8 % 16] = view(Array[U16], warp.data.at)[at]
        else:
            copy(to + first * PIECE, warp.data.at, count * PIECE)
        first += count
    machine.operation = 0
    return machine.status


def fence_products(warp: Warp) -> None:
    warp.wgmma_fences += 1
    warp.is_fenced = 1


def commit_products(warp: Warp) -> None:
    """A group cannot end before all four warps have issued it, so its end also orders what they had read by then."""
    machine = warp.machine
    warpgroup = _warpgroup(warp)
    products = warpgroup.products[0]
    if machine.checking:
        products.implied = with_reads(warp, products.implied, tick(machine))
    warp.commits += 1
    warp.block.cluster.idle = 0
    warpgroup.arrived |= 1 << (warp.index & 3)
    if warpgroup.arrived == 15:
        close_group(machine, products)
        warpgroup.arrived = 0
        warpgroup.commits += 1


def have_committed(warp: Warp, step: Step) -> bool:
    """Says whether the other three warps have committed the group too."""
    if _warpgroup(warp).commits < warp.commits:
        stall(warp, step, 0)
    return _warpgroup(warp).commits >= warp.commits


def await_products(warp: Warp, pending: int) -> None:
    await_groups(warp, _warpgroup(warp).products[0], pending)
    warp.waited = max(warp.waited, warp.commits - pending)
    warp.is_fenced = 0


def take_registers(warp: Warp, step: Step, wanted: int) -> bool:
    """Says whether the block has that many registers to spare for each of the warp's threads."""
    machine = warp.machine
    taken = wanted
    for index in range(machine.warp_count):
        other = warp_of(warp.block, index)
        if index != warp.index and (other.live or other.registers != machine.registers):
            taken += other.registers
    most = min(_REGISTERS_A_LANE // machine.warp_count & ~7, 256) * machine.warp_count
    if wanted > warp.registers and taken > most:
        stall(warp, step, 0)
        return False
    warp.registers = wanted
    warp.block.cluster.idle = 0
    return True
