"""Which examples are planned for the upper ends of ranges."""

import pytest

from kerncheck.examples.largest import Tops
from kerncheck.examples.plan import plan
from kerncheck.workers.settings import Settings

CPU, GPU = Settings("cpu").budget, Settings("cuda").budget


def ranged(n="{min: 1, max: 2**22}", shape="[m, n]", more=""):
    return f"params: {{m: {{min: 0, max: 64}}, n: {n}}}\ninputs: {{x: {{shape: {shape}}}}}\n{more}"


@pytest.mark.parametrize(
    ("text", "top"),
    [
        (ranged("{min: 1, max: 2**24}"), (1, 2**24)),
        (ranged("{min: 1, max: 2**40}"), (1, 2**24)),
        (ranged("{min: 7, max: 2**40, multiple_of: 7}"), (1, 2**24 // 7 * 7)),
        (ranged("{min: 1, max: 2**40}", "[m, n, 5]"), (1, 2**24 // 5)),
        (ranged("{min: 1, max: 60}", "[m, size]", "let: {size: 2**n}"), (1, 24)),
        (ranged(more="where: n % 1000 == 0"), (1, 4_194_000)),
        (ranged("{min: 1, max: 3000000}", more="where: n & (n - 1) == 0"), (1, 2**21)),
        (ranged(more="where: m * n <= 3000001"), (1, 3_000_001)),
        (ranged(more="where: n <= 10**6 * m"), (4, 4_000_000)),
        (ranged(more="rejects: n > 3000000"), (1, 3_000_000)),
    ],
)
def test_a_range_goes_as_far_as_the_case_admits_and_the_cpu_takes(case_of, text, top):
    params = Tops(case_of(text), 0, CPU).example("n").params
    assert (params["m"], params["n"]) == top


def test_a_gpu_is_asked_for_all_that_may_fit(case_of):
    assert Tops(case_of(ranged("{min: 1, max: 2**33}")), 0, GPU).example("n").params == {"m": 1, "n": 2**33}


def test_the_tops_are_among_the_hundred_and_a_shorter_list_is_the_start(case_of):
    case = case_of(ranged())
    examples = plan(case, seed=3, count=None, budget=CPU)
    assert len(examples) == 100
    assert [each.params for each in examples if each.params["n"] > 2**20] == [{"m": 1, "n": 2**22}]
    assert {"m": 64, "n": 1} in [each.params for each in examples]
    assert plan(case, seed=3, count=150, budget=CPU)[:100] == examples
    assert all(each.params["n"] <= 2**20 for each in plan(case, seed=3, count=80, budget=CPU))


def test_a_case_with_few_examples_gets_its_tops_too(case_of):
    case = case_of("params: {n: {min: 1, max: 4}, eps: {min: 0.0, max: 0.5}}\ninputs: {x: {shape: [n, 2**22]}}")
    examples = plan(case, seed=0, count=None, budget=CPU)
    assert {1, 4} == {each.params["n"] for each in examples}
    assert 0.5 in {each.params["eps"] for each in examples}
