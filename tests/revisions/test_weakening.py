import pytest
import yaml

from kerncheck.case.loader import load_file
from kerncheck.revisions.weakening import weakened_defaults, weakenings

BASE = {
    "params": {"n": {"min": 1, "max": 99}, "dtype": ["float16", "float32"], "eps": 0.5},
    "inputs": {"x": {"shape": ["n"], "range": [-2, 2]}},
    "target": {"expr": "eps + x"},
    "reference": {"expr": "x + eps"},
    "grad": ["x"],
    "examples": [{"n": 7}],
    "known": [{"kind": "race", "reason": "old"}],
}


def weakened(tmp_path, edit, base=BASE):
    cases = []
    for keys in (base, {key: value for key, value in (base | edit).items() if value is not None}):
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
        ({"params": {"n": BASE["params"]["n"], "eps": 0.5}}, "params"),
        (input_with(range=[0, 2]), "inputs.x.range"),
        (input_with(range=["-most", "most"]) | {"let": {"most": 1}}, "inputs.x.range"),
        (input_with(values=["normal"]), "inputs.x.values"),
        (input_with(layout="contiguous"), "inputs.x.layout"),
        (input_with(shape=["n // 8"]), "inputs.x.shape"),
        (input_with(shape=[4]), "inputs.x.shape"),
        (input_with(dtype="float16"), "inputs.x.dtype"),
        ({"reference": BASE["target"]}, "reference"),
        ({"grad_range": [0, 1]}, "grad_range"),
        ({"guessed": True}, "guessed"),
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
        input_with(range=[-4, 4], dtype="dtype"),
        input_with(range=["-most", "most"]) | {"let": {"most": 2}, "precision": "float32"},
        input_with(shape=["size"]) | {"let": {"size": "n"}},
        {"known": [{"kind": "race", "reason": "reworded"}], "description": "New"},
        {"known": None, "graph": True, "examples": [{"n": 7, "seed": 1}, {"n": 9}]},
    ],
)
def test_other_edits_are_not(tmp_path, edit):
    assert weakened(tmp_path, edit) == []


@pytest.mark.parametrize(
    ("edit", "keys"),
    [
        ({"params": {"n": {"min": 1, "max": 99}, "d": 4}}, ["inputs.x.shape"]),
        ({"let": {"wide": "d"}}, ["inputs.x.shape"]),
        ({"params": {"m": {"min": 1, "max": 9}, "d": 64}, "inputs": {"x": {"shape": ["m", "2*d"]}}}, ["params.m"]),
        ({"params": {"m": {"min": 1, "max": 99}, "d": 64}, "inputs": {"x": {"shape": ["m", "2*d"]}}}, []),
        ({"params": {"n": {"min": 1, "max": 99}, "d": [64, 128]}}, []),
    ],
)
def test_sizes_are_followed_through_constants_and_new_names(tmp_path, edit, keys):
    base = {"params": {"n": {"min": 1, "max": 99}, "d": 64}, "let": {"wide": "2 * d"}, "target": {"expr": "x"}}
    assert weakened(tmp_path, edit, base | {"inputs": {"x": {"shape": ["n", "wide"]}}}) == keys


@pytest.mark.parametrize(
    ("edit", "keys"),
    [
        ({"where": "n > 1"}, []),
        ({"params": {"n": {"min": 1, "max": 9}, "a": {"min": 0, "max": 4}}}, ["params.a"]),
        ({"outputs": {"y": {"shape": ["min(n, 4)"]}}}, ["outputs.y.shape"]),
        ({"outputs": {"y": {"shape": ["n"], "dtype": "float16"}}}, ["outputs.y.dtype"]),
    ],
)
def test_spaces_do_not_count_and_outputs_and_fractions_do(tmp_path, edit, keys):
    base = {"params": {"n": {"min": 1, "max": 9}, "a": {"min": 0, "max": 4.0}}, "where": "n>1", "target": {"expr": "x"}}
    base |= {"inputs": {"x": {"shape": ["n"]}}, "outputs": {"y": {"shape": ["n"]}}}
    assert weakened(tmp_path, edit, base) == keys


def test_project_defaults_that_check_less_are_named():
    strict, lax = (
        {"require": ("race",), "fail_on_skip": True},
        {"examples": 3, "allow_bits": ("*",), "allow_skip": True},
    )
    keys = {"examples", "require", "allow-bits", "allow-skip", "fail-on-skip"}
    assert (dict(weakened_defaults(strict, lax)).keys(), list(weakened_defaults(lax, strict))) == (keys, [])
