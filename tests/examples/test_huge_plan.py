"""Which huge examples are planned, at their real sizes."""

from pathlib import Path

import pytest

from kerncheck.case.loader import load_file
from kerncheck.examples.largest import huge_examples
from kerncheck.examples.plan import plan
from kerncheck.examples.sizes import is_huge, largest_tensor
from kerncheck.workers.settings import Settings

GPU = Settings("cuda").budget


def matrix(rows, cols, more=""):
    return f"""
params: {{rows: {rows}, cols: {cols}, dtype: [float32, bfloat16, float64]}}
inputs: {{x: {{shape: [rows, cols], dtype: dtype}}}}
{more}
"""


def planned(case, seed=0):
    examples = huge_examples(case, seed, GPU)
    assert all(case.admits(each.params) and is_huge(case, each.params, GPU) for each in examples)
    return [each.params for each in examples]


@pytest.mark.parametrize(
    "text",
    [
        matrix("{min: 0, max: 2**20}", "{min: 1, max: 2**16}"),
        matrix("{min: 1, max: 2**40}", "{min: 1, max: 2**40}"),
        matrix("{min: 1, max: 2**24}", "[768, 4096]"),
        matrix("{min: 128, max: 2**20, multiple_of: 128}", "{min: 1, max: 50000}", "where: cols % 24 == 0"),
        matrix("{min: 1, max: 2**20}", "{min: 1, max: 2**20}", "where: rows == cols"),
        matrix("{min: 1, max: 2**20}", "{min: 1, max: 2**20}", "where: rows * cols <= 2**33"),
        matrix("{min: 1, max: 2**20}", "{min: 1, max: 2**20}", "rejects: cols > 8192"),
    ],
)
def test_the_last_row_starts_just_past_each_32_bit_offset_in_the_narrowest_type(case_of, text):
    case = case_of(text)
    signed, unsigned = planned(case)
    for params, offset in ((signed, 2**31), (unsigned, 2**32)):
        assert offset <= (params["rows"] - 1) * params["cols"] < 1.02 * offset
        assert params["dtype"] == "bfloat16" and params["cols"] <= 2**17
        assert not (case.rejects and case.rejects.holds(case.scope(params)))


def test_the_plan_follows_from_the_seed(case_of):
    case = case_of(matrix("{min: 1, max: 2**20}", "{min: 1, max: 2**16}"))
    assert huge_examples(case, 1, GPU) == huge_examples(case, 1, GPU) != huge_examples(case, 2, GPU)


@pytest.mark.parametrize(
    "text",
    [
        matrix("{min: 1, max: 2**15}", "{min: 1, max: 2**16}"),
        matrix("{min: 1, max: 2**20}", "{min: 1, max: 2**20}", "where: rows * cols < 2**31"),
        matrix("{min: 1, max: 2**20}", "{min: 1, max: 2**20}", "draw: false\nexamples: [{rows: 1, cols: 1}]"),
    ],
)
def test_none_is_planned_where_the_case_allows_none(case_of, text):
    assert planned(case_of(text)) == []


def test_a_range_that_barely_passes_is_taken_to_its_top_and_an_also_value_counts(case_of):
    assert planned(case_of(matrix("{min: 1, max: 2**15 + 1}", "{min: 1, max: 2**16}")))[0]["rows"] == 2**15 + 1
    assert planned(case_of("params: {n: {min: 1, max: 9, also: [2**31 + 5]}}\ninputs: {x: {shape: [n]}}")) == [
        {"n": 2**31 + 5}
    ]


def test_a_long_count_is_planned_only_where_the_budget_leaves_it_out(case_of):
    wide, narrow = (case_of(matrix("{min: 1, max: 100000}", cols)) for cols in ("[4096, 8192]", "[64, 8192]"))
    assert planned(wide) == [{"rows": 65537, "cols": 4096, "dtype": "bfloat16"}] and planned(narrow) == []
    reached = [max(each.params["rows"] for each in plan(case, seed=0, count=80, budget=GPU)) for case in (wide, narrow)]
    assert reached[0] < 65536 <= reached[1]


def test_tensors_that_grow_apart_each_get_one(case_of):
    case = case_of("""
        params: {m: {min: 1, max: 60000}, n: {min: 1, max: 60000}, k: {min: 1, max: 60000}}
        inputs: {a: {shape: [m, k]}, b: {shape: [k, n]}}
        outputs: {c: {shape: [m, n]}}
    """)
    examples = planned(case)
    assert len({largest_tensor(case, params)[0] for params in examples}) == len(examples) == 3
    assert all(min(params.values()) == 1 for params in examples)


def test_nothing_that_the_schedule_draws_is_huge(case_of):
    case = case_of(matrix("{min: 4096, max: 2**20}", "{min: 1, max: 2**20, also: [128256]}"))
    for backend in ("cuda", "cpu"):
        budget = Settings(backend).budget
        assert not any(is_huge(case, each.params, budget) for each in plan(case, seed=0, count=80, budget=budget))


def test_the_bundled_cases_have_none():
    cases = [case for path in (Path(__file__).parents[2] / "cases").glob("*.yaml") for case in load_file(path)]
    assert cases and not any(huge_examples(case, 0, GPU) for case in cases)
