"""The list of checks: what a check gets from being in it, and what is said about one that did not run."""

import gc
import weakref
from unittest.mock import Mock

import pytest

from kerncheck.backends.conditions import Placement
from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.checks import examine as examining
from kerncheck.checks.coverage import Coverage, coverage_of
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import Check, examine
from kerncheck.checks.stability import try_guard_pages
from kerncheck.checks.verdict import Verdict
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind

EXAMPLE = Example({"n": 64}, 0)
KIND = Kind.MISALIGNED  # no listed check has it, and a target with no kernel is not checked for it


def text(target="x + x", more="reference: {expr: 2 * x}"):
    return f"params: {{n: [64]}}\ninputs: {{x: {{shape: [n]}}}}\ntarget: {{expr: {target}}}\n{more}"


def subject(project, **words):
    (case,) = load_file(project.write("case.yaml", text(**words)))
    return Subject.load(case, CpuBackend())


def always_fires(exam, results):
    exam.ran.add(KIND)
    exam.report(KIND, "it fires")


@pytest.mark.parametrize(
    ("check", "target", "huge", "fate"),
    [
        (Check(always_fires, (KIND,)), "x + x", None, "ran"),
        (Check(always_fires, (KIND,), applies=lambda it: it.case.batch), "x + x", None, "undeclared"),
        (Check(always_fires, (KIND,)), "x.nothing", None, "the target did not finish"),
        (Check(always_fires, (KIND,)), "x + x", Huge(), "it is not looked for in a huge example"),
        (Check(None, (KIND,), huge=always_fires), "x + x", Huge(), "ran"),
    ],
)
def test_a_listed_check_runs_or_the_verdict_says_why_not(project, monkeypatch, check, target, huge, fate):
    monkeypatch.setattr(examining, "CHECKS", (*examining.CHECKS, check))
    verdict = examine(subject(project, target=target), EXAMPLE, huge=huge)
    assert (
        "ran" if KIND in verdict.ran else "undeclared" if KIND in verdict.undeclared else verdict.unchecked[KIND]
    ) == fate
    assert any(finding.kind == KIND for finding in verdict.findings) == (fate == "ran")


@pytest.mark.parametrize("huge", [None, Huge()])
def test_an_examination_is_freed_without_the_collector(project, monkeypatch, huge):
    seen = []

    def remember(exam, results):
        seen.append(weakref.ref(exam))

    monkeypatch.setattr(examining, "CHECKS", (*examining.CHECKS, Check(remember, huge=remember)))
    gc.disable()
    try:
        examine(subject(project), EXAMPLE, huge=huge)
        assert [each() for each in seen] == [None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("device", "had_guards", "has_strayed", "placements"),
    [
        ("cuda", False, False, [Placement.END, Placement.START]),
        ("cuda", True, False, []),
        ("cuda", False, True, []),
        ("cpu", False, False, []),
    ],
)
def test_guard_pages_that_were_put_off_come_last_on_a_gpu(device, had_guards, has_strayed, placements):
    exam = Mock(has=lambda kind: has_strayed)
    exam.subject.backend.device.type, exam.stability.guard_pages = device, had_guards
    try_guard_pages(exam, {})
    assert [call.args[0].placement for call in exam.run.call_args_list] == placements


@pytest.mark.parametrize(
    ("backend", "ran", "is_expected"), [("cpu", set(), False), ("cpu", {Kind.RACE}, True), ("cuda", set(), True)]
)
def test_a_launch_check_is_expected_wherever_there_may_be_a_kernel(project, backend, ran, is_expected):
    runs = [(EXAMPLE, Verdict("passed", ran=frozenset(ran)))]
    coverage = coverage_of(subject(project).case, backend, runs, (), "")[Kind.LAUNCH]
    assert coverage == Coverage("none", "the target launches no CUDA source through kerncheck", is_expected)


@pytest.mark.parametrize(("passes", "reason"), [(0, "no example got that far"), (1, "launches no CUDA source")])
def test_a_crash_hides_whether_there_are_kernels_only_if_nothing_passed(project, passes, reason):
    runs = [(EXAMPLE, Verdict("failed", fatal=True)), *[(EXAMPLE, Verdict("passed"))] * passes]
    assert reason in str(coverage_of(subject(project).case, "cpu", runs, (), "")[Kind.LAUNCH])


def test_not_checked_lists_real_gaps_alone(project):
    run = project.check(text(more=""), examples=2)
    listed = run.text.partition("Not checked:")[2]
    assert "the case has no reference" in listed and "only around inputs" in listed
    for kind in ("bitwise", "race", "launch", "misaligned", "signature"):
        assert kind not in listed and run.case["checks"][kind].startswith("not run: ")
    assert project.check(text(), "--require", "bitwise", examples=2).status == 2


def test_a_promise_that_was_not_checked_is_listed(project):
    run = project.check(text(more="batch: n").replace("[64]", "[1]"), examples=2)
    assert "no example had `n` above 1" in run.text.partition("Not checked:")[2]
