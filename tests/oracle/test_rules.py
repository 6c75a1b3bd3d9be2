"""Special values, integers, `exact`, tolerances, and what a judgement says."""

import math

import pytest
import torch
import torch.nn.functional as F

from kerncheck.case.model import Tolerance
from kerncheck.dtypes import SCALARS, DType
from kerncheck.kinds import Kind
from kerncheck.oracle.formats import format_of
from tests.oracle.conftest import judged, normal, oracle_of

F32 = DType.FLOAT32
NAN, INF = math.nan, math.inf


def kinds(*args, **options):
    return [kind for kind, _ in judged(*args, **options).problems]


@pytest.mark.parametrize("right", [1.0, NAN, INF, -INF])
@pytest.mark.parametrize("got", [1.0, NAN, INF, -INF])
@pytest.mark.parametrize(
    ("precision", "tolerance"), [(F32, None), (DType.BFLOAT16, None), ("exact", None), (F32, Tolerance(atol=1e30))]
)
def test_special_values_must_match(right, got, precision, tolerance):
    found = kinds(lambda x: x * 2 / 2 + 0, torch.tensor([2.0, right]), torch.tensor([2.0, got]), precision, tolerance)
    assert found == ([] if str(right) == str(got) else [Kind.NONFINITE])


def test_a_nan_fails_even_where_no_digits_are_left():
    x = torch.full((2, 64), 1e4)
    assert kinds(lambda x: F.layer_norm(x, (64,)), x, torch.full_like(x, NAN)) == [Kind.NONFINITE]
    assert kinds(lambda x: F.layer_norm(x, (64,)), x, torch.full_like(x, INF)) == [Kind.NONFINITE]


def test_a_nan_that_rounding_would_remove_from_the_reference_is_not_demanded():
    x = torch.full((64,), 1.7)
    judgement = judged(lambda x: (x - x.mean()) / x.std(), x, torch.ones(64))
    assert not judgement.problems
    assert not judgement.conclusive


def test_both_kinds_are_reported_together():
    assert kinds(torch.clone, torch.ones(2), torch.tensor([NAN, 2.0])) == [Kind.NONFINITE, Kind.ACCURACY]


@pytest.mark.parametrize(
    ("right", "got", "found"),
    [
        (70_000, INF, []),
        (65_500, INF, []),
        (70_000, -INF, [Kind.NONFINITE]),
        (60_000, INF, [Kind.NONFINITE]),
        (70_000, 65_504, [Kind.ACCURACY]),
    ],
)
def test_an_infinity_passes_only_near_or_past_the_largest_value(right, got, found):
    assert kinds(lambda x: x * 2, torch.tensor([right / 2]), torch.tensor([got]).half(), DType.FLOAT16) == found


def test_an_overflow_on_the_way_is_not_excused_and_is_named():
    x = torch.full((4,), 300.0).half()
    ((kind, message),) = judged(lambda x: x * x / 100, x, x * x / 100, DType.FLOAT16).problems
    assert kind is Kind.NONFINITE
    assert "too large for float16" in message


def test_a_float32_underflow_is_excused_even_if_an_infinity_follows():
    x = torch.tensor([-200.0, -1.0])
    assert kinds(lambda x: x.exp().log(), x, x.exp().log()) == []
    assert kinds(lambda x: x.exp().log(), x, torch.tensor([-INF, -INF])) == [Kind.NONFINITE]


@pytest.mark.parametrize("precision", [F32, "exact"])
def test_float8_may_saturate_or_give_nan_only_past_its_range(precision):
    def stored(*values):
        return torch.tensor(values).to(torch.float8_e4m3fn)

    x = torch.tensor([1000.0, -1000.0, 3.0])
    assert kinds(torch.clone, x, stored(448, -448, 3), precision) == []
    assert kinds(torch.clone, x, stored(NAN, NAN, 3), precision) == []
    assert kinds(torch.clone, x, stored(448, 448, 3), precision) == [Kind.ACCURACY]
    assert kinds(torch.clone, x, stored(448, -448, NAN), precision) == [Kind.NONFINITE]


@pytest.mark.parametrize("dtype", [DType.FLOAT8_E4M3, DType.FLOAT8_E5M2])
def test_float8_precision_still_sees_a_wrong_scale(dtype):
    x = normal(16, 64).to(dtype.as_torch)
    assert kinds(lambda x: x @ x.T, x, (x.float() @ x.float().T).to(x.dtype), dtype) == []
    assert kinds(lambda x: x @ x.T, x, (x.float() @ x.float().T * 2).to(x.dtype), dtype) == [Kind.ACCURACY]


@pytest.mark.parametrize("dtype", [each.as_torch for each in SCALARS if not each.is_floating], ids=str)
@pytest.mark.parametrize("precision", [F32, "exact"])
def test_integers_and_bools_are_exact(dtype, precision):
    x = torch.tensor([0, 1, 1]).to(dtype)
    assert kinds(torch.clone, x, x, precision) == []
    assert kinds(lambda x: x.double(), x, x, precision) == []
    assert kinds(torch.clone, x, x.float(), precision) == []
    assert kinds(torch.clone, x, torch.tensor([0, 1, 0]).to(dtype), precision) == [Kind.ACCURACY]


def test_integers_that_float64_cannot_tell_apart_still_differ():
    x = torch.tensor([2**62])
    assert kinds(torch.clone, x, x + 1) == [Kind.ACCURACY]


def test_a_tie_may_go_either_way_but_nothing_else_may():
    x = torch.tensor([25.0, 23.0])
    assert kinds(lambda x: (x * 0.1).round(), x, torch.tensor([2, 2])) == []
    assert kinds(lambda x: (x * 0.1).round(), x, torch.tensor([3, 2])) == []
    assert kinds(lambda x: (x * 0.1).round(), x, torch.tensor([4, 2])) == [Kind.ACCURACY]
    assert kinds(lambda x: (x * 0.1).round(), x, torch.tensor([2, 3])) == [Kind.ACCURACY]


def test_argmax_of_exact_values_takes_the_first_but_topk_may_take_any():
    x = torch.tensor([[1.0, 5.0, 5.0], [1.0, 5.0, 4.0]])
    assert kinds(lambda x: x.argmax(-1), x, torch.tensor([2, 1])) == [Kind.ACCURACY]
    assert kinds(lambda x: x.exp().argmax(-1), x, torch.tensor([2, 1])) == []
    assert kinds(lambda x: x.topk(1).indices[:, 0], x, torch.tensor([2, 1])) == []
    assert kinds(lambda x: x.topk(1).indices[:, 0], x, torch.tensor([1, 1])) == []
    assert kinds(lambda x: x.topk(1).indices[:, 0], x, torch.tensor([1, 2])) == [Kind.ACCURACY]


def test_a_python_number_may_be_rounded_to_float32():
    x = torch.tensor([0.1, 0.5])
    assert kinds(lambda x: x > 0.1, x, x > 0.1) == []
    assert kinds(lambda x: x - 0.1, x, x - 0.1) == []
    assert kinds(lambda x: x > 0.5, x, x >= 0.5) == [Kind.ACCURACY]


def test_exact_rounds_once():
    x = torch.tensor([1 + 2.0**-11 + 2.0**-30], dtype=torch.float64)
    assert kinds(torch.clone, x, torch.tensor([1 + 2.0**-10]).half(), "exact") == []
    assert kinds(torch.clone, x, x.float().half(), "exact") == [Kind.ACCURACY]


def test_exact_allows_nothing_at_a_tie_or_below_the_normal_range():
    tie, small = torch.tensor([1 + 2.0**-11]), torch.tensor([1e-40])
    assert kinds(torch.clone, tie, torch.ones(1).half(), "exact") == []
    assert kinds(torch.clone, tie, torch.tensor([1 + 2.0**-10]).half(), "exact") == [Kind.ACCURACY]
    assert kinds(torch.clone, small, torch.zeros(1), "exact") == [Kind.ACCURACY]
    assert kinds(torch.clone, small, torch.zeros(1)) == []


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2, torch.float8_e4m3fn], ids=str)
def test_rounding_agrees_with_torch_from_float32(dtype):
    x = normal(100_000) * torch.logspace(-12, 1.9, 100_000)
    assert torch.equal(format_of(dtype).round(x.double()), x.to(dtype).double())


@pytest.mark.parametrize(
    ("tolerance", "inside", "outside"),
    [
        (Tolerance(atol=0.1), 2.09, 2.11),
        (Tolerance(rtol=0.1), 2.19, 2.21),
        (Tolerance(ulps=2), 2 + 2 * 2.0**-22, 2 + 3 * 2.0**-22),
        (Tolerance(), 2.0, 2 + 2.0**-22),
    ],
)
def test_a_tolerance_replaces_the_bound(tolerance, inside, outside):
    x = torch.tensor([2.0])
    assert kinds(lambda x: x + 1e-9, x, torch.tensor([inside]), F32, tolerance) == []
    assert kinds(lambda x: x + 1e-9, x, torch.tensor([outside]), F32, tolerance) == [Kind.ACCURACY]


def test_ignored_elements_are_left_out():
    got = torch.tensor([1.0, NAN, 7.0])
    assert kinds(torch.clone, torch.ones(3), got, ignore=torch.tensor([False, True, True])) == []
    assert kinds(torch.clone, torch.ones(3), got, ignore=torch.tensor([False, True, False])) == [Kind.ACCURACY]


