"""The commands and their arguments."""

from contextlib import suppress
from typing import Annotated

import typer

import kerncheck
from kerncheck.cli import mutate, options, setup, stored

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(mutate.app)
app.add_typer(stored.app)
app.add_typer(setup.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"kerncheck {kerncheck.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Finds what allclose on random data misses in GPU kernels.

    Exit status: 0 if all is well, 1 for findings, 2 for a bad case, bad usage, a broken environment
    or an incomplete run.
    """


@app.command()
def run(
    paths: options.Paths = None,
    bundled: options.Bundled = False,
    keyword: options.Keyword = None,
    backend: options.Backend = None,
    out: options.Out = None,
    examples: options.Examples = None,
    seed: options.Seed = None,
    baseline: options.Baseline = None,
    allow_bits: options.AllowBits = None,
    corpus: options.Replayed = None,
    require: options.Require = None,
    allow_skip: options.AllowSkip = False,
    fail_on_skip: options.FailOnSkip = False,
    jobs: options.Jobs = None,
    devices: options.Devices = None,
    shard: options.Shard = None,
    ray: options.Ray = None,
    timeout: options.Timeout = None,
    max_memory: options.MaxMemory = None,
    cuda_home: options.CudaHome = None,
) -> None:
    """Check cases, shrink what fails, and write reports."""
    from kerncheck.cli import selection
    from kerncheck.workers.children import start_fork_server

    cases = selection.select(paths, bundled, keyword)
    if ray is None:
        with suppress(OSError):  # the first worker will say why
            start_fork_server(few_workers=len(cases) == 1)  # it imports torch while this process imports the rest

    from kerncheck.cli import commands
    from kerncheck.cli.preparation import Given

    raise typer.Exit(commands.run(cases, Given.among(locals())))


@app.command()
def fuzz(
    paths: options.Paths = None,
    bundled: options.Bundled = False,
    keyword: options.Keyword = None,
    time: options.Time = None,
    corpus: options.Corpus = None,
    backend: options.Backend = None,
    out: options.Out = None,
    seed: options.FuzzSeed = None,
    require: options.Require = None,
    allow_skip: options.AllowSkip = False,
    fail_on_skip: options.FailOnSkip = False,
    jobs: options.Jobs = None,
    devices: options.Devices = None,
    shard: options.Shard = None,
    ray: options.Ray = None,
    timeout: options.Timeout = None,
    max_memory: options.MaxMemory = None,
    cuda_home: options.CudaHome = None,
) -> None:
    """Search with fresh seeds for a given time, keep a corpus, and resume from it."""
    from kerncheck.cli import commands, selection
    from kerncheck.cli.preparation import Given

    raise typer.Exit(commands.fuzz(selection.select(paths, bundled, keyword), Given.among(locals())))


@app.command()
def faults(
    paths: options.Paths = None,
    bundled: options.Bundled = False,
    keyword: options.Keyword = None,
    backend: options.Backend = None,
    out: options.FaultsOut = None,
    examples: options.Examples = None,
    seed: options.Seed = None,
    allow_skip: options.AllowSkip = False,
    fail_on_skip: options.FailOnSkip = False,
    jobs: options.Jobs = None,
    devices: options.Devices = None,
    shard: options.Shard = None,
    ray: options.Ray = None,
    timeout: options.Timeout = None,
    max_memory: options.MaxMemory = None,
    cuda_home: options.CudaHome = None,
) -> None:
    """Put each listed fault back, and show that its case catches it."""
    from kerncheck.cli import commands, selection
    from kerncheck.cli.preparation import Given

    raise typer.Exit(commands.faults(selection.select(paths, bundled, keyword), Given.among(locals())))


@app.command()
def audit(
    paths: options.Paths = None,
    bundled: options.Bundled = False,
    keyword: options.Keyword = None,
    archs: options.Archs = None,
    backend: options.NoGpu = None,
    out: options.Out = None,
    allow_skip: options.AllowSkip = False,
    fail_on_skip: options.FailOnSkip = False,
    jobs: options.Jobs = None,
    shard: options.Shard = None,
    ray: options.Ray = None,
    timeout: options.Timeout = None,
    max_memory: options.MaxMemory = None,
    cuda_home: options.CudaHome = None,
) -> None:
    """Hold every launch against each architecture's limits. Runs nothing on a GPU."""
    from kerncheck.cli import commands, selection
    from kerncheck.cli.preparation import Given

    raise typer.Exit(commands.audit(selection.select(paths, bundled, keyword), Given.among(locals()), archs))
