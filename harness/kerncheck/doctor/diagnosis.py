"""What came of trying one part, and how to try one in a process of its own."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kerncheck.errors import KerncheckError

State = Literal["works", "absent", "broken"]

SECONDS = 180


@dataclass(frozen=True)
class Diagnosis:
    part: str
    state: State
    detail: str
    remedy: str = ""
    backend: str | None = None  # if the part is a back end
    lacks_cuda: bool = False  # if the part is torch

    @staticmethod
    def of_backend(backend: str, state: State, detail: str, remedy: str = "") -> "Diagnosis":
        return Diagnosis(f"{backend} back end", state, detail, remedy, backend)


def run_module(module: str, arguments: Sequence[str], folder: Path, variables: Mapping[str, str]) -> str:
    """Runs `python -m module` in `folder`. Gives the end of what it printed, and how it ended if it was killed."""
    paths = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    log = folder / "log"
    try:
        with log.open("wb") as stream:  # a pipe would stay open for as long as any process that it started
            status = subprocess.run(
                [sys.executable, "-m", module, *arguments],
                cwd=folder,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables},
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.STDOUT,
                timeout=SECONDS,
                check=False,
            ).returncode
        printed = log.read_text(errors="replace")
    except subprocess.TimeoutExpired:
        return f"it gave no answer in {SECONDS} seconds"
    except OSError as error:
        return f"it could not be started: {error}"
    return f"it kills its process: {signal.strsignal(-status)}" if status < 0 else last_line(printed)


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, KerncheckError) else f"{type(error).__name__}: {error}"


def last_line(text: str) -> str:
    """Finds the cause at the end of a traceback or a log."""
    lines = [line.strip() for line in text.splitlines() if any(map(str.isalpha, line))]
    errors = [line for line in lines if "error" in line.lower()]
    return (errors or lines or ["it ended without a word"])[-1].removeprefix("error: ")[:300]