@pytest.mark.parametrize(
    ("x", "rules_out_zeros"), [(torch.ones(3), True), (torch.zeros(3), False), (torch.ones(0, 3), False)]
)
def test_only_a_result_that_differs_from_zeros_rules_them_out(x, rules_out_zeros):
    judgement = judged(lambda x: x * 3, x, x * 3)
    assert (judgement.problems, judgement.conclusive, judgement.rules_out_zeros) == ((), True, rules_out_zeros)


def test_cancellation_is_inconclusive_but_does_not_excuse_everything():
    x = normal(64)
    judgement = judged(lambda x: (x + 1e9) - 1e9, x, (x + 1e9) - 1e9)
    assert (judgement.problems, judgement.conclusive, judgement.rules_out_zeros) == ((), False, False)
    assert kinds(lambda x: (x + 1e9) - 1e9, x, x + 1e9) == [Kind.ACCURACY]


def test_a_finding_says_where_how_far_and_why():
    x = normal(8, 33)
    got = x.exp()
    got[:, -1] = got[:, -1].bfloat16().float()
    judgement = judged(torch.exp, x, got)
    headline, worst, cause = judgement.problems[0][1].splitlines()
    assert headline == (
        "y is further from the reference than float32 arithmetic explains"
        " in 8 of 264 elements, first at [0, 32]: only the last column"
    )
    assert "ulps of float32" in worst
    assert f"{judgement.ratio:,.0f} times the bound" in worst
    assert cause.startswith("accurate to bfloat16 arithmetic, not float32")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(lambda y: y * 1.25, "1.25 times the expected"), (lambda y: y + 3, "plus 3"), (torch.zeros_like, "is zero")],
)
def test_a_simple_relation_is_named(spoil, words):
    x = normal(64)
    assert words in judged(torch.sinh, x, spoil(x.sinh())).problems[0][1]


def test_two_orders_of_a_sum_agree_and_a_lost_term_does_not():
    x = normal(8, 4096)
    oracle, options = oracle_of(lambda x: x.sum(-1), x), {"precision": F32, "tolerance": None}
    assert not torch.equal(x.sum(-1), x.flip(-1).sum(-1))
    assert oracle.agree("y", x.sum(-1), x.flip(-1).sum(-1), **options)
    assert oracle.agree("y", x.sum(-1) * NAN, x.sum(-1) * NAN, **options)
    assert not oracle.agree("y", x.sum(-1), x[:, 1:].sum(-1), **options)
    assert not oracle.agree("y", x.sum(-1), x.sum(-1) * NAN, **options)


def test_a_half_value_may_round_up_to_the_smallest_subnormal():
    def difference(a, b):
        return (a * 2.0**-12 * 2.0**-13 - b * 2.0**-12 * 2.0**-13) * 4096

    a, b = torch.tensor([1 + 2.0**-10]).half(), torch.tensor([1 - 2.0**-10]).half()
    oracle = oracle_of(difference, a, b)
    for got, wrong in ((difference(a, b), False), (torch.ones(1).half() / 64, True)):
        assert got != 0 and bool(oracle.judge("y", got, precision=DType.FLOAT16, tolerance=None).problems) == wrong


def test_a_product_that_is_split_in_halves_may_tip_a_gate_at_zero():
    def split(x, w):
        return sum((a.float() @ b.float()).bfloat16().float() for a, b in zip(x.chunk(2, 1), w.chunk(2), strict=True))

    x, w = normal(40, 256).bfloat16(), normal(256, 200, seed=1).bfloat16()
    oracle, exact = oracle_of(lambda x, w: (x @ w > 0).to(x.dtype), x, w), x.double() @ w.double()
    for gates, wrong in ((split(x, w) > 0, False), (exact > 8, True)):
        assert (gates != (exact > 0)).any()
        judgement = oracle.judge("y", gates, precision=DType.BFLOAT16, tolerance=None)
        assert bool(judgement.problems) == wrong


def test_a_softmax_may_part_large_scores_that_are_nearly_equal():
    def weights(x):
        return torch.softmax(x * 1.5, -1)

    # One score in each row lies just past the middle between two bfloat16 values, and the others just before it.
    x = torch.tensor([[600.9 / 1.5] * 63 + [602.1 / 1.5]]).repeat(4, 1)
    x[:, :-1] += 1 / 1.5
    got = torch.softmax((x * 1.5).bfloat16().float(), -1)
    assert got[0, -1] > 20 * weights(x)[0, -1] and not kinds(weights, x, got, DType.BFLOAT16)


@pytest.mark.parametrize(("level", "found"), [(800.0, []), (8.0, [Kind.ACCURACY])])
def test_where_rounding_picks_the_winners_of_a_softmax_every_row_gets_the_widest_bound(level, found):
    def mixed(x):
        return torch.softmax(x * 1.5, -1)[:, :3] * torch.tensor([[1e-3], *[[1.0]] * 8])

    x = normal(9, 4) / 4 + level
    got = mixed(x)
    got[0] += 0.1
    assert kinds(mixed, x, got, DType.BFLOAT16) == found
