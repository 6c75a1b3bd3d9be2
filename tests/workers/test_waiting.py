"""Time for which a worker is kept from running counts toward no limit, and a hang is still a hang."""

import os
import subprocess
import sys

import pytest

OPS = """
import os, signal, subprocess, sys, time

WORK = "import time\\nend = time.process_time() + 0.4\\nwhile time.process_time() < end: pass"
calls = []

def crowd():
    '''Rivals share its one core. They are started from elsewhere, so that they are no descendants of the worker.'''
    os.sched_setaffinity(0, {CORE})
    open("crowd", "w").close()
    while not os.path.exists("crowded"):
        time.sleep(0.01)

def once(x, how):
    if calls:
        return x + x
    calls.append(how)
    if how == "itself":
        crowd()
        exec(WORK)
    if how == "child":
        crowd()
        subprocess.run([sys.executable, "-S", "-c", WORK])
    if how == "paused":
        subprocess.Popen(f"kill -STOP {os.getpid()}; sleep 2; kill -CONT {os.getpid()}", shell=True).wait()
    if how == "stops":
        os.kill(os.getpid(), signal.SIGSTOP)
    if how == "sleeps":
        time.sleep(1000)
    if how == "child spins":
        subprocess.run([sys.executable, "-S", "-c", "while True: pass"])
    while how == "spins":
        pass
    return x + x
"""
RIVAL = """
import os, time
os.sched_setaffinity(0, {%d})
while not os.path.exists("crowd"):
    time.sleep(0.02)
open("crowded", "w").close()
while True:
    pass
"""


def check(project, how, side="target"):
    project.write("ops.py", f"CORE = {min(os.sched_getaffinity(0))}\n{OPS}")
    other = "reference" if side == "target" else "target"
    text = f"""
        params: {{how: ["{how}"]}}
        inputs: {{x: {{shape: [3]}}}}
        {side}: {{python: "ops.py:once"}}
        {other}: {{expr: x + x}}
        """
    return project.check(text, "--timeout", 1, examples=1)


@pytest.fixture
def rivals(project):
    """Each has a session of its own, as the worker has: the scheduler may share a core out by sessions."""
    command = [sys.executable, "-S", "-c", RIVAL % min(os.sched_getaffinity(0))]
    started = [subprocess.Popen(command, start_new_session=True) for _ in range(5)]
    yield
    for each in started:
        each.kill()
        each.wait()


@pytest.mark.parametrize(("how", "side"), [("itself", "target"), ("child", "target"), ("itself", "reference")])
def test_waiting_for_a_core_is_no_hang(project, rivals, how, side):
    check(project, how, side).passes("hang")


def test_a_pause_is_no_hang(project):
    check(project, "paused").passes("hang")


@pytest.mark.parametrize("how", ["spins", "child spins", "sleeps", "stops"])
def test_a_target_that_never_returns_is_a_hang(project, how, monkeypatch):
    monkeypatch.setattr("kerncheck.workers.process_tree._WHILE_STOPPED", 1 / 2)
    assert "within 1 s" in check(project, how).finding("hang")["message"]
