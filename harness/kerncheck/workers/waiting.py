"""Measures the time for which a worker could have run and was not let to. That counts toward no time limit."""

import contextlib
import time
from pathlib import Path

import psutil

from kerncheck.workers import process_tree

_LOOK_EVERY = 0.2  # seconds
_LONGEST_GAP = 1.0  # of a longer one between two looks, the supervisor was held up too, and saw nothing
# These shares of the time always count, so that every wait ends.
_WHILE_RUNNABLE = 1 / 100
_WHILE_STOPPED = 1 / 10


class Waiting:
    """While a thread of the worker or of a descendant wants a core, only the processor time that they get counts.

    Unlike the scheduler's own figures, that covers a container's quota. Where /proc says nothing, all time counts.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._members = [pid]
        self.restart()

    def restart(self) -> None:
        self._looked, self._used = time.monotonic(), self._processor_time()

    def since_last_look(self) -> float | None:
        """Seconds to excuse, or None if it is too soon to look again."""
        passed, used = time.monotonic() - self._looked, self._used
        if passed < _LOOK_EVERY:
            return None
        states = self._states()
        if "R" not in states:  # it may be waiting for a new child. Finding those takes milliseconds
            self._members = [self._pid, *(each.pid for each in process_tree.descendants(self._pid))]
            states = self._states()
        self.restart()
        share = _WHILE_RUNNABLE if "R" in states else _WHILE_STOPPED if states & {"T", "t"} else 1.0
        return max(0.0, passed - max(self._used - used, share * min(passed, _LONGEST_GAP)))

    def _states(self) -> set[str]:
        states = set()
        for pid in self._members:
            with contextlib.suppress(OSError):
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    with contextlib.suppress(OSError, IndexError):
                        states.add((thread / "stat").read_bytes().rpartition(b")")[2].split()[0].decode())
        return states

    def _processor_time(self) -> float:
        total = 0.0
        for pid in self._members:
            with contextlib.suppress(psutil.Error):
                total += sum(psutil.Process(pid).cpu_times()[:4])  # with that of the children which have ended
        return total
