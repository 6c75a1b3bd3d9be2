"""Runs a CUDA kernel's PTX on the CPU, and checks every access. `docs/cpu-backend.md` says how."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

from kerncheck.compile.kernel import Kernel, Source
from kerncheck.emulator.lines import Lines
from kerncheck.emulator.machine import Run, Settings
from kerncheck.emulator.messages import Messages
from kerncheck.emulator.native import jit
from kerncheck.emulator.printing import Printer
from kerncheck.emulator.program.assemble import Program, assemble
from kerncheck.emulator.program.ops import Unrunnable
from kerncheck.emulator.program.variables import Storage
from kerncheck.emulator.ptx.parser import parse
from kerncheck.emulator.ptx.syntax import Variable
from kerncheck.emulator.runtime.state import Control, Status
from kerncheck.emulator.watchdog import SLICE, Watchdog
from kerncheck.errors import UnsupportedError
from kerncheck.launch import Launch, Observation, Region

__all__ = ["Outcome", "Settings", "emulate", "prepare"]

_parse = lru_cache(maxsize=8)(parse)
_programs: WeakKeyDictionary[Kernel, Program] = WeakKeyDictionary()
_storages: dict[Source, dict[Variable, Storage]] = {}


@dataclass(frozen=True)
class Outcome:
    """`unwritten_reads` are hints: such a read is a defect only if a result depends on it. Both need `find_races`."""

    observations: tuple[Observation, ...]
    unwritten_reads: tuple[str, ...]


def prepare(kernel: Kernel) -> None:
    """Generates the kernel's code, once. Raises `UnsupportedError`, with the instruction and its line."""
    if kernel in _programs:
        return
    if kernel.ptx is None:
        raise UnsupportedError(f"the CPU back end needs PTX, and {kernel.source.path.name} holds only machine code")
    module = _parse(kernel.ptx)
    function = module.functions.get(kernel.symbol)
    if not function or not function.is_kernel or not function.body:
        raise UnsupportedError(f"the PTX of {kernel.source.path.name} does not define {kernel.name}")
    try:
        _programs[kernel] = assemble(module, function, _storages.setdefault(kernel.source, {}))
    except Unrunnable as error:
        line = Lines(kernel, module.files).of(error.source)
        raise UnsupportedError(f"{line}: the CPU back end cannot run {error.what}") from None


def emulate(launch: Launch, regions: Sequence[Region], settings: Settings) -> Outcome:
    """Runs a launch whose pointers are host addresses. `regions` is all the global memory that it may touch.

    Raises `KernelError` if the kernel cannot go on. A data race is returned instead, and the kernel runs to its end.
    So is a stray access, if `settings` gives a padding.
    """
    prepare(launch.kernel)
    program = _programs[launch.kernel]
    run = Run(program, launch, regions, settings)
    messages = Messages(run, _lines(launch.kernel))
    try:
        _run_to_end(run, messages, settings.seconds)
        return Outcome(messages.strays() + messages.races(), messages.hints())
    except BaseException:
        for storage in program.layout.globals:  # on a GPU the module would be loaded again
            storage.reset()
        raise
    finally:
        run.close()


@lru_cache(maxsize=64)
def _lines(kernel: Kernel) -> Lines:
    return Lines(kernel, _programs[kernel].files)


def _run_to_end(run: Run, messages: Messages, seconds: float | None) -> None:
    watchdog, printer, fuel = Watchdog(run, messages, seconds), Printer(run), SLICE
    while True:
        with jit.default_float_environment():
            status = run.advance(fuel)
        if status == Status.DONE:
            return
        if status == Status.PAUSED:
            watchdog.look()
            fuel = SLICE
        elif status == Status.HOST and run.machine.step.control == Control.PRINT:
            printer.print(run.machine.warp)
            fuel = run.machine.fuel
        else:
            raise messages.failure(status)
