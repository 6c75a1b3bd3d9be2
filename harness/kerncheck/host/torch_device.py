"""Makes a stand-in runtime torch's CUDA device, in C++ too: its guard for devices and streams, its hooks and its ops.

Torch reaches a device through two abstract classes. Their tables of virtual functions are filled with thunks, in the
order in which the installed headers declare them.
"""

import atexit
import ctypes
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch

from kerncheck.emulator.native import jit
from kerncheck.errors import NoGpuError
from kerncheck.host import ops, tensors
from kerncheck.host.api import streams, torch_cuda
from kerncheck.host.api.calling import get, put
from kerncheck.host.runtime import Runtime
from kerncheck.host.statuses import RefusedError
from kerncheck.host.thunks import address_in, thunk, torch_library

_CUDA = 1  # a c10::DeviceType, and so the c10::Device of index 0
# A result that has a destructor is returned through a pointer, which a thunk cannot do on every processor.
_NEW_GENERATOR = """
@create = internal global ptr null
define internal void @new(ptr sret(ptr) %made) uwtable {
  %create = load ptr, ptr @create
  call void %create(ptr sret(ptr) %made, i64 67280421310721)
  ret void
}
define ptr @kerncheck_new_generator(ptr %create) {
  store ptr %create, ptr @create
  ret ptr @new
}"""

_installed = ExitStack()
_is_installed = False


@contextmanager
def as_torchs_device(runtime: Runtime) -> Iterator[None]:
    """Afterwards the tensors that were made in it stay usable, unless the process needs torch's own GPU back."""
    global _is_installed
    earlier = Runtime.active
    if not _is_installed:
        _installed.enter_context(
            _pointing(address_in("c10", "_ZN3c104impl26device_guard_impl_registryE") + 8, _guard())
        )
        _installed.callback(ops.register().reset)
        _is_installed = True
    try:
        Runtime.active = runtime
        with (
            _pointing(_call("torch_cpu", "_ZN2at6detail12getCUDAHooksEv"), _hooks()),
            patch.object(torch.cuda, "_initialized", True),
            torch.autograd.set_multithreading_enabled(False),  # autograd may have counted its devices already
        ):
            yield
    finally:
        Runtime.active = earlier
        if earlier is None and not runtime.backend.is_cpus_process:
            _uninstall()


@atexit.register  # a thunk cannot be called once Python has gone
def _uninstall() -> None:
    global _is_installed
    if _is_installed:
        _is_installed = False
        _installed.close()
        torch_library("torch_python")._ZN5torch5utils24set_requires_device_initEN3c1010DeviceTypeEb(_CUDA, True)


@contextmanager
def _pointing(place: int, address: int) -> Iterator[None]:
    (earlier,) = get(place, "Q")
    put(place, "Q", address)
    try:
        yield
    finally:
        put(place, "Q", earlier)


def _call(library: str, symbol: str) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_uint64)(address_in(library, symbol))())


def _virtual_functions(header: str, name: str) -> list[str]:
    """Those that the class adds to its table, in order. A destructor has two places there."""
    try:
        text = (Path(torch.__file__).with_name("include") / header).read_text(encoding="utf-8")
    except OSError:
        raise NoGpuError(f"it needs a GPU: one cannot be played, as this build of torch lacks {header}") from None
    text = re.sub(r"//[^\n]*|/\*.*?\*/|#ifdef USE_ROCM.*?#endif", "", text, flags=re.DOTALL)
    body = re.split(rf"\bstruct \w+ {name}\b[^;{{]*\{{", text)[1].partition("\n};")[0]
    found = re.findall(r"\bvirtual\b[^(]*?(~?\w+)\s*\(", body)
    return [each for function in found for each in [function] * (2 if function.startswith("~") else 1)]


def _table(start: int, names: list[str], own: Mapping[str, int]) -> int:
    """A lasting copy of the table at `start`, with these functions in place of its own."""
    table = (ctypes.c_uint64 * (2 + len(names)))(*get(start - 16, f"{2 + len(names)}Q"))  # its type comes before it
    for place, name in enumerate(names, 2):
        table[place] = own.get(name, table[place])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    return ctypes.addressof(table) + 16


