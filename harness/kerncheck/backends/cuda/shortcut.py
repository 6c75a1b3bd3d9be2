"""Repeats a launch that has succeeded outside a run, with as little Python as it takes."""

import struct
import threading
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from cupy.cuda import driver

from kerncheck.backends.cuda.program import Program
from kerncheck.compile.kernel import Dim3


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
