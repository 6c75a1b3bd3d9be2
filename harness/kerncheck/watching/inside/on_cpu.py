"""Watches a process that has no GPU: it is told that it has one, and its kernels run in the emulator."""

import ctypes
import resource
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch._ops import OpOverload

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions, Poison
from kerncheck.backends.cpu.backend import CpuBackend, Emulate
from kerncheck.errors import NoGpuError, TooLargeError, UnsupportedError, is_out_of_memory
from kerncheck.execution.compilers import skip_timing_configs
from kerncheck.execution.needs import refuse_if_it_needs_a_gpu
from kerncheck.execution.op_schemas import schema_of
from kerncheck.execution.signs import signs
from kerncheck.host.played.gpu import PlayedGpu, playing
from kerncheck.host.played.transfers import EARLY_READ
from kerncheck.kinds import Kind
from kerncheck.launch import Footprint, KernelError, Launch, Observation, Region, Spans
from kerncheck.structure import leaves
from kerncheck.watching.inside.garbage import LARGEST, is_plain, unseen
from kerncheck.watching.inside.poison import POISON
from kerncheck.watching.inside.relaunching import Buffer, Relaunch
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.inside.watch import HAS_FINDING, OF_GARBAGE, TOO_LARGE, Checked, Watch
from kerncheck.watching.protocol import Found, Noted, Plan

if TYPE_CHECKING:
    from kerncheck.emulator.emulator import EmulatorSettings, Outcome

_CONDITIONS = Conditions(POISON, thorough=True, survive_strays=True)
_OF_EVERY_LAUNCH = {Kind.OUT_OF_BOUNDS, Kind.MISALIGNED, Kind.RACE, Kind.LAUNCH, Kind.CRASH, Kind.HANG}
_CELL = 32  # the most bytes by which a footprint is rounded down


