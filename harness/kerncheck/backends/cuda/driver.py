"""Calls to the CUDA driver, and what its errors say about a kernel."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from kerncheck.compile.kernel import Geometry
from kerncheck.kinds import Kind
from kerncheck.launch import ELEMENT_SIZES, SWIZZLES, Observation, TensorMapError, TiledTensor

_KINDS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": (Kind.OUT_OF_BOUNDS, "accesses memory outside every buffer"),
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": (Kind.OUT_OF_BOUNDS, "accesses memory in the wrong address space"),
    "CUDA_ERROR_MISALIGNED_ADDRESS": (Kind.MISALIGNED, "makes a misaligned access"),
    "CUDA_ERROR_ASSERT": (Kind.CRASH, "fails an assert"),
    "CUDA_ERROR_LAUNCH_TIMEOUT": (Kind.HANG, "is stopped by the display watchdog"),
}


class DriverError(RuntimeError):
    """A driver call failed."""


def ok(reply: tuple[Any, ...]) -> Any:
    """The value in a driver call's reply, if the call succeeded."""
    if reply[0] != cu.CUresult.CUDA_SUCCESS:
        raise DriverError(reply[0].name)
    return reply[1] if len(reply) == 2 else reply[1:]


def encode_tensor_map(tensor: TiledTensor) -> bytes:
    """Through ctypes, because the map must be aligned, and the bindings keep theirs inside a Python object."""
    memory = ctypes.create_string_buffer(256)
    address = ctypes.addressof(memory) + -ctypes.addressof(memory) % 128
    wide, narrow, no_interleave, no_promotion = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5, 0, 0
    status = library().cuTensorMapEncodeTiled(
        *(ctypes.c_void_p(address), list(ELEMENT_SIZES).index(tensor.element), len(tensor.sizes)),
        *(ctypes.c_void_p(tensor.address), wide(*tensor.sizes), wide(*tensor.strides)),
        *(narrow(*tensor.box), narrow(*tensor.steps)),
        *(no_interleave, SWIZZLES.index(tensor.swizzle), no_promotion, int(tensor.fills_nan)),
    )
    if status:
        raise TensorMapError([f"cuTensorMapEncodeTiled gives {cu.CUresult(status).name}"])
    return ctypes.string_at(address, 128)


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _memset() -> Any:
    """Without the bindings, whose wrapper takes longer than the call. Each allocation of a target makes one."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_uint8, ctypes.c_size_t, ctypes.c_void_p)
    return signature(("cuMemsetD8Async", library()))


def fill(address: int, byte: int, size: int, stream: int) -> None:
    if status := _memset()(address, byte, size, stream):
        raise DriverError(cu.CUresult(status).name)


def is_capturing(stream: int) -> bool:
    status, state = cu.cuStreamIsCapturing(stream)
    return not status and bool(state)


@contextmanager
def beside_captures() -> Iterator[None]:
    """In it, this thread may map memory, load modules and wait for a stream while another is being captured."""
    mode = ctypes.c_int(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def launch_in_clusters(function: int, geometry: Geometry, cluster: Sequence[int], stream: int, table: int) -> None:
    """`table` is the address of the pointers to the kernel's parameters."""
    attributes = [cu.CUlaunchAttribute() for _ in range(1 + geometry.cooperative)]
    attributes[0].id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    sizes = attributes[0].value.clusterDim
    sizes.x, sizes.y, sizes.z = cluster
    if geometry.cooperative:
        attributes[1].id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attributes[1].value.cooperative = 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = geometry.block
    config.sharedMemBytes, config.hStream = geometry.shared, stream
    config.attrs, config.numAttrs = attributes, len(attributes)
    ok(cu.cuLaunchKernelEx(config, function, table, 0))


def wait_for_device() -> Observation | None:
    """Waits for all work. A kernel's error, once there is one, comes back from every later call in this process."""
    (status,) = cu.cuCtxSynchronize()
    if status == cu.CUresult.CUDA_SUCCESS:
        return None
    kind, what = _KINDS.get(status.name, (Kind.CRASH, "stops with an error"))
    return Observation(kind, f"{what} ({status.name})")
