"""Runs one case inside someone else's program."""

import threading
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from kerncheck.case.model import Case
from kerncheck.cli import quantities
from kerncheck.cli.preparation import Cases, Given, Options, adopt_baseline, demands_of, settings_of
from kerncheck.cluster.sites import ChosenBackend, Wanted, choose_backend
from kerncheck.engine.run import SelectedCase, run_cases
from kerncheck.errors import SetupError
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.model import Results
from kerncheck.workers.settings import Settings

_one_at_a_time = threading.RLock()


def options_with(cases: Cases = (), **given: Any) -> Options:
    """The project's defaults, and over them each option that is not None. `require` becomes a list of kinds."""
    options = Given(**given).over_defaults(cases)
    if options["backend"] not in get_args(Wanted):
        raise SetupError(f"the back end is auto, cuda or cpu, not {options['backend']!r}")
    if type(count := options.get("examples", 0)) is not int or count < 0:
        raise SetupError(f"the number of examples must be a whole number from 0, not {count!r}")
    if type(seed := options.get("seed", 0)) is not int or seed < 0:
        raise SetupError(f"the seed must be a whole number from 0, not {seed!r}")
    options.pop("ray", None)
    return options | {"require": quantities.kinds(options.get("require", ()))}


def run_case(entry: SelectedCase, options: Options, folder: ResultsFolder) -> Results:
    """As `kerncheck run` would, but it prints nothing and leaves signals to the program."""
    assert isinstance(entry.case, Case)
    baseline = adopt_baseline(options)
    settings = settings_of(options)
    corpus = Corpus(options["corpus"]) if "corpus" in options else None
    with _one_at_a_time:
        choice = _backend(options["backend"], settings.cuda_home)
        choice = replace(choice, settings=replace(settings, backend=choice.settings.backend))
        if baseline is not None:
            baseline.require_like(choice.settings.backend, choice.environment)
        return run_cases(
            [entry], choice, folder, lambda event: None, demands=demands_of(options), baseline=baseline, corpus=corpus
        )


@cache
def _backend(wanted: Wanted, cuda_home: Path | None) -> ChosenBackend:
    return choose_backend(wanted, Settings("cpu", cuda_home=cuda_home))
