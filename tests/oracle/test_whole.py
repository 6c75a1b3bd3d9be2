"""Whole results in half and mixed types. benchmarks/oracle_sweep.py tries the same kernels at length."""

import dataclasses
import re

import pytest
import torch
import torch.nn.functional as F

from benchmarks.oracle_halves import RIGHT, WRONG, truncated
from benchmarks.oracle_trials import BF16, F16, F32, Trial, judge, trials
from kerncheck.case.model import Regime
from kerncheck.kinds import Kind
from kerncheck.oracle.oracle import MOST_DRAWS
from tests.oracle.conftest import normal, oracle_of

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
BEST_REGIME = {
    "softmax from a half-type log": Regime.SPARSE,
    "epsilon of 1e-6 for 1e-5": Regime.TINY,
    "float32 data centred in a half type": Regime.OFFSET,
}


def messages(reference, x, got, precision=None, **options):
    judgement = oracle_of(reference, x).judge("y", got, precision=precision, tolerance=None, **options)
    assert all(kind is Kind.ACCURACY for kind, _ in judgement.problems)
    return "".join(message for _, message in judgement.problems)


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


@pytest.mark.parametrize("pair", RIGHT, ids=lambda pair: pair.name)
def test_a_right_kernel_in_an_unusual_style_passes(pair):
    small = dataclasses.replace(pair, dtypes=(BF16,), widths=(pair.widths[0], min(pair.widths[1], 257)))
    for trial in trials(small, 8, seed=0):
        assert not any(each.problems for each in judge(pair, trial)[0].values()), trial


@pytest.mark.parametrize("pair", WRONG, ids=lambda pair: pair.name)
def test_a_subtly_wrong_kernel_is_caught(pair):
    width = min(max(pair.widths[0], 257), pair.widths[1])
    examples = (Trial(F16, BEST_REGIME.get(pair.name, Regime.NORMAL), width, seed) for seed in range(6))
    assert any(each.problems for trial in examples for each in judge(pair, trial)[0].values())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "factor", "words"),
    [
        (torch.bfloat16, 1.005, "0.5.% too large"),
        (torch.bfloat16, 0.97, "3.00% too small"),
        (torch.float16, 1.001, "0.10% too large"),
    ],
)
def test_a_constant_factor_is_found_and_named(device, dtype, factor, words):
    x = normal(256, 96).to(device, dtype)
    assert re.match(f"y is {words} throughout", messages(norm, x, (norm(x.float()) * factor).to(dtype)))
    assert not messages(norm, x, norm(x))


def test_a_factor_that_one_rounded_constant_explains_passes():
    x = normal(256, 96).bfloat16()
    assert not messages(torch.exp, x, (x.float().exp() * (1 + 2.0**-8 * 0.95)).bfloat16())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_biased_rounding_is_found_and_a_factor_of_its_size_is_not(device, dtype):
    x = normal(8, 256).to(device, dtype)
    exact = norm(x.float())
    assert "rounded toward zero" in messages(norm, x, truncated(exact, dtype))
    assert not messages(norm, x, (exact * (1 - 0.36 * torch.finfo(dtype).eps)).to(dtype))


def test_a_result_of_more_elements_than_are_kept_is_judged_on_some_of_them():
    x = normal(64, 4096).bfloat16()
    assert "too large throughout" in messages(F.silu, x, (F.silu(x.float()) * 1.01).bfloat16())


def test_a_cast_inside_the_reference_hides_no_factor_under_float32():
    def reference(x):
        return x.exp().bfloat16().float() * 3

    x = normal(64, 64).bfloat16()
    assert "too large" in messages(reference, x, (x.float().exp() * 3.03).bfloat16(), F32)
    assert not messages(reference, x, reference(x.float()).bfloat16(), F32)


@pytest.mark.parametrize(("factor", "found"), [(1.0, False), (1.01, True)])
def test_integer_arithmetic_in_the_reference_hides_no_factor(factor, found):
    def dropped(x):
        hashed = (torch.arange(x.shape[-1]) * 2_654_435_761 + 1001) >> 7
        return norm(x).masked_fill(hashed % 10 == 0, 0)

    x = normal(256, 96).bfloat16()
    oracle = oracle_of(dropped, x)
    judgement = oracle.judge("y", (dropped(x.float()) * factor).bfloat16(), precision=None, tolerance=None)
    assert (bool(judgement.problems), list(oracle.notes)) == (found, [])


def test_a_reference_that_leaves_torch_hides_no_factor():
    def reference(x):
        return torch.from_numpy(x.numpy() * 3)

    x = normal(64, 64).bfloat16()
    assert "too large" in messages(reference, x, (x.float() * 3.06).bfloat16())
    assert not messages(reference, x, x * 1.5 + x * 0.7 + x * 0.8)


@pytest.mark.parametrize(("factor", "most", "found"), [(1.0, 0, False), (1.008, MOST_DRAWS, True)])
def test_one_row_is_judged_with_other_draws_only_if_it_is_suspect(factor, most, found):
    taken = []

    def drawn(seed):
        x = normal(1, 96, seed=seed).bfloat16()
        return x, (norm(x.float()) * factor).bfloat16()

    def draws():
        for seed in range(1, MOST_DRAWS):
            taken.append(seed)
            x, got = drawn(seed)
            yield oracle_of(norm, x), {"y": got}

    assert not messages(norm, *drawn(0))
    assert ("with other seeds" in messages(norm, *drawn(0), draws=draws())) == found
    assert len(taken) <= most


def test_a_constant_that_is_subnormal_in_its_type_may_be_far_off():
    x = (normal(64, 64) * 1000).half()
    scale = 2 / 53_209
    assert not messages(lambda x: x * scale, x, x * torch.tensor([scale]).half())
    assert "too large" in messages(lambda x: x * scale, x, (x.float() * scale * 1.002).half())


def test_nearly_equal_values_that_err_one_way_show_no_biased_rounding():
    x = normal(400, 8) * 1e-4 + normal(8, seed=1)
    oracle = oracle_of(lambda x, one: x * one, x, torch.ones(1).bfloat16())
    assert not oracle.judge("y", truncated(x, torch.bfloat16), precision=BF16, tolerance=None).problems


def test_a_large_float8_result_is_judged_too():
    x = normal(64, 4096).bfloat16()
    assert not messages(lambda x: x * 3, x, (x.float() * 3).to(torch.float8_e4m3fn))
