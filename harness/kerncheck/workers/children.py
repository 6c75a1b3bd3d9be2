"""Starts and ends the supervisor's processes. Any of its threads may do so."""

import contextlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from multiprocessing import forkserver
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from kerncheck.workers import process_tree

CONTEXT = multiprocessing.get_context("forkserver")
SERVER_LOST = 255  # the status of every child once the fork server has gone

# glibc reads these when a program starts, and the last of a name counts.
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"  # whose memory would escape the poison
_HUGE_PAGES = "glibc.malloc.hugetlb=1"  # or a large tensor costs more in page faults than in arithmetic

# Starting a process polls all the others. If two threads read one status, the second makes up 255.
_starting = threading.Lock()
_server_runs = False


def start_fork_server(few_workers: bool = False, with_opinfo: bool = False) -> None:
    """Workers are forked from a server that has imported torch and run nothing: that takes milliseconds.

    This returns at once. For `few_workers`, the server leaves out what only some of them will import.
    `with_opinfo`, it also imports torch's database of operators.
    """
    global _server_runs
    with _starting, _main_module_hidden():
        if _server_runs:
            return
        CONTEXT.set_forkserver_preload(["kerncheck.workers.preload"])
        tunables = ":".join(filter(None, (_HUGE_PAGES, os.environ.get("GLIBC_TUNABLES"), NO_THREAD_CACHE)))
        flags = {"KERNCHECK_FEW_WORKERS": "1" * few_workers, "KERNCHECK_OPINFO": "1" * with_opinfo}
        # Under `kerncheck watch`, workers make their own checks.
        with _variables(GLIBC_TUNABLES=tunables, KERNCHECK_WATCH="", **flags):
            forkserver.ensure_running()
        _server_runs = True


def start_child(main: Callable[[], None], variables: Mapping[str, str]) -> BaseProcess:
    """Runs `main` at the root of a new process tree, in this folder, and with this environment and `variables`."""
    start_fork_server()
    with _starting, _main_module_hidden():
        child = CONTEXT.Process(target=_begin, args=(main, {**os.environ, **variables}, Path.cwd()))
        child.start()
    return child


def stop_child(child: BaseProcess) -> None:
    """Kills it and whatever it started."""
    assert child.pid is not None
    process_tree.kill(child.pid)
    child.kill()
    reap(child)
    with _starting:
        child.close()


def reap(child: BaseProcess) -> int | None:
    """Waits for its end, and gives its status."""
    global _server_runs
    wait([child.sentinel])  # outside the lock, since a process is slow to release its GPU
    with _starting:
        child.join()
    if child.exitcode == SERVER_LOST:
        _server_runs = False  # so that `start_fork_server` starts the next one, with its variables
    return child.exitcode


@contextlib.contextmanager
def _variables(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Hides where the main script is, or multiprocessing would run it again in each new process."""
    names = vars(sys.modules["__main__"])
    hidden: dict[str, object] = {name: names[name] for name in ("__spec__", "__file__") if name in names}
    names.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        names.update(hidden)


def _begin(main: Callable[[], None], environment: dict[str, str], folder: Path) -> None:
    process_tree.become_root()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    # As in any other program. Under the server's method, each lock of a target's would outlive a killed worker.
    multiprocessing.set_start_method(None, force=True)
    main()
