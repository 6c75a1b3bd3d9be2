"""The fused pass gives what torch and NumPy give. With no GPU, the CPU back end runs its kernels."""

import sys

import pytest
import torch
import torch.nn.functional as F

from kerncheck.backends.select import backend_for
from kerncheck.case.loader import load_file
from kerncheck.checks.bits import changed, digests, same_bits
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.dtypes import DType
from kerncheck.errors import SetupError
from kerncheck.examples.plan import plan
from kerncheck.oracle.formats import BFLOAT16, FLOAT16
from kerncheck.oracle.measures import _in_one_pass, measure_each, relative_errors
from kerncheck.oracle.noise import Noise
from kerncheck.oracle.oracle import Oracle
from kerncheck.oracle.scan import kernels, steps
from kerncheck.oracle.scan.kernels import MODULUS, checksum_on_host
from kerncheck.workers.settings import Settings


@pytest.fixture
def both_ways(backend, monkeypatch):
    """Calls a function with the kernels, and without."""

    def call(function):
        answers = []
        for types in ((backend,), ()):
            monkeypatch.setattr(steps, "DEVICE_TYPES", types)
            kernels.runs_on.cache_clear()
            assert kernels.runs_on(torch.zeros(1, device=backend).device) == bool(types)
            answers.append(function())
        return answers

    yield call
    kernels.runs_on.cache_clear()


def drawn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_a_checksum_is_splitmix64_of_the_bits():
    # The generator's first three outputs from seed 0.
    assert checksum_on_host(torch.zeros(3)) == (0xE220A8397B1DCDAF + 0x6E789E6AA1B965F4 + 0x06C45D188009454F) % MODULUS


def test_digests_are_the_same_both_ways_in_any_layout_and_in_pieces(backend, both_ways):
    values = drawn(130, 131).to(backend) * 50
    types = (torch.bool, torch.int8, torch.float8_e5m2, torch.bfloat16, torch.float32, torch.int64, torch.float64)
    groups = [[values.to(dtype), None, values[:0], values[3, 5]] for dtype in types]
    swapped = [[first.T.contiguous().T, *rest] for first, *rest in groups]
    found = [each for most in (sys.maxsize, 5000) for each in both_ways(lambda most=most: digests(swapped, most))]
    assert found == [digests(groups)] * 4 and len(set(found[0])) == len(types)


def test_a_digest_notices_a_bit_a_swap_a_shape_and_a_type():
    x = torch.tensor([0.0, 1.0, 2.0, 3.0])
    others = [x * torch.tensor([-1, 1, 1, 1]), x[[0, 2, 1, 3]], x.view(2, 2), x.view(torch.int32), None]
    assert len(set(digests([[each] for each in (x, *others)]))) == 6
    assert len(set(digests([[x, x + 1], [x + 1, x]]))) == 2


SPOILS = {
    "none": lambda y: y,
    "last": lambda y: y.view(-1)[-1:].add_(0.5),
    "nan": lambda y: y.view(-1)[1030:1031].fill_(torch.nan),
    "inf": lambda y: y.view(-1)[:1].fill_(torch.inf),
}


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.parametrize("dtype", kernels.TYPES, ids=str)
@pytest.mark.parametrize("function", [torch.exp, lambda x: F.layer_norm(x, x.shape[-1:])], ids=["exp", "norm"])
def test_judgements_are_the_same_both_ways(backend, both_ways, function, dtype, spoil):
    x = drawn(9, 131).to(backend, dtype)
    got = function(x)
    SPOILS[spoil](got)

    def judge():
        oracle = Oracle(lambda inputs: {"y": function(inputs["x"])}, {"x": x}, seed=0)
        return oracle.judge("y", got, precision=DType.parse(dtype), tolerance=None), oracle.noisy_runs

    (fused, fused_runs), (plain, plain_runs) = both_ways(judge)
    assert (fused.problems, fused.rules_out_zeros, fused_runs) == (plain.problems, plain.rules_out_zeros, plain_runs)
    assert fused.ratio == pytest.approx(plain.ratio, rel=1e-12)
    assert bool(fused.problems) == (spoil != "none")
    assert (fused.checksum, plain.checksum) == (checksum_on_host(got) if spoil == "none" else None, None)


