"""The one GPU that a process's Python code sees while it is played."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.conditions import Conditions
from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.host import tensors
from kerncheck.host.played.queries import answering
from kerncheck.host.runtime import AFTER, BEFORE, Runtime
from kerncheck.host.statuses import RefusedError, name_of
from kerncheck.host.torch_device import as_torchs_device
from kerncheck.kinds import Kind
from kerncheck.launch import Footprint, KernelError, Region


class PlayedGpu(Runtime):
    """Its memory, streams and graphs last for the life of the process."""

    backend: CpuBackend

    def __init__(self, backend: CpuBackend) -> None:
        super().__init__(None, backend)

    @property
    def trial(self) -> Trial:
        """Outside a trial, what is seen goes nowhere."""
        return self.backend.trial or Trial(Conditions())

    @trial.setter
    def trial(self, _: Trial) -> None:
        raise AssertionError("it is always the back end's")

    @contextmanager
    def inside(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            raise RuntimeError(f"CUDA error: {name_of(error.status)}: {error.why}") from None
        finally:
            if self.timeline.conflicts:
                self._report_race()

    def _report_race(self) -> None:
        observations, conflict = self.trial.observations, self.timeline.conflicts[0]
        self.timeline.conflicts = []
        if all(each.kind != Kind.RACE for each in observations):
            observations.append(self.race(conflict))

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
        """Surrounds one call of a target. Its caller uses all that it gave, straight afterwards and on its own stream."""
        self.timeline.finish_all()
        self.current_stream = self.side_stream if on_side_stream else 0
        self.caller, self.last_error = self.stream(self.current_stream), None
        try:
            yield
            if self.timeline.captures:
                self.trial.record(
                    KernelError(Kind.LAUNCH, "the target begins to capture a stream, and never ends that")
                )
            else:
                self._touch(AFTER, *self.trial.regions.values())
        finally:
            for capture in list(self.timeline.captures):
                self.timeline.drop(capture)
            self.timeline.finish_all()
            self.current_stream, self.caller = 0, self.timeline.legacy

    def given(self, tensor: torch.Tensor, region: Region) -> torch.Tensor:
        """The caller's CPU tensor as one on the device, which the caller has just written on its stream."""
        made = tensors.on_device(self, tensor, region)
        self._touch(BEFORE, region)
        return made

    def taken(self, tensor: torch.Tensor) -> torch.Tensor:
        """A result as a CPU tensor, which the caller goes on to read on its stream."""
        if tensor.is_cuda and not self.caller.capture:
            with self.inside():
                self.timeline.submit(self.caller, AFTER, lambda: Footprint(read=tensors.spans_of([tensor])))
        return tensors.on_host(tensor)

    def _touch(self, what: str, *regions: Region) -> None:
        written = sorted((each.address, each.address + each.size) for each in regions if each.size)
        with self.inside():
            self.timeline.submit(self.caller, what, lambda: Footprint(written=written))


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
        with as_torchs_device(gpu), answering(gpu):
            yield gpu
    finally:
        Backend.played = None
