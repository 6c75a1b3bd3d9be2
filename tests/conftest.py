import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import kerncheck
from kerncheck.cli import main
from kerncheck.workers.children import NO_THREAD_CACHE, start_fork_server

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
os.environ["KERNCHECK_SANITIZER"] = "off"  # it takes seconds a case, so only its own tests turn it on


def pytest_configure(config):
    """Tests that examine in their own process need what workers have: no cache from which malloc skips the poison."""
    if hasattr(config, "workerinput"):  # of xdist, which has started with it. A worker must not inherit it from here
        del os.environ["GLIBC_TUNABLES"]
    elif config.getoption("numprocesses", None):
        os.environ["GLIBC_TUNABLES"] = NO_THREAD_CACHE


def environment():
    """For a Python process that must import what the tests do."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(kerncheck.__file__).parents[1]), *sys.path])}


QUICK = (
    *("capturing/", "case/", "checks/test_examine", "checks/test_poison", "docs/test_links", "examples/", "execution/"),
    *("emulator/test_arithmetic", "emulator/test_memory", "emulator/test_races", "oracle/test_rules", "results/"),
    *("oracle/test_precision", "reporting/test_reports"),
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """The quick tier is the tests under these paths that start no worker."""
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(QUICK) and "project" not in getattr(item, "fixturenames", ()):
            item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("nvcc") and not shutil.which("nvcc"):
        pytest.skip("needs nvcc on PATH")


@dataclass
class Run:
    status: int
    text: str
    out: Path

    @property
    def cases(self):
        return json.loads((self.out / "results.json").read_text())["cases"]

    @property
    def case(self):
        (case,) = self.cases
        return case

    @property
    def kinds(self):
        assert self.case["status"] in ("passed", "failed"), self.text
        return {finding["kind"] for finding in self.case["findings"]}

    def finding(self, kind):
        """The first finding of `kind`, which must be the only kind found."""
        assert self.kinds == {kind}, self.text
        assert self.status == 1
        return self.case["findings"][0]

    def passes(self, *checks):
        assert (self.status, self.case["status"]) == (0, "passed"), self.text
        assert {check: self.case["checks"][check] for check in checks} == dict.fromkeys(checks, "ran")


class Project:
    """A folder in which a test writes files and runs the command line."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys, self._runs = folder, capsys, 0

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def command(self, *arguments, out=None):
        self._runs += 1
        out = out or self.folder / f"out{self._runs}"
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments), "--out", str(out)])
        signal.signal(signal.SIGTERM, handler)
        captured = self._capsys.readouterr()
        return Run(stopped.value.code, captured.out + captured.err, out)

    def check(self, case, *options, backend="cpu", examples=12):
        return self.command(
            "run", self.write("case.yaml", case), "--backend", backend, "--examples", examples, *options
        )

    def reproduce(self, run, finding, *options, backend="cpu"):
        return self.command("run", run.out / finding["reproducer"], "--backend", backend, *options)


@pytest.fixture
def project(tmp_path, capsys, monkeypatch):
    start_fork_server()  # or the first test with one case would leave all the others a server for few workers
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def all_gone(pids):
    """`pids` is a file of process ids."""

    def is_gone(pid):
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    return wait_until(lambda: all(map(is_gone, pids.read_text().split())), 30)


@pytest.fixture
def start():
    """Starts kerncheck as a program, in a process group of its own."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "kerncheck", *map(str, arguments)]
        started.append(subprocess.Popen(command, env=environment(), start_new_session=True))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.wait()
