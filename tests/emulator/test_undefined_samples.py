"""Whole cases of undefined PTX and their controls, from the command line to the verdict."""

from pathlib import Path

import pytest
import torch

SAMPLES = Path(__file__).parent / "samples"
RIGHT = ("expect_tx_right", "expect_tx_after", "bar_count_right", "unaligned_barrier")
WRONG = {
    "expect_tx_short": "race",
    "bulk_size_odd": "misaligned",
    "shfl_outside_mask": "uninitialized",
    "bar_count_too_large": "race",
    "cp_source_reuse": "race",
}


def kinds(project, names, backend):
    paths = [SAMPLES / f"{name}.yaml" for name in names]
    run = project.command("run", *paths, "--backend", backend, "--examples", 1, "--jobs", 1)
    assert {case["status"] for case in run.cases} <= {"passed", "failed"}, run.text
    return {case["name"]: [finding["kind"] for finding in case["findings"]] for case in run.cases}


def test_the_right_samples_pass(project, backend):
    if backend == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the samples are for sm_90")
    assert kinds(project, RIGHT, backend) == {name: [] for name in RIGHT}


def test_each_wrong_sample_has_its_finding(project):
    """Never run these on a GPU, which one of them may hang."""
    assert kinds(project, WRONG, "cpu") == {name: [kind] for name, kind in WRONG.items()}
