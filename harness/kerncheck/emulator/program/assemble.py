"""Runs the passes over one kernel, and writes its table of steps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from kerncheck.emulator.native.memory import fields, sizeof
from kerncheck.emulator.program.flatten import flatten
from kerncheck.emulator.program.flow import (
    Flow,
    arrange,
    exchanged_reads,
    is_used,
    loads_as_good_as_atomic,
    steering_registers,
    waiting_branches,
)
from kerncheck.emulator.program.fusion import fuse
from kerncheck.emulator.program.names import Linker, Storage, VariableLayout, literal_bits
from kerncheck.emulator.program.ops import Op, Register, Unrunnable, Uses
from kerncheck.emulator.program.origins import Origins, trace
from kerncheck.emulator.program.probing import probe
from kerncheck.emulator.program.registers import Allocation, allocate
from kerncheck.emulator.program.watching import watch
from kerncheck.emulator.ptx.syntax import FloatLiteral, PtxFunction, PtxModule, PtxScope, PtxVariable
from kerncheck.emulator.runtime.state import ALL_LANES, GENERIC, MAX_STEPS, Access, AddressSpace, Step, Strength, Warp

COLUMNS = {name: each.offset // 8 for name, each in fields(Step).items()}
_TRAITS = (
    "control",
    "access",
    "space",
    "size",
    "element",
    "strength",
    "releases",
    "acquires",
    "phased",
    "remote",
    "route",
)
# Instructions whose effect depends on where a GPU puts shared memory.
_SEES_ADDRESSES = re.compile(r"^(wgmma\.mma_async|mapa|getctarank)\.|\.bulk\.tensor\.|\.multicast::")


@dataclass(frozen=True)
class GlobalAccesses:
    """The steps that may touch global memory, by where their pointers come from. An empty set means anywhere."""

    steps: dict[Origins, list[int]]
    written: set[Origins]


class Routine(NamedTuple):
    """The native code that some steps run."""

    name: str
    helper: str
    module: str  # LLVM text


@dataclass(frozen=True, eq=False)
class Steps:
    """What every launch of a kernel needs."""

    files: dict[int, str]
    ends: npt.NDArray[np.int64]  # the last op of each basic block
    table: npt.NDArray[np.int64]  # a row of `Step` for each op. Its `handler` is an index into `routines`
    routines: list[Routine]
    warp_size: int
    steering_end: int | None  # the end, in a warp, of the registers that decide branches; None if memory does too
    layout: VariableLayout
    may_wait: bool
    tag_count: int
    cluster: tuple[int, ...]  # from `__cluster_dims__`, or empty


def global_accesses(uses: Uses, pointers: Origins) -> GlobalAccesses:
    traced, found = trace(uses, pointers), GlobalAccesses({}, set())
    for index, op in enumerate(uses.ops):
        if _may_touch_global_memory(op):
            origins = traced.get(op, frozenset())
            found.steps.setdefault(origins, []).append(index)
            if op.traits.access != Access.READ:
                found.written.add(origins)
    return found


def _may_touch_global_memory(op: Op) -> bool:
    if not op.traits.access or op.traits.space not in (AddressSpace.GLOBAL, AddressSpace.GENERIC):
        return False
    base = None if op.traits.base is None else op.leaves[op.traits.base]
    return not (isinstance(base, int) and base >= GENERIC)


def assemble(
    module: PtxModule, function: PtxFunction, storages: dict[PtxVariable, Storage], arch: str, probes: bool
) -> tuple[Steps, Uses]:
    """A kernel's steps and their ops. Raises `Unrunnable` for the first thing that the emulator does not know."""
    linker = Linker(module, VariableLayout(storages))
    flow = arrange(flatten(function, linker, arch))
    if any(_SEES_ADDRESSES.search(op.source.opcode) for block in flow.blocks for op in block.ops):
        used, linker = linker.layout.shared, Linker(module, VariableLayout(storages))
        alignment = max(
            (each.align for each in module.variables.values() if each.external and each.space == "shared"), default=1
        )
        linker.layout.pack(_as_declared(used, module), alignment)
        flow = arrange(flatten(function, linker, arch))
    fuse(flow.blocks, linker.register)
    tag_count = watch(flow.blocks)
    if probes:
        probe(flow.blocks)
    steering = steering_registers(flow, Uses(flow.blocks))
    allocation = allocate(flow.blocks, steering or set())
    uses = Uses(flow.blocks)
    if len(uses.ops) > MAX_STEPS:
        raise Unrunnable(f"a kernel of more than {MAX_STEPS:,} instructions")
    handlers = {op.handler.name: op.handler for op in uses.ops}
    numbers = {name: number for number, name in enumerate(handlers)}
    table = np.array([_row(op, allocation) for op in uses.ops], np.uint64).view(np.int64)
    table[:, COLUMNS["handler"]] = [numbers[op.handler.name] for op in uses.ops]
    _connect(table, flow, uses)
    steering_end = None if steering is None else allocation.apart_end
    may_wait = bool(table[:, COLUMNS["polls"]].any())
    cluster = function.directives.get("reqnctapercluster", ())
    steps = Steps(
        module.files,
        np.flatnonzero(table[:, COLUMNS["cost"]]),
        table,
        [Routine(each.name, each.helper, each.module) for each in handlers.values()],
        allocation.warp_size,
        steering_end,
        linker.layout,
        may_wait,
        tag_count,
        cluster,
    )
    return steps, uses


