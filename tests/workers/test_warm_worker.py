"""The process that proves the back end goes on to the first case. Only one that has served an operator goes further."""

import multiprocessing
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from kerncheck.case.loader import load_file
from kerncheck.cluster.sites import describe
from kerncheck.dtypes import DType
from kerncheck.examples.example import Example
from kerncheck.examples.plan import plan
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.warm_worker import keeping_warm_worker
from kerncheck.workers.worker import Worker

CASE = """
target: {python: "noting.py:twice"}
reference: {expr: "2 * x"}
inputs: {x: {shape: [4]}}
"""
NOTING = """
import os

def twice(x):
    open("pid", "w").write(str(os.getpid()))
    return x + x
"""
SETTINGS = Settings("cpu")


@pytest.fixture
def case(project):
    project.write("noting.py", NOTING)
    return load_file(project.write("case.yaml", CASE))[0]


def children():
    return {child.pid for child in multiprocessing.active_children()}


def new_spare(settings=SETTINGS):
    before = children()
    describe(settings)
    (pid,) = children() - before
    return pid


def pid_that_serves(assignment):
    (example,) = plan(assignment.case, seed=0, count=1, budget=assignment.settings.budget)
    with Worker(assignment) as worker:
        assert worker.examine(example).outcome == "passed"
    return int(Path("pid").read_text())


def test_only_the_first_case_gets_the_spare(case, backend):
    with keeping_warm_worker():
        spare = new_spare(Settings(backend))
        assignment = Assignment(Settings(backend, seed=5, examples=3, jobs=4), case)
        assert pid_that_serves(assignment) == spare
        assert pid_that_serves(assignment) != spare


@pytest.mark.parametrize("change", [{"timeout": 30.0}, {"max_memory": 2**33}, {"device": "1"}])
def test_a_spare_with_other_settings_is_left_and_stopped(case, change):
    with keeping_warm_worker():
        spare = new_spare()
        assert pid_that_serves(Assignment(replace(SETTINGS, **change), case)) != spare
        assert spare in children()
    assert spare not in children()


def test_edited_files_get_a_process_of_their_own(case):
    edits = {Path("noting.py").resolve(): NOTING.replace("x + x", "2 * x")}
    with keeping_warm_worker():
        spare = new_spare()
        assert pid_that_serves(Assignment(SETTINGS, case, edits)) != spare
        assert spare not in children()


def test_only_the_first_devices_process_is_kept(project):
    with keeping_warm_worker():
        new_spare(replace(SETTINGS, device="0"))
        before = children()
        describe(replace(SETTINGS, device="1"))
        assert children() == before


def test_a_spare_that_died_is_nobodys_fault(case):
    with keeping_warm_worker():
        os.kill(spare := new_spare(), signal.SIGKILL)
        assert pid_that_serves(Assignment(SETTINGS, case)) != spare


def test_no_process_is_kept_unless_that_was_asked_for(project):
    before = children()
    assert describe(SETTINGS)["kerncheck"]
    assert children() == before


def test_an_operator_hands_its_process_to_the_next_unless_it_has_a_finding(project, case):
    pytest.importorskip("expecttest")

    def check(name, more=""):
        text = f"params: {{dtype: float32, sample: 0}}\ntarget: {{opinfo: {name}}}\nreference: {{opinfo: {name}}}\n"
        (operator,) = load_file(project.write("operator.yaml", f"{text}{more}draw: false\nexamples: {{sample: 0}}"))
        with Worker(Assignment(SETTINGS, operator)) as worker:
            return worker.examine(Example({"dtype": DType.FLOAT32, "sample": 0}), True), children() - before

    before = children()
    with keeping_warm_worker():
        (sine, first), (angle, second) = check("sin"), check("atan2")
        assert (first, len(first)) == (second, 1)
        assert "grad_arg1" in angle.error_ratio.keys() - sine.error_ratio.keys()
        assert pid_that_serves(Assignment(SETTINGS, case)) not in first
        assert check("sin", "tolerance: {atol: 0}\n")[0].findings
        assert children() == before
