"""One launch of a compiled Triton kernel, in the emulator."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from triton.runtime import _allocation

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.backends.cpu.triton_jit import arguments
from kerncheck.backends.cpu.triton_jit.compiling import kernel_of
from kerncheck.compile.kernel import Dim3, Geometry, Kernel
from kerncheck.errors import KerncheckError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, TensorMapError

Hook = Callable[[object], None] | None

_SCRATCH = "the global scratch memory"


class Launcher:
    """Triton makes one for each compiled kernel, and calls it as it calls its own `CudaLauncher`."""

    def __init__(self, backend: CpuBackend, source: Any, metadata: Any) -> None:
        self._backend, self._source, self._metadata = backend, source, metadata
        self._kernel: Kernel | None = None

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        ptx: bytes,
        _packed_metadata: object,
        about: object,
        on_enter: Hook,
        on_exit: Hook,
        *values: object,
    ) -> None:
        if Backend.is_planning():
            return
        trial, grid = self._backend.trial, (x.__index__(), y.__index__(), z.__index__())
        if on_enter is not None:
            on_enter(about)
        try:
            if math.prod(grid) > 0:
                self._kernel = self._kernel or kernel_of(self._source, self._metadata, ptx.decode(), self._backend.arch)
                self._launch(self._kernel, grid, stream, values, trial)
        except (KernelError, KerncheckError) as error:
            if trial is not None and not isinstance(error, TensorMapError):
                trial.record(error)
            raise
        if on_exit is not None:
            on_exit(about)

    def _launch(self, kernel: Kernel, grid: Dim3, stream: int, values: Sequence[object], trial: Trial | None) -> None:
        # It imports the emulator, for which a worker that only imports Triton must not wait.
        from kerncheck.backends.cpu.triton_jit.races import with_races_that_matter

        metadata, signature = self._metadata, self._source.signature
        blocks = (grid[0] * metadata.num_ctas, grid[1], grid[2])
        cluster = (metadata.num_ctas, 1, 1) if metadata.num_ctas > 1 else None
        threads = (32 * metadata.num_warps, 1, 1)
        geometry = Geometry(blocks, threads, metadata.shared, metadata.launch_cooperative_grid, cluster)

        tensors = dict(arguments.tensors_in(dict(zip(map(str, signature), values, strict=False))))
        if size := math.prod(blocks) * (metadata.global_scratch_size or 0):
            tensors[_SCRATCH] = _scratch(size, metadata.global_scratch_align, stream)
        flat = arguments.flattened([*signature.values()], values, metadata.tensordesc_meta or ())
        flat += [("*", tensors.get(_SCRATCH)), ("*", None)]  # the last is the profiler's memory
        launch = Launch(kernel, geometry, arguments.packed(kernel, flat))
        if trial is not None:
            trial.narrowed = arguments.narrowed(flat) | trial.narrowed
            trial.triton_kernels.add(kernel.name)
            trial.triton_launches.append((kernel, []))
            trial.checked |= {Kind.LAUNCH, Kind.MISALIGNED}
        self._backend.emulate(launch, tensors, trial, with_races_that_matter)
        if trial is not None and trial.conditions.thorough:
            trial.checked.add(Kind.RACE)


def _scratch(size: int, alignment: int, stream: int) -> torch.Tensor:
    """As many bytes as the user's allocator gives, aligned as a GPU's tensors are. It raises if there is none."""
    given = _allocation._allocator.get()(size, alignment, stream)
    if isinstance(given, torch.Tensor):
        size = min(size, given.untyped_storage().nbytes())
    if Backend.played:
        return torch.empty(size, dtype=torch.uint8, device="cuda")
    memory = torch.empty(size + alignment, dtype=torch.uint8, device="cpu")
    start = -memory.data_ptr() % alignment
    return torch.from_numpy(memory.numpy()[start : start + size])
