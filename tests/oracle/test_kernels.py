"""The oracle is silent on right kernels and catches faults. benchmarks/oracle_sweep.py does the same at length."""

import dataclasses

import pytest

from benchmarks.oracle_kernels import FAULTY, HONEST
from benchmarks.oracle_operators import OPERATORS
from benchmarks.oracle_trials import BF16, F16, F32, F64, Trial, judge, trials
from kerncheck.case.model import Regime
from kerncheck.kinds import Kind

PAIRS = {pair.name: pair for pair in OPERATORS + HONEST + FAULTY}


def problems(pair, trial):
    judgements, oracle = judge(pair, trial)
    assert not any("fails" in note for note in oracle.notes)
    return [problem for each in judgements.values() for problem in each.problems]


@pytest.mark.parametrize("pair", OPERATORS + HONEST, ids=lambda pair: pair.name)
def test_a_right_kernel_passes_in_every_regime(pair):
    # float16 is left to the sweep: many of torch's kernels really overflow in it.
    dtypes = tuple(dtype for dtype in pair.dtypes if dtype is not F16)
    small = dataclasses.replace(pair, dtypes=dtypes, widths=(pair.widths[0], min(pair.widths[1], 1000)))
    for trial in trials(small, 8 * len(dtypes), seed=0):
        assert not problems(pair, trial), trial


@pytest.mark.parametrize("name", ["serial sum", "serial dot", "serial scan", "serial norm", "norm, NumPy reference"])
@pytest.mark.parametrize("regime", [Regime.CONSTANT, Regime.OFFSET, Regime.OUTLIERS])
def test_a_long_sum_whose_errors_point_one_way_passes(name, regime):
    for seed in range(3):
        assert not problems(PAIRS[name], Trial(F32, regime, 65_536, seed))


@pytest.mark.parametrize(
    ("name", "trial"),
    [
        ("flash attention", Trial(F64, Regime.LARGE, 64, 891205)),
        ("flash attention, fused reference", Trial(F16, Regime.OFFSET, 100, 514601)),
        ("flash attention, fused reference", Trial(BF16, Regime.OFFSET, 64, 424150)),
        ("online softmax", Trial(F32, Regime.LARGE, 257, 976871)),
        ("batch norm", Trial(F16, Regime.OFFSET, 100, 28000)),
        ("conv1d", Trial(F16, Regime.UNIFORM, 1, 363370)),
        ("interpolate", Trial(F32, Regime.TINY, 1000, 655848)),
        ("interpolate", Trial(F32, Regime.SPARSE, 768, 703524)),
        ("embedding bag", Trial(F32, Regime.UNIFORM, 65_536, 675540)),
        ("router", Trial(F16, Regime.CONSTANT, 33, 607180)),
        ("pow", Trial(BF16, Regime.UNIFORM, 257, 127292)),
    ],
    ids=str,
)
def test_an_example_that_needs_a_rule_of_its_own_passes(name, trial):
    assert not problems(PAIRS[name], trial)


BEST_REGIME = {
    "one-pass variance": Regime.OFFSET,
    "eps outside the root": Regime.TINY,
    "padding in the variance": Regime.OFFSET,
    "half accumulator": Regime.CONSTANT,
    "mean held in bfloat16": Regime.OFFSET,
}


@pytest.mark.parametrize(
    ("pair", "dtype"),
    [pytest.param(pair, dtype, id=f"{pair.name}-{dtype}") for pair in FAULTY for dtype in pair.dtypes],
)
def test_a_fault_is_caught(pair, dtype):
    width = min(max(pair.widths[0], 257), pair.widths[1])
    examples = (Trial(dtype, BEST_REGIME.get(pair.name, Regime.NORMAL), width, seed) for seed in range(4))
    assert any(kind is Kind.ACCURACY for trial in examples for kind, _ in problems(pair, trial))


def test_most_examples_need_at_most_one_noisy_run():
    runs = [judge(PAIRS["strided norm"], trial)[1].noisy_runs for trial in trials(PAIRS["strided norm"], 24, seed=0)]
    assert sum(each <= 1 for each in runs) >= 18
