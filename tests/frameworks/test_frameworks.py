"""Targets that take the arrays of NumPy, JAX or Paddle."""

import importlib.util
import sys

import pytest

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.errors import CaseError, UnsupportedError
from kerncheck.examples.budget import Budget
from kerncheck.examples.plan import plan

NUMPY = """
import numpy as np

def tail(x):
    y = np.empty(x.shape, x.dtype)
    y[:-1] = 2 * x[:-1]
    return y

def double(x):
    x *= 2
    return x.copy()

def flat(x):
    return 2 * np.lib.stride_tricks.as_strided(x, strides=(8 * x.itemsize, x.itemsize))
"""
JAX = """
import jax
import jax.numpy as jnp

def scaling(factor):
    op = jax.custom_vjp(lambda x: 2 * x)
    op.defvjp(lambda x: (2 * x, None), lambda _, grad: (factor * grad,))
    return op

right, wrong = scaling(2), scaling(3)

def idle(x):
    from jax.experimental.buffer_callback import buffer_callback
    return buffer_callback(lambda context, y, x: None, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
"""
PADDLE = """
import paddle

class Double(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, grad):
        return 3 * grad

def wrong(x):
    return Double.apply(x)

def tail(x):
    y = paddle.empty(x.shape)
    y[:-1] = 2 * x[:-1]
    return y
"""
GRAD, INPLACE = "grad: [x]\n", "inplace: [x]\n"
STRIDED = "examples: {layout: {x: strided}}\n"
PAIR = "grad: [x]\nreference: {expr: '2 * x, x.argmax(-1), None'}"
# A target, further keys, and what is found.
ROWS = {
    "numpy": [
        ("expr: '(2 * x[::-1])[::-1]'", STRIDED, set()),
        ("python: 'for_numpy.py:tail'", "", {("unwritten", "out")}),
        ("python: 'for_numpy.py:double'", "", {("clobbered", "x")}),
        ("expr: 'np.multiply(x, 2, out=x)'", INPLACE + STRIDED, set()),
        ("expr: 'np.multiply(x, 3, out=x)'", INPLACE, {("accuracy", "x")}),
    ],
    "jax": [
        ("python: 'for_jax.py:right'", GRAD, set()),
        ("python: 'for_jax.py:wrong'", GRAD, {("accuracy", "grad_x")}),
        ("expr: '2 * x, x.argmax(-1), None'", PAIR, set()),
        ("expr: x * x", INPLACE + GRAD + "reference: {expr: x * x}", set()),
        ("expr: 3 * x", INPLACE, {("accuracy", "x")}),
    ],
    "paddle": [
        ("expr: '2 * x, x.argmax(-1), None'", STRIDED + PAIR, set()),
        ("python: 'for_paddle.py:wrong'", GRAD, {("accuracy", "grad_x")}),
        ("python: 'for_paddle.py:tail'", "", {("unwritten", "out")}),
        ("expr: x.scale_(2.0) + 0", "", {("clobbered", "x")}),
        ("expr: x.scale_(2.0)", INPLACE + GRAD, set()),
        ("expr: 'paddle.assign(2 * x, x)'", INPLACE + STRIDED, set()),
        ("expr: x.scale_(3.0)", INPLACE, {("accuracy", "x")}),
    ],
}


def installed(name):
    return pytest.param(name, marks=pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}"))


@pytest.fixture(params=map(installed, ROWS))
def framework(request, project):
    for name, source in (("numpy", NUMPY), ("jax", JAX), ("paddle", PADDLE)):
        project.write(f"for_{name}.py", source)
    return request.param


def text(framework, target, more="", dtype="float32"):
    reference = "" if "reference" in more else "reference: {expr: 2 * x}\n"
    inputs = f"params: {{dtype: {dtype}}}\ninputs: {{x: {{shape: [4, 8], dtype: dtype}}}}\n"
    return f"{inputs}target: {{{target}, framework: {framework}}}\n{reference}{more}\n"


def verdict(project, case_text):
    """On the case's first example, in this process."""
    (case,) = load_file(project.write("case.yaml", case_text))
    example = plan(case, seed=0, count=1, budget=Budget(elements=2**10, typical=2**8))[0]
    return examine(Subject.load(case, CpuBackend()), example)


def test_right_targets_pass_and_wrong_ones_are_found(project, framework):
    for target, more, expected in ROWS[framework]:
        seen = verdict(project, text(framework, target, more))
        assert {each.key for each in seen.findings} == expected, (target, seen.findings)
        assert {"unwritten", "clobbered"} <= seen.ran and (expected or "accuracy" in seen.ran)


