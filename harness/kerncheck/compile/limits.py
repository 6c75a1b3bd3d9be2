"""What each architecture allows a launch, and why a launch exceeds it.

The figures are NVIDIA's, from cuda_occupancy.h and libcu++'s architecture traits.
"""

import math
from dataclasses import dataclass

from kerncheck.compile import clusters
from kerncheck.compile.kernel import Dim3, Geometry, Kernel
from kerncheck.compile.options import split_arch
from kerncheck.errors import UnsupportedError

_WARP = 32
DEFAULT_ARCH = "sm_90"  # the GPU that the CPU back end plays, wherever a case builds for it

_KIB = 1024
DEFAULT_SHARED = 48 * _KIB  # static and dynamic together, until a kernel opts in to more


@dataclass(frozen=True)
class Limits:
    """Sizes are bytes. `sm_count` is that of one common device of the architecture."""

    sm_count: int
    shared_per_block: int  # static and dynamic together, once the kernel has opted in
    shared_reserved: int  # what the driver adds to each block
    threads_per_sm: int
    blocks_per_sm: int
    shared_per_sm: int | None = None  # where it is more than one block may have
    threads_per_block: int = 1024
    block: Dim3 = (1024, 1024, 64)
    grid: Dim3 = (2**31 - 1, 65535, 65535)
    registers_per_block: int = 65536
    registers_per_sm: int = 65536
    registers_per_thread: int = 255
    register_step: int = 8  # a thread's registers are allocated in multiples of this
    partitions: int = 4  # each holds whole warps, and an equal part of the registers


_LIMITS = {
    50: Limits(5, 48 * _KIB, 0, 2048, 32, shared_per_sm=64 * _KIB),  # M10
    52: Limits(24, 48 * _KIB, 0, 2048, 32, shared_per_sm=96 * _KIB),  # M40
    53: Limits(2, 48 * _KIB, 0, 2048, 32, shared_per_sm=64 * _KIB, registers_per_block=32768),  # Jetson TX1
    60: Limits(56, 48 * _KIB, 0, 2048, 32, shared_per_sm=64 * _KIB),  # P100
    61: Limits(30, 48 * _KIB, 0, 2048, 32, shared_per_sm=96 * _KIB),  # P40
    62: Limits(2, 48 * _KIB, 0, 2048, 32, shared_per_sm=64 * _KIB, registers_per_block=32768),  # Jetson TX2
    70: Limits(80, 96 * _KIB, 0, 2048, 32),  # V100
    72: Limits(8, 96 * _KIB, 0, 2048, 32),  # Jetson AGX Xavier
    75: Limits(40, 64 * _KIB, 0, 1024, 16),  # T4
    80: Limits(108, 163 * _KIB, _KIB, 2048, 32),  # A100
    86: Limits(84, 99 * _KIB, _KIB, 1536, 16),  # A40
    87: Limits(16, 163 * _KIB, _KIB, 1536, 16),  # Jetson AGX Orin
    88: Limits(12, 99 * _KIB, _KIB, 1536, 16),  # the limits of sm_86; the count is a guess
    89: Limits(142, 99 * _KIB, _KIB, 1536, 24),  # L40S
    90: Limits(132, 227 * _KIB, _KIB, 2048, 32),  # H100 SXM
    100: Limits(148, 227 * _KIB, _KIB, 2048, 32),  # B200
    101: Limits(20, 227 * _KIB, _KIB, 1536, 24),  # CUDA 12's name for sm_110
    103: Limits(148, 227 * _KIB, _KIB, 2048, 32),  # B300
    107: Limits(148, 227 * _KIB, _KIB, 1024, 16),  # the count is a guess: that of sm_100
    110: Limits(20, 227 * _KIB, _KIB, 1536, 24),  # Jetson Thor
    120: Limits(170, 99 * _KIB, _KIB, 1536, 24),  # RTX 5090
    121: Limits(48, 99 * _KIB, _KIB, 1536, 24),  # GB10
}
_BY_NAME = {f"sm_{number}": limits for number, limits in _LIMITS.items()}


def limits_of(arch: str) -> Limits:
    limits = _BY_NAME.get(arch) or _LIMITS.get(split_arch(arch)[0])
    if limits is None:
        raise UnsupportedError(f"kerncheck does not know the limits of {arch}. It knows {', '.join(_BY_NAME)}")
    return limits


def register_limit(arch: str, threads: int) -> int:
    """The most registers that each thread of a block of `threads` can have."""
    limits = limits_of(arch)
    share = limits.registers_per_block // _round_up(max(threads, 1), limits.partitions * _WARP)
    return min(share - share % limits.register_step, limits.registers_per_thread)


def max_threads(kernel: Kernel) -> int:
    """The largest block that the kernel can be launched with, as the driver would report it."""
    limits = limits_of(kernel.arch)
    most = min(_threads_by_registers(kernel, limits, limits.registers_per_block), limits.threads_per_block)
    return min(most, kernel.resources.max_threads or most)


