"""The default precision follows the data, and a target's own choice of type excuses nothing."""

import pytest
import torch

from kerncheck.dtypes import DType
from kerncheck.oracle.oracle import Oracle, ResultType
from tests.oracle.conftest import normal

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def wrong(reference, target, *inputs, declared=False, precision=None):
    """The positions of the results that are found wrong."""

    def named(returned):
        return {str(place): each for place, each in enumerate(returned if isinstance(returned, tuple) else [returned])}

    got = named(target(*inputs))
    types = {name: ResultType(each.dtype, declared) for name, each in got.items()}
    oracle = Oracle(lambda wide: named(reference(*wide.values())), named(inputs), seed=0, results=types)
    judged = {name: oracle.judge(name, each, precision=precision, tolerance=None) for name, each in got.items()}
    assert not oracle.notes
    return [int(name) for name, each in judged.items() if each.problems]


def step(p, g, decay=1e-4):
    return p * (1 - decay) - 1e-3 * g


def data(*dtypes):
    return [normal(16, 64, seed=seed).to(dtype) for seed, dtype in enumerate(dtypes)]


@pytest.mark.parametrize("narrow", [BF16, torch.float16])
def test_a_narrow_input_excuses_only_the_steps_that_torch_would_take_in_its_type(narrow):
    inputs = data(torch.float32, narrow)
    assert wrong(step, step, *inputs) == []
    assert wrong(step, lambda p, g: step(p, g, 0.0), *inputs) == [0]
    assert wrong(step, lambda p, g: step(p, g, 0.0), *inputs, precision=DType.parse(narrow)) == []


def test_a_float32_input_does_not_excuse_float32_steps_on_float64_data():
    inputs = data(torch.float64, torch.float32)
    assert wrong(step, step, *inputs) == []
    assert wrong(step, lambda p, g: step(p.float(), g).double(), *inputs) == [0]


def test_a_reference_that_leaves_torch_still_follows_the_data():
    def reference(p, g):
        return torch.from_numpy(step(p.numpy(), g.numpy()))

    p, g = data(torch.float32, BF16)
    oracle = Oracle(lambda wide: {"y": reference(**wide)}, {"p": p, "g": g}, seed=0)
    found = [bool(oracle.judge("y", step(p, g, decay), precision=None, tolerance=None).problems) for decay in (1e-4, 0)]
    assert found == [False, True]


def test_steps_in_place_keep_the_type_of_their_tensor():
    def reference(p, m, g):
        return p - 0.1 * m.mul_(0.9).add_(g)

    inputs = data(torch.float32, BF16, torch.float32)
    assert wrong(reference, lambda p, m, g: reference(p, m.clone(), g), *inputs) == []


def test_a_lone_float32_number_does_not_widen_a_tensor():
    def reference(x, scale):
        return (x * scale).exp().float()

    assert wrong(reference, reference, *data(BF16), torch.tensor(0.3)) == []


def test_a_cast_to_an_inputs_type_is_a_rounding_that_the_target_may_make():
    def reference(x, residual):
        return (x + residual).to(x.dtype) * residual

    def without(x, residual):
        return (x + residual) * residual

    inputs = data(BF16, torch.float32)
    assert wrong(reference, reference, *inputs) == wrong(reference, without, *inputs) == []
    assert wrong(without, reference, *inputs) == [0]


def test_a_half_copy_does_not_excuse_the_master_that_it_is_made_from():
    def both(p, g, decay=1e-4):
        return (p := step(p, g, decay)), p.to(g.dtype)

    assert wrong(both, lambda p, g: both(p, g, 0.0), *data(torch.float32, BF16), declared=True) == [0]


def test_a_step_may_round_as_a_declared_result_but_not_as_one_that_the_target_chose():
    def reference(x, w):
        return (x - x.mean(-1, keepdim=True)) * w

    def target(x, w):
        return reference(x.to(BF16), w)

    x, w = data(torch.float32, BF16)
    assert wrong(reference, target, x + 100, w, declared=True) == []
    assert wrong(reference, target, x + 100, w) == [0]


def test_float8_inputs_excuse_bfloat16_arithmetic_and_no_less():
    inputs = data(FP8, FP8)
    assert wrong(lambda a, b: a @ b.T * 0.3, lambda a, b: a.to(BF16) @ b.to(BF16).T * 0.3, *inputs) == []
    assert wrong(lambda a, b: a @ b.T, lambda a, b: (a.float() @ b.float().T).to(FP8).to(BF16), *inputs) == [0]


