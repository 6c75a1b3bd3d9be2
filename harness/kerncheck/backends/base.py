"""The interface of a back end, and the planner, which runs nothing and only lists launches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol

import torch

from kerncheck.backends.conditions import Conditions
from kerncheck.backends.supplied import supply
from kerncheck.compile.arguments import narrowed, pack
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Kernel, Source
from kerncheck.compile.limits import limits_of
from kerncheck.errors import ArgumentError, CompileError, KerncheckError, Location
from kerncheck.kinds import Kind
from kerncheck.launch import (
    Footprint,
    KernelError,
    Launch,
    Observation,
    Reach,
    Region,
    TensorMapError,
    TiledTensor,
    Turn,
)


class Request(NamedTuple):
    """A launch that is not compiled yet. Its pointer arguments come from `tensors`, or from the trial's buffers."""

    source: Source
    name: str
    geometry: Geometry
    arguments: Sequence[Any]
    tensors: Sequence[torch.Tensor] = ()
    where: Location | None = None


@dataclass
class Trial:
    """The record of one execution of a target."""

    conditions: Conditions
    regions: dict[int, Region] = field(default_factory=dict)  # the harness's buffers, by their storage's address
    launches: list[Launch] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    unwritten_reads: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)  # of infinities and NaNs
    narrowed: dict[float, float] = field(default_factory=dict)  # float arguments as kernels received them
    detached: list[str] = field(default_factory=list)  # floating results through which no gradient flows
    unchecked: dict[Kind, str] = field(default_factory=dict)
    checked: set[Kind] = field(default_factory=set)  # what was looked for in kernels that are not among `launches`
    triton_kernels: set[str] = field(default_factory=set)  # the names of those that ran, or of a played extension's
    triton_launches: list[tuple[Kernel, list[float]]] = field(default_factory=list)  # with their numbers, on a GPU
    failed_launch: str = ""  # on the CPU: the last of a Triton kernel that raised, and why
    updated: list[str] = field(default_factory=list)  # in a thorough one: the module's buffers that it changed
    follows_stream: bool = True  # on a GPU: no raw launcher or other framework counts on the default stream
    has_other_streams: bool = False  # than the caller's; known only while one is late
    is_played: bool = False  # with no GPU, the target got tensors that say `cuda`
    turns: list[Turn] = field(default_factory=list)
    ways: dict[Kernel, int] = field(default_factory=dict)  # how the branches of emulated kernels went
    notes: list[str] = field(default_factory=list)
    error: KerncheckError | None = None

    @property
    def kernels(self) -> list[Kernel]:
        """Those of `launches` and of `triton_launches`."""
        return [*(launch.kernel for launch in self.launches), *(kernel for kernel, _ in self.triton_launches)]

    def reached(self) -> tuple[Reach, ...]:
        """What it reached of each kernel that was emulated."""
        if not self.ways:
            return ()
        from kerncheck.emulator.emulator import reach_of  # slow to import, and only emulated kernels need it

        return tuple(reach_of(kernel, ways) for kernel, ways in self.ways.items())

    def record(self, error: KernelError | KerncheckError) -> None:
        """Keeps what a launch raises, because the target may swallow it."""
        if isinstance(error, KernelError):
            self.observations.append(error.observation)
        else:
            self.error = error


class Played(Protocol):
    """The GPU that is played for Python code."""

    current_stream: int

    @property
    def backend(self) -> "Backend": ...

    @property
    def is_capturing(self) -> bool: ...

    def on_host(self, tensor: torch.Tensor) -> torch.Tensor: ...

    def given(self, tensor: torch.Tensor, region: Region) -> torch.Tensor: ...

    def take_arguments(self, kernel: str, arguments: Mapping[str, torch.Tensor]) -> None: ...

    def launch(self, name: str, run: Callable[[bool], Footprint]) -> None: ...


