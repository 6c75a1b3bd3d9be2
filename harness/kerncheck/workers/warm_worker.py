"""Keeps the process that proved the back end for the first case, which then need not open the GPU again."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kerncheck.workers.process import Process
from kerncheck.workers.protocol import Assign, Assignment, Reply
from kerncheck.workers.settings import Settings

_lock = threading.Lock()
_kept: dict[Settings, Process] | None = None  # None outside `keeping_warm_worker`, where nobody would stop it


@contextmanager
def keeping_warm_worker() -> Iterator[None]:
    """Lets a process be kept within the block, and stops it at the end if no case has taken it."""
    global _kept
    kept = _kept = {}
    try:
        yield
    finally:
        with _lock:
            _kept = None
        for process in kept.values():
            process.stop()


def offer(process: Process, settings: Settings) -> bool:
    """Keeps a process that has loaded no case, and says whether it did. A second might hold a GPU that no job uses."""
    with _lock:
        if _kept is None or _kept:
            return False
        _kept[_key(settings)] = process
        return True


def take(assignment: Assignment) -> Process | None:
    """Gives the kept process, set up as if it had been started for `assignment`, if it fits."""
    if assignment.case is None:
        return None
    with _lock:
        process = _kept.pop(_key(assignment.settings), None) if _kept else None
    if process is None:
        return None
    is_ready = False
    try:
        # Edits must go in before anything is compiled, so they get a new process, and this one makes way.
        is_ready = not assignment.edits and isinstance(process.ask(Assign(assignment)), Reply)
    finally:
        if not is_ready:
            process.stop()
    return process if is_ready else None


def _key(settings: Settings) -> Settings:
    """Leaves out the settings that a process does not read until it has a case."""
    return replace(settings, seed=0, examples=None, jobs=1, trees=None)
