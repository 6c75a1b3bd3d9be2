"""Prepares a kernel and runs one launch of it, slice by slice, with a watchdog for hangs between the slices."""

import ctypes
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from kerncheck.compile.kernel import Kernel, Source
from kerncheck.emulator.footprints import footprint_of
from kerncheck.emulator.machine import EmulatorSettings, NativeLaunch
from kerncheck.emulator.messages import Messages
from kerncheck.emulator.native import jit
from kerncheck.emulator.native.memory import sizeof, view
from kerncheck.emulator.nonfinite import first_nonfinite
from kerncheck.emulator.printing import Printer
from kerncheck.emulator.program.names import Storage, VariableLayout
from kerncheck.emulator.program.prepared import Program, parse
from kerncheck.emulator.ptx.syntax import FloatLiteral, PtxVariable
from kerncheck.emulator.runtime.scheduler import PATIENCE
from kerncheck.emulator.runtime.state import TENSOR_ELEMENTS, Control, Path, Status, TensorMap, Warp
from kerncheck.errors import TooLargeError, UnsupportedError
from kerncheck.launch import SWIZZLES, Footprint, Launch, Observation, Reach, Region, TiledTensor

SLICE = 1 << 22  # steps between two checks by the watchdog
BUDGET = 1 << 30  # steps that may pass with no block finishing
_BUDGET_A_BYTE = 256  # steps that each byte of the buffers adds to that
_SAMPLED = 30  # once a launch has had this part of its time, its pace so far is taken to hold
_PROOF_ATTEMPTS = 64  # slices after which the watchdog stops looking for a repeated state

__all__ = ["EmulatorSettings", "Outcome", "emulate", "prepare", "reach_of", "reset_variables", "tensor_map", "variable"]

_programs: WeakKeyDictionary[Kernel, dict[bool, Program]] = WeakKeyDictionary()  # without and with probes
_storages: dict[Source, dict[PtxVariable, Storage]] = {}


@dataclass(frozen=True)
class Outcome:
    """What a launch found, under `find_races`. An unwritten read is a defect only if a result depends on it."""

    observations: tuple[Observation, ...]
    unwritten_reads: tuple[str, ...]
    origins: tuple[str, ...] = ()  # of infinities and NaNs, under `probes`
    footprint: Footprint | None = None  # if the settings ask for it
    ways: int = field(default=0, compare=False)  # how the branches went, as in `Reach`


def prepare(kernel: Kernel, probes: bool = False) -> Program:
    """Generates the kernel's code, once. Raises `UnsupportedError`, with the instruction and its line."""
    programs = _programs.setdefault(kernel, {})
    if probes not in programs:
        programs[probes] = Program(kernel, _storages.setdefault(kernel.source, {}), probes)
    return programs[probes]


def emulate(
    launch: Launch,
    regions: Sequence[Region],
    settings: EmulatorSettings,
    on_start: Callable[[Sequence[Region]], None] | None = None,
) -> Outcome:
    """Runs a launch whose pointers are host addresses. `regions` is all the global memory that it may touch.

    Raises `KernelError` if the kernel cannot go on. A data race is returned instead, and the kernel runs to its end.
    So is a stray access, if `settings` gives a padding. `on_start` is told which memory the kernel may write.
    """
    run = NativeLaunch(prepare(launch.kernel, settings.probes), launch, regions, settings)
    messages = Messages(run)
    try:
        if on_start is not None:
            on_start(run.written)
        _run_to_end(run, messages, settings.seconds)
        origins = first_nonfinite(messages) if settings.probes else ()
        touched = footprint_of(run) if settings.footprint else None
        return Outcome(messages.strays() + messages.races(), messages.hints(), origins, touched, run.ways())
    except BaseException:
        for storage in run.steps.layout.globals:  # after an error, a GPU would load the module again
            storage.reset()
        raise
    finally:
        run.close()


def reach_of(kernel: Kernel, ways: int) -> Reach:
    """What launches have reached whose `Outcome.ways`, joined by `|`, are these."""
    return prepare(kernel).block_map.reach(ways)


def variable(source: Source, ptx: str, symbol: str) -> Storage | None:
    """The memory that the source's kernels see for a `__device__` or `__constant__` variable.

    None if the PTX lacks it, or if its initializer holds addresses, which differ from kernel to kernel.
    """
    declared = parse(ptx).variables.get(symbol)
    if not declared or declared.external or not all(isinstance(each, int | FloatLiteral) for each in declared.values):
        return None
    storages = _storages.setdefault(source, {})
    VariableLayout(storages).store(declared, lambda _: 0)
    return storages[declared]


def reset_variables(source: Source) -> None:
    for storage in _storages.get(source, {}).values():
        storage.reset()


def tensor_map(tensor: TiledTensor) -> bytes:
    """The emulator's 128 bytes for a tensor map that the driver would accept."""
    memory = ctypes.create_string_buffer(sizeof(TensorMap))
    encoded = view(TensorMap, ctypes.addressof(memory))
    encoded.global_address = tensor.address
    for member, values in (
        (encoded.global_stride, tensor.strides),
        (encoded.global_dim, tensor.sizes),
        (encoded.box_dim, tensor.box),
        (encoded.element_stride, tensor.steps),
        (encoded.rank, [len(tensor.sizes) - 1]),
        (encoded.elemtype, [TENSOR_ELEMENTS.index(tensor.element)]),
        (encoded.swizzle_mode, [SWIZZLES.index(tensor.swizzle)]),
        (encoded.fill_mode, [tensor.fills_nan]),
    ):
        for index, value in enumerate(values):
            member[index] = value
    return memory.raw


def _run_to_end(run: NativeLaunch, messages: Messages, seconds: float | None) -> None:
    watchdog, printer, fuel = _Watchdog(run, messages, seconds), Printer(run), SLICE
    while True:
        with jit.default_float_environment():
            status = run.advance(fuel)
        if status == Status.DONE:
            return
        if status == Status.PAUSED:
            watchdog.check()
            fuel = SLICE
        elif status == Status.HOST and run.machine.step.control == Control.PRINT:
            printer.print(run.machine.warp)
            fuel = run.machine.fuel
        else:
            raise messages.failure(status)


class _Watchdog:
    def __init__(self, run: NativeLaunch, messages: Messages, seconds: float | None) -> None:
        self.run, self.messages, self.seconds = run, messages, seconds
        self.start = time.thread_time()  # so that a busy machine makes no difference
        self.budget = BUDGET + _BUDGET_A_BYTE * sum(region.size for region in run.regions)
        self.finished = -1
        self.slices = 0
        self.states: dict[bytes, int] = {}

    def check(self) -> None:
        """Raises if the launch has run out of time or is stuck. Call it after each slice."""
        machine = self.run.machine
        if self.seconds is not None:
            self._check_time(self.seconds, time.thread_time() - self.start)
        if machine.finished != self.finished:
            self.finished, self.slices = machine.finished, 0
            self.states.clear()
            return
        self.slices += 1
        if self.slices < _PROOF_ATTEMPTS and self._repeats():
            raise self._stuck("a loop has come back to the same state")
        if self.slices * SLICE > self.budget * min(machine.resident, 4):
            raise self._stuck(f"no block has finished in {self.slices * SLICE:,} warp instructions")

    def _check_time(self, limit: float, spent: float) -> None:
        """A launch whose blocks do finish is only too large, and its first few tell that."""
        machine = self.run.machine
        if not machine.finished:
            if spent > limit:
                raise self.messages.hang(f"it passed the time limit of {limit:g} s")
            return
        needed = spent * machine.cluster_count / machine.finished
        if spent > limit or (spent > limit / _SAMPLED and needed > 2 * limit):
            size = f"its {machine.block_count:,} blocks would take about {needed:,.0f} s"
            raise TooLargeError(f"it is too large to emulate: {size}, and the time limit is {limit:g} s")

    def _stuck(self, why: str) -> Exception:
        machine = self.run.machine
        if machine.resident > 1 and machine.started < machine.cluster_count:
            resident = machine.resident * machine.cluster_size
            line = self.messages.line(machine.events[0].step)
            cause = f"blocks that wait for each other, in a grid of more than the {resident:,} that fit at once"
            return UnsupportedError(f"{line}: the CPU back end cannot run {cause}")
        return self.messages.hang(why)

    def _repeats(self) -> bool:
        steps, passes = self.run.steps, self.run.machine.passes
        state = self._registers()
        if state in self.states and steps.steering_end is None:  # memory is slow to hash, so registers repeat first
            state += self._contents()
        seen, since = state in self.states, passes - self.states.setdefault(state, passes)
        # A loop that waits is stuck only once every other thread, and every block that can start, has had its turn.
        return seen and (not steps.may_wait or since > PATIENCE)

    def _warps(self) -> list[Warp]:
        count = self.run.machine.warp_count
        return [view(Warp, block.warps[index]) for block in self.run.resident_blocks() for index in range(count)]

    def _registers(self) -> bytes:
        digest, end = hashlib.sha256(), self.run.steps.steering_end or self.run.steps.warp_size
        for warp in self._warps():
            digest.update(_memory(warp.paths.at, warp.path_count * sizeof(Path)))
            digest.update(_memory(warp.at + sizeof(Warp), end - sizeof(Warp)))
            digest.update(warp.clock.to_bytes(8, "little"))
        return digest.digest()

    def _contents(self) -> bytes:
        machine, digest = self.run.machine, hashlib.sha256()
        spans = [(region.address, region.size) for region in self.run.written]
        spans += [(block.shared, machine.shared_size) for block in self.run.resident_blocks()]
        for span in spans + [(warp.frames, 32 * machine.frame_size) for warp in self._warps()]:
            digest.update(_memory(*span))
        return digest.digest()


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))
