"""A compiled kernel, loaded on the current device through CuPy, and the shortcut for repeating a launch."""

import math
import struct
import threading
from array import array
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import cupy
import torch
from cuda.bindings import driver as cu
from cupy.cuda import driver

from kerncheck.backends.cuda.driver import DriverError, launch_in_clusters, ok
from kerncheck.compile import clusters
from kerncheck.compile.kernel import Dim3, Geometry, Kernel
from kerncheck.compile.limits import violations
from kerncheck.compile.output import variables_used
from kerncheck.errors import MemoryLimitError, is_out_of_memory
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError

_DEFAULT_SHARED = 48 * 1024
_MAX_DYNAMIC_SHARED = int(cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
_NON_PORTABLE_CLUSTERS = int(cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)


class Program:
    """One kernel in one `RawModule`. `binary` replaces the kernel's own build."""

    def __init__(self, kernel: Kernel, binary: Path | None = None) -> None:
        self.kernel = kernel
        self._module = cupy.RawModule(path=str(binary or kernel.binary))
        self.function: int = self._module.get_function(kernel.symbol).kernel.ptr
        self._offsets = list(accumulate((parameter.size for parameter in kernel.parameters), initial=0))[:-1]
        self._shared_limit = _DEFAULT_SHARED - kernel.resources.static_shared
        self._own_cluster = clusters.declared(kernel).required
        found = {name: self.variable(name) for name in variables_used(kernel)}
        self.variables = {name: place for name, place in found.items() if place}

    def variable(self, name: str) -> tuple[int, int] | None:
        """The address and size of a module-level variable, unless the assembler dropped it."""
        status, address, size = cu.cuModuleGetGlobal(self._module.module.ptr, name.encode())
        return (int(address), size) if status == cu.CUresult.CUDA_SUCCESS else None

    def pointers_into(self, values: "array[int]") -> "array[int]":
        """The address of each parameter, where `values` holds their bytes with nothing between."""
        base = values.buffer_info()[0]
        return array("Q", [base + offset for offset in self._offsets])

    def allow_shared(self, size: int) -> None:
        if size > self._shared_limit:
            cupy.cuda.driver.funcSetAttribute(self.function, _MAX_DYNAMIC_SHARED, size)
            self._shared_limit = size

    def launch(self, geometry: Geometry, arguments: Sequence[bytes], stream: int) -> None:
        # RawKernel's own call is not used: it shrinks a cooperative grid that is too large, which hides the failure.
        values = array("B", b"".join(arguments))
        pointers = self.pointers_into(values)
        call = (self.function, *geometry.grid, *geometry.block, geometry.shared, stream, pointers.buffer_info()[0])
        try:
            self.allow_shared(geometry.shared)
            if math.prod(geometry.cluster or self._own_cluster or ()) > clusters.PORTABLE:
                cupy.cuda.driver.funcSetAttribute(self.function, _NON_PORTABLE_CLUSTERS, 1)
            if geometry.cluster and (geometry.cluster != (1, 1, 1) or clusters.has_clusters(self.kernel.arch)):
                launch_in_clusters(self.function, geometry, geometry.cluster, stream, call[-1])
            elif geometry.cooperative:
                cupy.cuda.driver.launchCooperativeKernel(*call)
            else:
                cupy.cuda.driver.launchKernel(*call, 0)
        except (cupy.cuda.driver.CUDADriverError, DriverError, OverflowError) as error:
            if is_out_of_memory(error):
                raise MemoryLimitError(f"the GPU has no room to launch {self.kernel.name}: {error}") from None
            causes = (
                "; ".join(violations(self.kernel, geometry, _sm_count()))
                or f"grid {geometry.grid}, block {geometry.block}"
            )
            raise KernelError(Kind.LAUNCH, f"{self.kernel.name} cannot launch: {causes}\n{error}") from None


def _sm_count() -> int:
    attribute = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return int(ok(cu.cuDeviceGetAttribute(attribute, ok(cu.cuCtxGetDevice()))))


class Variables:
    """Makes the `__device__` variables of a file one set, although each of its kernels is loaded on its own."""

    def __init__(self) -> None:
        self._latest: dict[tuple[object, str], tuple[int, int]] = {}

    def bring_to(self, program: Program, stream: int) -> None:
        """Copies each of the program's variables from the program that used it last."""
        for name, place in program.variables.items():
            key = (program.kernel.source, name)
            address, size = self._latest.get(key, place)
            if (address, size) != place and size == place[1]:
                ok(cu.cuMemcpyDtoDAsync(place[0], address, size, stream))
            self._latest[key] = place


class Shortcut:
    """Launches a program of the current context, on arguments of the same Python types as `args`.

    `layout` packs those. A shortcut reports no error: it declines the launch, and the usual path finds the words.
    """

    def __init__(self, program: Program, device: int, layout: struct.Struct, args: Sequence[object]) -> None:
        self._program, self._device, self._context = program, device, driver.ctxGetCurrent()
        self._tensors = [at for at, arg in enumerate(args) if isinstance(arg, torch.Tensor)]
        self._lengths = [(at, len(arg)) for at, arg in enumerate(args) if isinstance(arg, bytes)]
        self._pack_into = layout.pack_into
        self._values = array("B", bytes(layout.size))
        self._pointers = program.pointers_into(self._values)
        self._table = self._pointers.buffer_info()[0]
        self._lock = threading.Lock()  # other threads run while the driver reads the values

    def launch(self, grid: Dim3, block: Dim3, shared: int, args: Sequence[Any]) -> bool:
        """Whether the kernel was started, on torch's current stream."""
        values, device = list(args), self._device
        for at in self._tensors:
            tensor = values[at]
            if tensor.get_device() != device:
                return False
            values[at] = tensor.data_ptr()
        for at, length in self._lengths:
            if len(values[at]) != length:
                return False
        if driver.ctxGetCurrent() != self._context:
            return False
        stream = torch._C._cuda_getCurrentRawStream(device)
        try:
            with self._lock:
                self._pack_into(self._values, 0, *values)
                driver.launchKernel(self._program.function, *grid, *block, shared, stream, self._table, 0)
        except (struct.error, OverflowError, driver.CUDADriverError):
            return False
        return True
