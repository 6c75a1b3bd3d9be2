"""Calls a launcher against the real CUDA runtime. Its launches and allocations come here first."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from cuda.bindings import driver as cu

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.cuda.backend import CudaBackend
from kerncheck.backends.cuda.driver import DriverError, beside_captures, is_capturing, ok, wait_for_device
from kerncheck.compile.host.linking import link_for_gpu
from kerncheck.compile.host.objects import Objects
from kerncheck.compile.kernel import Geometry, Kernel
from kerncheck.compile.limits import violations
from kerncheck.compile.output import constants_used, variables_used
from kerncheck.errors import KerncheckError
from kerncheck.host.api.calling import get, put
from kerncheck.host.api.kernels import read_configuration
from kerncheck.host.library import Ending, Library, Returned, StreamHandle, Supplied
from kerncheck.host.runtime import PER_THREAD
from kerncheck.host.statuses import name_of
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, LauncherError

_Dispatch = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
_UNGUARDED = ("cudaMallocPitch", "cudaMalloc3D", "cudaMallocManaged", "cudaMallocFromPool", "cuMemAlloc")
_LOW = 2**32 - 1

Words = Sequence[int]


class OnGpu:
    """Each of `_handlers` says whether it has done the call's work. If not, the runtime gets the call."""

    def __init__(self, objects: Objects, backend: Backend) -> None:
        assert isinstance(backend, CudaBackend)
        self._objects, self._backend = objects, backend
        self._trial: Trial | None = None  # during a call
        self._error: BaseException | None = None
        self._default = 0  # the stream that a null handle means in the call being served
        self._capturing: set[int] = set()  # the streams on which the launcher has begun a capture
        self._retired: list[int] = []  # streams that it has destroyed while they were held back
        self._kernels: dict[int, Kernel | None] = {}  # by the driver's handle
        self._handlers: dict[str, Callable[[Words, Trial], object]] = {
            "__cudaLaunchKernel": self._launch_handle,
            "cudaLaunchKernel": self._launch_stub,
            "cudaLaunchCooperativeKernel": lambda words, trial: self._launch_stub(words, trial, cooperative=True),
            "cudaLaunchKernelExC": self._launch_configured,
            "cudaMalloc": lambda words, _: self._allocate("cudaMalloc", *words[:2]),
            "cudaMallocAsync": lambda words, _: self._allocate("cudaMallocAsync", *words[:2]),
            "cudaFree": lambda words, _: self._free(words[0], None),
            "cudaFreeAsync": lambda words, _: self._free(words[0], words[1]),
            "cudaStreamWaitEvent": lambda words, _: backend.allocator.note_stream(words[0] or self._default),
            "cudaStreamDestroy": self._retire,
            "cudaStreamBeginCapture": lambda words, _: self._capturing.add(words[0]),
            "cudaStreamEndCapture": lambda words, _: self._capturing.discard(words[0]),
        }
        imports = sorted({name for part in objects.parts for name in part.imports})
        unguarded = (name.removesuffix("_ptsz") for name in imports if name.startswith(_UNGUARDED))
        self._handlers |= {name: partial(_note_unguarded, name) for name in unguarded}
        self._dispatch = _Dispatch(self._serve)
        file = link_for_gpu(objects, [name for name in imports if name.removesuffix("_ptsz") in self._handlers])
        self._library = Library(file, ctypes.cast(self._dispatch, ctypes.c_void_p).value or 0)
        self._library.symbols.kerncheck_kernel.restype = ctypes.c_uint64

    @property
    def side_stream(self) -> StreamHandle:
        """The back end chooses the stream of each execution."""
        return StreamHandle(torch.cuda.current_stream().cuda_stream)

    def call(self, index: int, supplied: Sequence[Supplied], stream: StreamHandle, trial: Trial) -> Returned:
        self._trial, self._error = trial, None
        try:
            ended = self._library.call(index, supplied)
        finally:
            self._trial = None
        trial.narrowed |= ended.narrowed
        trial.notes += ended.notes
        left = int(self._library.symbols.kerncheck_last_error())
        has_failed = self._error or ended.status or left or ended.how is not Ending.RETURNED
        if has_failed and not self._is_capturing() and self._backend.is_ruined():  # the back end reports the fault
            return ended.tensors
        if self._error is not None:
            if isinstance(self._error, KernelError | KerncheckError):
                trial.record(self._error)
            raise self._error
        if ended.how is not Ending.RETURNED:
            raise LauncherError(ended.what)
        if ended.status or left:
            what = f"returns {name_of(ended.status)}" if ended.status else f"ignores {name_of(left)}"
            trial.record(error := KernelError(Kind.LAUNCH, f"the launcher {what}"))
            raise error
        return ended.tensors

    def capture(
        self, index: int, supplied: Sequence[Supplied], stream: StreamHandle, trial: Trial
    ) -> tuple[torch.cuda.CUDAGraph, Returned]:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            given = [each._replace(value=self.side_stream) if each.value is stream else each for each in supplied]
            return graph, self.call(index, given, self.side_stream, trial)

    def replay(self, graph: torch.cuda.CUDAGraph, stream: StreamHandle, trial: Trial) -> None:
        graph.replay()

    def destroy(self, graph: torch.cuda.CUDAGraph) -> None:
        graph.reset()

    def _serve(self, name: bytes, words: Any) -> None:
        """An exception cannot pass through the launcher, so it waits until the call has ended."""
        if self._trial is None or self._error is not None:
            return
        function = name.decode().removesuffix("_ptsz")
        self._default = PER_THREAD if name.endswith(b"_ptsz") else 0
        try:
            self._backend.make_current()  # the launcher may have threads of its own
            with beside_captures():
                words[12] = bool(self._handlers[function](words[:12], self._trial))
        except BaseException as error:
            self._error = error

    def _retire(self, words: Words, trial: Trial) -> bool:
        """The driver would wait for a stream that is held back, which it does not for kernels."""
        while trial.conditions.late is None and self._retired:
            cu.cuStreamDestroy(self._retired.pop())
        self._retired += words[:1] if trial.conditions.late else []
        return trial.conditions.late is not None

    def _is_capturing(self) -> bool:
        return bool(self._capturing) or is_capturing(self.side_stream.handle)

    def _allocate(self, function: str, out: int, size: int) -> bool:
        """A capture has its own rules for memory, and the runtime its own errors."""
        if not (out and size) or self._is_capturing():
            return False
        try:
            put(out, "Q", self._backend.allocator.take(f"the memory from {function}", size))
        except DriverError:
            return False
        return True

    def _free(self, address: int, stream: int | None) -> bool:
        if self._is_capturing() or not self._backend.allocator.has_given(address):
            return False
        if stream is None:
            wait_for_device()
        self._backend.allocator.give_back(address, stream or self._default)
        return True

    def _launch_handle(self, words: Words, trial: Trial) -> bool:
        return self._launch(words[0], _geometry(words), words[5], words[7], trial)

    def _launch_stub(self, words: Words, trial: Trial, cooperative: bool = False) -> bool:
        geometry = replace(_geometry(words), cooperative=cooperative)
        return self._launch(self._handle_of(words[0]), geometry, words[5], words[7], trial)

    def _launch_configured(self, words: Words, trial: Trial) -> bool:
        geometry, stream, _ = read_configuration(words[0])
        return self._launch(self._handle_of(words[1]), geometry, words[2], stream, trial)

    def _handle_of(self, stub: int) -> int:
        return int(self._library.symbols.kerncheck_kernel(ctypes.c_void_p(stub)))

    def _launch(self, handle: int, geometry: Geometry, table: int, stream: int, trial: Trial) -> bool:
        """Notes a launch that can succeed. Under a schedule, makes it with the kernel's delayed build."""
        stream = stream or self._default
        if not handle or (kernel := self._kernel(handle)) is None:
            trial.unchecked[Kind.RACE] = "it launches a kernel that is in none of its files, or in several"
            return False
        if violations(kernel, geometry, self._backend.sm_count) or geometry.shared > self._most_shared(handle):
            return False
        sizes = [parameter.size for parameter in kernel.parameters]
        pointers = get(table, f"{len(sizes)}Q") if sizes else ()
        trial.launches.append(launch := Launch(kernel, geometry, tuple(map(ctypes.string_at, pointers, sizes))))
        constants, variables = constants_used(kernel), variables_used(kernel)
        obstacle = ""
        if (constants or variables) and "callprototype" in (kernel.ptx or ""):
            obstacle = "its variables may hold the addresses of functions"
        elif set(variables) - set(constants) and stream != self.side_stream.handle:
            obstacle = "it uses __device__ variables on a stream of its own"
        delayed = self._backend.before_launch(kernel, stream, trial, obstacle=obstacle)
        if delayed is None:
            return False
        # The delayed build is a module of its own, with its own variables.
        library = ok(cu.cuKernelGetLibrary(cu.CUkernel(handle)))
        places = {name: place for name in {*constants, *variables} if (place := delayed.variable(name))}
        shipped = {name: ok(cu.cuLibraryGetGlobal(library, name.encode()))[0] for name in places}
        for name, (address, size) in places.items():
            ok(cu.cuMemcpyDtoDAsync(address, shipped[name], size, stream))
        delayed.launch(geometry, launch.arguments, stream)
        for name in places.keys() - constants:
            ok(cu.cuMemcpyDtoDAsync(shipped[name], *places[name], stream))
        return True

    def _kernel(self, handle: int) -> Kernel | None:
        """None also if two files have a kernel of that name."""
        if handle not in self._kernels:
            symbol = ok(cu.cuKernelGetName(cu.CUkernel(handle))).decode()
            parts = [part for part in self._objects.parts if symbol in part.spans]
            self._kernels[handle] = self._objects.kernel_at(parts[0], symbol) if len(parts) == 1 else None
        return self._kernels[handle]

    def _most_shared(self, handle: int) -> int:
        attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        return int(ok(cu.cuFuncGetAttribute(attribute, ok(cu.cuKernelGetFunction(cu.CUkernel(handle))))))


def _note_unguarded(function: str, words: Words, trial: Trial) -> None:
    trial.notes.append(f"On a GPU, the memory from {function} is not poisoned or guarded. `--backend cpu` checks that.")


def _geometry(words: Words) -> Geometry:
    """Of a launch whose arguments are a kernel, a grid, a block, its own arguments, shared memory and a stream."""
    grid, block = ((words[at] & _LOW, words[at] >> 32, words[at + 1] & _LOW) for at in (1, 3))
    return Geometry(grid, block, words[6])
