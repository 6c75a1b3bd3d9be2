"""Workers survive whatever a target does, blame the right example, and go on."""

import json
import os
import signal

import pytest

from kerncheck.workers.stopping import cancelled, stopping_on_signals
from tests.conftest import all_gone, wait_until

UNRULY = """
import ctypes, os, pathlib, signal, subprocess, sys, time
import torch

hoard = []

def act(x, n, how):
    if n == 5:
        if how == "segfault":
            ctypes.string_at(0)
        if how == "exit":
            os._exit(3)
        if how == "sys.exit":
            sys.exit(0)
        if how == "fork":
            os.wait() if os.fork() else sys.exit(0)
        if how == "flood":
            print("x" * 20_000_000)
        if how == "meddle":
            os.chdir("/")
            torch.set_default_dtype(torch.float64)
            torch.Tensor.__rmul__ = lambda self, other: self
        if how == "greedy":
            hoard.append(b"x" * 2**30)
            time.sleep(60)
        if how in ("SIGKILL", "SIGTERM") and not os.path.exists("killed"):
            pathlib.Path("killed").touch()
            os.kill(os.getpid(), signal.Signals[how])
        if how in ("hang", "escape"):
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            child = subprocess.Popen(["sleep", "60"], start_new_session=how == "escape")
            pathlib.Path("pids").write_text(f"{os.getpid()} {child.pid}")
            ctypes.PyDLL(None).sleep(60)  # no other thread can run meanwhile
    if how == "leak":
        hoard.append(b"x" * 2**25)
        with open("pids", "a") as pids:
            print(os.getpid(), file=pids)
    return x + x
"""


def case(
    how,
    target='python: "unruly.py:act"',
    reference="expr: x + x",
    rest="draw: false\nexamples: [{n: 4}, {n: 5}, {n: 6}]",
):
    return f"""
params: {{n: {{min: 1, max: 9}}, how: {how}}}
inputs: {{x: {{shape: [n]}}}}
target: {{{target}}}
reference: {{{reference}}}
{rest}
"""


@pytest.fixture(autouse=True)
def unruly(project):
    project.write("unruly.py", UNRULY)


@pytest.mark.parametrize(
    ("how", "kind", "words"),
    [
        ("segfault", "crash", "Segmentation fault"),
        ("exit", "crash", "status 3"),
        ("sys.exit", "crash", "SystemExit"),
        ("escape", "hang", "within 3 s"),
    ],
)
def test_the_guilty_example_is_blamed(project, backend, how, kind, words):
    run = project.check(case(how), "--timeout", 3 if kind == "hang" else 60, backend=backend)
    finding = run.finding(kind)
    assert finding["params"]["n"] == 5 and words in finding["message"]
    assert [each["outcome"] for each in run.case["runs"]] == ["passed", "failed", "passed"]
    if how == "segfault":
        assert "unruly.py" in finding["message"]
    if how == "escape":
        assert all_gone(project.folder / "pids")


@pytest.mark.parametrize(("how", "cause"), [("segfault", "kills its process"), ("hang", "does not finish")])
def test_a_reference_that_dies_is_an_error(project, how, cause):
    run = project.check(case(how, "expr: x + x", 'python: "unruly.py:act"'), "--timeout", 3 if how == "hang" else 60)
    assert (run.status, run.case["status"]) == (2, "error")
    assert f"reference: the reference {cause}" in run.case["reason"]


def test_a_fault_must_cause_its_finding_although_some_examples_cannot_run(project):
    project.write("ops.py", 'def f(x, n):\n    assert n != 4, "CUDAPluggableAllocator"\n    return 3 * x  # wrong\n')
    fault = "faults: {idle: {expect: accuracy, edits: [{file: ops.py, replace: wrong, with: bad}]}}"
    text = case("none", 'python: "ops.py:f"') + fault
    run = project.command("faults", project.write("case.yaml", text), "--backend", "cpu")
    assert run.status == 2 and "without the fault too" in run.text


def test_a_child_that_the_target_forks_does_not_answer_for_it(project):
    project.check(case("fork")).passes("accuracy")


def test_a_target_does_not_inherit_the_way_that_workers_are_started(project):
    is_unset = "__import__('multiprocessing').get_start_method(allow_none=True) is None"
    text = f'inputs: {{x: {{shape: [4]}}}}\ntarget: {{expr: "x * ({is_unset})"}}\nreference: {{expr: x}}'
    project.check(text, examples=1).passes("accuracy")


