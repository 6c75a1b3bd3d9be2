"""What a run stores for the pictures in its report."""

import pytest

from kerncheck.engine.storing import Sources

OPS = """
import itertools, math
import torch

calls = itertools.count()

def tail(x, value):
    y = 2 * x
    y[:, -1] = value
    return y

def accuracy(x): return tail(x, 99)
def nonfinite(x): return tail(x, math.nan)
def nondeterministic(x): return tail(x, next(calls))
def uninitialized(x): return tail(x, 2 * x[:, -1] + torch.empty(len(x), device=x.device))
def bitwise(x): return tail(x, (2 * x[:, -1]).nextafter(x.new_tensor(99)))

def unwritten(x):
    y = torch.empty_like(x)
    y[:, :-1] = 2 * x[:, :-1]
    return y

def clobbered(x):
    y = 2 * x
    x[:, -1] = 99
    return y
"""


def case(target, more="", rows="{min: 1, max: 9}", cols="{min: 1, max: 70}"):
    return f"""
params: {{rows: {rows}, cols: {cols}}}
inputs: {{x: {{shape: [rows, cols], values: [normal], layout: [contiguous]}}}}
target: {target}
reference: {{expr: "2 * x"}}
{more}
"""


def test_each_example_has_its_rms_error_and_the_case_its_ulps(project, backend):
    run = project.check(case("{expr: 2.0246 * x}", "tolerance: {rtol: 0.1}"), backend=backend, examples=3)
    run.passes("accuracy")
    examples, (ulps,) = run.case["runs"], run.case["ulps"]
    assert [example["rms_error"] for example in examples] == [{"out": 0.0123}] * run.case["examples"]
    elements = sum(example["params"]["rows"] * example["params"]["cols"] for example in examples)
    assert (ulps["output"], ulps["dtype"]) == ("out", "float32")
    assert ulps["counts"][-1] + sum(ulps["near_zero"]) == elements


@pytest.mark.parametrize(
    "kind", ["accuracy", "nonfinite", "unwritten", "uninitialized", "bitwise", "nondeterministic", "clobbered"]
)
def test_a_finding_about_elements_has_a_map_from_before_shrinking(project, backend, kind):
    project.write("ops.py", OPS)
    more = "examples: [{rows: 1, cols: 4099}, {rows: 3, cols: 4099}]\n"
    more += "same_bits_as: {expr: 2 * x}" if kind == "bitwise" else ""
    text = case(f'{{python: "ops.py:{kind}"}}', more, rows="[1, 3]", cols="[1, 4099]")
    finding = project.check(text, backend=backend, examples=1).finding(kind)
    assert finding["params"] == {"rows": 1, "cols": 1}
    assert finding["map"]["params"] == {"rows": 3, "cols": 4099}
    assert finding["map"]["cells"] == ["." * 47 + "#"] * 3


def test_a_fault_shows_the_lines_that_ran(project):
    project.write("k.cu", 'extern "C" __global__ void k(const float* x, float* y) {\n  y[0] = x[0];\n}\n')
    text = """
        inputs: {x: {shape: [1]}}
        outputs: {y: {shape: [1]}}
        target: {cuda: k.cu, kernel: k, grid: 1, block: 1, args: [x, y]}
        archs: []
        faults: {stray: {expect: out-of-bounds, edits: [{file: k.cu, replace: "x[0]", with: "x[1]"}]}}
    """
    run = project.command("faults", project.write("case.yaml", text), "--backend", "cpu", "--examples", 1)
    named = [(line["file"], line["line"], line["text"]) for line in run.case["known"][0]["source"] if line["named"]]
    assert named == [("k.cu", 2, "  y[0] = x[1];")]


def test_only_lines_of_the_cases_own_files_are_stored(tmp_path):
    files = [tmp_path / name for name in ("k.cu", "a/twice.h", "b/twice.h", "other.txt")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"one\f\r\ntwo\r\n")
    sources = Sources(files[:3])
    assert [(line.text, line.named) for line in sources.named_in("k.cu:2  reads")] == [("one", False), ("two", True)]
    assert not sources.named_in(f"k.cu:3 k.cu:0 fork.cu:1 twice.h:1 other.txt:1 {files[3]}:1")
