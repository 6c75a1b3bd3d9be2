"""What a backward pass may overwrite, and which layouts it may refuse."""

import pytest

from tests.checks.test_python_targets import case

OPS = """
import torch

def function(backward):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = 2 * x
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, dy):
            return backward(dy, *ctx.saved_tensors)

    return lambda x: Twice.apply(x)

on_upstream = function(lambda dy, x, y: dy.mul_(2))
unversioned = function(lambda dy, x, y: dy.data.mul_(2))
on_output = function(lambda dy, x, y: y.data.copy_(2 * dy))
views_upstream = function(lambda dy, x, y: 2 * dy.view(-1).view(dy.shape))
views_input = function(lambda dy, x, y: 2 * dy + 0 * x.view(-1)[0])
"""
DECLARED = "outputs: {y: {shape: [rows, cols]}}\n"


def check(project, backend, target, more="", examples=4):
    project.write("ops.py", OPS)
    return project.check(case(target, more=f"grad: x\n{more}"), backend=backend, examples=examples)


@pytest.mark.parametrize(
    ("function", "outputs", "name", "other"),
    [
        ("on_upstream", "", "grad_out", "out"),
        ("unversioned", DECLARED, "grad_y", "y"),
        ("on_output", "", "out", "grad_out"),
        ("on_output", DECLARED, "y", "x"),
    ],
)
def test_it_may_overwrite_only_what_destroys_names(project, backend, function, outputs, name, other):
    run = check(project, backend, f"ops.py:{function}", f"{outputs}destroys: {other}")
    assert run.finding("clobbered")["output"] == name
    check(project, backend, f"ops.py:{function}", f"{outputs}destroys: {name}").passes("clobbered", "accuracy")


@pytest.mark.parametrize("expr", ["x + x", "x.clone().mul_(2)", "(x + x).view(-1, cols)"])
def test_autograds_own_reuse_of_buffers_is_lawful(project, backend, expr):
    check(project, backend, expr, "layout: contiguous").passes("clobbered")


def test_it_may_refuse_the_layout_of_an_input_but_not_of_an_upstream_gradient(project, backend):
    run = check(project, backend, "ops.py:views_upstream", examples=20)
    assert list(run.finding("crash")["layout"]) == ["grad_out"]
    run = check(project, backend, "ops.py:views_input", examples=20)
    run.passes("accuracy")
    assert "refused the layout" in run.text
