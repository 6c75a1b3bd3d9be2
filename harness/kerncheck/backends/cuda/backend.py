"""Runs kernels on an NVIDIA GPU."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, NoReturn

import cupy
import numpy as np
import torch
from cuda.bindings import driver as cu

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions, Placement
from kerncheck.backends.cuda import jitter
from kerncheck.backends.cuda.allocator import Allocator
from kerncheck.backends.cuda.captures import Captures
from kerncheck.backends.cuda.driver import beside_captures, encode_tensor_map, is_capturing, ok, wait_for_device
from kerncheck.backends.cuda.program import Program, Variables
from kerncheck.backends.cuda.streams import SideStream
from kerncheck.backends.cuda.support import Support
from kerncheck.compile.build import assemble
from kerncheck.compile.kernel import Kernel
from kerncheck.errors import CompileError
from kerncheck.imports import after_import
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, Observation, TiledTensor

_GUARD_PAGES = {
    Placement.END: "It ran while buffers had room around them, and faulted once they ended at unmapped memory.",
    Placement.START: "It ran while buffers had room around them, and faulted once they began at unmapped memory.",
}


class CudaBackend(Backend):
    name = "cuda"
    sees_races = False

    def __init__(self, index: int) -> None:
        # Only the driver is asked here: torch's allocator can be replaced only before torch first uses the device.
        self.device = torch.device("cuda", index)
        ok(cu.cuInit(0))
        self._handle = int(ok(cu.cuDeviceGet(index)))
        self._context = int(ok(cu.cuDevicePrimaryCtxRetain(self._handle)))
        self.arch = f"sm_{self._attribute('COMPUTE_CAPABILITY_MAJOR')}{self._attribute('COMPUTE_CAPABILITY_MINOR')}"
        self.sm_count = self._attribute("MULTIPROCESSOR_COUNT")
        self._programs: dict[Kernel, Program] = {}
        self._jittered: dict[Kernel, Program | str] = {}  # or why there is none
        self._variables = Variables()

    def instrument(self, give_up: Callable[[str], NoReturn]) -> None:
        ok(cu.cuCtxSetCurrent(self._context))
        self._support = Support(self._handle, self.arch, self.sm_count)
        self._side = SideStream(self.device)
        self.allocator = Allocator(self._handle, self._context, self._support, self._side, give_up)
        torch.cuda.set_device(self.device)
        cupy.cuda.set_allocator(self._allocate_for_cupy)
        self._captures = Captures(self.allocator)
        self._notice_other_frameworks()
        delays = partial(importlib.import_module, "kerncheck.backends.cuda.triton_delays")
        after_import("triton", lambda _: delays().install(self))

    def make_current(self) -> None:
        cu.cuCtxSetCurrent(self._context)

    def _notice_other_frameworks(self) -> None:
        """One that takes a tensor has streams of its own, which are ordered only with the default one."""

        def noticing(export: Callable[..., object]) -> Callable[..., object]:
            @wraps(export)
            def notice_and_export(*args: object, **kwargs: object) -> object:
                if self.trial is not None:
                    self.trial.follows_stream = False
                return export(*args, **kwargs)

            return notice_and_export

        tensor: Any = torch.Tensor
        tensor.__cuda_array_interface__ = property(noticing(tensor.__cuda_array_interface__.fget))
        tensor.__dlpack__ = noticing(tensor.__dlpack__)

    def _allocate_for_cupy(self, size: int) -> cupy.cuda.MemoryPointer:
        """From torch, and so poisoned and guarded. CuPy's own pool would hand out stale memory, rounded up."""
        if stream := cupy.cuda.get_current_stream().ptr:
            self.allocator.note_stream(stream)
        memory = torch.empty(size, dtype=torch.uint8, device=self.device)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(memory.data_ptr(), size, memory, self.device.index), 0)

    def describe(self) -> dict[str, str]:
        version = ok(cu.cuDriverGetVersion())
        return {
            "device": torch.cuda.get_device_name(self.device),
            "arch": self.arch,
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
            "cupy": cupy.__version__,
        }

    def is_ruined(self) -> bool:
        return wait_for_device() is not None

    def allocate(self, name: str, size: int, fill: int) -> torch.UntypedStorage:
        assert self.trial is not None
        memory = torch.empty(size, dtype=torch.uint8, device=self.device)
        self.allocator.name(memory.data_ptr(), name)
        if (padding := self.trial.conditions.padding_of(name)) != self.trial.conditions.poison.padding:
            self.allocator.repad(memory.data_ptr(), padding)
        if fill != self.trial.conditions.poison.scratch or self.trial.conditions.late:  # the caller's last write
            memory.fill_(fill)
        return memory.untyped_storage()

    def _encode(self, tensor: TiledTensor) -> bytes:
        ok(cu.cuCtxPushCurrent(self._context))
        try:
            return encode_tensor_map(tensor)
        finally:
            cu.cuCtxPopCurrent()

    def _launch(self, launch: Launch, tensors: Sequence[torch.Tensor], trial: Trial | None) -> None:
        stream = torch._C._cuda_getCurrentRawStream(self.device.index)
        previous = cupy.cuda.driver.ctxGetCurrent()
        if previous != self._context:
            cupy.cuda.driver.ctxSetCurrent(self._context)
        try:
            if trial is None:
                self._start(self._program(launch.kernel), launch, stream)
            else:
                self._launch_watched(launch, trial, stream)
        except RuntimeError:
            may_be_earlier = trial is not None and not (self.waits_at_each_launch or self._captures.open)
            if trial is not None and may_be_earlier and (seen := wait_for_device()):
                raise KernelError(seen.kind, _blame("a kernel", seen, trial).message) from None
            raise
        finally:
            if previous not in (0, self._context):
                cupy.cuda.driver.ctxSetCurrent(previous)

    def _launch_watched(self, launch: Launch, trial: Trial, stream: int) -> None:
        delayed = self.before_launch(launch.kernel, stream, trial)
        if launch.kernel not in self._programs:
            with beside_captures():
                self._program(launch.kernel)
        self._start(delayed or self._programs[launch.kernel], launch, stream)
        self._raise_device_error(launch.kernel.name, trial, stream)

    def before_launch(
        self, kernel: Kernel, stream: int, trial: Trial, *, parts_lanes: bool = True, obstacle: str = ""
    ) -> Program | None:
        """Poisons shared memory. Gives the delayed build to launch, if the conditions and no `obstacle` allow it."""
        conditions = trial.conditions
        self.make_current()
        if self._captures.open or (stream and is_capturing(stream)):
            if conditions.thorough or conditions.schedule is not None:
                trial.unchecked[Kind.RACE] = "on a GPU the kernels in a CUDA graph get no delays: use --backend cpu"
            return None
        self.allocator.note_stream(stream)
        self._raise_device_error("a kernel that torch or a library launched", trial, stream)
        self._poison_shared(conditions, stream)
        if conditions.schedule is None:
            return None
        delayed = f"{kernel.name} gets no delays, since {obstacle}" if obstacle else self._jittered_program(kernel)
        if isinstance(delayed, str):
            trial.unchecked[Kind.RACE] = delayed
            return None
        place = delayed.variable(jitter.SETTINGS)
        assert place is not None
        schedule = conditions.schedule and conditions.schedule | (not parts_lanes or jitter.depends_on_lanes(kernel))
        settings = np.frombuffer(jitter.settings(schedule, conditions.poison.shared), np.uint8)
        ok(cu.cuMemcpyHtoDAsync(place[0], settings.ctypes.data, settings.nbytes, stream))
        return delayed

    def _poison_shared(self, conditions: Conditions, stream: int) -> None:
        if conditions.placement is not Placement.PLAIN:
            self._support.fill_shared(conditions.poison.shared, stream)

    def _start(self, program: Program, launch: Launch, stream: int) -> None:
        self._variables.bring_to(program, stream)
        program.launch(launch.geometry, launch.arguments, stream)

    def _raise_device_error(self, culprit: str, trial: Trial, stream: int = 0) -> None:
        # Kernels on side streams may wait for each other, so only the default stream is waited for at each launch.
        if stream or not self.waits_at_each_launch or self._captures.open:
            return
        if cu.cuStreamSynchronize(0)[0] != cu.CUresult.CUDA_SUCCESS and (seen := wait_for_device()):
            raise KernelError(seen.kind, _blame(culprit, seen, trial).message)

    def _program(self, kernel: Kernel) -> Program:
        if kernel not in self._programs:
            self._programs[kernel] = Program(kernel)
        return self._programs[kernel]

    def _jittered_program(self, kernel: Kernel) -> Program | str:
        if kernel not in self._jittered:
            self._jittered[kernel] = f"{kernel.name} has no PTX in which to delay threads"
            if kernel.ptx is not None:
                ptx = jitter.instrument(kernel.ptx, kernel.symbol, kernel.resources.registers)
                target = re.search(rf"^\.target\s+({self.arch}\w?)\b", ptx, re.M)
                try:
                    self._jittered[kernel] = Program(kernel, assemble(ptx, target[1] if target else self.arch))
                except CompileError as error:
                    self._jittered[kernel] = f"{kernel.name} does not assemble with delays in it: {error}"
        return self._jittered[kernel]

    @contextmanager
    def _watch(self, trial: Trial) -> Iterator[None]:
        self._poison_shared(trial.conditions, 0)
        self.allocator.begin(trial)
        try:
            with self._side.surrounding(trial):
                try:
                    yield
                finally:
                    self._captures.clean_up()
        finally:
            self.allocator.end()
            seen = wait_for_device()
            if seen and not any(earlier.kind == seen.kind for earlier in trial.observations):
                trial.observations.append(_blame("a kernel", seen, trial))

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(ok(cu.cuDeviceGetAttribute(attribute, self._handle)))


def _blame(culprit: str, seen: Observation, trial: Trial) -> Observation:
    message = f"{culprit} {seen.message}"
    if seen.kind == Kind.OUT_OF_BOUNDS and trial.conditions.placement in _GUARD_PAGES:
        message += f"\n{_GUARD_PAGES[trial.conditions.placement]}"
    return Observation(seen.kind, message)