@cache
def _hooks() -> int:
    """The table of `CUDAHooksInterface`, which has no cuDNN or other library, but here one device."""
    names = _virtual_functions("ATen/detail/AcceleratorHooksInterface.h", "AcceleratorHooksInterface")
    names += (
        each
        for each in _virtual_functions("ATen/detail/CUDAHooksInterface.h", "CUDAHooksInterface")
        if each not in names[:]
    )
    answers = {
        **dict.fromkeys(("isBuilt", "isAvailable", "hasCUDA", "hasPrimaryContext", "deviceCount", "getNumGPUs"), 1),
        **dict.fromkeys(("init", "getCurrentDevice", "current_device", "setCurrentDevice"), 0),
        **dict.fromkeys(("exchangeDevice", "maybeExchangeDevice"), 0),
        "getDeviceFromPtr": _CUDA,
        "getPinnedMemoryAllocator": tensors.pinned_allocator(),
        "getDefaultGenerator": _call("torch_cpu", "_ZN2at6detail22getDefaultCPUGeneratorEv"),
    }
    own = {name: thunk(partial(_answer, answer)) for name, answer in answers.items()}
    jit.load({"kerncheck_new_generator": _NEW_GENERATOR})
    wrap = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(jit.address("kerncheck_new_generator"))
    own["getNewGenerator"] = wrap(address_in("torch_cpu", "_ZN2at6detail18createCPUGeneratorEm"))
    return _table(address_in("torch_cpu", "_ZTVN2at18CUDAHooksInterfaceE") + 16, names, own)


def _answer(answer: int, _: Iterator[int]) -> int:
    return answer


@cache
def _guard() -> int:
    """A `DeviceGuardImplInterface`. What it does not have itself is the CPU's."""
    names = _virtual_functions("c10/core/impl/DeviceGuardImplInterface.h", "DeviceGuardImplInterface")
    answers = dict.fromkeys(("type", "exchangeDevice", "getDevice", "getDefaultStream"), _CUDA)
    own = {name: thunk(partial(_answer, answer)) for name, answer in (answers | {"setDevice": 0}).items()}
    own |= {name: thunk(partial(_serve, *entry)) for name, entry in _OF_THE_GUARD.items()}
    (of_cpu,) = get(address_in("c10", "_ZN3c104impl26device_guard_impl_registryE"), "Q")
    guard = ctypes.c_uint64(_table(get(of_cpu, "Q")[0], names, own))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(guard))
    return ctypes.addressof(guard)


def _serve(function: Callable[..., int | None], idle: int, words: Iterator[int]) -> int | None:
    """`idle` is the answer while no runtime is torch's device."""
    _, *arguments = words
    runtime = Runtime.active
    return idle if runtime is None else function(runtime, *arguments[: function.__code__.co_argcount - 1])


def _handle_at(stream: int) -> int:
    return int(get(stream, "8xQ")[0])


def _exchange_stream(runtime: Runtime, device: int, handle: int) -> int:
    earlier, runtime.current_stream = torch_cuda.get_current_stream(runtime), handle
    return earlier


def _record(runtime: Runtime, place: int, stream: int) -> None:
    with runtime.inside():
        if get(place, "Q") == (0,):
            streams.create_event(runtime, place)
        streams.record_event(runtime, get(place, "Q")[0], _handle_at(stream))


def _block(runtime: Runtime, event: int, stream: int) -> None:
    with runtime.inside():
        if event:
            streams.make_stream_wait(runtime, _handle_at(stream), event)


def _destroy_event(runtime: Runtime, event: int) -> None:
    with suppress(RefusedError):  # it is another runtime's
        streams.destroy_event(runtime, event)


def _wait_for_event(runtime: Runtime, event: int) -> int:
    with runtime.inside():
        if event:
            streams.wait_for_event(runtime, event)
    return True


def _wait_for_stream(runtime: Runtime, stream: int) -> int:
    with runtime.inside():
        streams.wait_for_stream(runtime, _handle_at(stream))
    return True


def _wait_for_device(runtime: Runtime) -> None:
    with runtime.inside():
        streams.wait_for_device(runtime)


_OF_THE_GUARD: dict[str, tuple[Callable[..., int | None], int]] = {
    "deviceCount": (lambda runtime: 1, 0),
    "getStream": (torch_cuda.get_current_stream, _CUDA),
    "exchangeStream": (_exchange_stream, _CUDA),
    **dict.fromkeys(("getNewStream", "getStreamFromGlobalPool"), (torch_cuda.get_pooled_stream, _CUDA)),
    "getStreamNativeHandle": (lambda runtime, device, handle: handle, 0),
    "isStreamCapturing": (lambda runtime, stream: runtime.stream(_handle_at(stream)).capture is not None, 0),
    "record": (_record, 0),
    "block": (_block, 0),
    "destroyEvent": (_destroy_event, 0),
    **dict.fromkeys(("queryEvent", "synchronizeEvent"), (_wait_for_event, 1)),
    **dict.fromkeys(("queryStream", "synchronizeStream"), (_wait_for_stream, 1)),
    "synchronizeDevice": (_wait_for_device, 0),
}
