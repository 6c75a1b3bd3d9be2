"""A baseline's tables."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kerncheck.errors import SetupError
from kerncheck.results import json_file
from kerncheck.results.json_file import read_results, render_json, render_packed
from kerncheck.results.model import Results

NAMES = st.sampled_from(["n", "rows", "columns", "runs", "é"])
WORDS = st.sampled_from(["normal", "tiny", "", "0"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | WORDS
CHANGES = st.fixed_dictionaries(
    {"params": st.dictionaries(NAMES, SCALARS), "values": st.dictionaries(NAMES, WORDS)},
    optional={"outputs": st.dictionaries(NAMES, WORDS), "rms_error": st.dictionaries(NAMES, st.floats(min_value=0))},
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=st.lists(CHANGES, max_size=8))
def test_tables_read_back_as_the_lists(stored, project, changes):
    runs = [stored.example(n, **each) for n, each in enumerate(changes)]
    kernels = [stored.kernel(options=["-O3"] * n) for n in range(len(runs))]
    results = Results(backend="cpu", cases=[stored.case(runs=runs, kernels=kernels)])
    again = read_results(project.write("results.json", render_packed(results)))
    assert json.dumps(again.model_dump(), sort_keys=True) == json.dumps(results.model_dump(), sort_keys=True)


def test_a_baseline_is_several_times_smaller_and_its_limit_counts_it_spelled_out(stored, project, monkeypatch):
    words = {"values": dict.fromkeys("abcd", "outliers"), "layout": dict.fromkeys("abcd", "contiguous")}
    results = Results(backend="cpu", cases=[stored.case(runs=[stored.example(n, **words) for n in range(300)])])
    file = project.write("results.json", render_packed(results))
    assert 3 * file.stat().st_size < len(render_json(results))
    monkeypatch.setattr(json_file, "MAX_BYTES", 2 * file.stat().st_size)
    with pytest.raises(SetupError, match=r"cases\.0\.runs\.rows: spelled out, the file is over the limit"):
        read_results(file)
    monkeypatch.setattr(json_file, "MAX_BYTES", 100)
    with pytest.raises(SetupError, match=r"results\.json: the file is over the limit"):
        read_results(file)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({}, "runs.columns: Field required"),
        ({"columns": [{"key": ["seed"]}], "rows": [[1, 2]]}, "runs.rows.0: it has 2 cells for 1 columns"),
        (
            {"columns": [{"key": ["outcome"], "words": ["passed"]}], "rows": [[-1]]},
            "runs.rows.0: outcome is not a place",
        ),
        ({"columns": [{"key": ["seed"]}, {"key": ["seed", "n"]}], "rows": [[1, 2]]}, "runs.columns: seed is both"),
        ({"columns": [], "rows": [[]]}, "runs.0.seed: Field required"),
    ],
)
def test_a_damaged_table_is_named(stored, project, table, said):
    project.write("base.json", json.dumps({"format": 1, "backend": "cpu", "cases": [stored.case(runs=table)]}))
    run = stored.diff("base.json", stored.case())
    assert run.status == 2 and f"base.json: cases.0.{said}" in run.text
