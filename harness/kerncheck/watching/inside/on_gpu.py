"""Watches a process that has a GPU: its memory is poisoned and guarded, and each launch that is seen is waited for."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from kerncheck.backends.base import Trial
from kerncheck.backends.conditions import Conditions, Poison
from kerncheck.backends.cpu.backend import addresses_in
from kerncheck.backends.cuda.backend import CudaBackend
from kerncheck.backends.cuda.driver import wait_for_device
from kerncheck.backends.cuda.jitter import depends_on_order
from kerncheck.compile.kernel import Kernel
from kerncheck.compile.output import variables_used
from kerncheck.imports import after_import
from kerncheck.kinds import Kind
from kerncheck.launch import Launch, Observation, Region
from kerncheck.watching.inside.garbage import LARGEST, address_of, is_plain, unseen
from kerncheck.watching.inside.places import here
from kerncheck.watching.inside.poison import POISON
from kerncheck.watching.inside.relaunching import Buffer, LostError, Relaunch
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.inside.watch import HAS_FINDING, OF_GARBAGE, TOO_LARGE, Checked, Watch
from kerncheck.watching.protocol import Found, LeftOut, Noted, Plan, UsesGpu

_CONDITIONS = Conditions(POISON)
_OF_EVERY_LAUNCH = {Kind.OUT_OF_BOUNDS, Kind.MISALIGNED, Kind.LAUNCH, Kind.CRASH, Kind.HANG}
_OF_RELAUNCHES = (Kind.RACE, *OF_GARBAGE)
_SCHEDULES = (1, 2, 3, 4)
_SCAN_EVERY = 1.0  # seconds, while no launch is seen
_MOST_COUNTED = 1 << 14
_NO_STATISTICS = "Its memory statistics are all zero, because kerncheck replaces torch's allocator."


def start(plan: Plan) -> None:
    """The GPU is opened only when the program does so: until then it may fork, or choose its devices."""
    watch, initialize = GpuWatch(plan), torch._C._cuda_init

    def open_and_initialize() -> None:
        torch._C._cuda_init = initialize
        watch.open(initialize)

    torch._C._cuda_init = open_and_initialize
    watch.begin()


class GpuWatch(Watch):
    backend: "_Backend | None"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._counts = Counter[tuple[object, ...]]()
        self._next_scan = 0.0
        self._pid = 0  # of the process that has opened the GPU

    def open(self, initialize: Callable[[], None]) -> None:
        """Torch calls this with a lock held, so its own calls from here must not wait to be initialized."""
        state: Any = torch.cuda._tls
        state.is_initializing = True
        try:
            rank = os.environ.get("LOCAL_RANK", "")
            backend = _Backend(int(rank) % torch.cuda.device_count() if rank.isdigit() else 0, self)
            with unseen():
                backend.instrument(self.give_up)
                initialize()
                self.lasting.enter_context(backend.watch(_CONDITIONS))
        except Exception as error:
            self.give_up(f"the GPU cannot be watched: {error}")
        finally:
            del state.is_initializing
        self.backend, self._pid = backend, os.getpid()
        self.begin_test(reporter.test or "")
        reporter.send(UsesGpu())
        after_import("triton", lambda _: self._see_triton(backend))
        _answer_memory_queries()

    def call(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if time.monotonic() > self._next_scan and self._may_wait():
            self.settle()
        return super().call(op, args, kwargs)

    def settle(self) -> None:
        """What shows now is the doing of a kernel that was not seen."""
        with self.lock:
            if self._may_wait():
                for observation in self._scan("a kernel"):
                    reporter.send(Found(None, here(), observation))
            if not self.is_lost:
                super().settle()

    def _may_wait(self) -> bool:
        """Kernels on side streams may wait for each other, and a capture must not be waited for."""
        backend = self.backend
        if backend is None or self.is_lost or os.getpid() != self._pid or not torch.cuda.is_initialized():
            return False
        return not (backend.is_capturing or torch._C._cuda_getCurrentRawStream(backend.device.index))

    def _scan(self, culprit: str) -> list[Observation]:
        """Waits for the device, and gives its fault or the stray writes since the last time."""
        assert self.backend is not None and self.backend.trial is not None
        self.backend.make_current()
        self.backend.allocator.scan()
        self._next_scan, kept = time.monotonic() + _SCAN_EVERY, self.backend.trial.observations
        seen = [each for each in kept if each.kind == Kind.OUT_OF_BOUNDS]
        kept[:] = [each for each in kept if each.kind != Kind.OUT_OF_BOUNDS]
        if fault := wait_for_device():
            self._lose()
            seen = [fault]
        return [replace(each, message=f"{culprit} {each.message}") for each in seen]

    def _lose(self) -> None:
        self.is_lost = True
        reporter.send(LeftOut(None, here(), "a kernel ruined the CUDA context, so nothing after it was checked"))

    def _see_triton(self, backend: CudaBackend) -> None:
        from triton.compiler import CompiledKernel

        from kerncheck.backends.cpu.triton_jit.arguments import tensors_in
        from kerncheck.backends.cuda.triton_delays import kernel_for

        launcher_of = CompiledKernel.run.fget

        def launch(compiled: Any, launcher: Any, *all_of: Any) -> None:
            grid, values = all_of[:3], all_of[9:]  # between them lie the stream, the function, metadata and hooks
            if not all(grid):
                launcher(*all_of)
                return
            tensors = dict(tensors_in(dict(zip(map(str, compiled.src.signature), values, strict=False))))
            words = [each.to_bytes(8, "little") for each in values if isinstance(each, int) and 0 <= each < 2**63]
            self.check(kernel_for(compiled, backend.arch), tensors, words, partial(launcher, *all_of))

        CompiledKernel.run = property(lambda compiled: _Launcher(launcher_of(compiled), partial(launch, compiled)))

    def check(
        self, kernel: Kernel, tensors: Mapping[str, Tensor], arguments: Sequence[bytes], launch: Callable[[], object]
    ) -> None:
        """Makes the launch."""
        if self.is_lost:  # it fails, through no fault of its own
            launch()
            return
        with self.launching(kernel) as checked, unseen():
            if not self._may_wait():
                launch()
                checked.ran.add(Kind.LAUNCH)
                why = "launches on a side stream or in a CUDA graph only have their memory guarded"
                checked.limited |= dict.fromkeys({*_OF_EVERY_LAUNCH, *_OF_RELAUNCHES} - checked.ran, why)
                return
            buffers = self._buffers(tensors)
            obstacle = self._obstacle(kernel, tensors, arguments, buffers)
            relaunch = None if obstacle else Relaunch(self.garbage, checked.began, buffers)
            launch()
            checked.ran |= _OF_EVERY_LAUNCH
            for observation in (seen := self._scan(checked.began.subject.name)):
                reporter.send(Found(checked.began.subject, checked.began.place, observation))
            if seen or relaunch is None:
                checked.limited |= dict.fromkeys(_OF_RELAUNCHES, obstacle or HAS_FINDING)
                return
            self._launch_again(kernel, checked, relaunch, partial(self._again, launch, buffers))

    def _buffers(self, tensors: Mapping[str, Tensor]) -> list[Buffer]:
        assert self.backend is not None
        buffers: dict[int, Buffer] = {}
        for name, tensor in tensors.items():
            if is_plain(tensor) and tensor.is_cuda and (address := address_of(tensor)) and address not in buffers:
                self.backend.allocator.name(address, name)
                self.garbage.note_form(tensor)
                memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
                buffers[address] = Buffer(name, memory, self.garbage.form_at(address))
        return list(buffers.values())

    def _obstacle(
        self, kernel: Kernel, tensors: Mapping[str, Tensor], arguments: Sequence[bytes], buffers: Sequence[Buffer]
    ) -> str:
        """Why this launch is made only once."""
        if len(self._counts) > _MOST_COUNTED:
            self._counts.clear()
        key = (kernel, reporter.test, *(each.memory.numel() for each in buffers))
        self._counts[key] += 1
        has_garbage = any(each.memory.data_ptr() in self.garbage.origins for each in buffers)
        if self._counts[key].bit_count() > 1 and not has_garbage:
            return "on a GPU only the 1st, 2nd, 4th, 8th… of like launches is repeated to look for that"
        if any(each.memory.numel() > LARGEST for each in buffers):
            return TOO_LARGE
        known = [Region(each.name, each.memory.data_ptr(), each.memory.numel()) for each in buffers]
        is_all_known = all(is_plain(each) and each.is_cuda for each in tensors.values())
        if variables_used(kernel) or not is_all_known or (addresses_in(arguments, tensors.values(), known) >> 40).any():
            return "it may write other memory than its tensors, so on a GPU its launches are not repeated"
        return ""

    def _launch_again(self, kernel: Kernel, checked: Checked, relaunch: Relaunch, again: Callable[..., None]) -> None:
        assert self.backend is not None and self.backend.trial is not None
        if depends_on_order(kernel):
            checked.limited[Kind.RACE] = "on a GPU its atomics may change its results by right: use --backend cpu"
        elif relaunch.look_for_race([partial(again, POISON, schedule) for schedule in (0, *_SCHEDULES)]):
            checked.limited |= dict.fromkeys(OF_GARBAGE, HAS_FINDING)
            return
        elif why := self.backend.trial.unchecked.get(Kind.RACE):
            checked.limited[Kind.RACE] = why
        else:
            checked.ran.add(Kind.RACE)
        relaunch.look_for_dependence(again, ["shared", "padding"], ())
        relaunch.note_unwritten()
        checked.ran.update(OF_GARBAGE)

    def _again(
        self, launch: Callable[[], object], buffers: Sequence[Buffer], poison: Poison, schedule: int | None = None
    ) -> None:
        assert self.backend is not None and self.backend.trial is not None
        trial, allocator = self.backend.trial, self.backend.allocator
        padded = [each.memory.data_ptr() for each in buffers if poison.padding != POISON.padding]
        trial.conditions = Conditions(replace(POISON, shared=poison.shared), schedule=schedule)
        for address in padded:
            allocator.fill_canaries(address, poison.padding)
        try:
            launch()
        finally:
            trial.conditions = _CONDITIONS
        if fault := wait_for_device():
            self._lose()
            raise LostError(fault.kind, f"a kernel {fault.message} when it is launched with other poison or timing")
        for address in padded:
            allocator.fill_canaries(address, POISON.padding)


class _Launcher:
    """Stands for Triton's own, whose attributes some callers read."""

    def __init__(self, launcher: Any, launch: Callable[..., None]) -> None:
        self._launcher, self._launch = launcher, launch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._launcher, name)

    def __call__(self, *arguments: object) -> None:
        self._launch(self._launcher, *arguments)


class _Backend(CudaBackend):
    def __init__(self, index: int, watch: GpuWatch) -> None:
        super().__init__(index)
        self._owner = watch

    @property
    def is_capturing(self) -> bool:
        return self._captures.open is not None

    def _launch(self, launch: Launch, tensors: Sequence[Tensor], trial: Trial | None) -> None:
        named = {f"tensor argument {place}": tensor for place, tensor in enumerate(tensors, 1)}
        self._owner.check(launch.kernel, named, launch.arguments, partial(super()._launch, launch, tensors, trial))


def _answer_memory_queries() -> None:
    """Torch would raise, and many programs log these."""

    def answer(*_: object) -> dict[str, int]:
        reporter.send(Noted(None, _NO_STATISTICS))
        return {}

    for name in ("_cuda_memoryStats", "_cuda_resetPeakMemoryStats", "_cuda_resetAccumulatedMemoryStats"):
        setattr(torch._C, name, answer)
