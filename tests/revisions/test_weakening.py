import pytest
import yaml

from kerncheck.case.loader import load_file
from kerncheck.revisions.weakening import weakenings

BASE = {
    "params": {"n": {"min": 1, "max": 99}, "dtype": ["float16", "float32"], "eps": 0.5},
    "inputs": {"x": {"shape": ["n"], "range": [-2, 2]}},
    "target": {"expr": "x + eps"},
    "reference": {"expr": "x + eps"},
    "grad": ["x"],
    "examples": [{"n": 7}],
    "known": [{"kind": "race", "reason": "old"}],
}


def weakened(tmp_path, edit):
    cases = []
    for keys in (BASE, {key: value for key, value in (BASE | edit).items() if value is not None}):
        (tmp_path / "case.yaml").write_text(yaml.safe_dump(keys))
        cases += load_file(tmp_path / "case.yaml")
    return [key for key, _ in weakenings(*cases)]


def params(**changed):
    return {"params": BASE["params"] | changed}


def input_with(**changed):
    return {"inputs": {"x": BASE["inputs"]["x"] | changed}}


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        (params(n={"min": 1, "max": 50}), "params.n"),
        (params(n={"min": 1, "max": 99, "multiple_of": 7}), "params.n"),
        (params(n=[7]), "params.n"),
        (params(dtype=["float32"]), "params.dtype"),
        (input_with(range=[0, 2]), "inputs.x.range"),
        (input_with(values=["normal"]), "inputs.x.values"),
        (input_with(layout="contiguous"), "inputs.x.layout"),
        ({"where": "n > 3"}, "where"),
        ({"reference": None}, "reference"),
        ({"grad": None}, "grad"),
        ({"examples": None}, "examples"),
        ({"draw": False}, "draw"),
        ({"archs": ["sm_90"]}, "archs"),
        ({"requires": "cuda"}, "requires"),
        ({"tolerance": {"atol": 1}}, "tolerance"),
        ({"precision": "bfloat16"}, "precision"),
        ({"deterministic": False}, "deterministic"),
        ({"known": [{"kind": "accuracy", "reason": "old"}]}, "known"),
    ],
)
def test_an_edit_that_checks_less_is_named(tmp_path, edit, key):
    assert weakened(tmp_path, edit) == [key]


@pytest.mark.parametrize(
    "edit",
    [
        {},
        params(n={"min": 0, "max": 200}, dtype=["float16", "bfloat16", "float32"], eps=0.25),
        input_with(range=[-4, 4]),
        {"known": [{"kind": "race", "reason": "reworded"}], "description": "New"},
        {"known": None, "graph": True, "examples": [{"n": 7, "seed": 1}, {"n": 9}]},
    ],
)
def test_other_edits_are_not(tmp_path, edit):
    assert weakened(tmp_path, edit) == []
