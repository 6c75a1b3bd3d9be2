"""Tensor maps and clusters, from a `Module` and from a case."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

import kerncheck
from kerncheck.errors import ArgumentError
from kerncheck.launch import TiledTensor

FILE = Path(__file__).with_name("maps.cu")
MODULE = kerncheck.Module(FILE)


@pytest.fixture
def device(backend):
    if backend == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs compute capability 9.0")
    return backend


def test_each_rule_of_the_driver():
    edge = TiledTensor(16, "f16", (2**32, 1, 3), (2**40 - 16, 0), (64, 256, 1), (1, 8, 1), 128, fills_nan=True)
    assert edge.problems("sm_90") == []
    assert "need sm_90" in edge.problems("sm_89")[0]
    for change, rule in [
        ({"sizes": ()}, "0 dimensions"),
        ({"sizes": (1,) * 6}, "6 dimensions"),
        ({"address": 24}, "8 bytes past a multiple of 16"),
        ({"sizes": (8, 0, 3)}, "a size is 0"),
        ({"sizes": (2**32 + 1, 1, 3)}, "a size is 4,294,967,297"),
        ({"strides": (24, 16)}, "a stride is 24 bytes"),
        ({"strides": (16, 2**40)}, "below 2**40"),
        ({"box": (64, 257, 1)}, "a box size is 257"),
        ({"box": (64, 0, 1)}, "a box size is 0"),
        ({"box": (12, 1, 1)}, "24 bytes, and must be a multiple of 16"),
        ({"steps": (1, 9, 1)}, "a step is 9"),
        ({"steps": (1, 1, 0)}, "a step is 0"),
        ({"swizzle": 64}, "at most the swizzle's 64"),
        ({"swizzle": 256}, "the swizzle is 256"),
        ({"element": "u16"}, "only floating types"),
    ]:
        (problem,) = replace(edge, **change).problems("sm_90")
        assert rule in problem


def test_a_map_follows_the_view_and_fills_what_lies_outside(device):
    x = torch.arange(400.0, device=device).view(10, 40)[1:6, 4:24]

    def loaded(kernel, given):
        y = torch.empty(8, 32, device=device)
        MODULE.launch(kernel, 1, 32, 8, given, y, 32)
        return y

    padded = torch.nn.functional.pad(x, (0, 12, 0, 3))
    assert torch.equal(loaded("by_value", kerncheck.tensor_map(x, (8, 32))), padded)
    filled = loaded("by_pointer", kerncheck.tensor_map(x.clone(), (8, 32), fill="nan").to_tensor())
    assert torch.equal(filled.isnan(), padded == 0)
    assert torch.equal(loaded("by_value", kerncheck.tensor_map(x, (16, 32), steps=(2, 1)))[:3], padded[:6:2])
    assert torch.equal(loaded("by_value", kerncheck.tensor_map(x, (8, 32), shape=(2, 8)))[1, :8], x[0, 8:16])

    with pytest.raises(RuntimeError, match="innermost stride is 40"):
        kerncheck.tensor_map(x.T, (8, 32))
    with pytest.raises(RuntimeError, match="4 bytes past"):
        kerncheck.tensor_map(x[:, 1:], (8, 32))
    with pytest.raises(ArgumentError, match="one number for each of 2 dimensions"):
        kerncheck.tensor_map(x, 32)
    with pytest.raises(ArgumentError, match="to_tensor"):
        loaded("by_pointer", kerncheck.tensor_map(x, (8, 32)))


def test_a_launch_takes_a_cluster(device):
    y = torch.full((16,), -1, dtype=torch.int32, device=device)
    for size in (None, 4, 16):
        MODULE.launch("ranks", 16, 1, y, cluster=size)
        assert y.tolist() == [block % (size or 1) for block in range(16)]
    with pytest.raises(RuntimeError, match="no multiple of cluster"):
        MODULE.launch("ranks", 16, 1, y, cluster=3)


def test_a_captured_launch_makes_its_map_again(tmp_path):
    x, y = torch.ones(4, 32), torch.zeros(8, 32)
    with pytest.warns(kerncheck.CaptureWarning), kerncheck.capture(tmp_path) as watch:
        MODULE.launch("by_pointer", 1, 32, 8, kerncheck.tensor_map(x, (8, 32), fill="nan").to_tensor(), y, 32)
    script = {}
    exec(watch.culprit.reproducer.with_name("captured_op.py").read_text(), script)
    assert script["call"](2 * x, torch.zeros(8, 32)).nan_to_num(-1)[:, 0].tolist() == [2] * 4 + [-1] * 4


CASE = f"""
    params: {{rows: {{min: 1, max: 20}}, cols: {{min: 4, max: 64, multiple_of: 4}}}}
    inputs: {{x: {{shape: [rows, cols]}}}}
    outputs: {{a: {{shape: [rows, cols]}}, b: {{shape: [rows, cols]}}, c: {{shape: [rows, cols]}}}}
    x-launch: &launch {{grid: [2, cdiv(rows, 8)], block: 32, cluster: 2}}
    x-map: &map {{tensor_map: x, box: [8, 32]}}
    target:
      cuda: {FILE}
      launches:
        - {{<<: *launch, kernel: by_pointer, args: [rows, {{<<: *map, in_memory: true}}, a, cols]}}
        - {{<<: *launch, kernel: in_struct, args: {{struct: [{{int32: rows}}, *map, b, {{int32: cols}}]}}}}
        - {{<<: *launch, kernel: in_struct, args: {{struct: {{x: *map, y: c, rows: rows, cols: cols}}}}}}
    reference: {{expr: "x, x, x"}}
    archs: [sm_90]
"""


def test_a_case_makes_maps_and_a_refused_one_is_a_finding(project, device):
    project.check(CASE, backend=device, examples=3).passes("accuracy", "launch", "race", "out-of-bounds")
    run = project.check(CASE + "    draw: false\n    examples: [{rows: 2, cols: 5}]", backend=device)
    finding = run.finding("launch")
    assert "the tensor map of x is refused: a stride is 20 bytes" in finding["message"]


def test_a_launcher_may_have_its_map_refused_for_a_layout_that_the_case_does_not_name(project):
    project.write(
        "op.py",
        f"""
        import kerncheck, torch
        module = kerncheck.Module({str(FILE)!r})
        def copy(x):
            y = torch.empty(x.shape, device=x.device)
            module.launch("by_value", 1, 32, 8, kerncheck.tensor_map(x, (8, 32)), y, 32)
            return y
        """,
    )
    case = "inputs: {x: {shape: [8, 32]}}\ntarget: {python: 'op.py:copy'}\nreference: {expr: x}\narchs: [sm_90]"
    run = project.check(case, examples=8)
    run.passes("accuracy", "launch")
    assert "a tensor map is refused" in run.text


def test_an_older_architecture_that_nobody_named_is_no_finding(project):
    project.write("k.cu", "__global__ void k(float* y) { y[blockIdx.x] = __CUDA_ARCH__ >= 900; }")
    target = "{cuda: k.cu, kernel: k, grid: 2, block: 1, cluster: 2, args: y}"
    run = project.check(f"outputs: {{y: {{shape: [2]}}}}\ntarget: {target}", examples=1)
    run.passes("launch")
    assert "Not checked as sm_80: k cannot launch: clusters need sm_90" in run.text