@pytest.mark.gpu
def test_the_same_on_a_gpu(project, framework):
    rows = ROWS[framework]
    run = project.check("---\n".join(text(framework, *row[:2]) for row in rows), backend="cuda", examples=2)
    for case, (_, _, expected) in zip(run.cases, rows, strict=True):
        assert case["status"] == ("failed" if expected else "passed"), run.text
        assert {(each["kind"], each["output"]) for each in case["findings"]} == expected, run.text
    notes = " ".join(run.cases[0]["notes"])
    assert "ran on the host" in notes or "has no guard" in notes
    if framework == "jax" and "ran on the host" not in notes:
        assert "cannot be poisoned" in run.cases[0]["checks"]["unwritten"]


def test_dtypes_arrive_as_declared(project, framework):
    narrow = ["bfloat16", "float8_e4m3fn"] if framework != "numpy" or importlib.util.find_spec("ml_dtypes") else []
    for dtype in ("float64", "int64", "bool", *narrow):
        target = f"""expr: 'x if x.dtype == dtype and str(x.dtype).endswith("{dtype}") else 1 / 0'"""
        more = "outputs: {y: {shape: [4, 8], dtype: dtype}}\nreference: {expr: x}\nprecision: exact"
        seen = verdict(project, text(framework, target, more, dtype))
        assert not seen.findings and "accuracy" in seen.ran, dtype


@pytest.mark.parametrize("framework", ["numpy"], indirect=True)
def test_numpy_gets_the_strides_and_a_reproducer_keeps_the_framework(project, framework):
    run = project.check(text("numpy", "python: 'for_numpy.py:flat'", STRIDED), examples=0)
    assert "out-of-bounds" in run.kinds
    assert project.reproduce(run, run.case["findings"][0]).kinds == run.kinds


@pytest.mark.parametrize("framework", [installed("jax")], indirect=True)
def test_jax_is_poisoned_and_keeps_its_default_types(project, framework):
    assert [each.kind for each in verdict(project, text("jax", "python: 'for_jax.py:idle'")).findings] == ["unwritten"]
    declared = "outputs: {y: {shape: [4, 8]}}"
    assert not verdict(project, text("jax", "expr: x * jnp.full(8, 2.0) * jnp.ones(8)", declared)).findings
    with pytest.raises(
        CaseError, match=r"case.yaml:5: inplace: a JAX target must return, after its outputs, the new x"
    ):
        verdict(project, text("jax", "expr: 'x[0]'", INPLACE))


@pytest.mark.parametrize("framework", [installed("paddle")], indirect=True)
def test_a_kernel_that_paddle_lacks_on_the_cpu_is_no_finding(project, framework):
    with pytest.raises(UnsupportedError, match="Paddle cannot run it on the CPU"):
        verdict(project, text("paddle", "expr: F.softmax(x)", dtype="float16"))


@pytest.mark.parametrize(
    ("case", "error"),
    [
        (text("jaxx", "expr: x"), ":3: target.framework: expected one of paddle, jax, numpy"),
        (text("jax", "expr: torch.exp(x)"), ":3: target.expr: unknown name 'torch'"),
        (text("numpy", "expr: x", GRAD), ":5: grad: NumPy has no autodiff"),
        (text("jax", "expr: x", STRIDED), ":5: examples: JAX's arrays have no strides"),
        (text("jax", "expr: x", "graph: true"), ":5: graph: torch's CUDA graphs cannot capture"),
        (
            text("jax", "expr: x", "reference: {expr: x, framework: jax}"),
            ":4: reference.framework: the reference stays",
        ),
        (text("jax", "cuda: case.yaml"), ":3: target.framework: it goes with `python:` or `expr:`"),
    ],
)
def test_a_bad_case_names_its_line(tmp_path, case, error):
    (tmp_path / "case.yaml").write_text(case)
    (bad,) = load_file(tmp_path / "case.yaml")
    assert error in str(bad.error).replace("[0]", "")


def test_a_missing_framework_is_an_error(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", None)
    with pytest.raises(
        CaseError, match=r"case.yaml:3: target.framework: Paddle is not installed.*requires: \[paddle\]"
    ):
        verdict(project, text("paddle", "expr: x"))


def test_no_framework_is_imported_unasked(project):
    unasked = "x * ({'jax', 'paddle'} & set(__import__('sys').modules) or 2)"
    project.check(text("numpy", f'expr: "{unasked}"'), examples=1).passes("accuracy")
