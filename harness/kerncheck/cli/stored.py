"""The commands that read stored results and run nothing: `diff` and `report`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerncheck.cli import options
from kerncheck.errors import SetupError, display_path

if TYPE_CHECKING:
    from kerncheck.results.model import Results

app = typer.Typer()


@app.command()
def diff(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="The earlier results: a folder, or its results.json.")],
    head: Annotated[Path, typer.Argument(metavar="HEAD", help="The results of the change.")],
    allow_bits: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Accept changed or lost bits in these cases. May be repeated."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the reports.")] = Path("reports/diff"),
    across_archs: Annotated[
        bool, typer.Option("--across-archs", help="Compare two runs on different architectures, such as two of --arch.")
    ] = False,
) -> int:
    """Show what changed between two runs.

    Exit status: 1 for a finding that is new or has spread, for changed bits, and for a case or bits that head has
    lost; 2 if the runs cannot be compared.
    """
    from kerncheck.cli.terminal import Terminal
    from kerncheck.config import RunConfig
    from kerncheck.reporting.diff_report import PAGE, DiffFolder
    from kerncheck.results.diff.comparison import compare
    from kerncheck.results.json_file import ResultsSource

    patterns = allow_bits or RunConfig().over_project().allow_bits or ()
    changes = compare(ResultsSource.read(base), ResultsSource.read(head), patterns, across_archs=across_archs)
    with DiffFolder(out) as folder:
        folder.write(changes)
    Terminal().diff(changes, folder.path / PAGE)
    return changes.exit_status


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results folders, such as a run's shards.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder to write.", show_default="reports/latest; reports/baseline for a baseline"
        ),
    ] = None,
    baseline_only: Annotated[
        bool, typer.Option("--baseline-only", help="Write only a slim results.json, to commit as a baseline.")
    ] = False,
    allow_skip: options.AllowSkip = False,
    fail_on_skip: options.FailOnSkip = False,
) -> int:
    """Merge results folders, and render their reports again."""
    from kerncheck.cli.terminal import Terminal
    from kerncheck.config import RunConfig
    from kerncheck.reporting.folder import ResultsFolder, carry_reproducers
    from kerncheck.results.json_file import RESULTS, ResultsSource
    from kerncheck.results.merge import merge
    from kerncheck.results.summary import exit_status

    config = RunConfig(out=out, allow_skip=allow_skip, fail_on_skip=fail_on_skip).over_project()
    distinct = {(path / RESULTS if path.is_dir() else path).resolve(): path for path in folders}
    sources = list(map(ResultsSource.read, distinct.values()))

    def with_skips(results: "Results") -> "Results":
        """Which skips are accepted is up to the command line, then to the options of the runs, then to the project."""
        runs_decide = results.skips != "asked" and not (allow_skip or fail_on_skip)
        return results if runs_decide else results.model_copy(update={"skips": config.skips})

    if baseline_only:
        path = out or config.baseline or Path("reports/baseline")
        return _write_baseline(with_skips(merge(sources, lambda _, case: case)), path)
    in_place = any(source.folder.resolve() == config.results_path.resolve() for source in sources)
    with ResultsFolder(config.results_path, keep_reproducers=in_place) as folder:
        results = with_skips(merge(sources, partial(carry_reproducers, folder)))
        folder.write(results)
    Terminal().results(results, folder.path)
    return exit_status(results)


def _write_baseline(results: "Results", path: Path) -> int:
    """Findings may stand in a baseline. What was not checked may not: later runs would be compared with nothing."""
    from kerncheck.cli.terminal import Terminal
    from kerncheck.reporting.folder import BaselineFolder
    from kerncheck.results.json_file import RESULTS
    from kerncheck.results.summary import all_shortfalls, exit_status, tally

    if exit_status(results) == 2:
        causes = [f"{case.name}: {case.reason}" for case in results.cases if case.status == "error"]
        Terminal().errors(causes + all_shortfalls(results) or ["nothing was checked"])
        raise SetupError("no baseline was written, since these results are not complete")
    with BaselineFolder(path) as folder:
        folder.write(results)
    file = folder.path / RESULTS
    print(f"{tally(results)}.\nBaseline: {display_path(file)} ({file.stat().st_size / 1000:,.0f} kB)")
    return 0
