"""Calls a target on a side stream, and holds that stream or all others back, so that unordered work shows."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import cupy
import torch

from kerncheck.backends.base import Trial
from kerncheck.backends.conditions import Late
from kerncheck.backends.cuda.driver import is_capturing, library, wait_for_device

_SHORTEST, _LONGEST = 0.005, 0.2  # seconds that a stream is held for
_MOST_HOLDS = 8  # in one trial, since a target that waits for its stream waits for each


class SideStream:
    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, cupy.cuda.Stream(non_blocking=True)
        self._handle: int = self._stream.ptr
        self._trial: Trial | None = None
        self._held: dict[int, float] = {}  # until when
        self._holds_left = 0.0
        self._lately = (_LONGEST, _LONGEST)  # how long the last two plain trials took

    @contextmanager
    def surrounding(self, trial: Trial) -> Iterator[None]:
        """Makes the side stream the current one, if the trial's conditions ask for a late stream."""
        if trial.conditions.late is None:
            began = time.monotonic()
            yield
            self._lately = (self._lately[1], time.monotonic() - began)
            return
        wait_for_device()
        self._trial, self._held, self._holds_left = trial, {}, _MOST_HOLDS
        set_stream = torch._C._cuda_setStream

        def set_and_note(*args: Any, **kwargs: Any) -> None:
            set_stream(*args, **kwargs)
            self.note(torch._C._cuda_getCurrentRawStream(self._device.index))

        try:
            with (
                torch.cuda.stream(torch.cuda.ExternalStream(self._handle, self._device)),
                self._stream,
                patch.object(torch._C, "_cuda_setStream", set_and_note),
            ):
                self._hold(self._handle if trial.conditions.late is Late.CALLER else 0)
                yield
        finally:
            self._trial = None

    def note(self, stream: int) -> None:
        """Work is about to be issued on this stream."""
        if (trial := self._trial) is None:
            return
        trial.has_other_streams |= stream != self._handle
        if (stream == self._handle) == (trial.conditions.late is Late.CALLER):
            self._hold(stream)

    def _hold(self, stream: int) -> None:
        """For longer than the target's host code takes. The driver's own thread sleeps, so no kernel spins."""
        now, seconds = time.monotonic(), min(max(2 * min(self._lately), _SHORTEST), _LONGEST)
        if self._trial is not None and self._trial.conditions.late is Late.OTHERS:
            # The caller's work must run meanwhile, and on a shared GPU it waits for its turn.
            seconds = min(10 * seconds, _LONGEST)
        lacking = min(now + seconds - self._held.get(stream, now), seconds)
        if self._holds_left > 0 and lacking > seconds / 2 and not is_capturing(stream):
            self._held[stream], self._holds_left = now + seconds, self._holds_left - lacking / seconds
            sleep, microseconds = ctypes.CDLL(None).usleep, ctypes.c_void_p(int(lacking * 1e6))
            library().cuLaunchHostFunc(ctypes.c_void_p(stream), sleep, microseconds)
