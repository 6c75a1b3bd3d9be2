"""The driver's functions that launchers use beside the runtime, and the ways to look them up."""

import struct

from kerncheck.compile.host.linking import ALLOCATOR
from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import Int, get, put, serves, text_at
from kerncheck.host.api.devices import lasting_text, require_device
from kerncheck.host.runtime import Runtime
from kerncheck.host.statuses import RefusedError, Status
from kerncheck.launch import ELEMENT_SIZES, SWIZZLES, TensorMapError, TiledTensor

REFUSED_MAP = b"a map that the driver refused: "  # fills it, so that a launch that takes it anyway is noticed

_CONTEXT = 0xC0
_NAMES = {0: "CUDA_SUCCESS", 1: "CUDA_ERROR_INVALID_VALUE", 101: "CUDA_ERROR_INVALID_DEVICE"}


def lacking(name: str) -> UnsupportedError:
    name = "CUDACachingAllocator" if name == ALLOCATOR else name
    return UnsupportedError(f"the launcher calls {name}, which the CPU back end does not have. It needs a GPU")


def tiled_tensor(
    element: int, rank: int, address: int, sizes: int, strides: int, box: int, steps: int, *modes: int
) -> TiledTensor:
    """Reads the arguments of `cuTensorMapEncodeTiled` that follow the map."""
    interleave, swizzle, _, fill = modes
    if interleave or len(ELEMENT_SIZES) <= element <= 15 or len(SWIZZLES) <= swizzle <= 6:
        raise UnsupportedError("the CPU back end has no tensor maps that are interleaved, or that only Blackwell has")
    if not (1 <= rank <= 5 and 0 <= element < len(ELEMENT_SIZES) and 0 <= swizzle < len(SWIZZLES)):
        raise TensorMapError([f"its rank is {rank}, its element type {element} and its swizzle {swizzle}"])
    if not address:
        raise TensorMapError(["its tensor's address is null"])
    between = get(strides, f"{rank - 1}Q") if rank > 1 else ()
    extents = get(sizes, f"{rank}Q"), between, get(box, f"{rank}I"), get(steps, f"{rank}I")
    return TiledTensor(address, list(ELEMENT_SIZES)[element], *extents, SWIZZLES[swizzle], bool(fill))


@serves("cuTensorMapEncodeTiled")
def encode_tiled(
    runtime: Runtime,
    out: int,
    element: Int,
    rank: Int,
    address: int,
    sizes: int,
    strides: int,
    box: int,
    steps: int,
    interleave: Int,
    swizzle: Int,
    promotion: Int,
    fill: Int,
) -> None:
    try:
        tensor = tiled_tensor(element, rank, address, sizes, strides, box, steps, interleave, swizzle, promotion, fill)
        put(out, "128s", runtime.backend.tensor_map(tensor))
    except TensorMapError as error:
        put(out, "128s", REFUSED_MAP + struct.pack("Q", len(runtime.refused_maps)))
        runtime.refused_maps.append(str(error))
        raise RefusedError(Status.InvalidValue, "; ".join(error.problems)) from None


@serves("cuDeviceGet")
def get_device(runtime: Runtime, out: int, ordinal: Int) -> None:
    require_device(ordinal)
    put(out, "i", 0)


@serves("cuCtxGetCurrent", "cuDevicePrimaryCtxRetain", "cuCtxPopCurrent")
def get_context(runtime: Runtime, out: int) -> None:
    if out:
        put(out, "Q", _CONTEXT)


@serves("cuCtxGetId", "cuStreamGetCtx")
def get_context_of(runtime: Runtime, handle: int, out: int) -> None:
    put(out, "Q", _CONTEXT)


@serves("cuCtxSetCurrent", "cuCtxPushCurrent", "cuDevicePrimaryCtxRelease")
def keep_context(runtime: Runtime) -> None:
    """There is only the primary one."""


@serves("cuGetErrorName", "cuGetErrorString")
def name_error(runtime: Runtime, status: Int, out: int) -> None:
    put(out, "Q", lasting_text(_NAMES.get(status, f"CUDA error {status}")))


@serves("dlsymInDriver")
def look_up(runtime: Runtime, name: int) -> int:
    if address := runtime.function_address(text_at(name)):
        return address
    raise lacking(text_at(name))


@serves("cudaGetDriverEntryPoint")
def get_entry_point(runtime: Runtime, name: int, out: int, flags: int, found: int) -> None:
    put(out, "Q", look_up(runtime, name))
    if found:
        put(found, "i", 0)


@serves("cudaGetDriverEntryPointByVersion", "cuGetProcAddress")
def get_versioned_entry_point(runtime: Runtime, name: int, out: int, version: Int, flags: int, found: int) -> None:
    get_entry_point(runtime, name, out, flags, found)
