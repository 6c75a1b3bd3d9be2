import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conftest import environment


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
