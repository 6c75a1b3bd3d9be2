"""The one device, its properties, and errors."""

import ctypes
import re
from functools import cache

from kerncheck.compile.limits import DEFAULT_SHARED, limits_of
from kerncheck.compile.options import split_arch
from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import Int, put, serves
from kerncheck.host.memory import TOTAL
from kerncheck.host.runtime import Runtime
from kerncheck.host.statuses import RefusedError, Status, name_of

Property = tuple[int | None, str, tuple[int, ...]]  # its first cudaDeviceAttr, its layout and its values

_COMPUTE_MODE = 20  # a cudaDeviceAttr that CUDA 13 dropped from cudaDeviceProp


def properties(arch: str) -> dict[str, Property]:
    """By their names in `cudaDeviceProp`. The others there are zero."""
    limits, (major, minor) = limits_of(arch), divmod(split_arch(arch)[0], 10)
    shared_per_sm = limits.shared_per_sm or limits.shared_per_block + limits.shared_reserved
    integers = {
        "maxThreadsPerBlock": (1, limits.threads_per_block),
        "warpSize": (10, 32),
        "regsPerBlock": (12, limits.registers_per_block),
        "multiProcessorCount": (16, limits.sm_count),
        "integrated": (18, 0),
        "canMapHostMemory": (19, 1),
        "concurrentKernels": (31, 1),
        "l2CacheSize": (38, 50 << 20),
        "maxThreadsPerMultiProcessor": (39, limits.threads_per_sm),
        "asyncEngineCount": (40, 2),
        "unifiedAddressing": (41, 1),
        "major": (75, major),
        "minor": (76, minor),
        "streamPrioritiesSupported": (78, 1),
        "regsPerMultiprocessor": (82, limits.registers_per_sm),
        "managedMemory": (83, 1),
        "pageableMemoryAccess": (88, 0),
        "concurrentManagedAccess": (89, 1),
        "cooperativeLaunch": (95, 1),
        "maxBlocksPerMultiProcessor": (106, limits.blocks_per_sm),
        "memoryPoolsSupported": (115, 1),
        "clusterLaunch": (120, int(major >= 9)),
    }
    sizes = {
        "totalGlobalMem": (None, TOTAL),
        "sharedMemPerBlock": (8, DEFAULT_SHARED),
        "totalConstMem": (9, 64 << 10),
        "memPitch": (11, 2**31 - 1),
        "textureAlignment": (14, 512),
        "sharedMemPerMultiprocessor": (81, shared_per_sm),
        "sharedMemPerBlockOptin": (97, limits.shared_per_block),
        "reservedSharedMemPerBlock": (111, limits.shared_reserved),
    }
    return {
        "maxThreadsDim": (2, "3i", limits.block),
        "maxGridSize": (5, "3i", limits.grid),
        **{name: (number, "i", (value,)) for name, (number, value) in integers.items()},
        **{name: (number, "Q", (value,)) for name, (number, value) in sizes.items()},
    }


def require_device(device: int) -> None:
    if device != 0:
        raise RefusedError(Status.InvalidDevice, f"there is no device {device}")


@serves("cudaGetDevice", "cuCtxGetDevice")
def get_device(runtime: Runtime, out: int) -> None:
    put(out, "i", 0)


@serves("cudaGetDeviceCount")
def count_devices(runtime: Runtime, out: int) -> None:
    put(out, "i", 1)


@serves("cudaSetDevice")
def set_device(runtime: Runtime, device: Int) -> None:
    require_device(device)


@serves("cudaGetDeviceProperties")
def get_properties(runtime: Runtime, out: int, device: Int) -> None:
    require_device(device)
    runtime.backend.was_asked = True
    put(out, f"{runtime.property_offset('')}s", b"kerncheck's CPU back end")  # the name comes first
    for name, (_, layout, values) in properties(runtime.backend.arch).items():
        put(out + runtime.property_offset(name), layout, *values)


@serves("cudaDeviceGetAttribute", "cuDeviceGetAttribute")
def get_attribute(runtime: Runtime, out: int, attribute: Int, device: Int) -> None:
    require_device(device)
    runtime.backend.was_asked = True
    if attribute == _COMPUTE_MODE:
        return put(out, "i", 0)
    for first, _, values in properties(runtime.backend.arch).values():
        if first is not None and 0 <= attribute - first < len(values):
            return put(out, "i", values[attribute - first])
    raise UnsupportedError(f"the launcher asks for cudaDeviceAttr {attribute}, which only a real GPU can answer")


@serves("cudaDriverGetVersion", "cudaRuntimeGetVersion", "cuDriverGetVersion")
def get_version(runtime: Runtime, out: int) -> None:
    put(out, "i", runtime.version)


@serves("cudaMemAdvise", "cudaMemPrefetchAsync", "cudaStreamSetAttribute")
@serves("cudaDeviceSetCacheConfig", "cudaFuncSetCacheConfig", "cudaProfilerStart", "cudaProfilerStop", "cuInit")
def change_no_result(runtime: Runtime) -> None:
    """These affect only speed and tools."""


@serves("cudaPeekAtLastError")
def peek_at_error(runtime: Runtime) -> int:
    return runtime.last_error.status if runtime.last_error else Status.Success


@serves("cudaGetLastError")
def take_error(runtime: Runtime) -> int:
    status, runtime.last_error = peek_at_error(runtime), None
    return status


@serves("cudaGetErrorName")
def name_error(runtime: Runtime, status: Int) -> int:
    return lasting_text(name_of(status))


@serves("cudaGetErrorString")
def describe_error(runtime: Runtime, status: Int) -> int:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name_of(status).removeprefix("cudaError")).lower()
    return lasting_text(words if status else "no error")


def lasting_text(text: str) -> int:
    return ctypes.addressof(_buffer(text))


@cache
def _buffer(text: str) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(text.encode())
