"""Runs kernels on an NVIDIA GPU."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import cupy
import numpy as np
import torch
from cuda.bindings import driver as cu

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions, Placement
from kerncheck.backends.cuda import jitter
from kerncheck.backends.cuda.allocator import Allocator
from kerncheck.backends.cuda.driver import encode_tensor_map, ok, wait_for_device
from kerncheck.backends.cuda.program import Program, Variables
from kerncheck.backends.cuda.support import Support
from kerncheck.compile.build import assemble
from kerncheck.compile.kernel import Kernel
from kerncheck.errors import CompileError, UnsupportedError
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
        self._allocator = Allocator(self._handle, self._context, self._support, give_up)
        torch.cuda.set_device(self.device)
        cupy.cuda.set_allocator(self._allocate_for_cupy)
        torch.cuda.CUDAGraph.capture_begin = self._refuse_capture  # type: ignore[method-assign]

    def _refuse_capture(self, *_: object, **__: object) -> NoReturn:
        """A graph needs a memory pool of torch's. The capture would fail later, in words that hide the cause."""
        error = UnsupportedError("the target captures a CUDA graph, which needs the allocator that kerncheck replaces")
        if self.trial is not None:
            self.trial.record(error)
        raise error

    def _allocate_for_cupy(self, size: int) -> cupy.cuda.MemoryPointer:
        """From torch, and so poisoned and guarded. CuPy's own pool would hand out stale memory, rounded up."""
        if stream := cupy.cuda.get_current_stream().ptr:
            self._allocator.note_stream(stream)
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
        self._allocator.name(memory.data_ptr(), name)
        if (padding := self.trial.conditions.padding_of(name)) != self.trial.conditions.poison.padding:
            self._allocator.repad(memory.data_ptr(), padding)
        if fill != self.trial.conditions.poison.scratch:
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
            if (
                trial is not None and not self.waits_at_each_launch and (seen := wait_for_device())
            ):  # an earlier one failed
                raise KernelError(seen.kind, _blame("a kernel", seen, trial).message) from None
            raise
        finally:
            if previous not in (0, self._context):
                cupy.cuda.driver.ctxSetCurrent(previous)

    def _launch_watched(self, launch: Launch, trial: Trial, stream: int) -> None:
        conditions = trial.conditions
        self._allocator.note_stream(stream)
        program = self._program(launch.kernel)
        if conditions.schedule is not None:
            jittered = self._jittered_program(launch.kernel)
            if isinstance(jittered, str):
                trial.unchecked[Kind.RACE] = jittered
            else:
                place = jittered.variable(jitter.SETTINGS)
                assert place is not None
                program = jittered
                schedule = conditions.schedule and conditions.schedule | jitter.depends_on_lanes(launch.kernel)
                settings = np.frombuffer(jitter.settings(schedule, conditions.poison.shared), np.uint8)
                ok(cu.cuMemcpyHtoDAsync(place[0], settings.ctypes.data, settings.nbytes, stream))
        self._raise_device_error("a kernel that torch launched", trial)
        self._poison_shared(conditions, stream)
        self._start(program, launch, stream)
        self._raise_device_error(launch.kernel.name, trial, stream)

    def _poison_shared(self, conditions: Conditions, stream: int) -> None:
        if conditions.placement is not Placement.PLAIN:
            self._support.fill_shared(conditions.poison.shared, stream)

    def _start(self, program: Program, launch: Launch, stream: int) -> None:
        self._variables.bring_to(program, stream)
        program.launch(launch.geometry, launch.arguments, stream)

    def _raise_device_error(self, culprit: str, trial: Trial, stream: int = 0) -> None:
        # Kernels on side streams may wait for each other, so only the default stream is waited for at each launch.
        if stream or not self.waits_at_each_launch:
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
        self._allocator.begin(trial)
        try:
            yield
        finally:
            self._allocator.end()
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
