"""A worker and the processes that it starts: their memory, and their end."""

import contextlib
import ctypes
import fcntl
import multiprocessing
import os
import signal
import threading
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def found_family() -> None:
    """Called in a new worker. Ctrl-C then goes to the supervisor alone, and the family ends when that does."""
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


def kill_family(pid: int) -> None:
    """Kills the worker's group, and its descendants that have left the group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGSTOP)  # so that none starts another meanwhile
    for descendant in descendants(pid):
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def own_memory(pid: int) -> int:
    """Resident bytes that no file backs."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return memory.rss - memory.shared


def descendants_memory(pid: int) -> int:
    """What they do not share with the worker. This takes milliseconds."""
    total = 0
    for descendant in descendants(pid):
        with contextlib.suppress(psutil.Error):
            total += descendant.memory_full_info().uss
    return total


def machine_memory() -> int:
    """In a container, its limit."""
    sizes = [psutil.virtual_memory().total]
    for limit in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(limit).read_text()))
    return min(sizes)


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []
