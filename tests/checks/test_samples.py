"""Whole case files, each with the verdict that `expected.tsv` gives it."""

import csv
from pathlib import Path

import pytest
import torch

SAMPLES = Path(__file__).parents[1] / "samples"
SMALLEST = {
    "row_mean.yaml": {"rows": 1, "cols": 1},
    "bias_relu.yaml": {"rows": 1, "cols": 1},
    "dot.yaml": {"n": 1},
    "box_filter.yaml": {"n": 128},
    "upsample.yaml": {"n": 2},
    "clipped_sum.yaml": {"rows": 1, "cols": 1},
}


@pytest.fixture
def brief_shrinking(monkeypatch):
    """For tests of the verdict alone, most of whose time would go to shrinking."""
    monkeypatch.setattr("kerncheck.engine.shrinking._EXECUTIONS", 3)


def expectations(folder):
    with (SAMPLES / folder / "expected.tsv").open() as table:
        return [(row["case"], row["expect"]) for row in csv.DictReader(table, delimiter="\t")]


@pytest.mark.parametrize(("name", "expect"), expectations("cuda"))
def test_cuda_sample(project, backend, name, expect):
    run = project.command("run", SAMPLES / "cuda" / name, "--backend", backend, "--examples", 40)
    if expect == "pass":
        run.passes("accuracy", "race", "launch", "out-of-bounds", "uninitialized")
        return
    finding = run.finding(expect)
    assert finding["params"].items() >= SMALLEST.get(name, {}).items()
    assert project.reproduce(run, finding, backend=backend).finding(expect)["id"] == finding["id"]


def test_sample_faults_are_caught(project, backend):
    run = project.command("faults", SAMPLES / "cuda" / "softmax-faults.yaml", "--backend", backend)
    assert run.status == 0, run.text
    assert "2 of 2 faults caught" in run.text


@pytest.mark.parametrize(("name", "expect"), expectations("torch"))
def test_torch_sample(project, backend, brief_shrinking, name, expect):
    if expect != "pass" and (backend != "cpu" or not torch.__version__.startswith("2.13.")):
        pytest.skip("the bug is in the CPU kernels of torch 2.13")
    run = project.command("run", SAMPLES / "torch" / name, "--backend", backend, "--examples", 40)
    if expect == "pass":
        run.passes("accuracy", "unwritten")
        return
    assert run.kinds & set(expect.split("|")), run.text
    finding = run.case["findings"][0]
    assert finding["kind"] in project.reproduce(run, finding).kinds


@pytest.mark.parametrize(("name", "expect"), expectations("verdicts"))
def test_verdict_sample(project, brief_shrinking, name, expect):
    if name == "top_of_range_not_run.yaml":
        pytest.skip("it takes a minute; tests/engine/test_range_tops.py does the same on a smaller scale")
    count = 100 if name.startswith(("cuda_bf16", "tiny_scale", "swapped_strides.", "kept_workspace.")) else 30
    run = project.command("run", SAMPLES / "verdicts" / name, "--backend", "cpu", "--examples", count)
    verdicts = {"passed": {"pass"}, "skipped": {"unchecked"}, "error": {"error", "unchecked"}}
    assert (verdicts.get(run.case["status"]) or run.kinds) & set(expect.split("|")), run.text
