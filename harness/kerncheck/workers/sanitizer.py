"""Runs some examples of a case under compute-sanitizer, from a worker, and reads its log."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from kerncheck.compile.toolkit import find_sanitizer
from kerncheck.kinds import Kind
from kerncheck.workers.protocol import Assignment, Sanitize

VARIABLE = "KERNCHECK_SANITIZER"

_PREFIX = "========="
_RACE = re.compile(r"(?:error: )?(Race reported between .*)", re.IGNORECASE)
_ACCESS = re.compile(r"Invalid __\w+__ |(Out-of-range|Misaligned) (shared or local )?address", re.IGNORECASE)
_SUMMARY = re.compile(r"(RACECHECK|ERROR) SUMMARY")
_TROUBLE = re.compile(r"(?:error|fatal): (.*)|(Internal Sanitizer Error.*)", re.IGNORECASE)
# Users cannot fix these libraries, and the tool does not understand all their hand-made barriers.
_CLOSED_LIBRARY = re.compile(
    r"cublas|cudnn|cufft|cusolver|cusparse|nvjet|xmma|\b(ampere|hopper|turing|volta|cutlass_\d+)_|sm\d+_"
)
_ACCESS_IN_A_RACE = re.compile(r"(?:Read|Write) access at .*?(?= \[\d+ hazards?\]$|$)")
_STORE_FROM_PYTHON = re.compile(r"Write access at .* in .*\.py:\d+")
_VARYING = re.compile(r"\+0x[0-9a-f]+| \[\d+ hazards?\]| at 0x[0-9a-f]{8,}| 0x[0-9a-f]{8,}")
_MOST_LINES, _WIDEST = 6, 240

_START = 120.0  # seconds, beside `--timeout` for each example
_LONGEST = 800.0  # within a worker's own limit
_COMMON = "--target-processes=application-only --launch-timeout=0 --show-backtrace=device --print-limit=1000"
_OPTIONS = {"racecheck": "--racecheck-detect-level=error", "memcheck": "--report-api-errors=no --padding=4096"}


@dataclass(frozen=True)
class SanitizerReport:
    kind: Kind
    text: str
    excuse: str | None = None  # why it is no finding, such as "in a closed library"


@dataclass(frozen=True)
class Log:
    reports: tuple[SanitizerReport, ...] = ()
    trouble: str | None = None  # why a lack of reports proves nothing


def read_log(text: str) -> Log:
    """Reads the errors. Warnings are about threads of one warp, which correct code often orders in unseen ways."""
    reports, troubles, is_whole = [], [], False
    for head, *rest in _records(text):
        if race := _RACE.fullmatch(head):
            reports.append(SanitizerReport(Kind.RACE, _tidied([race[1], *rest]), _excuse(head, rest)))
        elif _ACCESS.match(head):
            kind = Kind.MISALIGNED if "misaligned" in " ".join([head, *rest[2:3]]).lower() else Kind.OUT_OF_BOUNDS
            reports.append(SanitizerReport(kind, _tidied([head, *rest])))
        elif trouble := _TROUBLE.match(head):
            troubles.append((trouble[1] or trouble[2]).partition(". ")[0].rstrip("."))
        is_whole |= bool(_SUMMARY.match(head))
    return Log(tuple(reports), next(iter(troubles), None if is_whole else "it did not finish"))


def _excuse(head: str, rest: list[str]) -> str | None:
    if _CLOSED_LIBRARY.search(head) and not re.search(r" in \S+:\d+", head):
        return "in a closed library"
    # Triton has several threads store one reduction's result, and their copies may differ in the last bits.
    accesses = [found[0] for line in (head, *rest) if (found := _ACCESS_IN_A_RACE.search(line))]
    if len(accesses) > 1 and len(set(accesses)) == 1 and _STORE_FROM_PYTHON.fullmatch(accesses[0]):
        return "within one store that a compiler made from Python"
    return None


def _records(text: str) -> list[list[str]]:
    """Splits the log into records, each of which starts at a line that is not indented."""
    records: list[list[str]] = []
    for line in text.splitlines():
        body = line.removeprefix(_PREFIX)
        if body != line and body.strip():
            if body.startswith("  ") and records:
                records[-1].append(body.strip())
            else:
                records.append([body.strip()])
    return records


def _tidied(lines: list[str]) -> str:
    """Drops what differs from run to run. A long line loses its middle, since the source line comes last."""
    kept = list(dict.fromkeys(_VARYING.sub("", line) for line in lines if "Host Frame" not in line))[:_MOST_LINES]
    half = _WIDEST // 2
    return "\n".join(line if len(line) <= _WIDEST else f"{line[:half]}…{line[-half:]}" for line in kept)


def chosen(cuda_home: Path | None) -> Path | str:
    """Gives the program to run, or why there is none."""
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
