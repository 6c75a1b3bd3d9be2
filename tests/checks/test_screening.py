"""Screens: in their turns they see what the full examination sees, and nothing that one of them saw is lost."""

import pytest

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.worker import Worker

EXAMPLE = Example({"rows": 4}, 0)
ROUND = 8  # screens in which every check has its turn
CASE = """
params: {rows: {min: 1, max: 4}}
inputs: {x: {shape: [rows, 16], layout: contiguous}}
target: {python: "ops.py:op"}
"""
REFERENCE = "reference: {expr: 2 * x}\n"
PROMISES = f"{REFERENCE}same_bits_as: {{expr: x + x}}\nbatch: rows\n"
NUDGED = "torch.nextafter(x + x, 3 * x)"


def load(project, body, more):
    project.write("ops.py", f"import torch\nseen = []\ndef op(x):\n    {body}\n")
    (case,) = load_file(project.write("case.yaml", CASE + more))
    return case


def screens(project, body, more):
    subject = Subject.load(load(project, body, more), CpuBackend())
    return subject, [examine(subject, EXAMPLE, screen=count) for count in range(ROUND)]


@pytest.mark.parametrize("more", [PROMISES, ""])
def test_a_round_of_screens_makes_every_check_and_passes_a_correct_target(project, more):
    subject, verdicts = screens(project, "return x + x", more)
    assert {verdict.outcome for verdict in verdicts} == {"passed"}
    assert {kind for verdict in verdicts for kind in verdict.ran} == examine(subject, EXAMPLE).ran


def test_a_screen_claims_only_the_checks_that_it_made(project):
    _, verdicts = screens(project, "return x + x", PROMISES)
    assert all(Kind.ACCURACY in verdict.ran for verdict in verdicts)
    assert [sum(kind in each.ran for each in verdicts) for kind in (Kind.NONDETERMINISTIC, Kind.BITWISE)] == [1, 2]
    assert sum(verdict.has_second_call for verdict in verdicts) == 1


def test_no_turn_goes_to_a_check_that_does_not_apply(project):
    project.write("k.cu", "__global__ void k(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }")
    kernel = "{cuda: k.cu, kernel: k, grid: 1, block: 16 * rows, args: [x, y]}\noutputs: {y: {shape: [rows, 16]}}"
    (case,) = load_file(project.write("case.yaml", CASE.replace('{python: "ops.py:op"}', kernel) + REFERENCE))
    subject = Subject.load(case, CpuBackend())
    assert all(Kind.NONDETERMINISTIC in examine(subject, EXAMPLE, screen=count).ran for count in (1, 3, 5))


@pytest.mark.parametrize(
    ("body", "more", "least"),
    [
        ("return x * 2.01", REFERENCE, ROUND),
        ("return x.mul_(2)", REFERENCE, ROUND),
        ("return x + x + torch.empty_like(x).nan_to_num(0)", REFERENCE, 2),  # only the large poison shows it
        ("return x + torch.empty_like(x)", "", ROUND),
        (f"seen.append(1); return x + x if len(seen) % 3 else {NUDGED}", REFERENCE, 1),
        ("seen[:] = seen or [x + x]; return seen[0].clone()", REFERENCE, 1),
        (f"return {NUDGED}", f"{REFERENCE}same_bits_as: {{expr: x + x}}", 1),
        (f"return x + x if len(x) == 4 else {NUDGED}", f"{REFERENCE}batch: rows", 1),
    ],
)
def test_some_screen_of_a_round_suspects_each_kind_of_fault(project, body, more, least):
    _, verdicts = screens(project, body, more)
    assert sum(bool(verdict.findings) for verdict in verdicts) >= least


def screened(project, body, backend, more=REFERENCE, is_novel=False):
    with Worker(Assignment(Settings(backend), load(project, body, more))) as worker:
        return worker.screen(EXAMPLE, lambda verdict: is_novel)


@pytest.mark.parametrize("is_novel", [False, True])
def test_only_novelty_gets_a_correct_target_the_full_examination(project, backend, is_novel):
    verdict = screened(project, "return x + x", backend, is_novel=is_novel)
    assert (verdict.outcome, verdict.is_screen, bool(verdict.output_digests)) == ("passed", not is_novel, is_novel)


def test_the_full_examination_names_the_cause_of_what_a_screen_suspects(project, backend):
    assert [each.kind for each in screened(project, "return torch.empty_like(x)", backend).findings] == [Kind.UNWRITTEN]


def test_what_only_the_screen_saw_is_still_reported(project, backend):
    (finding,) = screened(project, "seen.append(1); return x + x + (len(seen) == 1)", backend).findings
    assert finding.kind == Kind.ACCURACY and "A screen saw this" in finding.message


def test_there_is_no_screen_where_a_known_entry_applies(project):
    more = f"{REFERENCE}known: [{{kind: race, reason: it is being fixed}}]"
    assert not screened(project, "return x + x", "cpu", more).is_screen
