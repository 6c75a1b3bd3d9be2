"""Sets up the native state for one launch, and reads it back."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod
from operator import mod
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from kerncheck.emulator.native import jit
from kerncheck.emulator.native.memory import Array, sizeof, view
from kerncheck.emulator.native.translate import symbol
from kerncheck.emulator.program.assemble import COLUMNS
from kerncheck.emulator.program.names import Placed, aligned_zeros, rounded_up
from kerncheck.emulator.program.prepared import Program
from kerncheck.emulator.runtime import scheduler, support
from kerncheck.emulator.runtime.probes import PLACES
from kerncheck.emulator.runtime.state import (
    FACTOR_ROW,
    LAST_HOME,
    MAX_ACCESS,
    MAX_CLUSTER,
    WINDOW_ORIGIN,
    WINDOWS_A_SPACE,
    AddressSpace,
    Block,
    Cluster,
    GlobalBuffer,
    LaunchState,
    Origin,
    Shadow,
    Status,
    Step,
    Transfer,
    Warp,
    Window,
)
from kerncheck.emulator.runtime.warpgroups import A_ROWS
from kerncheck.errors import ArgumentError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, Region

T = TypeVar("T")
_EVERY_BYTE = 0x0101010101010101
_SHUFFLED_TOGETHER = 1 << 16
_THREADS_AN_SM, _BLOCKS_AN_SM = 2048, 32


@dataclass(frozen=True)
class EmulatorSettings:
    """How to run a launch."""

    shared_poison: int = 0xFF  # the byte that fills shared and local memory, and unset registers
    global_poisons: frozenset[int] = frozenset()  # the bytes that unwritten global memory holds
    schedule: int = 0  # 0 runs blocks, warps and lanes in order
    find_races: bool = True  # without it, no access is recorded
    races_within_warps: bool = True  # without it, a warp's lanes race only within one instruction
    races_within_blocks: bool = True  # without it, they are ordered, and one of a cell's readers stands for all
    reverses_threads: bool = False  # the schedule's order of warps and lanes, but not of blocks
    sm_count: int = 132
    probes: bool = False  # finds where infinities and NaNs begin
    seconds: float | None = None
    padding: int | None = None  # the byte that a stray read gets, or None to stop the launch at a stray access
    footprint: bool = False  # with `find_races`: also record the buffers that the kernel only reads


@cache
def _entry(function: Any) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(jit.address(symbol(function)))  # calls release the GIL


@lru_cache(maxsize=64)  # most launches of an execution ask for the same few
def _permutation(length: int, schedule: int) -> npt.NDArray[np.int64]:
    """The order of turns under a schedule, on any numpy version. Schedule 1 reverses, so even a pair is swapped."""
    order = np.arange(length, dtype=np.int64)
    if schedule in (0, 1):
        return order[::-1].copy() if schedule else order
    keys = order.view(np.uint64) + np.uint64(schedule * 0x9E3779B97F4A7C15 % 2**64)
    for _ in range(2):
        keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    shuffled = np.argsort(keys, kind="stable")
    return shuffled[::-1].copy() if (shuffled == order).all() else shuffled


def holds(region: Region, address: int) -> bool:
    offset = address - region.address
    return 0 <= offset < region.size and (not region.pitch or offset % region.pitch < region.run)


class NativeLaunch:
    """One launch. It owns all the memory that `machine` points to, until `close`."""

    def __init__(self, program: Program, launch: Launch, regions: Sequence[Region], settings: EmulatorSettings) -> None:
        self.program, self.steps, self.launch = program, program.steps, launch
        self._kept: list[npt.NDArray[Any]] = []
        self.machine = machine = self._new(LaunchState, sizeof(LaunchState))
        variables = [Region(each.name, each.memory.ctypes.data, each.memory.size) for each in self.steps.layout.globals]
        self.regions = [region for region in regions if region.address] + variables
        if launch.geometry.cooperative:
            machine.grid_workspace = self._new(Array[int], 64).at
            self.regions.append(Region("the grid's barrier", machine.grid_workspace, 64))
        self.table = program.table.copy()
        machine.steps = view(Array[Step], self.table.ctypes.data)
        machine.warp_size, machine.tag_count = self.steps.warp_size, self.steps.tag_count
        machine.registers = rounded_up(launch.kernel.resources.registers, 8)
        machine.transfer = self._new(Transfer, sizeof(Transfer))
        machine.factors = self._new(Array[int], (A_ROWS + 256) * FACTOR_ROW if self.steps.tag_count else 0).at
        machine.time = 1
        machine.poison = settings.shared_poison * _EVERY_BYTE
        machine.checking = settings.find_races
        machine.races_within_warps = settings.races_within_warps
        machine.races_within_blocks = settings.races_within_blocks
        machine.padding = -1 if settings.padding is None else settings.padding
        poisons = sorted(settings.global_poisons) if settings.find_races else []
        machine.poisons = self._array(np.array([byte * _EVERY_BYTE for byte in poisons], np.uint64))
        machine.poison_count = len(poisons)
        if settings.probes:
            machine.probed = self._new(Array[int], 2 * PLACES * 32 * 8)
            machine.origins = self._new(Array[Origin], 2 * len(self.table) * sizeof(Origin))
        self._schedule(settings)
        self._place_buffers(self._place_variables(), settings.footprint)

    def _new(self, kind: type[T], size: int) -> T:
        self._kept.append(aligned_zeros(size))
        return view(kind, self._kept[-1].ctypes.data)

    def _array(self, values: npt.NDArray[Any]) -> Array[int]:
        self._kept.append(values)
        return view(Array[int], values.ctypes.data)

    def _schedule(self, settings: EmulatorSettings) -> None:
        machine, geometry = self.machine, self.launch.geometry
        threads, blocks = prod(geometry.block), prod(geometry.grid)
        cluster = (*(geometry.cluster or self.steps.cluster), 1, 1, 1)[:3]
        is_whole = 0 < prod(cluster) <= MAX_CLUSTER and not any(map(mod, geometry.grid, cluster))
        fits = min(*geometry.block, *geometry.grid) > 0 and threads <= 1024 and 0 <= geometry.shared <= WINDOW_ORIGIN
        if not (is_whole and fits):
            raise KernelError(Kind.LAUNCH, f"{self.launch.kernel.name} cannot launch as {geometry}")
        for axis in range(3):
            machine.grid[axis], machine.shape[axis] = geometry.grid[axis], geometry.block[axis]
            machine.cluster_shape[axis], machine.cluster_grid[axis] = (
                cluster[axis],
                geometry.grid[axis] // cluster[axis],
            )
        machine.cluster_size, machine.has_clusters = prod(cluster), bool(geometry.cluster or self.steps.cluster)
        machine.cluster_count = clusters = blocks // machine.cluster_size
        machine.threads, machine.block_count, machine.sm_count = threads, blocks, settings.sm_count
        machine.warp_count = warps = rounded_up(threads, 32) // 32
        capacity = settings.sm_count * min(_THREADS_AN_SM // (32 * warps), _BLOCKS_AN_SM)
        if geometry.cooperative and blocks > capacity:
            cause = f"a cooperative grid of {blocks:,} blocks, where at most {capacity:,} can be resident"
            raise KernelError(Kind.LAUNCH, f"{self.launch.kernel.name} cannot launch: {cause}")
        machine.capacity = max(capacity // machine.cluster_size, 1)
        machine.slots = self._array(np.zeros(min(machine.capacity, clusters), np.int64))
        # GPUs start blocks in order, so one may wait for earlier ones. Then shuffle no more than can be resident.
        batch = min(
            clusters, -(-settings.sm_count // machine.cluster_size) if self.steps.may_wait else _SHUFFLED_TOGETHER
        )
        machine.order_length = batch if settings.schedule else 1
        machine.block_order = self._array(_permutation(machine.order_length, settings.schedule))
        for turn, warp in enumerate(_permutation(warps, settings.schedule).tolist()):
            machine.warp_order[warps - 1 - turn if settings.reverses_threads else turn] = warp
        for turn, rank in enumerate(_permutation(machine.cluster_size, settings.schedule).tolist()):
            machine.rank_order[turn] = rank
        machine.lane_order = (-settings.schedule * 11 % 31 + 1) if settings.schedule else 0
        machine.lane_order ^= 31 * settings.reverses_threads

    def _place_variables(self) -> dict[int, int]:
        """Lays out parameters, shared and local memory. Returns the parameter words that may be pointers, by offset."""
        machine, layout, arguments = self.machine, self.steps.layout, self.launch.arguments
        parameters = [placed for placed in layout.windows.values() if placed.space == AddressSpace.PARAM]
        if [placed.size for placed in parameters] != [len(argument) for argument in arguments]:
            raise ArgumentError(f"{self.launch.kernel.name}: the arguments' sizes are not the parameters'")
        words = np.zeros((layout.sizes[AddressSpace.PARAM] + 8 * MAX_ACCESS) // 8, np.int64)
        for placed, argument in zip(parameters, arguments, strict=True):
            words.view(np.uint8)[placed.offset : placed.offset + placed.size] = np.frombuffer(argument, np.uint8)
        machine.parameters = self._array(words).at
        machine.frame_size = rounded_up(layout.sizes[AddressSpace.LOCAL], 32)
        machine.dynamic_shared = self.launch.geometry.shared
        shared = [placed for placed in layout.windows.values() if placed.space == AddressSpace.SHARED]
        slack = sum(
            placed.start % 32 for placed in shared if placed.dynamic
        )  # so that cells are aligned as addresses are
        machine.shared_size = rounded_up(layout.sizes[AddressSpace.SHARED], 32) + slack + machine.dynamic_shared
        machine.packed_windows = len(shared) if layout.is_packed else 0
        machine.windows = self._new(Array[Window], AddressSpace.GENERIC * WINDOWS_A_SPACE * sizeof(Window))
        for index, placed in layout.windows.items():
            window = machine.windows[index]
            window.start, (window.size, window.offset) = placed.start, self.extent(placed)
        return {8 * index: word for index, word in enumerate(words.tolist()) if word > 0}

    def extent(self, placed: Placed) -> tuple[int, int]:
        """A variable's size and offset in this launch."""
        machine = self.machine
        if placed.dynamic:
            return machine.dynamic_shared, machine.shared_size - machine.dynamic_shared
        return placed.size, placed.offset + (machine.parameters if placed.space == AddressSpace.PARAM else 0)

    def _place_buffers(self, words: dict[int, int], shadows_all: bool) -> None:
        machine, regions = self.machine, self.regions
        self.homes = {offset: home for offset, word in words.items() if (home := self._home_of(word))}
        self.homeless = [word for offset, word in words.items() if offset not in self.homes and word >> 32]
        accesses, written = self.program.accesses(frozenset(self.homes)), 0
        for origins, steps in accesses.steps.items():
            home = 0 if origins else -1
            for offset in origins:
                home |= self.homes[offset]
            self.table[steps, COLUMNS["home"]] = home
            written |= home if origins in accesses.written else 0
        machine.buffer_count = len(regions)
        machine.buffers = self._new(Array[GlobalBuffer], len(regions) * sizeof(GlobalBuffer))
        self.written: list[Region] = []
        for group in self._overlapping():
            shadow = view(Shadow, 0)
            if is_written := any(written >> min(index, LAST_HOME) & 1 for index in group):
                self.written += [regions[index] for index in group]
            if machine.checking and (shadows_all or is_written):
                shadow = self._new(Shadow, sizeof(Shadow))
                shadow.start, shadow.shift = regions[group[0]].address & -MAX_ACCESS, scheduler.COARSEST_CELL
                shadow.size = max(regions[index].address + regions[index].size for index in group) - shadow.start
            for index in group:
                buffer, region = machine.buffers[index], regions[index]
                buffer.start, buffer.size, buffer.shadow = region.address, region.size, shadow
                machine.shadowed |= bool(shadow.at) << min(index, LAST_HOME)
                if region.run < region.pitch:
                    buffer.run, buffer.pitch = region.run, region.pitch

    def _home_of(self, pointer: int) -> int:
        """The regions that a pointer points into, or else borders on, as a mask with a bit for each."""
        found = [index for index, each in enumerate(self.regions) if holds(each, pointer) or each.address == pointer]
        found = found or [index for index, each in enumerate(self.regions) if 0 <= pointer - each.address <= each.size]
        return sum({1 << min(index, LAST_HOME) for index in found})

    def _overlapping(self) -> Iterator[list[int]]:
        """Groups the regions that share bytes, by index, since each group needs one shadow."""
        group: list[int] = []
        end = 0
        for index, region in sorted(enumerate(self.regions), key=lambda item: item[1].address):
            if group and region.address >= end:
                yield group
                group = []
            group.append(index)
            end = max(end, region.address + region.size)
        if group:
            yield group

    def home_regions(self, step: int) -> list[Region]:
        home = int(self.table[step, COLUMNS["home"]])
        return [region for index, region in enumerate(self.regions) if home >> min(index, LAST_HOME) & 1]

    def advance(self, fuel: int) -> Status:
        """Runs until the launch ends, needs Python, or has carried out about `fuel` steps."""
        self.machine.fuel = fuel
        return Status(_entry(scheduler.run)(self.machine.at))

    def ways(self) -> int:
        """A byte of `Way` bits for each basic block, the first one lowest."""
        return int.from_bytes(self.table[self.steps.ends, COLUMNS["ways"]].astype(np.uint8).tobytes(), "little")

    def resident_blocks(self) -> list[Block]:
        return [block for slot in range(self.machine.resident) for block in self.blocks_in(slot)]

    def blocks_in(self, slot: int) -> list[Block]:
        """The blocks of a resident cluster."""
        cluster = view(Cluster, self.machine.slots[slot])
        return [view(Block, cluster.blocks[rank]) for rank in range(self.machine.cluster_size)]

    def read(self, warp: Warp, lane: int, address: int, most: int) -> bytes:
        """What a thread sees at a generic address: `most` bytes, or as many as lie in that buffer or variable."""
        if found := self.steps.layout.window_at(address):
            placed, offset = found
            size, start = self.extent(placed)
            frame = warp.frames + lane * self.machine.frame_size
            bases = {AddressSpace.SHARED: warp.block.shared, AddressSpace.LOCAL: frame}
            address, left = bases.get(placed.space, 0) + start + offset, size - offset if offset >= 0 else 0
        else:
            left = max((each.address + each.size - address for each in self.regions if holds(each, address)), default=0)
        return ctypes.string_at(address, min(most, left)) if left > 0 else b""

    def close(self) -> None:
        _entry(support.release_memory)(self.machine.at)
