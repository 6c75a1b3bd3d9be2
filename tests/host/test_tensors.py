"""Launchers that take and return `at::Tensor`, with no GPU."""

import re
from pathlib import Path

import pytest
import torch

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.case.model import Layout
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.checks.launches import audit_examples
from kerncheck.errors import UnsupportedError
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind

pytestmark = pytest.mark.nvcc

SOURCE = Path(__file__).with_name("tensors.cpp")
WAYS = re.findall(r"\w+", re.search(r"enum Way \{(.*?)\}", SOURCE.read_text(), re.DOTALL)[1])
CASE = f"""
params: {{way: {{min: 0, max: 99}}}}
inputs: {{x: {{shape: [10, 8], layout: [contiguous, transposed]}}}}
outputs: {{y: {{shape: [10, 8]}}}}
target: {{cuda: [{SOURCE}, {SOURCE.with_name("times.cu")}], call: twice, args: [way, x, null, 80]}}
reference: {{expr: 2 * x}}
archs: [sm_90]
"""
FINDINGS = {
    **dict.fromkeys(("plain", "with_ops", "waits_for_pool", "reads_value"), (None, "")),
    "not_contiguous": ("accuracy", ""),
    "half_written": ("unwritten", "40 of 80"),
    "pooled_stream": ("race", "scale, on a stream of torch's pool"),
    "empty_grid": ("launch", r"grid.x is 0.*\nTorch's check at tensors.cpp:\d+ throws"),
    "refuses": ("crash", "c10::Error: expected a CUDA tensor$"),
    "reshapes": ("signature", "1, 10, 8"),
    "kept_output": ("clobbered", "a later call overwrites the y"),
    "dangling": ("out-of-bounds", "scale reads"),
    "returns_two": ("signature", "returns 2 tensors, but the outputs that are not among its `args` are y"),
}


def example(way, layout=Layout.TRANSPOSED):
    return Example({"way": WAYS.index(way)}, 0, layout={"x": layout})


def test_a_launcher_on_torchs_tensors(tmp_path):
    def load(text):
        (tmp_path / "case.yaml").write_text(text)
        return Subject.load(*load_file(tmp_path / "case.yaml"), CpuBackend())

    subject = load(CASE)
    for way, (kind, words) in FINDINGS.items():
        found = {each.kind: each.message for each in examine(subject, example(way)).findings}
        assert (way, set(found)) == (way, {kind} - {None}), found
        assert all(re.search(words, message) for message in found.values()), found
    with pytest.raises(UnsupportedError, match="CUDACachingAllocator"):
        examine(subject, example("uses_allocator"))

    audit = audit_examples(subject, [example("with_ops"), example("empty_grid")], {})
    assert ([row.name for row in audit.rows], list(audit.findings), audit.unplanned) == (["scale"], [1], None)

    captured = load(CASE + "graph: true")
    verdict = examine(captured, example("with_ops"))
    assert verdict.outcome == "passed" and Kind.GRAPH in verdict.ran
    assert [each.kind for each in examine(captured, example("reads_value")).findings] == [Kind.GRAPH]


@pytest.mark.skipif(torch.__version__ < (2, 10), reason="the stable interface was smaller before torch 2.10")
def test_a_launcher_on_the_stable_interface(tmp_path):
    options = "options: [-DUSE_CUDA, -DTORCH_TARGET_VERSION=0x020A000000000000]"
    text = CASE.replace("tensors.cpp", "stable.cpp").replace("call:", f"{options}, call:")
    (tmp_path / "case.yaml").write_text(text)
    subject = Subject.load(*load_file(tmp_path / "case.yaml"), CpuBackend())
    for way, kind in enumerate([None, "unwritten", "race", "launch", "crash"]):
        found = examine(subject, Example({"way": way}, 0, layout={"x": Layout.TRANSPOSED})).findings
        assert {each.kind for each in found} == {kind} - {None}, found
    with pytest.raises(UnsupportedError, match="torch_get_current_cuda_blas_handle"):
        examine(subject, Example({"way": 5}, 0))


@pytest.mark.gpu
@pytest.mark.parametrize(("way", "kinds"), [("with_ops", set()), ("half_written", {"unwritten"})])
def test_on_a_gpu(project, way, kinds):
    assert project.check(CASE + f"draw: false\nexamples: [{{way: {WAYS.index(way)}}}]", backend="cuda").kinds == kinds