def start(plan: Plan) -> None:
    watch = CpuWatch(plan)
    backend = watch.backend = _Backend(watch)
    if plan.arch is not None:
        backend.play(plan.arch)
    # An allocation that fails costs one test, where the system's killer would end them all.
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > plan.max_memory:
        resource.setrlimit(resource.RLIMIT_DATA, (plan.max_memory, hard))
    skip_timing_configs()
    backend.instrument(watch.give_up)
    signs.is_claimed = True
    watch.follow(watch.lasting.enter_context(playing(backend)))
    watch.lasting.enter_context(backend.watch(_CONDITIONS))
    torch.cuda.mem_get_info = partial(_free_and_total, plan.max_memory // 2)  # an op needs its result's memory twice
    torch.compile = _without_inductor(torch.compile)
    watch.begin()


def _free_and_total(total: int, device: object = None) -> tuple[int, int]:
    """For a program that sizes its work by these."""
    return max(total - torch.cuda.memory_allocated(), 0), total


def _without_inductor(compile: Callable[..., Any]) -> Callable[..., Any]:
    """It needs a real GPU, and its kernels are not the program's own."""

    @wraps(compile)
    def compile_or_not(*args: object, **kwargs: object) -> Any:
        if kwargs.get("backend") in (None, "inductor"):
            reporter.send(Noted(None, "With no GPU, what it gives to `torch.compile` runs uncompiled."))
            kwargs["disable"] = True
        return compile(*args, **kwargs)

    return compile_or_not


class CpuWatch(Watch):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._spent = 0.0  # seconds of this test's work that a GPU would have done

    def follow(self, gpu: PlayedGpu) -> None:
        """An extension's launch may be refused before it reaches the back end, but not before it names its kernel."""
        find = gpu.kernel

        def find_and_turn_to(address: int) -> Any:
            found = find(address)
            self.turn_to(found[1])
            return found

        self._gpu, vars(gpu)["kernel"] = gpu, find_and_turn_to
        gpu.transfers.hides, to_list = False, torch.Tensor.tolist

        @wraps(to_list)
        def look_and_list(tensor: torch.Tensor) -> Any:
            if not torch.compiler.is_compiling() and gpu.transfers:
                self._read_on_host([tensor], "tolist")
            return to_list(tensor)

        torch.Tensor.tolist = look_and_list  # type: ignore[method-assign,assignment]

    def _read_on_host(self, values: list[object], use: str) -> None:
        read = [each for each in values if is_plain(each)]
        if all(each.is_cpu for each in read) and self._gpu.transfers.reads_early(read):
            self.say(Observation(Kind.RACE, f"`{use}` comes too early: {EARLY_READ}"), None)

    def end_test(self) -> None:
        with suppress(KernelError), self._gpu.inside():  # which finds a failed launch that an extension ignores
            pass
        super().end_test()

    def begin_test(self, name: str) -> None:
        super().begin_test(name)
        self._spent = 0.0

    def call(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if self._gpu.transfers and _computes_on_host(op, kwargs):
            self._read_on_host(list(leaves(args)), op._opname)
        if reporter.test is None or not (args and isinstance(args[0], torch.Tensor) and args[0].is_cuda):
            return super().call(op, args, kwargs)
        self._require_time()
        started = time.thread_time()
        result = super().call(op, args, kwargs)
        self._spent += time.thread_time() - started
        return result

    def excuse(self, error: Exception) -> UnsupportedError | None:
        if is_out_of_memory(error):
            limit = f"the {self.plan.max_memory / 2**20:,.0f} MiB of --max-memory"
            return TooLargeError(f"it is too large to emulate: it needs more than {limit}")
        try:
            refuse_if_it_needs_a_gpu(error, lambda _: None, is_played=True)
        except NoGpuError as refusal:
            return refusal
        return None

    def _require_time(self) -> None:
        if reporter.test is not None and self._spent > self.plan.timeout:
            self._spent = 0.0  # for its teardown
            raise TooLargeError(f"it is too large to emulate: it passed the time limit of {self.plan.timeout:g} s")

    def run(self, launch: Launch, regions: Sequence[Region], settings: "EmulatorSettings", run: Emulate) -> "Outcome":
        from kerncheck.emulator.emulator import prepare

        self._require_time()
        with self.launching(launch.kernel) as checked:
            variables = prepare(launch.kernel).steps.layout.globals
            regions, reached = _reached(launch, regions)
            reached += [Region(each.name, each.memory.ctypes.data, each.memory.size) for each in variables]
            started, settings = time.thread_time(), replace(settings, seconds=self.plan.timeout)
            try:
                with unseen():
                    buffers = [self._buffer(each) for each in reached if each.size]
                    is_small = all(each.size <= LARGEST for each in reached)
                    relaunch = Relaunch(self.garbage, checked.began, buffers) if is_small else None
                    outcome = run(launch, regions, settings)
                    _judge(checked, outcome, reached, relaunch, partial(_again, launch, regions, settings))
            finally:
                self._spent += time.thread_time() - started
        return replace(outcome, observations=())

    def _buffer(self, region: Region) -> Buffer:
        memory = torch.frombuffer((ctypes.c_char * region.size).from_address(region.address), dtype=torch.uint8)
        return Buffer(region.name, memory, self.garbage.form_at(region.address))


def _computes_on_host(op: OpOverload, kwargs: Any) -> bool:
    """If its tensors are there."""
    looks_at_form = op._opname.startswith(("is_", "new_")) or op._opname.endswith("_like")
    is_moved = torch.device(kwargs.get("device") or "cpu").type != "cpu"
    return op.namespace == "aten" and schema_of(op).computes and not (op.is_view or looks_at_form or is_moved)


def _reached(launch: Launch, regions: Sequence[Region]) -> tuple[list[Region], list[Region]]:
    """All the regions, and those that the arguments point to.

    An extension's kernel is given all of the device's memory, and there an argument makes the best name for a region.
    """
    gpu: Any = Backend.played
    places = [(int(word), place) for place, each in enumerate(launch.arguments, 1) for word in _words(each)]
    named, reached = [], []
    for region in regions:
        block = gpu.memory.allocated.get(region.address)
        is_nameless = block is not None and block.region is region
        place = next((at for word, at in places if 0 <= word - region.address < region.size), None)
        named.append(replace(region, name=f"argument {place}") if is_nameless and place else region)
        reached += named[-1:] if place or not is_nameless else []
    return named, reached


def _words(argument: bytes) -> Sequence[int]:
    return memoryview(argument[: len(argument) // 8 * 8]).cast("Q")


def _judge(
    checked: Checked,
    outcome: "Outcome",
    reached: Sequence[Region],
    relaunch: Relaunch | None,
    again: Callable[[Poison], None],
) -> None:
    checked.ran |= _OF_EVERY_LAUNCH
    for observation in outcome.observations:
        reporter.send(Found(checked.began.subject, checked.began.place, observation))
    touched = outcome.footprint or Footprint()
    if outcome.observations or relaunch is None:
        checked.limited |= dict.fromkeys(OF_GARBAGE, HAS_FINDING if outcome.observations else TOO_LARGE)
    elif not _lie_in(reached, [*touched.written, *touched.updated]):
        checked.limited |= dict.fromkeys(OF_GARBAGE, "not in a launch that writes through a table of pointers")
    else:
        # The emulator's hints miss what a copy brings in, and a lone half in a wider load.
        if outcome.unwritten_reads or relaunch.has_poison_in(touched.read):
            relaunch.look_for_dependence(again, ["shared"], outcome.unwritten_reads)
        relaunch.note_unwritten()
        checked.ran.update(OF_GARBAGE)


def _lie_in(regions: Sequence[Region], spans: Spans) -> bool:
    starts = np.array([start for start, _ in spans], np.int64)
    for region in regions:
        starts = starts[(starts <= region.address - _CELL) | (starts >= region.address + region.size)]
    return not starts.size


def _again(launch: Launch, regions: Sequence[Region], settings: "EmulatorSettings", poison: Poison) -> None:
    from kerncheck.emulator.emulator import emulate

    emulate(launch, regions, replace(settings, shared_poison=poison.shared, find_races=False, footprint=False))


class _Backend(CpuBackend):
    def __init__(self, watch: CpuWatch) -> None:
        super().__init__()
        self._owner = watch

    def emulate(
        self, launch: Launch, tensors: Mapping[str, torch.Tensor], trial: Trial | None, run: Emulate | None = None
    ) -> None:
        for tensor in filter(is_plain, tensors.values()):
            self._owner.garbage.note_form(tensor)
        try:
            super().emulate(launch, tensors, trial, run)
        except KernelError as error:  # it may have been refused before it ran
            self._owner.say(error.observation, self._owner.turn_to(launch.kernel))
            raise
        self._owner.settle()  # a race between streams is known only now

    def run(
        self, launch: Launch, regions: Sequence[Region], settings: "EmulatorSettings", run: Emulate | None = None
    ) -> "Outcome":
        from kerncheck.emulator.emulator import emulate

        return self._owner.run(launch, regions, settings, run or emulate)
