"""Measures the processor time that `kerncheck fuzz` takes to find each listed fault on the CPU back end.

It runs the command of any checkout on a copy of the suite that has the fault in it, until the corpus holds a finding of
the expected kind. Shrinking is not counted. A try that had to compile something is made again, so the cache is warm.
The tries share a process and its fork server, and the time that those take to start is measured apart.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from benchmarks import ROOT
from benchmarks.table import print_table
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Fault
from kerncheck.engine.faults import edited_texts
from kerncheck.kinds import Kind

_POLL = 0.1  # seconds
_MOST_REPEATS = 3
_STARTS = 3

_COMMANDS = """
import contextlib, json, signal, sys
from kerncheck.cli import main
for line in sys.stdin:
    with contextlib.suppress(SystemExit, KeyboardInterrupt), contextlib.redirect_stdout(open("output", "w")):
        main(json.loads(line))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    open("done", "w").close()
"""


class Task(NamedTuple):
    label: str
    file: Path  # the case, in a copy of the suite that has the fault
    fault: Fault


class Try(NamedTuple):
    seconds: float
    found: bool


class Harness:
    """A process that runs a checkout's command line again and again."""

    def __init__(self, checkout: Path, work: Path, cap: float) -> None:
        self._folder, self._cache, self._cap = work / "run", work / "cache", cap
        self._folder.mkdir(parents=True, exist_ok=True)
        environment = os.environ | {"PYTHONPATH": str(checkout / "harness"), "KERNCHECK_CACHE": str(self._cache)}
        command = [sys.executable, "-c", _COMMANDS]
        self._root = psutil.Popen(command, cwd=self._folder, env=environment, stdin=subprocess.PIPE, text=True)
        self._charged = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._root.kill()  # its workers end with it
        self._root.wait()

    def warm_try(self, task: Task, seed: int) -> Try:
        for _ in range(_MOST_REPEATS):
            before, result = self._cached(), self.one_try(task, seed)
            if self._cached() == before:
                break
        return result

    def one_try(self, task: Task, seed: int) -> Try:
        """The first one includes the start of the process."""
        reports, done = self._folder / "reports", self._folder / "done"
        shutil.rmtree(reports, ignore_errors=True)
        done.unlink(missing_ok=True)
        command = ["fuzz", str(task.file), "--backend=cpu", "--jobs=1", "--time=1h", f"--seed={seed}"]
        print(json.dumps(command), file=self._root.stdin, flush=True)
        seconds, found = 0.0, False
        while not found and seconds < self._cap:
            time.sleep(_POLL)
            if done.exists() or self._root.poll() is not None:
                raise SystemExit(f"{task.label} ended early:\n{(self._folder / 'output').read_text()}")
            found = any(any(reports.glob(f"corpus/repro/*-{kind}-*.yaml")) for kind in task.fault.expect)
            seconds = max(seconds, self._spent() - self._charged)
        self._root.terminate()
        while not done.exists() and self._root.poll() is None:
            time.sleep(_POLL)
        self._charged = self._spent()
        return Try(seconds, found)

    def _cached(self) -> int:
        return sum("hypothesis" not in path.parts for path in self._cache.rglob("*"))

    def _spent(self) -> float:
        """By the process and all that it has started, whether or not they have ended."""
        seconds = 0.0
        for process in (self._root, *self._root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
        return seconds


def faulty_copies(suite: Path, work: Path, keyword: str) -> Iterator[Task]:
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
                    yield Task(label, copy / "cases" / file.name, fault)


def report(checkout: Path, tasks: Sequence[Task], work: Path, seeds: int, cap: float) -> None:
    tries: dict[tuple[int, int], Try] = {}  # by the task's position and the seed

    def rows(harness: Harness) -> Iterator[list[str]]:
        harness.one_try(tasks[0], 0)
        for position, task in enumerate(tasks):
            own = {(position, seed): harness.warm_try(task, seed) for seed in range(seeds)}
            tries.update(own)
            yield _row(f"`{task.label}`", [*own.values()])
        yield _row("all", [*tries.values()])

    def start(task: Task, seed: int) -> float:
        with Harness(checkout, work, cap) as harness:
            return harness.one_try(task, seed).seconds - harness.one_try(task, seed).seconds

    with Harness(checkout, work, cap) as harness:
        print_table(["fault"], ["found", "geometric mean, s", "each seed, s"], rows(harness))
    position, seed = min(tries, key=tries.__getitem__)
    starting = statistics.median(start(tasks[position], seed) for _ in range(_STARTS))
    whole = statistics.geometric_mean(starting + each.seconds for each in tries.values())
    print(f"\nThe command takes {starting:.2f} s to start. With that, the geometric mean is {whole:.2f} s.")


def _row(label: str, tries: Sequence[Try]) -> list[str]:
    mean = statistics.geometric_mean(each.seconds for each in tries)
    listed = "" if label == "all" else ", ".join(f"{each.seconds:.2f}" for each in tries)
    return [label, f"{sum(each.found for each in tries)} of {len(tries)}", f"{mean:.2f}", listed]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.time_to_find", description=__doc__)
    parser.add_argument("--checkout", type=Path, default=ROOT, help="whose harness runs; by default this one")
    parser.add_argument("--suite", type=Path, help="a folder with cases/ and kernels/; by default the checkout")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cap", type=float, default=30, help="seconds after which a try stops, and counts as that")
    parser.add_argument("--work", type=Path, help="keeps the copies and the compile cache for another run")
    parser.add_argument("-k", default="", help="only faults with this in `case[fault]`")
    given = parser.parse_args()
    checkout, suite = given.checkout.resolve(), (given.suite or given.checkout).resolve()
    with tempfile.TemporaryDirectory() as folder:
        work = (given.work or Path(folder)).resolve()
        if not (tasks := list(faulty_copies(suite, work, given.k))):
            raise SystemExit(f"{suite / 'cases'} lists no such fault.")
        report(checkout, tasks, work, given.seeds, given.cap)


if __name__ == "__main__":
    main()
