"""Gives Triton's launches on a GPU the delays and the poisoned shared memory that other kernels get."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from triton.compiler import CompiledKernel

from kerncheck.backends.cpu.triton_jit.compiling import kernel_of
from kerncheck.backends.cpu.triton_jit.tuning import take_turns
from kerncheck.compile.kernel import Kernel
from kerncheck.kinds import Kind

if TYPE_CHECKING:
    from kerncheck.backends.cuda.backend import CudaBackend


def install(backend: "CudaBackend") -> None:
    """For the rest of this process."""
    launcher_of = CompiledKernel.run.fget
    CompiledKernel.run = property(lambda compiled: _Launcher(backend, compiled, launcher_of(compiled)))
    take_turns(backend)


class _Launcher:
    """Triton's own launcher packs the arguments. It is only given another function."""

    def __init__(self, backend: "CudaBackend", compiled: Any, launcher: Any) -> None:
        self._backend, self._compiled, self._launcher = backend, compiled, launcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._launcher, name)

    def __call__(self, x: int, y: int, z: int, stream: int, function: int, *rest: object, **named: object) -> object:
        if (trial := self._backend.trial) is not None and x * y * z:
            kernel = _kernel(self._compiled, self._backend.arch)
            trial.triton_kernels.add(kernel.name)
            trial.triton_launches.append((kernel, [each for each in rest if isinstance(each, int | float)]))
            trial.checked |= {Kind.LAUNCH, Kind.MISALIGNED}
            # Triton counts on a warp's lanes to stay together.
            if delayed := self._backend.before_launch(kernel, stream, trial, parts_lanes=False):
                delayed.allow_shared(self._compiled.metadata.shared)
                function = delayed.function
        return self._launcher(x, y, z, stream, function, *rest, **named)


@functools.cache
def _kernel(compiled: Any, arch: str) -> Kernel:
    kernel = kernel_of(compiled.src, compiled.metadata, compiled.asm["ptx"], arch)
    return replace(kernel, ptx=compiled.asm["ptx"], resources=replace(kernel.resources, registers=compiled.n_regs))
