"""A worker and the processes that it starts: their memory, their waits for a core, and their end."""

import contextlib
import ctypes
import fcntl
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_LOOK_EVERY = 0.2  # seconds
_LONGEST_GAP = 1.0  # seconds that count between two looks; in a longer gap the supervisor was held up too
# These shares of the time always count, so that every wait ends.
_WHILE_RUNNABLE = 1 / 100
_WHILE_STOPPED = 1 / 10


def become_root() -> None:
    """Gives a new worker a process group of its own, which Ctrl-C does not reach and which ends with the supervisor."""
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a daemon that it starts stays its descendant
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    # The kernel kills the group when this pipe closes, even if the target never lets another thread run.
    with contextlib.suppress(OSError):
        fcntl.fcntl(supervisor.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(supervisor.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(supervisor.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def follow() -> None:  # for sandboxes that lack such signals, and a supervisor that has gone already
        supervisor.join()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow, daemon=True).start()


def kill(pid: int) -> None:
    """Kills the worker's group, and its descendants that have left the group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGSTOP)  # so that none starts another meanwhile
    for descendant in _descendants(pid):
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def own_memory(pid: int) -> int:
    """Counts the resident bytes that no file backs."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return memory.rss - memory.shared


def descendants_memory(pid: int) -> int:
    """Counts the bytes that they do not share with the worker. This takes milliseconds."""
    total = 0
    for descendant in _descendants(pid):
        with contextlib.suppress(psutil.Error):
            total += descendant.memory_full_info().uss
    return total


def machine_memory() -> int:
    """Gives the machine's bytes of memory, or a container's limit."""
    sizes = [psutil.virtual_memory().total]
    for limit in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(limit).read_text()))
    return min(sizes)


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


class Waiting:
    """Measures how long a worker waits for a core, so that a busy machine does not make a hang of a slow example.

    While a thread of the worker or of a descendant wants a core, only the processor time that they get counts. Unlike
    the scheduler's own figures, that covers a container's quota. Where /proc says nothing, all time counts.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._members = [pid]
        self.restart()

    def restart(self) -> None:
        self._looked, self._used = time.monotonic(), self._processor_time()

    def since_last_look(self) -> float | None:
        """Gives the seconds that do not count against a limit, or None if it is too soon to look again."""
        passed, used = time.monotonic() - self._looked, self._used
        if passed < _LOOK_EVERY:
            return None
        states = self._states()
        if "R" not in states:  # it may be waiting for a new child. Finding those takes milliseconds
            self._members = [self._pid, *(each.pid for each in _descendants(self._pid))]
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