def violations(kernel: Kernel, geometry: Geometry, sm_count: int | None = None) -> tuple[str, ...]:
    """Every reason why the launch would fail on `kernel.arch`, with its cure.

    `sm_count` is the device's, where there is one. Only a cooperative launch depends on it.
    """
    limits, arch = limits_of(kernel.arch), kernel.arch
    found = grid_violations(geometry.grid, arch) + _extents("block", geometry.block, limits.block, arch)
    if min(geometry.block) > 0:
        found += _threads(kernel, geometry.block, limits)
    found += _shared(kernel, geometry.shared, limits) + clusters.violations(kernel, geometry)
    if geometry.cooperative and not found:
        found += _residency(kernel, geometry, sm_count or limits.sm_count)
    return tuple(found)


def grid_violations(grid: Dim3, arch: str) -> list[str]:
    return _extents("grid", grid, limits_of(arch).grid, arch)


def _extents(what: str, extents: Dim3, most: Dim3, arch: str) -> list[str]:
    found = []
    for axis, extent, limit in zip("xyz", extents, most, strict=True):
        if extent < 1:
            found.append(f"{what}.{axis} is {extent}, and must be at least 1; skip the launch when there is no work")
        elif extent > limit:
            cure = "loop over the rest in the kernel" if axis == "x" else f"put the long dimension in {what}.x"
            found.append(f"{what}.{axis} = {extent:,} > {limit:,} on {arch}; {cure}")
    return found


def _threads(kernel: Kernel, block: Dim3, limits: Limits) -> list[str]:
    threads, needs, arch = math.prod(block), kernel.resources, kernel.arch
    if threads > limits.threads_per_block:
        product = " × ".join(f"{extent:,}" for extent in block)
        excess = f"a block of {product} = {threads:,} threads > {limits.threads_per_block:,} on {arch}"
        # One long dimension is reported as such.
        return [f"{excess}; use a smaller block"] if max(block) <= limits.threads_per_block else []
    if needs.required_block and tuple(block) != needs.required_block:
        return [f"the block is {block}, but the kernel was compiled for {needs.required_block}; launch it with that"]
    if needs.max_threads and threads > needs.max_threads:
        bound = f"`__launch_bounds__({needs.max_threads})`"
        return [f"{threads:,} threads > the kernel's {bound}; raise the bound, or use a smaller block"]
    most = _threads_by_registers(kernel, limits, limits.registers_per_block)
    if threads <= most:
        return []
    demand = f"{needs.registers} registers × {threads:,} threads"
    if needs.registers * threads <= limits.registers_per_block:
        registers = _round_up(needs.registers, limits.register_step)
        demand += f", allocated as {registers} × {_round_up(threads, limits.partitions * _WARP):,},"
    cure = f"add `__launch_bounds__({threads})`, or use at most {most} threads"
    return [f"{demand} > {limits.registers_per_block:,} on {arch}; {cure}"]


def _shared(kernel: Kernel, dynamic: int, limits: Limits) -> list[str]:
    static, limit = kernel.resources.static_shared, limits.shared_per_block
    if dynamic < 0:
        return [f"the launch asks for {dynamic:,} bytes of shared memory; the size must not be negative"]
    if static + dynamic <= limit:
        return []
    demand = f"{static:,} static + {dynamic:,} dynamic bytes of shared memory"
    return [f"{demand} > {limit:,} on {kernel.arch}; use a smaller tile there"]


def resident_blocks(kernel: Kernel, threads: int, dynamic_shared: int) -> int:
    """How many blocks of the kernel fit on one multiprocessor at once."""
    limits, threads = limits_of(kernel.arch), _round_up(threads, _WARP)
    shared = _round_up(kernel.resources.static_shared + dynamic_shared + limits.shared_reserved, 128)
    return min(
        limits.blocks_per_sm,
        min(limits.threads_per_sm, _threads_by_registers(kernel, limits, limits.registers_per_sm)) // threads,
        (limits.shared_per_sm or limits.shared_per_block + limits.shared_reserved) // max(shared, 1),
    )


def _residency(kernel: Kernel, geometry: Geometry, sm_count: int) -> list[str]:
    blocks, resident = math.prod(geometry.grid), resident_blocks(kernel, math.prod(geometry.block), geometry.shared)
    if blocks <= resident * sm_count:
        return []
    room = f"{resident} a multiprocessor × {sm_count} multiprocessors on {kernel.arch}"
    return [f"a cooperative launch of {blocks:,} blocks > {room}; size the grid from `sm_count`"]


def _threads_by_registers(kernel: Kernel, limits: Limits, available: int) -> int:
    """The threads of this kernel that `available` registers can serve."""
    registers = _round_up(max(kernel.resources.registers, 1), limits.register_step)
    step = limits.partitions * _WARP
    return available // (registers * step) * step


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
