"""What a finding says beside its shrunk example, and how much a `known` entry may cover."""

import csv
from dataclasses import replace

import pytest

from kerncheck.workers import settings

CASE = """
params: {{n: {{min: 1, max: 40}}}}
inputs: {{x: {{shape: [n], values: [normal, tiny], layout: contiguous}}}}
target: {{expr: "{target}"}}
reference: {{expr: "{reference}"}}
known: [{known}]
"""
REPORTS = ("report.html", "summary.md", "junit.xml")


def check(project, target, known="", reference="2 * x"):
    return project.check(CASE.format(target=target, reference=reference, known=known), examples=20)


def test_a_finding_names_its_worst_error_and_the_regime_that_showed_it(project):
    run = check(project, "2 * x + 1e-3")
    worst = run.finding("accuracy")["worst"]
    assert worst["values"]["x"].startswith("tiny") and not run.finding("accuracy")["values"]
    assert worst["excess"] >= max(each["error_ratio"]["out"] for each in run.case["runs"]) > 1
    for text in (run.text, *((run.out / name).read_text() for name in REPORTS)):
        assert f"{worst['excess']:.3g} times the bound" in text and "values x=tiny" in text


def test_a_known_finding_is_shown_with_its_count_and_size(project):
    run = check(project, "x * (2 + (n > 9))", "{kind: accuracy, reason: old}")
    run.passes("accuracy")
    sizes = [each["params"]["n"] for each in run.case["runs"] if each["params"]["n"] > 9]
    for text in (run.text, *((run.out / name).read_text() for name in REPORTS)):
        assert f"{len(sizes)} of 20 examples, at worst " in text and f"the largest with n={max(sizes)}" in text
    (row,) = csv.DictReader((run.out / "findings.csv").read_text().splitlines())
    assert row["largest_example"].startswith(f"n={max(sizes)};") and float(row["worst_excess"]) > 1


def test_checks_say_how_far_a_range_got(project, monkeypatch):
    monkeypatch.setitem(
        settings._BUDGETS, "cpu", replace(settings._BUDGETS["cpu"], elements=2**9, typical=2**8, reach=2**12)
    )
    run = project.check(CASE.format(target="2 * x", reference="x + x", known="").replace("40", "10**6"), examples=85)
    assert run.status == 0 and run.case["checks"]["accuracy"].startswith("ran, but n was tried up to ")
    assert run.case["statuses"]["accuracy"]["extent"] == "partial" and "n was tried up to" in run.text


@pytest.mark.parametrize(
    ("target", "reference", "kind", "status"),
    [
        ("x.nope()", "2 * x", "crash", "skipped"),
        ("x.nope() if n > 1 else 2 * x", "2 * x", "crash", "passed"),
        ("3 * x", "2 * x", "accuracy", "skipped"),
        ("3 * x, x + 0", "2 * x, x + 0", "accuracy", "passed"),
        ("x * torch.nan", "2 * x", "nonfinite", "skipped"),
        ("torch.cat([x[:1] * torch.nan, 2 * x[1:]])", "2 * x", "nonfinite", "passed"),
    ],
)
def test_a_case_passes_only_if_known_leaves_a_result_to_judge(project, target, reference, kind, status):
    run = check(project, target, f"{{kind: {kind}, reason: old}}", reference)
    assert (run.case["status"], run.case["incomplete"]) == (status, status == "skipped"), run.text
