import json
from pathlib import Path

import jsonschema
import pytest
import yaml

import kerncheck
from kerncheck.case import model
from kerncheck.case.json_schema import case_schema
from kerncheck.case.loader import load_file
from kerncheck.cli import main

ROOT = Path(__file__).parents[2]
SCHEMA = case_schema()
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
FILES = sorted(path for folder in ("cases", "tests/samples") for path in (ROOT / folder).rglob("*.yaml"))
FILES = [path for path in FILES if ".sources" not in path.parts]  # what `make libraries` downloads

WIDE = """
params: {n: {min: 1, max: 1e3, multiple_of: 2, also: [4]}, eps: 1e-5}
inputs: {x: {shape: [n], range: {min: 0, max: 1}, values: tiny, layout: [strided]}}
outputs: {y: {shape: [cdiv(n, 2)], init: zeros}}
target:
  cuda: k.cu
  launches: [{kernel: k, grid: cdiv(n, 32), block: 32, args: [{struct: [x, {int32: n}]}, null], cooperative: true}]
reference: {expr: x}
tolerance: {y: {atol: 1e-4}}
known: [{kind: race, reason: It is old., output: y}]
faults: {slip: {expect: [race], edits: [{file: k.cu, replace: a, with: b}]}}
x-anchors: {anything: 1}
"""


def test_the_command_prints_the_committed_copy(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["schema"])
    printed = capsys.readouterr().out
    assert stopped.value.code == 0
    jsonschema.Draft7Validator.check_schema(json.loads(printed))
    committed = (ROOT / "docs/kerncheck.schema.json").read_text()
    assert printed == committed, "run `kerncheck schema > docs/kerncheck.schema.json`"


def test_it_accepts_every_case_file_as_plain_yaml_reads_it():
    assert len(FILES) > 20
    for path in FILES:
        for document in filter(None, yaml.load_all(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))):
            assert [error.message for error in VALIDATOR.iter_errors(document)] == [], path


@pytest.mark.parametrize(
    ("typed", "source", "left_out"),
    [
        ("CaseKeys", model.Case, {"format", "target", "reference", "faults", "project_defaults"}),
        ("Input", model.Input, set()),
        ("Output", model.Buffer, set()),
        ("Range", model.RangeParam, set()),
    ],
)
def test_the_types_for_type_checkers_have_the_keys_of_the_models(typed, source, left_out):
    assert set(getattr(kerncheck, typed).__annotations__) == source.file_keys().keys() - left_out


def test_every_key_is_described():
    for record in (SCHEMA, *SCHEMA["definitions"].values()):
        assert all(each["description"] for each in record.get("properties", {}).values())


def test_it_accepts_what_the_loader_does(tmp_path):
    (tmp_path / "k.cu").touch()
    (tmp_path / "wide.yaml").write_text(WIDE)
    assert [type(case) for case in load_file(tmp_path / "wide.yaml")] == [model.Case]
    VALIDATOR.validate(yaml.safe_load(WIDE))


@pytest.mark.parametrize(
    "word",
    [
        *("params:", "multiple_of:", "layout:", "init:", "launches:", "cooperative:", "struct:", "expr:", "atol:"),
        *("output:", "expect:", "with:", "target:", "strided", "tiny", "zeros", "race"),
    ],
)
def test_it_rejects_a_misspelling(word):
    assert not VALIDATOR.is_valid(yaml.safe_load(WIDE.replace(word, word[0] + word, 1)))
