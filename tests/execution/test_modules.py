"""Targets and references that are modules."""

import pytest
import torch

import kerncheck

MODULES = """
import copy
import torch
from torch import nn

class Scale(nn.Module):
    def __init__(self, gain=1, name="w"):
        super().__init__()
        self.gain, self.name = gain, name
        self.register_parameter(name, nn.Parameter(torch.linspace(1, 2, 8)))
        self.b = nn.Parameter(torch.zeros(8))

    def forward(self, x):
        w = getattr(self, self.name)
        return x * (w.detach() + self.gain * (w - w.detach())) + self.b

class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8).eval()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
        self.norm.running_mean += 1
        return self.norm(x) - self.mean

def tied():
    layers = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    layers[1].weight = layers[0].weight
    return layers

right, wrong, renamed, frozen = Scale(), Scale(5), Scale(5, "v"), Scale()
frozen.w.requires_grad_(False)
fixed = Scale().requires_grad_(False)
named_x, wrong_x = Scale(1, "x"), Scale(5, "x")
wrapped = torch.compile(Scale(5), backend="eager")
layers, centre = tied(), Centre()
narrow = copy.deepcopy(layers).bfloat16()

def function(x):
    return right.cpu()(x.cpu()).to(x.device)
"""


def check(project, target, reference, more='grad: "*"', dtype="float32", backend="cpu"):
    project.write("mods.py", MODULES)
    text = f"""
params: {{n: [1, 5, 8]}}
inputs: {{x: {{shape: [n, 8], dtype: {dtype}}}}}
target: {{python: "mods.py:{target}"}}
reference: {{python: "mods.py:{reference}"}}
{more}
"""
    return project.check(text, backend=backend, examples=6)


@pytest.mark.parametrize(
    ("target", "reference", "grad", "name"),
    [
        ("wrong", "right", "x", "grad_w"),
        ("wrong.forward", "fixed", '"*"', "grad_w"),
        ("wrapped", "right", '"*"', "grad_w"),
        ("wrong_x", "named_x", "x", "grad_self.x"),
    ],
)
def test_a_wrong_parameter_gradient_is_found(project, backend, target, reference, grad, name):
    run = check(project, target, reference, f"grad: {grad}", backend=backend)
    assert [finding["output"] for finding in run.case["findings"]] == [name], run.text
    assert project.reproduce(run, run.finding("accuracy"), backend=backend).kinds == {"accuracy"}


@pytest.mark.parametrize(
    ("target", "reference", "dtype", "gradients"),
    [
        ("layers", "layers", "float32", {"0.weight", "0.bias", "1.bias"}),
        ("narrow", "layers", "bfloat16", {"0.weight", "0.bias", "1.bias"}),
        ("centre", "centre", "float32", {"norm.weight", "norm.bias"}),
    ],
)
def test_right_ones_pass(project, backend, target, reference, dtype, gradients):
    run = check(project, target, reference, dtype=dtype, backend=backend)
    run.passes("accuracy")
    assert set(run.case["runs"][0]["outputs"]) == {"out", *(f"grad_{name}" for name in gradients)}


def test_they_are_sums_over_the_batch(project):
    check(project, "right", "right", "grad: x\nbatch: n\noutputs: {y: {shape: [n, 8]}}").passes("bitwise")


@pytest.mark.parametrize(
    ("target", "reference", "notes"),
    [
        ("renamed", "right", ["the reference lacks them: v.", "the target lacks them: w."]),
        ("frozen", "right", ["only the target has them frozen: w."]),
        ("wrong", "function", ["the reference lacks them: w, b."]),
    ],
)
def test_those_that_do_not_pair_are_listed(project, target, reference, notes):
    run = check(project, target, reference, "grad: x")
    run.passes("accuracy")
    assert [note.partition(", as ")[2] for note in run.case["notes"] if "not checked" in note] == notes


@pytest.mark.parametrize(
    ("target", "more", "cause"),
    [
        ("function", 'grad: "*"', "finds no gradient to check"),
        ("right", "grad: x\noutputs: {y: {shape: [n, 8]}}\ntolerance: {grad_ww: {ulps: 9}}", "Did you mean 'grad_w'"),
    ],
)
def test_a_gradient_that_is_not_there_is_an_error(project, target, more, cause):
    run = check(project, target, "right", more)
    assert run.case["status"] == "error" and cause in run.case["reason"]


def test_check_takes_modules(project):
    class Steep(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight.T + (2 * self.bias - self.bias.detach())

    steep, linear = Steep(4, 3), torch.nn.Linear(4, 3)
    steep.load_state_dict(linear.state_dict())
    with pytest.raises(kerncheck.CheckFailed) as failed:
        kerncheck.check(steep, linear, inputs={"x": {"shape": [2, 4]}}, grad="*", count=3, backend="cpu", out="out")
    assert [finding.output for finding in failed.value.result.findings] == ["grad_bias"]
