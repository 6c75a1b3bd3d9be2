"""Runs Hypothesis's engine on a strategy of examples."""

from collections.abc import Callable

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.strategies import SearchStrategy

from kerncheck.compile import cache
from kerncheck.examples.example import Example

_BATCH = 10  # after ten examples Hypothesis mostly varies earlier ones, which is not worth a kernel's run
_CLIMB = 80  # Hypothesis draws for the first half, and then climbs from the best


def explore(
    strategy: SearchStrategy[Example],
    seed: int,
    score: Callable[[Example], float],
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
                scores[repr(example)] = score(example)
        except Exception as error:
            raise _Escape(error) from None
        if climb:
            hypothesis.target(scores[repr(example)])

    try:
        step()
    except _Escape as escape:
        raise escape.args[0] from None


class _Escape(BaseException):
    """Carries an exception past Hypothesis, which would replay the example that raised it."""
