"""Which tensors a Python target gets with no GPU, and `graph: true` for targets that are no `call`."""

from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[1] / "checks/kernels.cu"
OPS = f"""
import torch, kerncheck

module = kerncheck.Module("{KERNELS}")

def launched(x):
    y = torch.empty_like(x)
    module.launch("right", 1, 128, x, y, len(x))
    return y

def hidden(x):
    return launched(x) + 1 if x.is_cuda else 2 * x

def crashes_on_a_gpu(x):
    return x.no_such_method() if x.is_cuda else 2 * x

def through_numpy(x):
    return launched(torch.from_numpy(x.numpy()))

def on_default_stream(x):
    with torch.cuda.stream(torch.cuda.default_stream()):
        return launched(x)

def leaves_a_stream_running(x):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return launched(x)

def reads_a_value(x):
    return launched(x) + 0 * x[0].item()

def keeps_a_copy(x):
    if not torch.cuda.is_current_stream_capturing():
        keeps_a_copy.kept = x.clone()
    return launched(keeps_a_copy.kept)

class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((1,), 2.0))

    def forward(self, x):
        assert self.weight.device == x.device
        return self.weight * x

layer = Twice()
"""
FOR_CUDA_ONLY = """
import torch
torch.library.define("shop::twice", "(Tensor x) -> Tensor")
torch.library.impl("shop::twice", "cuda", lambda x: 2 * x)
def twice(x):
    return torch.ops.shop.twice(x)
"""
CASE = """
name: {}
inputs: {{x: {{shape: [64], layout: contiguous, values: normal}}}}
reference: {{expr: 2 * x}}
archs: []
"""


def check(project, targets, more="", backend="cpu"):
    project.write("ops.py", OPS)
    project.write("only.py", FOR_CUDA_ONLY)
    texts = (f"{CASE.format(name)}{more}target: {target}\n" for name, target in targets.items())
    run = project.check("---\n".join(texts), backend=backend, examples=1)
    assert {each["status"] for each in run.cases} <= {"passed", "failed"}, run.text
    return {each["name"]: each for each in run.cases}, run.text


def python(*names):
    return {name: f"{{python: 'ops.py:{name}'}}" for name in names}


def kinds(case):
    return {each["kind"] for each in case["findings"]}


def test_each_case_gets_the_tensors_that_reach_its_kernels(project):
    expected = {
        "hidden": ("cuda", {"accuracy"}),
        "crashes_on_a_gpu": ("cuda", {"crash"}),
        "through_numpy": ("cpu", set()),
        "on_default_stream": ("cuda", {"race"}),
        "leaves_a_stream_running": ("cuda", {"race"}),
    }
    others = {"only": "{python: 'only.py:twice'}", "plain": "{expr: x + x}"}
    cases, text = check(project, python(*expected) | others)
    expected |= {"only": ("cuda", set()), "plain": ("cpu", set())}
    assert {name: (each["tensors"], kinds(each)) for name, each in cases.items()} == expected, text
    assert "The target got CPU tensors. With ones that say `cuda`, it raises TypeError" in text


@pytest.mark.parametrize("is_right", [True, False])
def test_any_target_is_captured_and_replayed(project, backend, is_right):
    if is_right:
        kernel = (
            f"{{cuda: {KERNELS}, kernel: right, grid: 1, block: 64, args: [x, y, 64]}}\noutputs: {{y: {{shape: [64]}}}}"
        )
        targets = {"kernel": kernel, "expr": "{expr: x + x}", "layer": "{python: 'ops.py:layer'}\ngrad: [x]"}
    else:
        targets = python("reads_a_value", "keeps_a_copy")
    cases, text = check(project, targets, "graph: true\n", backend)
    for each in cases.values():
        assert (kinds(each), each["checks"]["graph"]) == (set() if is_right else {"graph"}, "ran"), text
    assert is_right or ("cannot be captured" in text and "wrong in a replay on new values" in text)
