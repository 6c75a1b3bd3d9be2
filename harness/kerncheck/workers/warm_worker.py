"""Keeps the process that proved a back end, for the first case: opening a GPU again takes tenths of a second."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kerncheck.workers.process import Process
from kerncheck.workers.protocol import Assign, Assignment, Reply
from kerncheck.workers.settings import Settings

_lock = threading.Lock()
_spares: dict[Settings, Process] | None = None  # None while nobody would stop them


@contextmanager
def keeping_spares() -> Iterator[None]:
    """One that no case has taken is stopped at the end."""
    global _spares
    spares = _spares = {}
    try:
        yield
    finally:
        with _lock:
            _spares = None
        for process in spares.values():
            process.stop()


def offer(process: Process, settings: Settings) -> bool:
    """Whether it is kept. It must have loaded no case. Only one is, or it might hold a GPU that no job comes to."""
    with _lock:
        if _spares is None or _spares:
            return False
        _spares[_kind(settings)] = process
        return True


def take(assignment: Assignment) -> Process | None:
    """A process that is as if it had been started for `assignment`."""
    if assignment.case is None:
        return None
    with _lock:
        process = _spares.pop(_kind(assignment.settings), None) if _spares else None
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


def _kind(settings: Settings) -> Settings:
    """Without those that a process does not read until it has a case."""
    return replace(settings, seed=0, examples=None, jobs=1)