def test_a_crash_is_shrunk_across_workers(project):
    project.write("big.py", "import os\ndef f(x, n):\n    return os.abort() if n >= 37 else x + x\n")
    text = case("none", 'python: "big.py:f"', rest="").replace("max: 9", "max: 5000")
    run = project.check(text)
    assert run.finding("crash")["params"]["n"] == 37
    assert run.case["examples"] == 12


def test_a_leaking_worker_is_replaced_and_no_example_is_blamed(project):
    run = project.check(case("leak", rest=""), "--max-memory", "900M")
    run.passes("accuracy")
    assert run.case["examples"] == 12 and len(set((project.folder / "pids").read_text().split())) > 1


def test_an_example_that_alone_passes_the_memory_limit_is_blamed(project):
    finding = project.check(case("greedy"), "--max-memory", "900M").finding("crash")
    assert finding["params"]["n"] == 5 and "900 MiB of --max-memory" in finding["message"]


def test_a_memory_limit_that_no_worker_can_meet_is_an_error(project):
    run = project.check(case("none"), "--max-memory", "2M")
    assert run.status == 2 and "--max-memory" in run.text


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_a_worker_that_is_killed_from_outside_is_no_finding(project, how):
    project.check(case(how)).passes("accuracy")
    assert (project.folder / "killed").exists()


@pytest.mark.parametrize("command", ["run", "fuzz"])
def test_the_reports_are_written_although_nothing_reads_the_output(project, monkeypatch, command):
    reader, writer = os.pipe()
    os.close(reader)  # as when Ctrl-C ends the `tee` of a pipeline
    with os.fdopen(writer, "w") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        run = project.command(command, project.write("case.yaml", case("none", "expr: 3 * x")), "--backend", "cpu")
    run.finding("accuracy")


@pytest.mark.parametrize(("before", "stops"), [(signal.default_int_handler, True), (signal.SIG_IGN, False)])
def test_a_closed_terminal_stops_the_jobs_unless_under_nohup(before, stops):
    own = signal.signal(signal.SIGHUP, before)
    try:
        with stopping_on_signals():
            signal.raise_signal(signal.SIGHUP)
            assert cancelled.is_set() == stops
    finally:
        signal.signal(signal.SIGHUP, own)


@pytest.mark.parametrize("command", [("run",), ("fuzz", "--time", "10m")], ids=lambda command: command[0])
def test_unruly_cases_leave_the_others_results_right(project, command):
    for how in ("segfault", "exit", "hang", "leak", "flood", "meddle"):
        project.write(f"cases/{how}.yaml", case(how, 'python: "../unruly.py:act"'))
    project.write("cases/right.yaml", case("none", "expr: 2 * x * torch.ones(1)"))
    project.write("cases/wrong.yaml", case("none", "expr: 3 * x"))
    run = project.command(*command, "--backend", "cpu", "--jobs", 2, "--timeout", 3, "--max-memory", "700M")
    found = {each["name"]: [finding["kind"] for finding in each["findings"]] or each["status"] for each in run.cases}
    failed = {"segfault": ["crash"], "exit": ["crash"], "hang": ["hang"], "wrong": ["accuracy"]}
    assert found == failed | dict.fromkeys(("leak", "flood", "meddle", "right"), "passed")
    assert len(run.text) < 10_000 and (run.out / "results.json").stat().st_size < 50_000


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_no_worker_outlives_the_run_and_what_was_found_is_reported(project, start, stop):
    project.write("cases/a.yaml", case("none", "expr: 3 * x"))
    project.write("cases/b.yaml", case("hang", 'python: "../unruly.py:act"'))
    project.write("cases/c.yaml", case("none", "expr: 2 * x"))
    run, pids = start("run", "--backend", "cpu", "--jobs", 1, "--out", "out"), project.folder / "pids"
    assert wait_until(lambda: pids.exists() and pids.read_text())
    (os.kill if stop == signal.SIGKILL else os.killpg)(run.pid, stop)
    assert run.wait(60) == (-stop if stop == signal.SIGKILL else 2)
    assert all_gone(pids)
    if stop != signal.SIGKILL:
        cases = json.loads((project.folder / "out" / "results.json").read_text())["cases"]
        assert [(each["status"], each["reason"]) for each in cases] == [
            ("failed", ""),
            *[("error", "the run was interrupted")] * 2,
        ]
