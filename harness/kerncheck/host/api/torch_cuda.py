"""What launchers use of torch's own CUDA libraries, which a CPU build of torch does not have."""

import ctypes
from pathlib import PurePath

from kerncheck.host.api import devices, streams
from kerncheck.host.api.calling import Int, get, put, serves, text_at
from kerncheck.host.runtime import Runtime
from kerncheck.host.statuses import name_of
from kerncheck.host.streams import Stream
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, LauncherError

_CUDA_0 = 1  # a c10::Device: its type in one byte, and its index in the next
_POOL = 32  # streams, which torch hands out in turn
_SET_DEVICE = [
    f"c10::cuda::{name}" for name in ("SetDevice", "MaybeSetDevice", "ExchangeDevice", "MaybeExchangeDevice")
]
GUARD_FUNCTIONS = (
    *(*_SET_DEVICE, "c10::cuda::getCurrentCUDAStream", "c10::cuda::setCurrentCUDAStream"),
    *(f"aoti_torch_delete_{name}" for name in ("device_guard", "cuda_guard", "cuda_stream_guard", "stream")),
)


def _as_cuda_stream(handle: int) -> int:
    """The two words of a CUDAStream: its device, and its id, for which the handle serves."""
    return _CUDA_0 | handle << 64


@serves("c10::cuda::getCurrentCUDAStream")
def get_current_stream(runtime: Runtime) -> int:
    return _as_cuda_stream(runtime.current_stream)


@serves("c10::cuda::setCurrentCUDAStream")
def set_current_stream(runtime: Runtime, device: int, handle: int) -> None:
    runtime.current_stream = handle


@serves("c10::cuda::getDefaultCUDAStream")
def get_default_stream(runtime: Runtime) -> int:
    return _as_cuda_stream(0)


@serves("c10::cuda::getStreamFromExternal")
def wrap_stream(runtime: Runtime, handle: int) -> int:
    return _as_cuda_stream(handle)


@serves("c10::cuda::getStreamFromPool")
def get_pooled_stream(runtime: Runtime) -> int:
    pool = runtime.stream_pool
    pool.append(runtime.keep(Stream("a stream of torch's pool")) if len(pool) < _POOL else pool.pop(0))
    return _as_cuda_stream(pool[-1])


@serves("c10::cuda::CUDAStream::stream")
def get_handle(runtime: Runtime, this: int) -> int:
    return int(get(this, "8xQ")[0])


@serves("c10::cuda::CUDAStream::synchronize")
def wait_for_stream(runtime: Runtime, this: int) -> None:
    streams.wait_for_stream(runtime, get_handle(runtime, this))


serves("c10::cuda::device_synchronize", "torch::cuda::synchronize")(streams.wait_for_device)


@serves("torch::cuda::device_count", "torch::cuda::is_available")
@serves("c10::cuda::device_count", "c10::cuda::device_count_ensure_non_zero")
def count_devices(runtime: Runtime) -> int:
    return 1


@serves("c10::cuda::current_device", "c10::cuda::SetTargetDevice")
def get_current_device(runtime: Runtime) -> int:
    return 0


@serves("c10::cuda::GetDevice")
def get_device(runtime: Runtime, out: int) -> None:
    put(out, "b", 0)


@serves(*_SET_DEVICE, "c10::cuda::set_device")
def set_device(runtime: Runtime, index: int) -> None:
    if (device := ctypes.c_int8(index).value) > 0:
        raise LauncherError(f"c10::Error: there is no device {device}")


@serves("at::cuda::getCurrentDeviceProperties", "at::cuda::getDeviceProperties")
def get_properties(runtime: Runtime) -> int:
    devices.get_properties(runtime, address := ctypes.addressof(runtime.properties), 0)
    return address


@serves("at::cuda::warp_size")
def get_warp_size(runtime: Runtime) -> int:
    return 32


@serves("c10::cuda::CUDAErrorLogCapture::CUDAErrorLogCapture")
def begin_check(runtime: Runtime) -> None:
    """From torch 2.14 on, it comes before each check, to add the driver's log to an error."""


@serves("c10::cuda::c10_cuda_check_implementation")
def check_status(runtime: Runtime, status: Int, file: int, function: int, line: Int) -> None:
    if status:
        causes = [str(failure) for failure in runtime.failures[-1:]] or [f"a status is {name_of(status)}"]
        raise KernelError(Kind.LAUNCH, f"{causes[0]}\nTorch's check at {PurePath(text_at(file)).name}:{line} throws.")


@serves(*(f"torch::Library::{name}" for name in ("Library", "_def", "_impl", "_fallback")))
def register_nothing(runtime: Runtime, this: int) -> int:
    """The launcher is called directly, and torch would refuse its ops when the library is loaded a second time."""
    return this
