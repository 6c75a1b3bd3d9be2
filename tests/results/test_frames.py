"""`kerncheck.load`."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kerncheck
from tests.conftest import environment

ROOT = Path(__file__).parents[2]
FRAMES = ("cases", "findings", "examples", "kernels")


def test_the_manuals_question(stored):
    def example(dtype, cols, ratio):
        return stored.example(1, params={"dtype": dtype, "cols": cols}, error_ratio={"y": ratio, "z": 0.01})

    runs = [example("float16", 8, 0.1), example("float16", 100, 0.3), example("float16", 5000, 0.7)]
    other = stored.case("gelu", runs=[example("float16", 8, 9.0)])
    stored.save("reports/latest", stored.case("softmax", runs=[*runs, example("float32", 8, 0.2)]), other)
    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/results.md").read_text())[1], names)
    assert [row.dropna().tolist() for _, row in names["worst"].iterrows()] == [[0.3, 0.7], [0.2]]


def test_an_example_has_a_row_for_each_output_or_one_without(stored):
    runs = [stored.example(1, rms_error={"z": math.inf}), stored.example(2, outputs={}, outcome="failed")]
    examples = kerncheck.load(stored.save("a", stored.case("first", runs=[]), stored.case(runs=runs))).examples
    rows = examples[["case_index", "example", "n", "output", "outcome", "values.x"]].fillna({"output": "none"})
    assert rows.to_numpy().tolist() == [
        [1, 1, 1, "y", "passed", "normal"],
        [1, 1, 1, "z", "passed", "normal"],
        [1, 2, 2, "none", "failed", "normal"],
    ]
    assert examples.rms_error.fillna(-1).tolist() == [-1, math.inf, -1]


def test_params_keep_their_types_and_their_own_columns(stored):
    params = {"seed": 5, "n": 2**63 - 1, "huge": 10**30, "eps": 1, "causal": True, "mode": "\udc80", "values.x": 0}
    runs = [stored.example(1, params=params, seed=2**64 - 1), stored.example(2, params={"eps": 0.5})]
    finding = stored.finding("race", params={"kind": "max", "n": 3})
    results = kerncheck.load(stored.save("a", stored.case(runs=runs, known=[finding])))
    examples = results.examples
    columns = ["seed", "params.seed", "n", "huge", "eps", "causal", "mode", "params.values.x", "values.x"]
    assert [examples[name].tolist()[0] for name in columns] == [2**64 - 1, *params.values(), "normal"]
    dtypes = ["uint64", "Int64", "Int64", "object", "float64", "boolean", "string"]
    assert [examples[name].dtype.name for name in columns[:7]] == dtypes
    assert results.findings[["kind", "params.kind", "n", "known"]].to_numpy().tolist() == [["race", "max", 3, True]]


def test_empty_frames_have_the_same_columns_and_dtypes(stored):
    case = stored.case(findings=[stored.finding("race")], kernels=[stored.kernel()])
    full, empty = kerncheck.load(stored.save("full", case)), kerncheck.load(stored.save("empty"))
    for name in FRAMES:
        dtypes = getattr(full, name).dtypes.drop(["n", "values.x", "layout.x"], errors="ignore")
        assert getattr(empty, name).empty and getattr(empty, name).dtypes.to_dict() == dtypes.to_dict(), name


def test_released_results_and_their_baseline_give_the_same_examples():
    folder = ROOT / "tests/samples/released/first"
    results, baseline = kerncheck.load(str(folder / "results")), kerncheck.load(folder / "baseline/results.json")
    assert all(len(getattr(results, name)) == len(getattr(baseline, name)) > 0 for name in FRAMES)
    assert results.examples.drop(columns="error_ratio").equals(baseline.examples.drop(columns="error_ratio"))
    assert results.cases.examples.tolist() == results.examples.groupby("case_index").example.nunique().tolist()


def test_what_is_not_there_is_named(project):
    with pytest.raises(kerncheck.KerncheckError, match=r"nowhere/results\.json: no such file"):
        kerncheck.load("nowhere")


def test_load_and_strategies_are_imported_on_use_and_load_needs_no_torch(stored):
    stored.save("a", stored.case())
    code = """if True:
        import sys, kerncheck, kerncheck.cli, kerncheck.reporting.folder, kerncheck.results.diff.losses
        assert "pandas" not in sys.modules
        assert len(kerncheck.load("a").examples) == 6 and "torch" not in sys.modules
        assert "kerncheck.strategies" not in sys.modules and callable(kerncheck.strategies.examples)
    """
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True)
