"""A CUDA kernel whose offset is too narrow, and its wide twin."""

import json
from pathlib import Path

import pytest

from kerncheck.compile.build import build
from kerncheck.compile.kernel import Source

KERNELS = Path(__file__).with_name("offsets.cu")


def case(offset, rows=2**18, cols=2**14):
    return f"""
params: {{rows: {{min: 1, max: {rows}}}, cols: {{min: 1, max: {cols}}}}}
inputs: {{x: {{shape: [rows, cols], dtype: uint8, range: [0, 50]}}}}
outputs: {{y: {{shape: [rows, cols], dtype: uint8}}}}
target: {{cuda: {json.dumps(str(KERNELS))}, kernel: "twice<{offset}>", grid: rows, block: 32, args: [x, y, cols]}}
reference: {{expr: 2 * x}}
batch: rows
archs: []
"""


@pytest.mark.gpu
def test_a_32_bit_offset_is_caught_on_a_gpu(project):
    run = project.check(case("int"), backend="cuda", examples=3)
    assert run.status == 1, run.text  # the kind depends on what lies 2 GiB before the buffers
    finding = run.case["findings"][0]
    assert finding["params"]["rows"] * finding["params"]["cols"] > 2**31
    assert "32-bit integer" in finding["message"]
    assert project.reproduce(run, finding, backend="cuda").status == 1


@pytest.mark.gpu
def test_a_64_bit_offset_passes_on_a_gpu(project):
    run = project.check(case("long long"), backend="cuda", examples=3)
    run.passes("accuracy", "unwritten")
    assert max(each["params"]["rows"] * each["params"]["cols"] for each in run.case["runs"]) > 2**31, run.text


def test_the_two_kernels_differ_in_their_offsets():
    narrow, wide = (build(Source(KERNELS), f"twice<{offset}>", "sm_90").ptx for offset in ("int", "long long"))
    assert "mul.lo.s32" in narrow and "mul.lo.s32" not in wide


@pytest.mark.parametrize("offset", ["int", "long long"])
def test_the_cpu_back_end_passes_both_and_says_what_it_did_not_try(project, offset):
    run = project.check(case(offset), examples=3)
    run.passes("accuracy")
    assert any("pass 2**31 elements. Such sizes were not tried" in note for note in run.case["notes"])


@pytest.mark.parametrize(
    ("offset", "kind", "least"), [("short", "out-of-bounds", 15), ("unsigned short", "unwritten", 16)]
)
def test_a_16_bit_offset_is_caught_in_a_scaled_down_run(project, scaled_down, offset, kind, least):
    run = project.check(case(offset, rows=4096, cols=32), examples=3)
    finding = run.finding(kind)
    assert finding["params"]["rows"] * finding["params"]["cols"] > 2**least
    assert "look for a 16-bit integer" in finding["message"]
    project.reproduce(run, finding).finding(kind)


def test_a_wide_offset_passes_a_scaled_down_run(project, scaled_down):
    run = project.check(case("int", rows=4096, cols=32), examples=3)
    run.passes()
    for check in ("accuracy", "unwritten", "race"):
        assert run.case["checks"][check].startswith("ran, but rows was tried up to 2,065 of 4,096")
    assert [each["params"]["rows"] * each["params"]["cols"] // 2**15 for each in run.case["runs"][3:]] == [1, 2]
    assert all(each["error_ratio"] == {"y": 0} and each["outputs"] for each in run.case["runs"][3:])
