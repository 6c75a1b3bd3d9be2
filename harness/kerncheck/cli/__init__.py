"""The command line.

Every command's module is imported for `--help`, and before `run` can start the fork server. So those modules and
`options` import the rest of kerncheck only inside their functions. A command returns its exit status.
"""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import kerncheck
from kerncheck.cli import checking, doctor, init, mutate, opinfo, revisions, stored, watch
from kerncheck.errors import KerncheckError, own_failure


def _exit(status: int, version: bool) -> None:
    raise typer.Exit(status)


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    result_callback=_exit,
)
for _module in (checking, watch, opinfo, mutate, revisions, stored, init, doctor):
    app.add_typer(_module.app)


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


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the workers, as on Ctrl-C
    atexit.register(gc.freeze)  # or Python takes tenths of a second to collect what is about to go anyway
    try:
        app(arguments, prog_name="kerncheck")
    except Exception as error:
        print(f"error: {error if isinstance(error, KerncheckError) else own_failure()}", file=sys.stderr)
        sys.exit(2)