def test_a_last_cast_and_a_result_of_zeros_are_judged_alike(backend, both_ways):
    x = drawn(700).to(backend)

    def judge():
        oracle = Oracle(lambda inputs: {"y": inputs["x"].half(), "z": inputs["x"] * 0}, {"x": x}, seed=0)
        results = {"y": x.half().float(), "z": x * 0}
        return [oracle.judge(*each, precision=DType.FLOAT32, tolerance=None) for each in results.items()]

    (y, z), (plain_y, plain_z) = both_ways(judge)
    assert y.checksum is not None and y.ratio == pytest.approx(plain_y.ratio, rel=1e-12) and y.ratio > 0.5
    assert z == plain_z and not z.rules_out_zeros


def awkward_values(device):
    edges = [0.0, -0.0, 5e-324, 2.0**-25, 3 * 2.0**-25, 1 + 2.0**-11, 1.7e308, torch.inf, -torch.inf, torch.nan]
    wide = drawn(590).double() * 10 ** drawn(590).flip(0).mul(12).double()
    return torch.cat([torch.tensor(edges, dtype=torch.float64), wide]).view(20, 30).to(device)


@pytest.mark.parametrize("coherent", [False, True])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[:, ::2], lambda x: x[3, 4], lambda x: x[:0]])
def test_noise_has_the_same_bits_and_strides_both_ways(backend, both_ways, view, coherent):
    values = view(awkward_values(backend))

    def disturbed():
        noise = Noise("seed", coherent=coherent)
        return [FLOAT16.round(values), noise.round(values, BFLOAT16), noise.scale(values, 1e-3), noise.draw(values)]

    for fused, plain in zip(*both_ways(disturbed), strict=True):
        assert fused.stride() == plain.stride() and torch.equal(fused.isnan(), plain.isnan())
        assert same_bits(*(each.nan_to_num(0.0, torch.inf, -torch.inf) for each in (fused, plain)))


def test_a_fused_step_takes_only_tensors_that_lie_alike(backend, monkeypatch):
    monkeypatch.setattr(steps, "DEVICE_TYPES", (backend,))
    before = awkward_values(backend)
    after = before.flip(0, 1)
    wanted = torch.where(before.isfinite() & after.isfinite(), after, before)
    assert same_bits(steps.fused("if_finite", after, before), wanted)
    for other in (before.T.contiguous().T, before.float(), before[:1], before.clone().requires_grad_()):
        assert steps.fused("if_finite", after, other) is None


