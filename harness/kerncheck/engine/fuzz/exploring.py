"""Runs Hypothesis's engine on a strategy of examples."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.strategies import SearchStrategy

from kerncheck.compile import cache
from kerncheck.engine.pool import thread_pool
from kerncheck.examples.example import Example
from kerncheck.workers.worker import Worker

_BATCH = 10  # after ten examples Hypothesis mostly varies earlier ones, which is not worth a kernel's run
_CLIMB = 80  # Hypothesis draws for the first half, and then climbs from the best


def explore(
    strategy: SearchStrategy[Example],
    seed: int,
    score: Callable[[Example], float | None],
    scores: dict[str, float],
    climb: bool = False,
) -> None:
    """Runs Hypothesis's engine, and adds each new example to `scores`. With `climb` it steers toward a larger score."""
    set_hypothesis_home_dir(cache.folder() / "hypothesis")  # and not the user's folder

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),  # and not the one that the user has loaded
        backend="hypothesis",
        max_examples=_CLIMB if climb else _BATCH,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.target],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def step(example: Example) -> None:
        try:
            if repr(example) not in scores:
                scores[repr(example)] = score(example) or 0.0
        except Exception as error:
            raise _Escape(error) from None
        if climb:
            hypothesis.target(scores[repr(example)])

    try:
        step()
    except _Escape as escape:
        raise escape.args[0] from None


@contextmanager
def one_behind(worker: Worker, run: Callable[[Example], object]) -> Iterator[Callable[[Example], None]]:
    """Gives a `run` that returns once the worker is busy, so that the next example is drawn meanwhile.

    What one call raises comes from the next, or from the end of the block.
    """
    is_busy = threading.Event()
    last = Future[object]()
    last.set_result(None)

    def start(example: Example) -> None:
        nonlocal last
        last.result()
        is_busy.clear()
        last = thread.submit(run, example)
        last.add_done_callback(lambda _: is_busy.set())
        is_busy.wait()  # or the drawing would keep the interpreter, and the request would wait for it

    worker.on_sent = is_busy.set
    with thread_pool(1) as thread:
        yield start
        last.result()


class _Escape(BaseException):
    """Carries an exception past Hypothesis, which would replay the example that raised it."""
