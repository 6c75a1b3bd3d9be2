"""The commands that read stored results and run nothing."""

from pathlib import Path
from typing import Annotated

import typer

from kerncheck.cli import options

app = typer.Typer()


@app.command()
def diff(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="The earlier results: a folder, or its results.json.")],
    head: Annotated[Path, typer.Argument(metavar="HEAD", help="The results of the change.")],
    allow_bits: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Accept changed bits in these cases. May be repeated.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the reports.")] = Path("reports/diff"),
) -> None:
    """Show what changed between two runs.

    Exit status: 1 for a finding that is new or has spread, for changed bits, and for a case or bits that head has
    lost; 2 if the runs cannot be compared.
    """
    from kerncheck.cli import reporting

    raise typer.Exit(reporting.diff(base, head, allow_bits or (), out))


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
) -> None:
    """Merge results folders, and render their reports again."""
    from kerncheck.cli import reporting

    write = reporting.baseline if baseline_only else reporting.report
    raise typer.Exit(write(folders, out, {"allow_skip": allow_skip, "fail_on_skip": fail_on_skip}))