@pytest.mark.parametrize("precision", [None, DType.FLOAT32, "exact"])
@pytest.mark.parametrize("to", [FP8, BF16, torch.float16])
def test_a_cast_that_is_narrower_than_all_the_data_must_be_made(to, precision):
    def reference(x):
        return (x * 2).to(to).float() / 2

    assert wrong(reference, reference, *data(torch.float32), precision=precision) == []
    assert wrong(reference, torch.clone, *data(torch.float32), precision=precision) == [0]


def test_the_steps_after_such_a_cast_may_be_in_its_type():
    def reference(a, b):
        return (a.half() @ b.half().T).float()

    assert wrong(reference, reference, *data(torch.float32, torch.float32)) == []


CASE = """
    params: {n: {min: 1, max: 64}}
    inputs: {x: {shape: [n]}}
"""


@pytest.mark.parametrize(
    ("rest", "kinds"),
    [
        ("reference: {expr: x.tanh()}", {"signature"}),
        ("reference: {expr: x.tanh().half()}", set()),
        ("reference: {expr: x.tanh()}\n    precision: float16", set()),
        ("reference: {expr: x.tanh()}\n    outputs: {y: {shape: [n], dtype: float16}}", set()),
    ],
)
def test_a_result_may_be_narrower_than_its_inputs_only_if_the_case_says_so(project, rest, kinds):
    assert project.check(f"{CASE}    target: {{expr: x.tanh().half()}}\n    {rest}\n", examples=4).kinds == kinds


def test_a_finding_about_a_whole_result_has_a_reproducer_that_fails(project, backend):
    case = """
        params: {rows: {min: 1, max: 4}}
        inputs: {x: {shape: [rows, 96], dtype: bfloat16, values: normal}}
        target: {expr: "(F.layer_norm(x.float(), [96]) * 1.008).bfloat16()"}
        reference: {expr: "F.layer_norm(x, [96])"}
    """
    run = project.check(case, backend=backend, examples=2)
    finding = run.finding("accuracy")
    assert "too large throughout" in finding["message"]
    assert project.reproduce(run, finding, backend=backend).finding("accuracy")["id"] == finding["id"]


def saved_type(x, w):
    kept = x.dtype
    return (x.to(w.dtype) * w).to(kept) * w


def in_place(x, w):
    total = x.clone()
    total += w
    return total.float() * w


@pytest.mark.parametrize(
    "reference",
    [
        saved_type,
        in_place,
        lambda x, w: torch.softmax(w, -1, dtype=x.dtype).float() * w,
        lambda x, w: w.type_as(x * 2).float() * w,
        lambda x, w: torch.nn.functional.rms_norm(w * 1e-4, (64,)),
        lambda x, w: w * 1e-2 / (w.abs() * 1e-2 + torch.finfo(x.dtype).eps),
    ],
)
def test_a_reference_that_takes_a_type_from_a_tensor_passes_against_itself_and_no_further(reference):
    inputs = data(BF16, torch.float32)
    assert wrong(reference, reference, *inputs) == []
    assert wrong(reference, lambda x, w: reference(x, w) * 1.02, *inputs) == [0]
    assert isinstance(torch.finfo, type)


def test_a_cast_to_an_inputs_type_that_ends_the_reference_declares_the_result():
    def reference(x, gate):
        return (x * gate.exp().sigmoid()).to(x.dtype)

    assert wrong(reference, lambda x, gate: reference(x, gate.to(BF16)), *data(BF16, torch.float32)) == []


@pytest.mark.parametrize(
    ("dtype", "target", "reference", "kinds"),
    [
        ("float8_e5m2", "x[:8].clone()", "x[:8]", set()),
        ("float8_e5m2", "x.float().tanh().to(x.dtype)", "x.tanh()", {"signature"}),
        ("int8", "x.half()", "x.double()", set()),
        ("int8", "(x * 0.1).bfloat16()", "x * 0.1", {"signature"}),
    ],
)
def test_storage_types_excuse_a_narrow_result_only_where_it_loses_nothing(project, dtype, target, reference, kinds):
    text = f"inputs: {{x: {{shape: [64], dtype: {dtype}, layout: contiguous}}}}\n"
    text += f"target: {{expr: '{target}'}}\nreference: {{expr: '{reference}'}}"
    assert project.check(text, examples=3).kinds == kinds
