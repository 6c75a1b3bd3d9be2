"""What a worker is doing now. Its supervisor reads that to time it, and to lay the blame if it dies."""

import threading
import time
from collections.abc import Iterator, MutableSequence, Sequence
from contextlib import contextmanager
from enum import IntEnum


class Phase(IntEnum):
    HARNESS = 0
    TARGET = 1
    REFERENCE = 2
    IMPORT = 3  # of the case's Python files
    COMPILE = 4


class Cell(IntEnum):
    """What a worker and its supervisor share. Times are in seconds."""

    PHASE = 0
    BEGAN = 1  # by `now`
    EXCUSED = 2  # all that the worker has spent waiting for a core. The supervisor writes it
    LONGEST = 3  # of the target's executions, since the supervisor last cleared it


def now(cells: Sequence[float]) -> float:
    """The worker's own time, which stands still while it waits for a core."""
    return time.monotonic() - cells[Cell.EXCUSED]


def new_cells() -> list[float]:
    return [Phase.HARNESS, time.monotonic(), 0.0, 0.0]


class _Clock:
    def __init__(self) -> None:
        self.cells: MutableSequence[float] = new_cells()
        self.lock = threading.Lock()
        self.suspended: list[tuple[float, float]] = []

    def enter(self, phase: Phase) -> None:
        with self.lock:
            cells, began = self.cells, now(self.cells)
            self.suspended.append((cells[Cell.PHASE], began - cells[Cell.BEGAN]))
            cells[Cell.BEGAN], cells[Cell.PHASE] = began, phase

    def leave(self) -> None:
        """The outer phase goes on with the time that it had used."""
        with self.lock:
            cells, ended = self.cells, now(self.cells)
            if cells[Cell.PHASE] == Phase.TARGET:
                cells[Cell.LONGEST] = max(cells[Cell.LONGEST], ended - cells[Cell.BEGAN])
            phase, used = self.suspended.pop()
            cells[Cell.PHASE] = Phase.HARNESS  # which has the longest limit, in case the cells are read half written
            cells[Cell.BEGAN], cells[Cell.PHASE] = ended - used, phase

    def allow_compile(self, seconds: float) -> None:
        """Starts the time limit of the compile in hand afresh, with this much more."""
        with self.lock:
            if self.cells[Cell.PHASE] == Phase.COMPILE:
                self.cells[Cell.BEGAN] = max(self.cells[Cell.BEGAN], now(self.cells) + seconds)


_clock = _Clock()
enter, leave, allow_compile = _clock.enter, _clock.leave, _clock.allow_compile


def publish_to(cells: MutableSequence[float]) -> None:
    """From now on the phase is kept in these cells."""
    cells[Cell.BEGAN], cells[Cell.PHASE] = now(cells), Phase.HARNESS
    _clock.cells = cells


@contextmanager
def during(phase: Phase) -> Iterator[None]:
    enter(phase)
    try:
        yield
    finally:
        leave()
