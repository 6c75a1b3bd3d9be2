"""Runs one case inside someone else's program."""

import threading
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import get_args

from kerncheck.case.model import Case
from kerncheck.cluster.sites import ChosenBackend, Wanted, choose_backend
from kerncheck.config import Cases, RunConfig
from kerncheck.engine.run import SelectedCase, run_cases
from kerncheck.errors import SetupError
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.model import Results
from kerncheck.workers.settings import Settings

_one_at_a_time = threading.RLock()


def configured(given: RunConfig, cases: Cases = ()) -> RunConfig:
    """Adds the project's defaults, and refuses the values that no command line has looked at."""
    config = replace(given.over_project(cases), ray=None)
    if config.wanted_backend not in get_args(Wanted):
        raise SetupError(f"the back end is auto, cuda or cpu, not {config.backend!r}")
    for what, number in (("number of examples", config.examples), ("seed", config.seed)):
        if number is not None and (type(number) is not int or number < 0):
            raise SetupError(f"the {what} must be a whole number from 0, not {number!r}")
    return replace(config, require=config.demands().required)


def run_case(case: Case, config: RunConfig, folder: ResultsFolder) -> Results:
    """Checks it as `kerncheck run` would, but prints nothing and leaves signals to the program."""
    config, baseline = config.adopt_baseline()
    settings, entries = config.settings(), [SelectedCase(case, case.name)]
    corpus = Corpus(config.corpus) if config.corpus else None
    with _one_at_a_time:
        choice = _backend(config.wanted_backend, settings.cuda_home)
        choice = replace(choice, settings=replace(settings, backend=choice.settings.backend))
        if baseline is not None:
            baseline.require_like(choice.settings.backend, choice.environment)
        return run_cases(
            entries, choice, folder, lambda event: None, demands=config.demands(), baseline=baseline, corpus=corpus
        )


@cache
def _backend(wanted: Wanted, cuda_home: Path | None) -> ChosenBackend:
    return choose_backend(wanted, Settings("cpu", cuda_home=cuda_home))
