"""Runs Hypothesis's engine for `fuzz`, apart from the user's profile, database and folder."""

from collections.abc import Callable

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.strategies import SearchStrategy

from kerncheck.case.model import Case
from kerncheck.compile import cache
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.space import sides
from kerncheck.examples.strategies import examples_in, examples_near

Score = Callable[[Example], float]

_GENERATED = 160
_CLIMBED = 80  # Hypothesis draws for the first half, and then climbs from the best


class _Escape(BaseException):
    """Carries an exception past Hypothesis, which would replay the example that raised it."""


def generate(case: Case, budget: Budget, seed: int, examine: Score, *, simplest: bool) -> None:
    """Examines up to 160 examples of any kind. The simplest is the same for every seed, so it can be left out."""
    spaces = [space for space in sides(case) if space is not None]
    _explore(examples_in(spaces, budget), seed, examine, _GENERATED, [hypothesis.Phase.generate], simplest)


def climb(case: Case, budget: Budget, start: Example, seed: int, score: Score) -> None:
    """Scores up to 80 examples around `start`, which `target()` steers toward a larger score."""
    phases = [hypothesis.Phase.generate, hypothesis.Phase.target]
    _explore(examples_near(start, sides(case)[0], budget, seed), seed, score, _CLIMBED, phases, True)


def _explore(
    strategy: SearchStrategy[Example], seed: int, score: Score, count: int, phases: list[hypothesis.Phase], first: bool
) -> None:
    """Scores each example once, the first only with `first`. Whatever `score` raises ends it, and is raised here."""
    set_hypothesis_home_dir(cache.folder() / "hypothesis")
    scores: dict[str, float] = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        backend="hypothesis",
        max_examples=count,
        phases=phases,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def step(example: Example) -> None:
        try:
            if repr(example) not in scores:
                scores[repr(example)] = score(example) if scores or first else 0.0
        except Exception as error:
            raise _Escape(error) from None
        if hypothesis.Phase.target in phases:
            hypothesis.target(scores[repr(example)])

    try:
        step()
    except _Escape as escape:
        raise escape.args[0] from None
