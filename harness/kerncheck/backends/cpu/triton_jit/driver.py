"""Triton's driver for a GPU that is only played."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from kerncheck.backends.base import Backend
from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.compile.limits import limits_of
from kerncheck.compile.options import split_arch
from kerncheck.errors import UnsupportedError
from kerncheck.launch import ELEMENT_SIZES, SWIZZLES, TiledTensor

_OLDEST = (3, 6)
_SPEEDS = {"sm_clock_rate": 1_980_000, "mem_clock_rate": 2_619_000, "mem_bus_width": 5120}  # for performance models


def install(backend: CpuBackend) -> None:
    """For the rest of this process. A release of Triton that does not fit has its launches refused."""
    try:
        if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST:
            raise ImportError(f"{'.'.join(map(str, _OLDEST))} is the oldest that it knows")
        from kerncheck.backends.cpu.triton_jit import compiling, launching, tuning

        compiling.end_at_ptx()
        tuning.take_turns(backend)
        triton.runtime.driver.set_active(_Driver(backend, functools.partial(launching.Launcher, backend)))
        triton.backends.backends["nvidia"].driver.is_active = staticmethod(lambda: True)  # some libraries ask it
        triton.JITFunction.run = _watched(triton.JITFunction.run, backend)
    except (ImportError, AttributeError, TypeError) as error:
        reason = f"the CPU back end cannot drive Triton {triton.__version__}: {error}"
        triton.JITFunction.run = triton.runtime.Autotuner.run = functools.partialmethod(_refuse, reason)


def hide_from_dynamo() -> None:
    """Inductor cannot launch a Triton kernel on host tensors, so a compiled function calls it as Python does."""
    for kind in (triton.JITFunction, triton.runtime.Autotuner):
        kind.run = torch.compiler.disable(kind.run)
    config: Any = importlib.import_module("torch._functorch.config")
    if hasattr(config, "decompose_custom_triton_ops"):
        config.decompose_custom_triton_ops = False


def _refuse(_kernel: object, reason: str, *_args: object, **_kwargs: object) -> NoReturn:
    raise UnsupportedError(reason)


def _watched(run: Callable[..., object], backend: Backend) -> Callable[..., object]:
    """Notes a launch that fails, since the target may go on without it. The audit lists no Triton launches."""

    @functools.wraps(run)
    def run_or_not(kernel: Any, *args: object, **kwargs: object) -> object:
        try:
            return None if Backend.is_planning() else run(kernel, *args, **kwargs)
        except Exception as error:
            if backend.trial is not None:
                cause = getattr(error, "error_message", None) or error.__cause__ or error
                *_, last_line = str(cause).strip().split("\n")
                backend.trial.failed_launch = f"{kernel.__name__} fails ({last_line})"
            raise

    return run_or_not


class _Utils:
    """What Triton's own driver has in its C module."""

    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def get_device_properties(self, _device: object) -> dict[str, int]:
        limits = limits_of(self._backend.arch)
        return {
            "max_shared_mem": limits.shared_per_block,
            "max_num_regs": limits.registers_per_block,
            "multiprocessor_count": limits.sm_count,
            "warpSize": 32,
            **_SPEEDS,
        }

    def load_binary(self, _name: str, ptx: bytes, _shared: int, _device: object) -> tuple[object, ...]:
        """Gives the module, the function, its registers and spills, and the most threads that it may have."""
        return ptx, ptx, None, None, limits_of(self._backend.arch).threads_per_block

    def unload_module(self, _module: object) -> None:
        """There is nothing to free."""

    def fill_tma_descriptor_tiled(
        self,
        address: int,
        swizzle: int,
        element_size: int,
        element: int,
        box: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
        padding: int,
    ) -> bytes:
        if element >= len(ELEMENT_SIZES):
            raise UnsupportedError("the CPU back end cannot run a tensor descriptor of elements smaller than a byte")
        name, steps = list(ELEMENT_SIZES)[element], (1,) * len(shape)
        sizes, tile = tuple(reversed(shape)), tuple(reversed(box))
        pitches = tuple(element_size * stride for stride in reversed(strides[:-1]))
        tensor = TiledTensor(address, name, sizes, pitches, tile, steps, SWIZZLES[swizzle], padding == 1)
        return self._backend.tensor_map(tensor)

    fill_tma_descriptor = fill_tma_descriptor_tiled  # its name in Triton 3.6

    def fill_tma_descriptor_im2col(self, *_: object) -> NoReturn:
        raise UnsupportedError("the CPU back end cannot run an im2col tensor descriptor")


class _Driver(DriverBase):  # type: ignore[misc]
    def __init__(self, backend: CpuBackend, launcher: Callable[..., object]) -> None:
        self._backend, self.utils, self.launcher_cls = backend, _Utils(backend), launcher

    @classmethod
    def is_active(cls) -> bool:
        return True

    def map_python_to_cpp_type(self, name: str) -> Any:
        return triton.backends.nvidia.driver.ty_to_cpp(name)

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", split_arch(self._backend.arch)[0], 32)

    def get_device_capability(self, _device: object = None) -> tuple[int, int]:
        return divmod(split_arch(self._backend.arch)[0], 10)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, _device: object) -> None:
        """There is only one."""

    def get_current_stream(self, _device: object = None) -> int:
        return self._backend.played.current_stream if self._backend.played else 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., NoReturn]:
        from kerncheck.backends.cpu.triton_jit.tuning import refuse_timing

        return refuse_timing

    def get_empty_cache_for_benchmark(self) -> None:
        """`do_bench` asks for it before it times anything."""
        self.get_benchmarker()()
