"""The state of the stand-in for the CUDA runtime: what one process would know about one device."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from typing import ClassVar, Protocol, TypeVar

from torch import Tensor

from kerncheck.backends.base import Backend, Request, Trial
from kerncheck.compile.host.objects import Object
from kerncheck.compile.kernel import Dim3, Kernel
from kerncheck.compile.output import release
from kerncheck.host.memory import Memory
from kerncheck.host.statuses import RefusedError, Status, name_of
from kerncheck.host.streams import Capture, Conflict, Event, Stream, Timeline
from kerncheck.kinds import Kind
from kerncheck.launch import Launch, LauncherError, Observation

T = TypeVar("T", Stream, Event, Capture)

PER_THREAD = 2  # cudaStreamPerThread
BEFORE, AFTER = "the caller's earlier work", "the caller's next work"


class Code(Protocol):
    """The compiled files whose kernels a runtime may be asked to launch."""

    @property
    def parts(self) -> Sequence[Object]: ...

    def kernel_at(self, part: Object, symbol: str) -> Kernel | None: ...


class UnplannableError(LauncherError):
    """The audit runs no kernel, so it cannot follow a launcher that looks at their results."""


@dataclass
class Function:
    """A kernel as its host code registered it, with what `cudaFuncSetAttribute` has set."""

    part: Object
    symbol: str
    most_dynamic_shared: int | None = None
    carveout: int = -1
    allows_large_clusters: bool = False
    cluster: list[int] = field(default_factory=lambda: [0, 0, 0])


@dataclass(frozen=True)
class Failure:
    """A call that the runtime refused."""

    function: str
    status: Status
    why: str
    is_launch: bool

    def __str__(self) -> str:
        return self.why if self.is_launch else f"{self.function} fails with {name_of(self.status)}: {self.why}"


@dataclass(frozen=True)
class Configuration:
    grid: Dim3
    block: Dim3
    shared: int
    stream: int


class Runtime:
    active: ClassVar["Runtime | None"] = None  # the one that is torch's CUDA device
    keeps_devices_apart = True  # an op may not mix tensors of the device and the host
    trial: Trial  # of the call under way
    function_address: Callable[[str], int]  # of one of the stand-in's functions in the library, or 0
    property_offset: Callable[[str], int]

    def __init__(self, objects: Code, backend: Backend) -> None:
        self.objects, self.backend = objects, backend
        self.is_planning = backend.device.type == "meta"
        self.memory, self.timeline = Memory(is_real=not self.is_planning), Timeline()
        self.modules: list[Object] = []  # in the order in which they registered, which is that of linking
        self.functions: dict[int, Function] = {}  # by the address of the host's stub
        self.variables: dict[int, tuple[Object, str, int]] = {}  # by the host's address: the symbol and the size
        self.configurations: list[Configuration] = []
        self.last_error: Failure | None = None
        self.failures: list[Failure] = []  # of this call
        self.failed_launch: Failure | None = None  # unless the launcher has seen that, and launched something else
        self.refused_maps: list[str] = []
        self.serving = ""  # the function that the launcher has called
        self.default_is_per_thread = False  # in that call
        self.allows_unsafe_calls = False  # the thread's capture mode is relaxed
        self.current_stream = 0  # torch's
        self.stream_pool: list[int] = []
        self.properties = ctypes.create_string_buffer(4096)  # the cudaDeviceProp that torch would keep
        self._handles: dict[int, Stream | Event | Capture] = {}
        self._numbers = count(0x1000, 0x10)
        self._handles[PER_THREAD] = per_thread = Stream("the thread's default stream", is_blocking=True)
        self.timeline.blocking.append(per_thread)
        self.caller = self.timeline.legacy  # the stream of the latest call
        self.side_stream = self.keep(Stream("the caller's stream"))

    @property
    def poison(self) -> int:
        return self.trial.conditions.poison.scratch

    @property
    def version(self) -> int:
        """That of the compiler, as CUDART_VERSION has it."""
        major, minor, *_ = release("".join(part.ptx[:1000] for part in self.objects.parts)).split(".")
        return 1000 * int(major) + 10 * int(minor)

    @property
    def handle_count(self) -> int:
        return len(self._handles)

    def with_cause(self, failure: Failure) -> str:
        """A launch often fails because an earlier call did."""
        return "\n".join(map(str, dict.fromkeys([failure, *self.failures[:1]])))

    def inside(self) -> AbstractContextManager[None]:
        """Surrounds what torch asks for."""
        return nullcontext()

    def mix_devices(self, refusal: Exception) -> None:
        """Work on the device is given a tensor of the host's, for which a GPU raises `refusal`."""
        if self.keeps_devices_apart:
            raise refusal
        self.trial.notes.append(f"A GPU would refuse what the target does: {refusal}.")

    def take_from_host(self, used: list[Tensor] | None) -> None:
        """Before the device uses these CPU tensors, or with None any."""

    def begin_transfer(self, pinned: Tensor, stream: Stream, *, is_to_host: bool) -> None:
        """After torch has made a copy that the host does not wait for."""

    def free_dropped(self) -> None:
        """Frees the memory of tensors that have died. Work on it cannot race with whatever gets its addresses."""
        self.memory.free_dropped()
        if expired := self.memory.expire():
            self.timeline.forget(expired)

    def race(self, conflict: Conflict) -> Observation:
        works = conflict.earlier, conflict.later
        block = self.memory.find(conflict.address) or self.memory.find_freed(conflict.address)
        place = block.region.name if block else "the same memory"
        lines = [
            f"{work.what}, on {work.stream.name}, {'may use' if work.what in (BEFORE, AFTER) else verb} it"
            for work, verb in zip(works, conflict.verbs, strict=True)
        ]
        head = f"nothing orders {works[1].what} after {works[0].what}, and both touch {place}"
        return Observation(Kind.RACE, "\n".join([head, *lines]), between=(works[0].what, works[1].what))

    def keep(self, thing: Stream | Event | Capture) -> int:
        self._handles[handle := next(self._numbers)] = thing
        return handle

    def held(self, handle: int, kind: type[T]) -> T:
        thing = self._handles.get(handle)
        if not isinstance(thing, kind):
            noun = "graph" if kind is Capture else kind.__name__.lower()
            raise RefusedError(Status.InvalidResourceHandle, f"the {noun} was never created, or is destroyed")
        return thing

    def release(self, handle: int, kind: type[T]) -> T:
        thing = self.held(handle, kind)
        del self._handles[handle]
        return thing

    def stream(self, handle: int) -> Stream:
        if handle == 0 and self.default_is_per_thread:
            handle = PER_THREAD
        return self.timeline.legacy if handle in (0, 1) else self.held(handle, Stream)

    def kernel(self, address: int) -> tuple[Function, Kernel]:
        function = self.functions.get(address)
        kernel = self.objects.kernel_at(function.part, function.symbol) if function else None
        if function is None or kernel is None:
            raise RefusedError(Status.InvalidDeviceFunction, f"it has no such kernel for {self.backend.arch}")
        return function, kernel

    def forbid_in_capture(self) -> None:
        """For the calls that the manual names as potentially unsafe."""
        if not self.allows_unsafe_calls:
            self.timeline.forbid_in_capture("a capture does not allow it", unless_relaxed=True)

    def has_waited(self) -> None:
        """After the host has waited for the device, and so may look at what that wrote."""
        if self.is_planning and self.memory.is_shared_with_host:
            raise UnplannableError("it waits for results in pinned or managed memory")

    def note_launch(self, launch: Launch) -> None:
        if self.is_planning:
            self.backend.launch(Request(launch.kernel.source, launch.kernel.name, launch.geometry, ()))
        else:
            self.trial.launches.append(launch)