def test_kernels_that_get_the_sample_wrong_stop_the_run(monkeypatch):
    monkeypatch.setattr(steps, "DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(kernels, "checksums", lambda parts: [0])
    with pytest.raises(SetupError, match="get a sample of three numbers wrong"):
        kernels.runs_on.__wrapped__(torch.device("cpu"))


@pytest.mark.parametrize("backend", ["cpu"])
def test_an_examination_stores_the_same_digests_both_ways(project, both_ways):
    text = """
        params: {n: {min: 1, max: 300}, dtype: [float32, bfloat16]}
        inputs: {x: {shape: [n, 3], dtype: dtype}}
        grad: [x]
        target: {expr: x.softmax(-1)}
        reference: {expr: x.softmax(-1)}
    """
    (case,) = load_file(project.write("case.yaml", text))
    subject = Subject.load(case, backend_for(torch.device("cpu")))
    examples = plan(case, seed=0, count=8, budget=Settings("cpu").budget)

    def stored():
        verdicts = (examine(subject, example) for example in examples)
        return [(each.outcome, each.input_digest, each.output_digests, each.rules_out_zeros) for each in verdicts]

    fused, plain = both_ways(stored)
    assert fused == plain and "passed" in [outcome for outcome, *_ in fused]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("shape", [(3, 1), (40, 64), (35, 37)], ids=str)
def test_one_changed_bit_is_found_both_ways_in_any_layout(backend, both_ways, dtype, shape):
    x = drawn(*shape).abs().to(dtype).to(backend)
    first, last = x.clone(), x.clone()
    first.view(-1).view(torch.uint8)[0] ^= 128
    last.view(-1).view(torch.uint8)[-1] ^= 128
    shifted = torch.cat([x.flatten()[:1], x.flatten()])[1:].view(shape)
    others = {"first": first, "swapped": x.T.contiguous().T, "last": last, "shifted": shifted, "empty": x[:0]}
    same = dict.fromkeys(others, x) | {"empty": x[:0]}
    assert both_ways(lambda: changed(same, others, others)) == [["first", "last"]] * 2


@pytest.mark.parametrize("dtype", kernels.TYPES, ids=str)
def test_measures_are_the_same_both_ways(backend, both_ways, dtype):
    expected = (drawn(33, 70, 1) ** 3).double().to(backend)
    errors = torch.finfo(dtype).eps * 2 ** torch.linspace(-3, 14, 33).view(33, 1, 1).to(expected)
    got = (expected * (1 + errors)).to(dtype)
    spoiled = got.clone()
    spoiled[3, 5] = torch.nan
    outputs = [(got, expected, None), (spoiled, expected, None), (got[:0], expected[:0], None)]
    outputs += [(got[2, 3, 0], expected[2, 3, 0], None), (got, expected, expected > 0), (0 * got, 0 * expected, None)]
    fused, plain = both_ways(lambda: measure_each(outputs))
    assert [each.ulps for each in fused] == [each.ulps for each in plain]
    assert [each.rms or 0 for each in fused] == pytest.approx([each.rms or 0 for each in plain], rel=1e-12)
    assert all(fused[0].ulps.counts) and any(fused[0].ulps.near_zero)
    assert both_ways(lambda: list(_in_one_pass(outputs))) == [[0, 3], []]


@pytest.mark.parametrize(("roundings", "runs", "passes"), [(2, 0, True), (40, 4, False)])
def test_a_small_element_may_be_off_by_a_few_roundings_of_the_large_ones(backend, both_ways, roundings, runs, passes):
    x = torch.tensor([[3.0] * 30, [1e-3] * 30]).to(backend)
    got = x * 2
    got[1, 0] += 6 * roundings * 2.0**-24

    def judge():
        oracle = Oracle(lambda inputs: {"y": inputs["x"] * 2}, {"x": x}, seed=0)
        oracle.scan_ahead([("y", got, DType.FLOAT32, None)])
        judgement = oracle.judge("y", got, precision=DType.FLOAT32, tolerance=None)
        return not judgement.problems, min(oracle.noisy_runs, 4), judgement.ratio

    fused, plain = both_ways(judge)
    assert fused[:2] == (passes, runs) and fused == pytest.approx(plain)


def test_the_large_values_of_a_long_result_are_found_alike(backend, both_ways):
    x = (drawn(140_001) * 3).exp().to(backend)
    x[0] = 0.0
    got = x.clone()
    got[0] = 1e-6

    def ratio():
        oracle = Oracle(lambda inputs: {"y": inputs["x"].clone()}, {"x": x}, seed=0)
        return oracle.judge("y", got, precision=DType.FLOAT32, tolerance=None).ratio

    fused, plain = both_ways(ratio)
    assert fused == pytest.approx(plain, rel=1e-12) and 0.05 < fused < 0.2


def test_relative_errors_are_the_same_both_ways(backend, both_ways):
    right = torch.tensor([1.0, -4.0], dtype=torch.float64, device=backend)
    pairs = [((right + 1).half(), right), (right.float() / 0, right), (right.float(), right * 0)]
    for errors in both_ways(lambda: relative_errors(pairs)):
        assert errors == pytest.approx([0.25, torch.nan, torch.nan], nan_ok=True)
