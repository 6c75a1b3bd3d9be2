"""The parts of torch's stable C interface that need a GPU. Its tensors and ops are torch's own."""

from kerncheck.host.api import streams, torch_cuda
from kerncheck.host.api.calling import Int, put, serves
from kerncheck.host.runtime import Runtime

_HELD = 1 << 62  # a guard or a stream object is a stream's handle with this bit, so that it is never null
_REGISTERING = (
    *(f"aoti_torch_library_{name}" for name in ("init_impl", "init_def", "init_fragment", "impl", "def")),
    *(f"torch_library_{name}" for name in ("impl", "def_with_tags", "set_python_module")),
)


@serves("aoti_torch_create_device_guard", "aoti_torch_create_cuda_guard")
def guard_device(runtime: Runtime, index: Int, out: int) -> None:
    torch_cuda.set_device(runtime, index)
    put(out, "Q", _HELD)


@serves("aoti_torch_device_guard_set_index", "aoti_torch_cuda_guard_set_index")
def move_guard(runtime: Runtime, guard: int, index: Int) -> None:
    torch_cuda.set_device(runtime, index)


@serves("aoti_torch_create_cuda_stream_guard")
def guard_stream(runtime: Runtime, handle: int, index: Int, out: int) -> None:
    put(out, "Q", runtime.current_stream | _HELD)
    runtime.current_stream = handle


@serves("aoti_torch_delete_cuda_stream_guard")
def restore_stream(runtime: Runtime, guard: int) -> None:
    runtime.current_stream = guard & ~_HELD


@serves("aoti_torch_delete_device_guard", "aoti_torch_delete_cuda_guard", "aoti_torch_delete_stream")
def release(runtime: Runtime) -> None:
    """There is one device, and these objects own no memory."""


@serves("aoti_torch_get_current_device_index")
def get_device(runtime: Runtime, out: int) -> None:
    put(out, "i", 0)


@serves("aoti_torch_get_current_cuda_stream")
def get_current_handle(runtime: Runtime, index: Int, out: int) -> None:
    put(out, "Q", runtime.current_stream)


@serves("aoti_torch_get_current_stream")
def get_current_stream(runtime: Runtime, index: Int, out: int) -> None:
    put(out, "Q", runtime.current_stream | _HELD)


@serves("aoti_torch_stream_id", "torch_stream_native_handle")
def get_handle(runtime: Runtime, stream: int, out: int) -> None:
    put(out, "Q", stream & ~_HELD)


@serves("torch_set_current_cuda_stream")
def set_current_stream(runtime: Runtime, handle: int) -> None:
    runtime.current_stream = handle


@serves("torch_get_cuda_stream_from_pool")
def get_pooled_stream(runtime: Runtime, is_urgent: int, index: Int, out: int) -> None:
    put(out, "Q", torch_cuda.get_pooled_stream(runtime) >> 64)


serves("torch_cuda_stream_synchronize")(streams.wait_for_stream)


@serves("torch_c10_cuda_check_msg")
def check_status(runtime: Runtime, status: Int, file: int, function: int, line: Int) -> None:
    torch_cuda.check_status(runtime, status, file, function, line)


@serves(*_REGISTERING, "aoti_torch_delete_library_object")
def register_nothing(runtime: Runtime) -> None:
    """The launcher is called directly, and torch would refuse its ops when the library is loaded a second time."""
