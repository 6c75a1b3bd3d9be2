"""The commands that check cases: `run`, `fuzz`, `faults` and `audit`."""

import secrets
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerncheck.cli.options import NO_GPU, option, takes_cases
from kerncheck.errors import SetupError, display_path

if TYPE_CHECKING:
    from kerncheck.config import Cases, RunConfig

app = typer.Typer()

_SKIPS = ("allow_skip", "fail_on_skip")
_REPLAYS = ("baseline", "allow_bits", "corpus")


@app.command()
@takes_cases("arch", "examples", "seed", "require", "devices", "ray", *_REPLAYS, *_SKIPS, early_fork_server=True)
def run(cases: "Cases", given: "RunConfig") -> int:
    """Check cases, shrink what fails, and write reports."""
    from kerncheck.cli.preparation import check_cases
    from kerncheck.reporting.folder import ResultsFolder

    config, baseline = given.over_project(cases).adopt_baseline()
    if given.corpus is not None and not given.corpus.is_dir():
        raise SetupError(f"--corpus: no such folder: {display_path(given.corpus)}")
    ResultsFolder.prepare_reports()  # while the fork server is still importing torch
    return check_cases(cases, config, baseline)


@app.command()
@takes_cases(
    *("arch", "time", "require", "devices", "ray", *_SKIPS),
    seed=option(int, "N", "Where the series of seeds starts.", "random", min=0),
    corpus=option(Path, "DIR", "Resume from here, and keep what is found.", "reports/corpus"),
    early_fork_server=True,
)
def fuzz(cases: "Cases", given: "RunConfig") -> int:
    """Search with fresh seeds for a given time, keep a corpus, and resume from it."""
    from kerncheck.cli.preparation import prepared, results_folder
    from kerncheck.cli.progress import showing_campaign
    from kerncheck.cli.terminal import Terminal
    from kerncheck.engine.fuzz.campaign import Campaign
    from kerncheck.engine.run import identified, results_of
    from kerncheck.results.corpus import Corpus
    from kerncheck.results.summary import exit_status

    config = replace(given.over_project(cases), seed=secrets.randbits(31) if given.seed is None else given.seed)
    demands, seconds, terminal = config.demands(), config.seconds, Terminal()
    entries, corpus = config.share_of(identified(cases)), Corpus(config.corpus or Path("reports/corpus"))
    with results_folder(cases, config) as folder, corpus.claimed(), prepared(config, terminal) as choice:
        campaign = Campaign(entries, choice, corpus, seconds, terminal.found)
        with showing_campaign(terminal, campaign, seconds):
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


@app.command()
@takes_cases(
    *("arch", "examples", "seed", "devices", "ray", *_SKIPS),
    out=option(Path, "DIR", "Also write results and reports here."),
)
def faults(cases: "Cases", given: "RunConfig") -> int:
    """Put each listed fault back, and show that its case catches it."""
    from kerncheck.case.model import BadCase
    from kerncheck.cli.preparation import prepared
    from kerncheck.cli.progress import showing_progress
    from kerncheck.cli.terminal import Terminal
    from kerncheck.engine.faults import run_faults
    from kerncheck.engine.run import Demands, results_of
    from kerncheck.reporting.folder import ResultsFolder
    from kerncheck.results.summary import all_shortfalls, exit_status

    config, terminal = given.over_project(cases), Terminal()
    faulty = [case for case in cases if isinstance(case, BadCase) or case.faults]
    if not faulty:
        raise SetupError("nothing was checked: none of these cases lists `faults`")
    if not (share := config.share_of(faulty)):
        raise SetupError(f"nothing was checked: shard {config.shard} gets none of the cases that list `faults`")
    with ResultsFolder(given.out) if given.out else nullcontext() as folder, prepared(config, terminal) as choice:
        with showing_progress(terminal) as listener:
            results = run_faults(share, choice, listener)
        stored = results_of([result.stored() for result in results], choice, Demands(config.skips))
        if folder is not None:
            folder.write(stored)
    terminal.faults(results)
    terminal.incomplete(all_shortfalls(stored))
    return exit_status(stored)


@app.command()
@takes_cases("ray", *_SKIPS, backend=NO_GPU)
def audit(
    cases: "Cases",
    given: "RunConfig",
    archs: Annotated[
        list[str] | None, typer.Option("--arch", metavar="SM", help="Audit these instead of the case's `archs`.")
    ] = None,
) -> int:
    """Hold every launch against each architecture's limits. Runs nothing on a GPU."""
    from kerncheck.case.model import Case
    from kerncheck.cli.preparation import check_cases
    from kerncheck.compile.limits import limits_of

    if archs:
        named = tuple(arch.strip() for each in archs for arch in each.split(","))
        for arch in named:
            limits_of(arch)  # raises for one that is unknown
        cases = [case.model_copy(update={"archs": named}) if isinstance(case, Case) else case for case in cases]
    config = given.on_the_cpu("the audit runs nothing on a GPU, and needs none").over_project(cases)
    return check_cases(cases, replace(config, require=None, corpus=None), audit_only=True)
