"""What the commands do. Each returns the exit status."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from kerncheck.case.model import BadCase, Case
from kerncheck.cli import quantities
from kerncheck.cli.fuzz_display import FuzzDisplay
from kerncheck.cli.preparation import (
    Cases,
    Given,
    Options,
    adopt_baseline,
    demands_of,
    prepared,
    results_folder,
    share_of,
)
from kerncheck.cli.terminal import Terminal, showing_progress
from kerncheck.compile.limits import limits_of
from kerncheck.engine.baseline import Baseline
from kerncheck.engine.faults import run_faults
from kerncheck.engine.fuzz.campaign import Campaign
from kerncheck.engine.run import Demands, identified, results_of, run_cases
from kerncheck.engine.search import Search
from kerncheck.errors import SetupError, display_path
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.summary import all_shortfalls, exit_status


def run(cases: Cases, given: Given) -> int:
    options, terminal = given.over_defaults(cases), Terminal()
    demands, baseline = demands_of(options), adopt_baseline(options)
    if given.corpus is not None and not given.corpus.is_dir():
        raise SetupError(f"--corpus: no such folder: {display_path(given.corpus)}")
    corpus = Corpus(options["corpus"]) if "corpus" in options else None
    ResultsFolder.prepare_reports()  # while the workers' server is still importing torch
    return _check(cases, options, demands, terminal, Search.run, baseline, corpus)


def fuzz(cases: Cases, given: Given) -> int:
    options, terminal = given.over_defaults(cases), Terminal()
    demands, seconds = demands_of(options), quantities.seconds(options.get("time", "10m"))
    options["seed"] = secrets.randbits(31) if given.seed is None else given.seed
    entries, corpus = share_of(identified(cases), options), Corpus(options.get("corpus", Path("reports/corpus")))
    with results_folder(cases, options) as folder, corpus.claimed(), prepared(options, terminal) as choice:
        display = FuzzDisplay(terminal, seconds)
        campaign = Campaign(entries, choice, corpus, seconds, display.found)
        with display.showing(campaign):
            campaign.run()
        results = results_of(campaign.results(folder), choice, demands)
        try:
            folder.write(results)
        except SetupError:
            terminal.cases(results, None)  # a full disk must not hide what was found
            raise
    terminal.results(results, folder.path)
    if campaign.storage_error is not None:
        raise campaign.storage_error
    return exit_status(results)


def audit(cases: Cases, given: Given, archs: Sequence[str] | None) -> int:
    if archs:
        named = tuple(arch.strip() for each in archs for arch in each.split(","))
        for arch in named:
            limits_of(arch)
        cases = [case.model_copy(update={"archs": named}) if isinstance(case, Case) else case for case in cases]
    options = given.on_the_cpu("the audit runs nothing on a GPU, and needs none").over_defaults(cases)
    return _check(cases, options, Demands(options["skips"]), Terminal(shows_kernels=True), Search.audit)


def faults(cases: Cases, given: Given) -> int:
    options, terminal = given.over_defaults(cases), Terminal()
    faulty = [case for case in cases if isinstance(case, BadCase) or case.faults]
    if not faulty:
        raise SetupError("nothing was checked: none of these cases lists `faults`")
    if not (share := share_of(faulty, options)):
        raise SetupError(f"nothing was checked: shard {options['shard']} gets none of the cases that list `faults`")
    with ResultsFolder(given.out) if given.out else nullcontext() as folder, prepared(options, terminal) as choice:
        with showing_progress(terminal) as listener:
            results = run_faults(share, choice, listener)
        stored = results_of([result.stored() for result in results], choice, Demands(options["skips"]))
        if folder is not None:
            folder.write(stored)
    terminal.faults(results)
    terminal.incomplete(all_shortfalls(stored))
    return exit_status(stored)


def _check(
    cases: Cases,
    options: Options,
    demands: Demands,
    terminal: Terminal,
    work: Callable[[Search], None],
    baseline: Baseline | None = None,
    corpus: Corpus | None = None,
) -> int:
    entries = share_of(identified(cases), options)
    with results_folder(cases, options) as folder, prepared(options, terminal) as choice:
        if baseline is not None:
            baseline.require_like(choice.settings.backend, choice.environment)
        with showing_progress(terminal) as listener:
            results = run_cases(
                entries, choice, folder, listener, work, demands=demands, baseline=baseline, corpus=corpus
            )
    terminal.results(results, folder.path)
    return exit_status(results)
