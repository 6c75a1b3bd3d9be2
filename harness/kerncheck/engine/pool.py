"""Runs jobs side by side. Each is a thread here that mostly waits for its own worker."""

import ast
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from kerncheck.events import Finished, Listener, Notify, Progress
from kerncheck.workers.stopping import cancelled

Result = TypeVar("Result")


def thread_pool(size: int) -> ThreadPoolExecutor:
    """Threads that may parse Python at the same time, as planning a case and Hypothesis both do."""
    if sys.version_info < (3, 11, 8) or (3, 12) <= sys.version_info < (3, 12, 2):
        _take_turns_at_parsing()
    return ThreadPoolExecutor(size)


@functools.cache
def _take_turns_at_parsing() -> None:
    """These Pythons keep one depth counter for all threads, and raise SystemError if two build a tree at once."""
    parse, turn = ast.parse, threading.RLock()

    @functools.wraps(parse)
    def parse_in_turn(*args: Any, **kwargs: Any) -> Any:
        with turn:
            return parse(*args, **kwargs)

    ast.parse = parse_in_turn


def run_jobs(jobs: Sequence[tuple[str, Callable[[Notify], Result]]], at_once: int, listener: Listener) -> list[Result]:
    """The results of named jobs, in their order. If this is interrupted, no worker is left running."""

    def run(task: int) -> Result:
        name, job = jobs[task]
        result = job(lambda *state: listener(Progress(task, name, *state)))
        listener(Finished(task, result))
        return result

    with thread_pool(at_once) as pool:
        try:
            return list(pool.map(run, range(len(jobs))))
        except BaseException:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
            cancelled.clear()
            raise
