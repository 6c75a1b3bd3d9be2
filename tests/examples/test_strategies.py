"""`kerncheck.strategies` under a user's own `@given`: what it draws, what it shrinks to, and what it refuses."""

import re
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, Phase, find, given, seed, settings

from kerncheck import strategies
from kerncheck.errors import CaseError
from kerncheck.examples.plan import plan
from kerncheck.examples.sizes import elements
from kerncheck.examples.tensors import make_inputs
from kerncheck.workers.settings import Settings

# Every health check applies, but for the one that depends on how busy the machine is.
HEALTHY = settings(database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
VECTOR = "params: {{n: {}}}\ninputs: {{x: {{shape: [n]}}}}"


def drawn(case, count=100, **options):
    examples = []

    @seed(0)
    @settings(HEALTHY, max_examples=count)
    @given(strategies.examples(case.file, **options))
    def collect(example):
        examples.append(example)

    collect()
    return examples


def shrunk(case, fails):
    failures = []

    @seed(0)
    @settings(HEALTHY, max_examples=500, phases=[Phase.generate, Phase.shrink])
    @given(strategies.examples(case.file))
    def check(example):
        if fails(example, **example.params):
            failures.append(example)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        check()
    return failures[-1]


@pytest.mark.parametrize(
    ("lines", "fails", "smallest"),
    [
        ("", lambda e, rows, cols, dtype: cols >= 777, (1, 777, "float32")),
        ("", lambda e, rows, cols, dtype: cols % 128 == 0, (1, 128, "float32")),
        ("", lambda e, rows, cols, dtype: rows > 70 and cols > 300 and dtype != "float32", (71, 301, "float16")),
        ("where: rows == cols", lambda e, rows, cols, dtype: cols >= 100, (100, 100, "float32")),
        ("where: cols % rows == 0", lambda e, rows, cols, dtype: cols >= 100, (1, 100, "float32")),
        ("rejects: cols < 50", lambda e, rows, cols, dtype: rows >= 9, (9, 50, "float32")),
    ],
)
def test_a_failure_shrinks_to_the_smallest_and_plainest_example(matrix, lines, fails, smallest):
    example = shrunk(matrix(lines), fails)
    assert tuple(example.params.values()) == smallest and example.seed == 0
    assert {*example.values.values(), *example.layout.values()} == {"normal", "contiguous"}


def test_shrinking_keeps_only_the_regime_and_layout_that_matter(matrix):
    example = shrunk(matrix(), lambda e, **_: e.values["w"] != "normal" and e.layout["x"] == "transposed")
    assert tuple(example.params.values()) == (2, 2, "float32")
    assert (example.values, example.layout) == ({"x": "normal", "w": "uniform"}, {"x": "transposed", "w": "contiguous"})


def test_multiples_also_values_and_floats_shrink_within_their_ranges(case_of):
    case = case_of(VECTOR.format("{min: 10, max: 900, multiple_of: 8, also: [5003]}, eps: {min: -1.0, max: 1.0}"))
    assert shrunk(case, lambda e, n, eps: n > 100).params == {"n": 104, "eps": 0.0}
    assert shrunk(case, lambda e, n, eps: n > 900).params == {"n": 5003, "eps": 0.0}
    assert shrunk(case, lambda e, n, eps: eps < -0.25).params == {"n": 16, "eps": pytest.approx(-0.25, abs=1e-3)}
    assert all(n == 5003 or (n % 8 == 0 and 10 <= n <= 900) for n in (each.params["n"] for each in drawn(case)))


def test_examples_keep_to_the_conditions_and_the_budget(matrix):
    case = matrix("where: cols % rows == 0", "rejects: cols % 3 == 0")
    examples = drawn(case, max_elements=5000)
    assert all(each.params["cols"] % each.params["rows"] == 0 and each.params["cols"] % 3 for each in examples)
    assert 2500 < max(elements(case, each.params) for each in examples) <= 5000


def test_edges_regimes_and_layouts_are_reached(matrix):
    examples = drawn(matrix(), 500)
    assert len({1, 2, 3, 31, 32, 33, 128, 256, 257, 1025, 4095, 4096} - {e.params["cols"] for e in examples}) <= 3
    assert {each.layout["x"] for each in examples} == {"contiguous", "strided", "transposed", "misaligned"}
    assert {"tiny", "large", "offset", "constant"} <= {each.values["x"] for each in examples}


@pytest.mark.parametrize("layout", ["contiguous", "strided", "transposed", "misaligned"])
def test_inputs_have_their_layouts_and_the_bits_that_run_gives(case_of, layout, backend):
    inputs = f"inputs: {{x: {{shape: [n, 5], dtype: bfloat16, layout: {layout}}}, b: {{shape: [n], when: n > 9}}}}"
    case = case_of("params: {n: [3]}", inputs)
    example = find(strategies.examples(case.file), lambda _: True, settings=HEALTHY)
    x, b = example.inputs(backend).values()
    assert b is None and x.device.type == backend and torch.equal(x.cpu(), make_inputs(case, example, "cpu")["x"])
    assert x.is_contiguous() == (layout in ("contiguous", "misaligned"))
    assert (x.stride(0) == 1, x.storage_offset() > 0) == (layout == "transposed", layout == "misaligned")


@pytest.mark.parametrize(
    ("data", "cause"), [("[[1, 2], [3]]", "differ in length"), ("[[1, 2], [3, 0.5]]", "cannot hold")]
)
def test_listed_data_that_does_not_fit_is_an_error(case_of, data, cause):
    with pytest.raises(CaseError, match=cause):
        case = case_of("inputs: {x: {shape: [2, 2], dtype: int32}}", f"draw: false\nexamples: [{{x: {data}}}]")
        drawn(case)[0].inputs()


def test_a_case_that_draws_nothing_gives_what_it_lists(case_of):
    listed = "draw: false\nrejects: n == 4\nexamples: [{n: 2, data: {x: [1, 2]}}, {n: 4}]"
    examples = drawn(case_of(VECTOR.format("{min: 1, max: 9}"), listed))
    assert [each.inputs()["x"].tolist() for each in examples] == [[1, 2]]


def test_a_name_picks_one_of_several_cases_and_bad_files_are_explained(tmp_path):
    file = tmp_path / "ops.yaml"
    file.write_text(
        "\n---\n".join(f"name: {n}\n{VECTOR.format([len(n)])}\ntarget: {{expr: x}}" for n in ("add", "gelu"))
    )
    assert find(strategies.examples(file, name="gelu"), lambda _: True, settings=HEALTHY).params == {"n": 4}
    for path, options, message in [
        (file, {}, "holds 'add', 'gelu'. Pick one with `name=`"),
        (file, {"name": "gleu"}, "Did you mean 'gelu'"),
        (file, {"name": "add", "max_elements": 5}, "ops.yaml:3: .* has 6 elements, over max_elements=5"),
        (tmp_path / "absent.yaml", {}, "absent.yaml"),
    ]:
        with pytest.raises(CaseError, match=message):
            strategies.examples(str(path), **options)
    for text, message in [("rejects: n > 0", "ops.yaml:4: .*found no params"), ("wehre: n", "ops.yaml:4: .*'where'")]:
        file.write_text(f"{VECTOR.format([1])}\ntarget: {{expr: x}}\n{text}")
        with pytest.raises(CaseError, match=message):
            strategies.examples(file)


def test_planning_inside_a_given_changes_nothing(matrix):
    case = matrix("where: cols % rows == 0")
    outside = plan(case, seed=1, count=12, budget=Settings("cpu").budget)

    @settings(HEALTHY, max_examples=3)
    @given(strategies.examples(case.file))
    def check(example):
        assert plan(case, seed=1, count=12, budget=Settings("cpu").budget) == outside

    check()


def test_the_manuals_example_passes_and_shrinks_a_fault(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "examples.md").read_text()
    blocks = dict(re.findall(r"```(yaml|python)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "softmax.yaml").write_text(blocks["yaml"])
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], names := {})
    names["test_rows_sum_to_one"]()
    monkeypatch.setattr(torch, "softmax", lambda x, dim, real=torch.softmax: real(x, dim) * (x.shape[1] <= 32))
    with pytest.raises(AssertionError) as failure:
        names["test_rows_sum_to_one"]()
    assert "{'rows': 1, 'cols': 33}" in "".join(failure.value.__notes__)
