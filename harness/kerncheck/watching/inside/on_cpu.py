"""Watches a process that has no GPU: it is told that it has one, and its kernels run in the emulator."""

import ctypes
import resource
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch._ops import OpOverload

from kerncheck.backends.base import Trial
from kerncheck.backends.conditions import Conditions, Poison
from kerncheck.backends.cpu.backend import CpuBackend, Emulate
from kerncheck.errors import TooLargeError, UnsupportedError, is_out_of_memory
from kerncheck.execution.compilers import skip_timing_configs
from kerncheck.execution.pretence import pretending
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, Region
from kerncheck.watching.inside.garbage import LARGEST, is_plain, unseen
from kerncheck.watching.inside.poison import POISON
from kerncheck.watching.inside.relaunching import Buffer, Relaunch
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.inside.watch import OF_GARBAGE, Checked, Watch, subject_of
from kerncheck.watching.protocol import Found, Plan

if TYPE_CHECKING:
    from kerncheck.emulator.emulator import EmulatorSettings, Outcome

_CONDITIONS = Conditions(POISON, thorough=True, survive_strays=True)
_OF_EVERY_LAUNCH = {Kind.OUT_OF_BOUNDS, Kind.MISALIGNED, Kind.RACE, Kind.LAUNCH, Kind.CRASH, Kind.HANG}
_NOT_FOLLOWED = f"not in tensors of over {LARGEST >> 20} MiB"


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
    watch.lasting.enter_context(pretending())
    watch.lasting.enter_context(backend.watch(_CONDITIONS))
    watch.begin()


class CpuWatch(Watch):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._spent = 0.0  # seconds of this test's work that a GPU would have done

    def begin_test(self, name: str) -> None:
        super().begin_test(name)
        self._spent = 0.0

    def call(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if reporter.test is None or not (args and isinstance(args[0], torch.Tensor) and args[0].is_cuda):
            return super().call(op, args, kwargs)
        self._require_time()
        started = time.thread_time()
        result = super().call(op, args, kwargs)
        self._spent += time.thread_time() - started
        return result

    def excuse(self, error: BaseException) -> UnsupportedError | None:
        if is_out_of_memory(error):
            limit = f"the {self.plan.max_memory / 2**20:,.0f} MiB of --max-memory"
            return TooLargeError(f"it is too large to emulate: it needs more than {limit}")
        return None

    def _require_time(self) -> None:
        if reporter.test is not None and self._spent > self.plan.timeout:
            self._spent = 0.0  # for its teardown
            raise TooLargeError(f"it is too large to emulate: it passed the time limit of {self.plan.timeout:g} s")

    def run(self, launch: Launch, regions: Sequence[Region], settings: "EmulatorSettings", run: Emulate) -> "Outcome":
        from kerncheck.emulator.emulator import prepare

        self._require_time()
        with self.launching(subject_of(launch.kernel)) as checked:
            variables = prepare(launch.kernel).layout.globals
            reached = [*regions, *(Region(each.name, each.memory.ctypes.data, each.memory.size) for each in variables)]
            started, settings = time.thread_time(), replace(settings, seconds=self.plan.timeout)
            try:
                with unseen():
                    outcome = self._check(checked, launch, regions, reached, settings, run)
            finally:
                self._spent += time.thread_time() - started
        return replace(outcome, observations=())

    def _check(
        self,
        checked: Checked,
        launch: Launch,
        regions: Sequence[Region],
        reached: Sequence[Region],
        settings: "EmulatorSettings",
        run: Emulate,
    ) -> "Outcome":
        from kerncheck.emulator.emulator import emulate

        relaunch = None
        if all(each.size <= LARGEST for each in reached):
            relaunch = Relaunch(self.garbage, checked.began, [self._buffer(each) for each in reached if each.size])
        try:
            outcome = run(launch, regions, settings)
        except KernelError as error:
            checked.ran.add(error.observation.kind)
            raise
        checked.ran |= _OF_EVERY_LAUNCH
        for observation in outcome.observations:
            reporter.send(Found(checked.began.subject, checked.began.place, observation))
        if relaunch is None:
            checked.limited |= dict.fromkeys(OF_GARBAGE, _NOT_FOLLOWED)
        elif outcome.observations:
            checked.limited |= dict.fromkeys(OF_GARBAGE, "not in a launch that has another finding")
        else:

            def again(poison: Poison) -> None:
                emulate(
                    launch, regions, replace(settings, shared_poison=poison.shared, find_races=False, footprint=False)
                )

            if outcome.unwritten_reads:
                relaunch.look_for_dependence(again, ["shared"], outcome.unwritten_reads)
            relaunch.note_unwritten()
            checked.ran.update(OF_GARBAGE)
        return outcome

    def _buffer(self, region: Region) -> Buffer:
        memory = torch.frombuffer((ctypes.c_char * region.size).from_address(region.address), dtype=torch.uint8)
        return Buffer(region.name, memory, self.garbage.forms.get(region.address))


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
            self._owner.say(error, subject_of(launch.kernel))
            raise

    def run(
        self, launch: Launch, regions: Sequence[Region], settings: "EmulatorSettings", run: Emulate | None = None
    ) -> "Outcome":
        from kerncheck.emulator.emulator import emulate

        return self._owner.run(launch, regions, settings, run or emulate)
