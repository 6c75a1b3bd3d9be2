"""Calls a target on a side stream, and holds that stream or all others back, so that unordered work shows."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import cupy
import torch
from cuda.bindings import driver as cu

from kerncheck.backends.base import Trial
from kerncheck.backends.conditions import Late
from kerncheck.backends.cuda.driver import is_capturing, library, ok, wait_for_device
from kerncheck.backends.cuda.entry_points import hold

_SHORTEST, _LONGEST = 5_000_000, 200_000_000  # nanoseconds that a stream is held for
_MOST_HOLDS = 8  # in one trial, since a target that waits for its stream waits for each


class SideStream:
    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, cupy.cuda.Stream(non_blocking=True)
        self._handle: int = self._stream.ptr
        self._trial: Trial | None = None
        self._deadlines = defaultdict[int, ctypes.c_int64](ctypes.c_int64)  # until which each stream is held
        self._marker = ok(cu.cuMemAlloc(1))
        self._holds_left = 0.0
        self._lately = (_LONGEST, _LONGEST)  # how long the last two plain trials took

    @contextmanager
    def surrounding(self, trial: Trial) -> Iterator[None]:
        """Makes the side stream the current one, if the trial's conditions ask for a late stream."""
        if trial.conditions.late is None:
            began = time.monotonic_ns()
            yield
            self._lately = (self._lately[1], time.monotonic_ns() - began)
            return
        hold()  # which is compiled before any time counts
        wait_for_device()
        self._trial, self._holds_left = trial, _MOST_HOLDS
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
                self._hold(self._handle if trial.conditions.late is Late.CALLER else 0, trial)
                yield
            if trial.conditions.late is Late.CALLER and not trial.has_other_streams:
                self._release()
        finally:
            self._trial = None

    def note(self, stream: int) -> None:
        """Work is about to be issued on this stream."""
        if (trial := self._trial) is None:
            return
        is_first_other = stream != self._handle and not trial.has_other_streams
        trial.has_other_streams |= is_first_other
        if (stream == self._handle) == (trial.conditions.late is Late.CALLER):
            self._hold(stream, trial)
        elif is_first_other and self._deadlines[self._handle].value > (now := time.monotonic_ns()):
            self._deadlines[self._handle].value = now + self._duration(trial)

    def _duration(self, trial: Trial) -> int:
        """Longer than the target's host code takes. Another stream's work may also wait for its turn on the GPU."""
        usual = max(2 * min(self._lately), _SHORTEST)
        return min(10 * usual if trial.has_other_streams or trial.conditions.late is Late.OTHERS else usual, _LONGEST)

    def _hold(self, stream: int, trial: Trial) -> None:
        """The driver's own thread sleeps, so no kernel spins."""
        now, duration, deadline = time.monotonic_ns(), self._duration(trial), self._deadlines[stream]
        lacking = min(now + duration - deadline.value, duration)
        if self._holds_left > 0 and lacking > duration / 2 and not is_capturing(stream):
            deadline.value, self._holds_left = now + duration, self._holds_left - lacking / duration
            library().cuLaunchHostFunc(ctypes.c_void_p(stream), ctypes.c_void_p(hold()), ctypes.byref(deadline))

    def _release(self) -> None:
        """Ends the caller's hold once the default stream has done its work, and so has had a turn on the GPU."""
        cu.cuMemsetD8Async(self._marker, 0, 1, 0)
        cu.cuStreamSynchronize(0)
        self._deadlines[self._handle].value = 0
