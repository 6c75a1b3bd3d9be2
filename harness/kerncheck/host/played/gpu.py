"""The one GPU that a process's Python code sees while it is played."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions
from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.compile import wheels
from kerncheck.errors import KerncheckError
from kerncheck.host import tensors
from kerncheck.host.played.building import take_over_building
from kerncheck.host.played.extensions import Extensions
from kerncheck.host.played.queries import answering, default_generator
from kerncheck.host.played.transfers import EARLY_READ, Transfers
from kerncheck.host.runtime import AFTER, BEFORE, Failure, Runtime
from kerncheck.host.statuses import RefusedError, name_of
from kerncheck.host.streams import Stream
from kerncheck.host.torch_device import as_torchs_device
from kerncheck.kinds import Kind
from kerncheck.launch import Footprint, KernelError, Launch, Region

_MOST_FAILURES = 8


class PlayedGpu(Runtime):
    """Its memory, streams and graphs last for the life of the process."""

    backend: CpuBackend

    def __init__(self, backend: CpuBackend) -> None:
        self.extensions = Extensions(self)
        self._stopped: KernelError | KerncheckError | None = None
        super().__init__(self.extensions, backend)
        self.transfers = Transfers(self.timeline, lambda race: self.trial.observations.append(race))
        take_over_building()

    @property
    def version(self) -> int:
        major, minor = wheels.release()
        return 1000 * major + 10 * (minor or 0)

    @property
    def trial(self) -> Trial:
        """Outside a trial, what is seen goes nowhere."""
        return self.backend.trial or Trial(Conditions())

    @trial.setter
    def trial(self, _: Trial) -> None:
        raise AssertionError("it is always the back end's")

    @contextmanager
    def inside(self) -> Iterator[None]:
        if self.failed_launch and self.last_error is self.failed_launch:  # torch's next check would find it
            raise self._ignored(self.failed_launch)
        try:
            yield
        except RefusedError as error:
            raise RuntimeError(f"CUDA error: {name_of(error.status)}: {error.why}") from None
        finally:
            self.report_race()

    def report_race(self) -> None:
        """After each call, which may have waited for a stream or added work to one."""
        self.transfers.end_finished()
        conflicts, self.timeline.conflicts = self.timeline.conflicts, []
        if conflicts and all(each.kind != Kind.RACE for each in self.trial.observations):
            self.trial.observations.append(self.race(conflicts[0]))

    def take_from_host(self, used: list[torch.Tensor] | None) -> None:
        self.transfers.end_on(used)

    def begin_transfer(self, pinned: torch.Tensor, stream: Stream, *, is_to_host: bool) -> None:
        self.transfers.begin(pinned, stream, self.poison, is_to_host=is_to_host)
        if is_to_host and self.transfers.hides and EARLY_READ not in self.trial.unwritten_reads:
            self.trial.unwritten_reads.append(EARLY_READ)

    def take_arguments(self, kernel: str, arguments: Mapping[str, torch.Tensor]) -> None:
        """Before a launch from Python. A kernel can reach pinned memory, and no other of the host's."""
        on_cpu = {name: each for name, each in arguments.items() if each.is_cpu and each.numel()}
        self.take_from_host(list(on_cpu.values()))
        for name, each in on_cpu.items():
            if not tensors.is_pinned(each):
                self.mix_devices(ValueError(f"{kernel} gets a CPU tensor as {name}"))

    def stop(self, error: KernelError | KerncheckError) -> None:
        """Keeps what has stopped an extension, through which no exception of Python's can pass."""
        if self.trial.error is None and not Backend.is_planning():  # what follows from such an error means nothing
            self.trial.record(error)
            self._stopped, self.last_error, self.failed_launch = self._stopped or error, None, None

    def _ignored(self, failure: Failure) -> KernelError:
        self.stop(error := KernelError(Kind.LAUNCH, self.with_cause(failure)))
        return error

    def note_launch(self, launch: Launch) -> None:
        """An extension is not built again for the audit, so its launches count as Triton's do."""
        trial = self.trial
        trial.triton_kernels.add(launch.kernel.name)
        trial.checked |= {Kind.LAUNCH, Kind.MISALIGNED, *[Kind.RACE] * trial.conditions.thorough}
        del self.failures[:-_MOST_FAILURES]

    def on_host(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensors.on_host(tensor)

    @property
    def is_capturing(self) -> bool:
        return self.stream(self.current_stream).capture is not None

    def launch(self, name: str, run: Callable[[bool], Footprint]) -> None:
        """Puts a kernel on the current stream. `run` is told whether what the kernel touches must be known."""
        stream = self.stream(self.current_stream)
        with self.inside():
            self.timeline.submit(stream, name, lambda: run(self.trial.conditions.thorough or stream is not self.caller))

    @contextmanager
    def called(self, *, on_side_stream: bool) -> Iterator[None]:
        """Surrounds one call of a target. Straight afterwards, its caller uses all that it gave on its own stream."""
        self.timeline.finish_all()
        default_generator.rewind()
        self.current_stream = self.side_stream if on_side_stream else 0
        self.caller, self.failures = self.stream(self.current_stream), []
        self.last_error = self.failed_launch = self._stopped = None
        try:
            try:
                yield
            finally:  # Python got these from an extension as other errors, if at all
                if stopped := self._stopped or (self.failed_launch and self._ignored(self.failed_launch)):
                    raise stopped
            if self.timeline.captures:
                self.trial.record(
                    KernelError(Kind.LAUNCH, "the target begins to capture a stream, and never ends that")
                )
            else:
                self._touch(self.caller, AFTER, *self.trial.regions.values())
        finally:
            for capture in list(self.timeline.captures):
                self.timeline.drop(capture)
            self.timeline.finish_all()
            self.transfers.end_on(None)
            self.current_stream, self.caller = 0, self.timeline.legacy

    def given(self, tensor: torch.Tensor, region: Region) -> torch.Tensor:
        """The caller's CPU tensor as one on the device, which the caller has just written on the current stream."""
        made = tensors.on_device(self, tensor, region)
        self._touch(self.stream(self.current_stream), BEFORE, region)
        return made

    def taken(self, tensor: torch.Tensor) -> torch.Tensor:
        """A result as a CPU tensor, which the caller goes on to read on its stream."""
        if tensor.is_cuda and not self.caller.capture:
            with self.inside():
                self.timeline.submit(self.caller, AFTER, lambda: Footprint(read=tensors.spans_of([tensor])))
        return tensors.on_host(tensor)

    def _touch(self, stream: Stream, what: str, *regions: Region) -> None:
        written = sorted((each.address, each.address + each.size) for each in regions if each.size)
        with self.inside():
            self.timeline.submit(stream, what, lambda: Footprint(written=written))


_gpu_of = cache(PlayedGpu)


@contextmanager
def playing(backend: CpuBackend, *, keeps_devices_apart: bool = True) -> Iterator[PlayedGpu]:
    """In it, torch has a CUDA device. Trials may open and close inside it, and it inside them.

    Unless it `keeps_devices_apart`, an op may mix the device's tensors with the CPU's, and the trial gets a note.
    """
    gpu = _gpu_of(backend)
    if Backend.played is gpu:
        yield gpu
        return
    gpu.keeps_devices_apart, Backend.played = keeps_devices_apart, gpu
    try:
        with as_torchs_device(gpu), answering(gpu, gpu.extensions.load):
            yield gpu
    finally:
        gpu.transfers.end_on(None)
        Backend.played = None