def _as_declared(variables: list[PtxVariable], module: PtxModule) -> list[PtxVariable]:
    """Sorts shared variables as ptxas places them: those of functions first, and then the module's."""

    def declared(scope: PtxScope | None) -> Iterator[object]:
        for statement in scope.statements if scope else ():
            yield from declared(statement) if isinstance(statement, PtxScope) else (statement,)

    inner = [
        each
        for function in module.functions.values()
        for each in declared(function.body)
        if isinstance(each, PtxVariable)
    ]
    order = {variable: index for index, variable in enumerate([*inner, *module.variables.values()])}
    return sorted(variables, key=lambda variable: order.get(variable, 0))


def _row(op: Op, allocation: Allocation) -> list[int]:
    traits, row = op.traits, [0] * (sizeof(Step) // 8)
    for index, leaf in enumerate(op.leaves):
        if isinstance(leaf, Register):
            row[COLUMNS["operands"] + index] = allocation.offsets.get(leaf.number, 0)
        elif isinstance(leaf, int | FloatLiteral) and index in traits.literals:
            row[COLUMNS["operands"] + index] = literal_bits(leaf, traits.literals[index]) % 2**64
    row[COLUMNS["guard"]] = allocation.offsets[op.guard.number] if op.guard else fields(Warp)["always"].offset
    row[COLUMNS["flip"]] = ALL_LANES if op.guard and op.guard.negated else 0
    row[COLUMNS["target"]] = traits.meeting
    if traits.access or traits.control:
        for name in _TRAITS:
            row[COLUMNS[name]] = getattr(traits, name)
    return row


def _connect(table: npt.NDArray[np.int64], flow: Flow, uses: Uses) -> None:
    """Fills the columns that depend on other steps."""
    index = {op: position for position, op in enumerate(uses.ops)}
    table[:, COLUMNS["index"]] = range(len(table))
    for block in flow.blocks:
        row = table[index[block.ops[-1]]]
        row[COLUMNS["cost"]] = len(block.ops)
        if block.successors:
            row[COLUMNS["target"]] = index[block.successors[0].ops[0]]
            row[COLUMNS["otherwise"]] = index[block.successors[-1].ops[0]]
    for op in waiting_branches(flow, uses):
        table[index[op], COLUMNS["polls"]] = 1
    for op, step in exchanged_reads(uses).items():
        table[index[op], COLUMNS["exchanged"]] = step
    for op in loads_as_good_as_atomic(flow, uses):
        is_atomic = op.traits.strength > Strength.VOLATILE
        table[index[op], COLUMNS["strength"]] = op.traits.strength if is_atomic else Strength.ATOMIC
    for op, row in zip(uses.ops, table, strict=True):
        if op.traits.access:
            if op.traits.whole_warp and op.traits.access == Access.READ:  # it hands what it reads to other lanes itself
                row[COLUMNS["exchanged"]] = index[op]
            row[COLUMNS["joint"]] = op.name == "stmatrix"
            used = is_used(op, uses)
            row[COLUMNS["observes"]] = used and row[COLUMNS["strength"]] > 0
            row[COLUMNS["hinted"]] = op.traits.access == Access.READ and bool(op.writes) and not used
