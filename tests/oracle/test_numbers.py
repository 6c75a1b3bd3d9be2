"""Python's arithmetic on a float param, which a kernel may do in float32."""

import copy
import math

import pytest
import torch

from kerncheck.oracle.noise import Number

CASE = """
params: {{n: {{min: 1, max: 64}}, beta: 0.999, step: {{min: 1, max: 3}}}}
inputs: {{x: {{shape: [n]}}}}
target: {{expr: "x * (1 - torch.tensor({beta}, dtype=torch.float32) ** step)"}}
reference: {{expr: x * (1 - beta**step)}}
"""


def test_a_param_may_be_rounded_before_it_cancels(project):
    project.check(CASE.format(beta="beta"), examples=12).passes("accuracy")


def test_but_it_may_not_be_another_number(project):
    project.check(CASE.format(beta="beta + 1e-6"), examples=4).finding("accuracy")


@pytest.fixture
def tenth():
    return Number(0.1, lambda value: value if value.is_integer() else value * 1.001)


def test_only_steps_that_can_magnify_a_rounding_get_one(tenth):
    assert [float(each) for each in (tenth, 3 * tenth, -tenth, 1 / tenth)] == [0.1, 3 * 0.1, -0.1, 10]
    assert float(1 - tenth) == 1 - 0.1 * 1.001
    assert float(1 - 2 * tenth) == 1 - 0.2 * 1.001
    assert float(tenth**2) == (0.1 * 1.001) ** 2


def test_sizes_and_branches_follow_the_exact_value(tenth):
    size = (1 - tenth) * 10
    assert float(size) < 9
    assert int(size) == math.floor(size) == math.ceil(size) == round(size) == 9
    assert size == 9 and size >= 9 and not size < 9 and {9.0: "found"}[size] == "found"


def test_it_serves_as_a_float(tenth):
    ones = torch.ones(2, dtype=torch.float64)
    assert (tenth * ones).tolist() == (ones * tenth).tolist() == torch.add(0 * ones, ones, alpha=tenth).tolist()
    assert (tenth < ones).all() and tenth != "0.1" and round(tenth, 1) == 0.1
    assert copy.deepcopy(tenth) == 0.1 and (-tenth) ** 0.5 == (-0.1) ** 0.5
