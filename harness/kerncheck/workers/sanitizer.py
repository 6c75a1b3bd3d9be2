"""Runs some examples of a case under compute-sanitizer. A worker does this, so that the tool ends when it does."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from kerncheck.compile.toolkit import find_sanitizer
from kerncheck.workers.protocol import Assignment, Sanitize
from kerncheck.workers.sanitizer_log import Log, read_log

VARIABLE = "KERNCHECK_SANITIZER"
_START = 120.0  # seconds, beside `--timeout` for each example
_LONGEST = 800.0  # within a worker's own limit
_COMMON = "--target-processes=application-only --launch-timeout=0 --show-backtrace=device --print-limit=1000"
_OPTIONS = {"racecheck": "--racecheck-detect-level=error", "memcheck": "--report-api-errors=no --padding=4096"}


def chosen(cuda_home: Path | None) -> Path | str:
    """The program, or why there is none."""
    named = os.environ.get(VARIABLE, "")
    if named.lower() == "off":
        return f"{VARIABLE} is off"
    return Path(named).absolute() if named else find_sanitizer(cuda_home) or "compute-sanitizer was not found"


def sanitize(assignment: Assignment, request: Sanitize) -> Log:
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as folder:
        job, log, answer = (Path(folder, name) for name in ("job", "log", "answer"))
        job.write_bytes(pickle.dumps((assignment, request)))
        options = [f"--tool={request.tool}", *_COMMON.split(), *_OPTIONS[request.tool].split()]
        options.append(f"--log-file={str(log).replace('%', '%%')}")
        inside = [sys.executable, "-B", "-m", "kerncheck.workers.under_sanitizer", str(job), str(answer)]
        limit = min(_LONGEST, _START + assignment.settings.timeout * len(request.examples))
        try:
            subprocess.run(
                [request.program, *options, *inside],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                timeout=limit,
                check=False,
            )
        except OSError as error:
            return Log(trouble=f"{request.program} cannot be run: {error.strerror}")
        except subprocess.TimeoutExpired:
            return Log(trouble=f"it did not finish within {limit:g} s")
        found = read_log(log.read_text(errors="replace") if log.exists() else "")
        failure = answer.read_text(errors="replace") if answer.exists() else "the target did not finish under it"
        return replace(found, trouble=found.trouble or failure or None)
