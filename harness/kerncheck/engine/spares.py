"""Keeps the process that proved a back end, for the first case: opening a GPU again takes tenths of a second."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kerncheck.engine.process import Process
from kerncheck.engine.protocol import Assign, Assignment, Reply
from kerncheck.engine.settings import Settings

_lock = threading.Lock()
_spares: dict[Settings, Process] | None = None  # None while nobody would stop them


@contextmanager
def keeping_spares() -> Iterator[None]:
    """Those that no case has taken are stopped at the end."""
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
    """Whether it is kept. It must have loaded no case."""
    with _lock:
        return _spares is not None and _spares.setdefault(_kind(settings), process) is process


def take(assignment: Assignment) -> Process | None:
    """A process that is as if it had been started for `assignment`."""
    if assignment.case is None or assignment.edits:  # edits go in before anything is compiled
        return None
    with _lock:
        process = _spares.pop(_kind(assignment.settings), None) if _spares else None
    if process is None:
        return None
    is_ready = False
    try:
        is_ready = isinstance(process.ask(Assign(assignment)), Reply)
    finally:
        if not is_ready:
            process.stop()
    return process if is_ready else None


def _kind(settings: Settings) -> Settings:
    """Without those that a process does not read until it has a case."""
    return replace(settings, seed=0, examples=None, jobs=1)
