"""What a callable is given."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from kerncheck.execution.functions import UnmatchedError, passing_for

X, W = torch.tensor([[1.0, -2.0]], dtype=torch.float64), torch.tensor([3.0, 5.0], dtype=torch.float64)


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, shift=0, scale=1, w=None):
        return (values + shift) * scale * w


class Minus(torch.nn.Module):
    def forward(self, w, x, scale=1):
        return (x - w) * scale


def called(function, inputs, **params):
    return passing_for(function, [*inputs], [*params]).call(function, inputs | params)


@pytest.mark.parametrize(
    ("function", "inputs", "params", "expected"),
    [
        (F.silu, {"x": X}, {}, F.silu(X)),
        (partial(F.softmax, dim=-1), {"x": X}, {"dim": 2, "dtype": torch.float16}, X.softmax(-1)),
        (torch.sub, {"x": X, "w": W}, {"n": 2}, X - W),
        (F.gelu, {"x": X}, {"approximate": "tanh"}, F.gelu(X, approximate="tanh")),
        (torch.softmax, {"x": X}, {"dim": 1, "dtype": torch.float16}, X.softmax(1)),
        (torch.ops.aten.sub.Tensor, {"x": X, "w": W}, {"alpha": 2, "n": 2}, X - 2 * W),
        (torch.ops.aten.sub, {"x": X, "w": W}, {"alpha": 2}, X - 2 * W),
        (torch.ops.aten.sub.Tensor, {"other": W, "x": X}, {}, X - W),
        (torch.ops.aten.softmax.int, {"x": X}, {"dim": 1, "dtype": torch.float16}, X.softmax(1)),
        (Scaled.apply, {"w": W, "x": X}, {"scale": 2}, 2 * X * W),
        (Minus(), {"x": X, "w": W}, {"scale": 2}, 2 * (X - W)),
        (Minus(), {"a": W, "b": X}, {}, X - W),
    ],
)
def test_ready_made_callables_get_what_they_name_and_the_other_inputs_in_order(function, inputs, params, expected):
    torch.testing.assert_close(called(function, inputs, **params), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda values: values, "takes 'values'.* It has x, w."),
        (torch.nn.ReLU(), "no parameter left for the input 'w'"),
    ],
)
def test_what_does_not_match_is_said(function, message):
    with pytest.raises(UnmatchedError, match=message):
        called(function, {"x": X, "w": W})


def test_a_size_is_not_taken_for_a_builtins_argument(project):
    case = """
params: {dim: {min: 2, max: 9}}
inputs: {x: {shape: [dim]}}
target: {python: "torch:sum"}
reference: {expr: x.sum()}
"""
    project.check(case, examples=3).passes("accuracy")