class Backend(ABC):
    """Runs kernels on one device: at full speed, or under a trial's conditions while one is open."""

    name: ClassVar[str]
    sees_races: ClassVar[bool]  # directly, so that results which vary with the schedule are not a race
    watching: ClassVar["Backend | None"] = None  # not thread-local: autograd runs a backward pass on its own thread
    is_cpus_process: ClassVar[bool] = False  # nothing in this process will use a real GPU
    played: ClassVar[Played | None] = None  # while torch's CUDA device is the CPU back end

    device: torch.device
    arch: str
    sm_count: int
    trial: Trial | None = None
    waits_at_each_launch = False  # which tells the kernel that ruins a GPU's context from the others, and is slow
    was_asked = False  # the case's code has asked for the properties of a GPU that is only played
    was_asked_for_clusters = False  # it has called `kerncheck.has_clusters`
    example_seed = 0  # of the example in hand, which chooses among an autotuned kernel's configs

    @staticmethod
    def is_planning() -> bool:
        return isinstance(Backend.watching, Planner)

    def launch(self, *requests: Request) -> None:
        """Starts kernels in order, once all have compiled and their arguments fit. Raises KernelError if one fails."""
        trial = self.trial
        try:
            for request, launch in [(request, self._prepare(request)) for request in requests]:
                if trial is not None:
                    trial.launches.append(launch)
                    trial.narrowed |= narrowed(launch.kernel, request.arguments)
                self._launch(launch, request.tensors, trial)
        except (KernelError, KerncheckError) as error:
            if trial is not None:
                trial.record(error)
            raise

    def launch_own(self, request: Request) -> None:
        """Starts a kernel of the harness, which an open trial does not take for the target's."""
        kernel = build(request.source, request.name, self.arch)
        self._launch(Launch(kernel, request.geometry, pack(kernel, request.arguments)), request.tensors, None)

    def _prepare(self, request: Request) -> Launch:
        try:
            kernel = build(request.source, request.name, self.arch)
            supplied = supply(kernel, request.arguments)
            if self.trial is not None:
                self.trial.narrowed |= supplied.narrowed
                self.trial.notes += [note for note in supplied.notes if note not in self.trial.notes]
            return Launch(kernel, request.geometry, pack(kernel, supplied.arguments))
        except (ArgumentError, CompileError) as error:
            raise type(error)(error.cause, error.where or request.where) from None

    def tensor_map(self, tensor: TiledTensor) -> bytes:
        """The 128 bytes that this back end's kernels read. Raises TensorMapError if the driver would refuse them."""
        if problems := tensor.problems(self.arch):
            raise TensorMapError(problems)
        return self._encode(tensor)

    @contextmanager
    def watch(self, conditions: Conditions) -> Iterator[Trial]:
        """Opens a trial. When it closes, the device is idle and what was seen is in the trial."""
        self.trial, Backend.watching = Trial(conditions), self
        try:
            with self._watch(self.trial):
                yield self.trial
        finally:
            self.trial = Backend.watching = None

    def instrument(self, give_up: Callable[[str], NoReturn]) -> None:  # noqa: B027
        """Prepares a worker for trials, before it makes any tensor. `give_up` ends it, with a reason."""

    def is_ruined(self) -> bool:
        """Whether this process can no longer use the device."""
        return False

    @abstractmethod
    def allocate(self, name: str, size: int, fill: int) -> torch.UntypedStorage:
        """A guarded buffer of the open trial, with every byte set to `fill`."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """The device and its software, for the results."""

    @abstractmethod
    def _encode(self, tensor: TiledTensor) -> bytes: ...

    @abstractmethod
    def _launch(self, launch: Launch, tensors: Sequence[torch.Tensor], trial: Trial | None) -> None: ...

    @abstractmethod
    def _watch(self, trial: Trial) -> AbstractContextManager[None]: ...


def stray_write(name: str, size: int, offset: int) -> Observation:
    """A canary changed at `offset` bytes from the start of a buffer of `size` bytes."""
    place = f"{-offset:,} bytes before the start" if offset < 0 else f"{offset - size:,} bytes after the end"
    place = "just past the end" if offset == size else place
    return Observation(Kind.OUT_OF_BOUNDS, f"writes {place} of {name} ({size:,} bytes)", name)


class Planner(Backend):
    name = "planner"
    sees_races = False

    def __init__(self, arch: str) -> None:
        self.device = torch.device("meta")
        self.arch = arch
        self.sm_count = limits_of(arch).sm_count
        self.requests: list[Request] = []

    def launch(self, *requests: Request) -> None:
        self.requests += requests

    def tensor_map(self, tensor: TiledTensor) -> bytes:
        return self._encode(tensor)  # never refused, so that the launch that takes it is audited

    def _encode(self, tensor: TiledTensor) -> bytes:
        return bytes(128)

    def allocate(self, name: str, size: int, fill: int) -> torch.UntypedStorage:
        return torch.UntypedStorage(size, device=self.device)

    def describe(self) -> dict[str, str]:
        return {"arch": self.arch}

    def _launch(self, launch: Launch, tensors: Sequence[torch.Tensor], trial: Trial | None) -> None:
        raise AssertionError("a planner compiles nothing")

    def _watch(self, trial: Trial) -> AbstractContextManager[None]:
        return nullcontext()
