"""The command line. Importing it must stay quick: commands import the engine only when they run."""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Sequence

from kerncheck.cli.app import app
from kerncheck.errors import KerncheckError, own_failure

__all__ = ["app", "main"]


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
