"""State that lasts from one call to the next."""

import pytest

from tests.checks.test_python_targets import case

OPS = """
import itertools
import torch

kept, last, turns = {}, {}, itertools.count()

def remembered(key, make):
    if last.get("key") != key:
        last.update(key=key, value=make())
    return last["value"].clone()

def by_shape(x):
    return kept.setdefault(x.shape, 2 * x).clone()

def partly_by_shape(x):
    return x + kept.setdefault(x.shape, x.clone())

def by_address(x):
    return remembered((x.data_ptr(), x.shape), lambda: 2 * x)

def by_identity(x):
    if last.get("x") is not x:
        last.update(x=x, value=2 * x.detach())
    return last["value"] + 2 * (x - x.detach())

def by_version(x):
    return remembered((x.data_ptr(), x._version), lambda: 2 * x)

def by_one_version(x, w):
    return remembered((x.data_ptr(), x._version), lambda: x + w)

def by_both_versions(x, w):
    return by_version(x) / 2 + w

class StaleBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, dy):
        return by_shape(dy)

def in_backward(x):
    return StaleBackward.apply(x)

def one_buffer(x, slot=0):
    return kept.setdefault((x.shape, slot), torch.empty(x.shape, device=x.device)).copy_(2 * x)

def two_buffers(x):
    return one_buffer(x, next(turns) % 2)
"""


def two_inputs(target):
    return case(target, "x + w").replace("inputs: {", "inputs: {w: {shape: [cols]}, ")


@pytest.fixture(autouse=True)
def ops(project):
    project.write("ops.py", OPS)


FAULTY = {
    "shape": (case("ops.py:by_shape"), "accuracy"),
    "part": (case("ops.py:partly_by_shape"), "accuracy"),
    "identity": (case("ops.py:by_identity", more="grad: x"), "accuracy"),
    "no reference": (case("ops.py:by_identity", None), "nondeterministic"),
    "only a twin": (case("ops.py:by_shape", None, more="same_bits_as: {expr: 2 * x}"), "bitwise"),
    "backward": (case("ops.py:in_backward", more="grad: x"), "accuracy"),
    "key lacks an input": (two_inputs("ops.py:by_one_version"), "accuracy"),
    "one buffer": (case("ops.py:one_buffer"), "clobbered"),
    "two buffers": (case("ops.py:two_buffers"), "clobbered"),
}
SILENT = {
    "version": case("ops.py:by_version", more="batch: rows"),
    "version of a destroyed input": case("ops.py:by_version", more="destroys: x"),
    "a hit": two_inputs("ops.py:by_both_versions"),
    "reuses": case("ops.py:one_buffer", more="reuses: out"),
    "view": case("x[:, :1]", "x[:, :1]", more="grad: x"),
    "passed-on gradient": case("x + 1", "x + 1", more="grad: x"),
    "hook": case("(x.register_hook(lambda g: 2 * g), x + x.detach())[1]", more="grad: x"),
    "input that joins the graph": two_inputs("x + w + 0 * w.mul_(x[0]).clone()") + "grad: x\ndestroys: w",
    "freed input": case("(2 * x, x.resize_(0))[0]", more="destroys: x"),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_fires_and_one_example_reproduces_it(project, backend, fault):
    text, kind = FAULTY[fault]
    run = project.check(text, backend=backend)
    assert project.reproduce(run, run.finding(kind), backend=backend).kinds == {kind}


def test_a_cache_by_address_is_found(project, backend):
    assert "accuracy" in project.check(case("ops.py:by_address"), backend=backend, examples=2).kinds


@pytest.mark.parametrize("name", SILENT)
def test_stays_silent(project, backend, name):
    project.check(SILENT[name], backend=backend).passes("accuracy", "clobbered")


def test_a_fault_that_only_the_second_values_show_is_not_blamed_on_state(project):
    text = """
        inputs: {x: {shape: [1]}}
        target: {expr: "x.relu()"}
        reference: {expr: "x.abs()"}
        draw: false
        examples: [{seed: 0}]  # positive, and negative under the next seed
    """
    message = project.check(text).finding("accuracy")["message"]
    assert "next seed" in message and "refilled" not in message
