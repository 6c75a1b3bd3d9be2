"""Keeps processes that have run none of the user's code for later cases, which then need not open the GPU again.

Those are the one that proved the back end, and any in which an operator of torch's OpInfo database has passed.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from kerncheck.case.code import Operator
from kerncheck.workers.process import Process
from kerncheck.workers.protocol import Assign, Assignment, Reply
from kerncheck.workers.settings import Settings


@dataclass(frozen=True)
class _Spare:
    process: Process
    key: Settings
    is_used: bool  # by an operator, so it goes on only to another


_lock = threading.Lock()
_kept: list[_Spare] | None = None  # None outside `keeping_warm_worker`, where nobody would stop them


@contextmanager
def keeping_warm_worker() -> Iterator[None]:
    """Lets processes be kept within the block, and at its end stops those that no case has taken."""
    global _kept
    kept: list[_Spare] = []
    _kept = kept
    try:
        yield
    finally:
        with _lock:
            _kept = None
        for spare in kept:
            spare.process.stop()


def offer(process: Process, assignment: Assignment) -> bool:
    """Says whether it keeps the process. Of those with no case, a second might hold a GPU that no job uses."""
    with _lock:
        if _kept is None or not (_is_of_an_operator(assignment) or (assignment.case is None and not _kept)):
            return False
        _kept.append(_Spare(process, _key(assignment.settings), is_used=assignment.case is not None))
        return True


def take(assignment: Assignment) -> Process | None:
    """Gives a kept process, set up as if it had been started for `assignment`, if it fits."""
    if assignment.case is None:
        return None
    with _lock:
        fitting = (each for each in _kept or () if each.key == _key(assignment.settings))
        spare = next((each for each in fitting if _is_of_an_operator(assignment) or not each.is_used), None)
        if _kept is None or spare is None:
            return None
        _kept.remove(spare)
    process, is_ready = spare.process, False
    try:
        # Edits must go in before anything is compiled, so they get a new process, and this one makes way.
        is_ready = not assignment.edits and isinstance(process.ask(Assign(assignment)), Reply)
    finally:
        if not is_ready:
            process.stop()
    return process if is_ready else None


def _is_of_an_operator(assignment: Assignment) -> bool:
    return assignment.case is not None and isinstance(assignment.case.target, Operator) and not assignment.edits


def _key(settings: Settings) -> Settings:
    """Leaves out the settings that a process does not read until it has a case."""
    return replace(settings, seed=0, examples=None, jobs=1, trees=None, racecheck=True)
