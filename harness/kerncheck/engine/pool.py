"""Runs jobs side by side. Each is a thread here that mostly waits for its own worker."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from kerncheck.engine.threads import thread_pool
from kerncheck.events import Finished, Listener, Notify, Progress
from kerncheck.workers.stopping import cancelled

Result = TypeVar("Result")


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
