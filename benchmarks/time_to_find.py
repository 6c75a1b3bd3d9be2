"""Measures the processor time that `kerncheck fuzz` takes to find each listed fault on the CPU back end.

It runs the command of any checkout on a copy of the suite that has the fault in it, until the corpus holds a finding of
the expected kind. Shrinking is not counted. A try that had to compile something is made again, so the cache is warm.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import ROOT
from benchmarks.table import print_table
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Fault
from kerncheck.engine.faults import edited_texts
from kerncheck.kinds import Kind

_POLL = 0.1  # seconds
_MOST_REPEATS = 3


@dataclass(frozen=True)
class Try:
    """Processor seconds of the command and all its processes."""

    whole: float
    search: float  # from the start of the first worker
    found: bool


def faulty_copies(suite: Path, work: Path, keyword: str) -> Iterator[tuple[str, Path, Fault]]:
    """For each fault: its name, and its case's file in a copy of the suite that has it."""
    for file in sorted((suite / "cases").glob("*.yaml")):
        for case in load_file(file):
            if isinstance(case, BadCase):
                raise case.error
            for name, fault in case.faults.items():
                label = f"{case.name}[{name}]"
                if keyword in label and set(fault.expect) != {Kind.LAUNCH}:  # `fuzz` leaves out the launch audit
                    copy = work / f"{case.name}-{name}"
                    for folder in ("cases", "kernels"):
                        others = shutil.ignore_patterns("libraries", "__pycache__")
                        shutil.copytree(suite / folder, copy / folder, ignore=others, dirs_exist_ok=True)
                    for path, text in edited_texts(fault).items():
                        (copy / path.relative_to(suite)).write_text(text, encoding="utf-8")
                    yield label, copy / "cases" / file.name, fault


def warm_try(checkout: Path, file: Path, fault: Fault, seed: int, cap: float, cache: Path) -> Try:
    def entries() -> int:
        return sum("hypothesis" not in path.parts for path in cache.rglob("*"))

    for _ in range(_MOST_REPEATS):
        before, result = entries(), _try(checkout, file, fault, seed, cap, cache)
        if entries() == before:
            break
    return result


def _try(checkout: Path, file: Path, fault: Fault, seed: int, cap: float, cache: Path) -> Try:
    environment = os.environ | {"PYTHONPATH": str(checkout / "harness"), "KERNCHECK_CACHE": str(cache)}
    command = [sys.executable, "-m", "kerncheck", "fuzz", str(file), "--backend=cpu", "--jobs=1", f"--seed={seed}"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        root = psutil.Popen([*command, "--time=1h"], cwd=folder, env=environment, stdout=output, stderr=output)
        reproducers, start = Path(folder, "reports", "corpus", "repro"), 0.0
        try:
            while True:
                time.sleep(_POLL)
                if root.poll() is not None:
                    output.seek(0)
                    raise SystemExit(f"{subprocess.list2cmdline(command)} ended early:\n{output.read()}")
                found = any(any(reproducers.glob(f"*-{kind}-*.yaml")) for kind in fault.expect)
                spent, has_worked = _spent(root)
                start = start if has_worked else spent
                if found or spent > cap:
                    return Try(spent, spent - start, found)
        finally:
            root.kill()  # its workers end with it
            root.wait()


def _spent(root: psutil.Process) -> tuple[float, bool]:
    """The seconds of a tree of processes, ended ones included, and whether the fork server has had a child."""
    seconds, has_worked = 0.0, False
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
            has_worked |= root.pid not in (process.pid, process.ppid())
    return seconds, has_worked


def _row(label: str, tries: Sequence[Try]) -> list[str]:
    means = (statistics.geometric_mean(each) for each in zip(*((t.whole, t.search) for t in tries), strict=True))
    return [label, f"{sum(each.found for each in tries)} of {len(tries)}", *(f"{mean:.2f}" for mean in means)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.time_to_find", description=__doc__)
    parser.add_argument("--checkout", type=Path, default=ROOT, help="whose harness runs; by default this one")
    parser.add_argument("--suite", type=Path, help="a folder with cases/ and kernels/; by default the checkout")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cap", type=float, default=40, help="seconds after which a try stops, and counts as that")
    parser.add_argument("--work", type=Path, help="keeps the copies and the compile cache for another run")
    parser.add_argument("-k", default="", help="only faults with this in `case[fault]`")
    given = parser.parse_args()
    checkout, suite = given.checkout.resolve(), (given.suite or given.checkout).resolve()

    def rows(work: Path) -> Iterator[list[str]]:
        every: list[Try] = []
        for label, file, fault in faulty_copies(suite, work, given.k):
            tries = [warm_try(checkout, file, fault, seed, given.cap, work / "cache") for seed in range(given.seeds)]
            every += tries
            yield _row(f"`{label}`", tries)
        if not every:
            raise SystemExit(f"No fault of {suite / 'cases'} was tried.")
        yield _row("geometric mean", every)

    with tempfile.TemporaryDirectory() as folder:
        figures = ["found", "whole command, s", "from the first worker, s"]
        print_table(["fault"], figures, rows((given.work or Path(folder)).resolve()))


if __name__ == "__main__":
    main()
