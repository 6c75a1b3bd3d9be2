"""Checks many cases, and stores the results."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from kerncheck.case.model import BadCase, Case
from kerncheck.cluster.sites import ChosenBackend
from kerncheck.engine.baseline import Baseline
from kerncheck.engine.pool import run_jobs
from kerncheck.engine.replay import all_restored, full_name, kept_for, unreplayable
from kerncheck.engine.search import Search, SearchResult
from kerncheck.engine.storing import bad_case_result, case_result, with_reproducers
from kerncheck.errors import KerncheckError, display_path
from kerncheck.events import Listener, Notify, unheard
from kerncheck.examples.example import Example
from kerncheck.git import commit_of
from kerncheck.kinds import Kind
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.json_file import read_results
from kerncheck.results.model import DRAWS, CaseResult, Results, Skips
from kerncheck.workers.settings import Settings


@dataclass(frozen=True)
class SelectedCase:
    """`identity` is the case's name, with its path if another of the selected cases has that name too."""

    case: Case | BadCase
    identity: str


@dataclass(frozen=True)
class Demands:
    """What a run must have checked to be complete."""

    skips: Skips = "asked"
    required: tuple[Kind, ...] = ()


def identified(cases: Sequence[Case | BadCase]) -> list[SelectedCase]:
    names = Counter(case.name for case in cases)
    return [SelectedCase(case, case.name if names[case.name] == 1 else full_name(case)) for case in cases]


def run_cases(
    entries: Sequence[SelectedCase],
    choice: ChosenBackend,
    folder: ResultsFolder,
    listener: Listener,
    work: Callable[[Search], None] = Search.run,
    *,
    demands: Demands,
    baseline: Baseline | None = None,
    corpus: Corpus | None = None,
) -> Results:
    """Writes the results to `folder`, which must be claimed already."""
    searches: dict[int, SearchResult] = {}

    def check(position: int, notify: Notify) -> CaseResult:
        case, identity = entries[position].case, entries[position].identity
        if isinstance(case, BadCase):
            return bad_case_result(case)
        started, own = time.monotonic(), baseline.of(case) if baseline else None
        notes: list[str] = []
        try:
            replayed, notes = _from_corpus(case, identity, corpus, choice.settings)
            job = partial(_search, work, case, replayed=replayed, baseline=own)
            search = choice.site.call(job, case, choice.settings, notify)
        except KerncheckError as error:
            search = replace(Search(case, choice.settings, unheard).result(), error=error)
        searches[position] = search = replace(search, case=case, notes=[*notes, *search.notes])
        result = case_result(search, identity, time.monotonic() - started)
        return own.with_losses(result, identity) if own else result

    order = _longest_first(entries, folder) if 1 < choice.settings.jobs < len(entries) else range(len(entries))
    jobs = [(entries[position].case.name, partial(check, position)) for position in order]
    results = dict(zip(order, run_jobs(jobs, choice.settings.jobs, listener), strict=True))
    checked = [
        with_reproducers(result, searches[position], folder) if position in searches else result
        for position, result in sorted(results.items())
    ]
    stored = results_of(checked, choice, demands)
    folder.write(stored)
    return stored


def results_of(cases: Sequence[CaseResult], choice: ChosenBackend, demands: Demands) -> Results:
    compilers = sorted({kernel.compiler for case in cases for kernel in case.kernels})
    environment = choice.environment | ({"compiler": ", ".join(compilers)} if compilers else {})
    settings = choice.settings
    return Results(
        backend=settings.backend,
        commit=commit_of(settings.trees.own if settings.trees else Path.cwd()),
        seed=settings.seed,
        draws=DRAWS,
        skips=demands.skips,
        required=demands.required,
        environment=environment,
        cases=tuple(cases),
    )


def _longest_first(entries: Sequence[SelectedCase], folder: ResultsFolder) -> list[int]:
    """By their times in the results that are about to be replaced, so that no long case starts last."""
    try:
        seconds = {case.name: case.seconds for case in read_results(folder.path).cases}
    except KerncheckError:
        seconds = {}
    return sorted(range(len(entries)), key=lambda position: -seconds.get(entries[position].case.name, math.inf))


def _from_corpus(case: Case, name: str, corpus: Corpus | None, settings: Settings) -> tuple[list[Example], list[str]]:
    """The corpus's examples for this case, and notes."""
    if corpus is None or not case.draw:
        return [], []
    kept = kept_for(case, name, corpus)
    stored = [*kept.failing, *(near.example for near in kept.near_misses), *kept.pathfinders]
    examples, notes = all_restored(case, stored, settings, "the corpus")
    notes += unreplayable(case, kept, corpus, settings)
    if not kept.turns and corpus.path.is_dir():
        notes.insert(0, f"The corpus in {display_path(corpus.path)} has nothing for this case.")
    return examples, notes


def _search(
    work: Callable[[Search], None], case: Case, settings: Settings, notify: Notify, **more: Any
) -> SearchResult:
    search = Search(case, settings, notify, **more)
    work(search)
    return search.result()
