"""A file gives the same case however it was saved or typed, and one past a limit is refused."""

import codecs
import json
import math
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerncheck.case.model import BadCase, Case
from kerncheck.compile.decoding import decode
from kerncheck.dtypes import DType

TARGET = "target: {expr: '0'}\n"
LAUNCH = "params: {n: 4, T: fp16}\noutputs: {y: {shape: n}}\ntarget: "


def indented_with(unit):
    return lambda text: re.sub(r"(?m)^(  )+", lambda indent: unit * (len(indent[0]) // 2), text).encode()


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "tab indents": indented_with("\t"),
    "non-breaking indents": indented_with("\xa0\xa0"),
    "tabs after colons": lambda text: text.replace(": ", ":\t").replace("\n", "\t\n").encode(),
    "non-breaking spaces": lambda text: text.replace(": ", ":\xa0").encode(),
    "zero-width spaces": lambda text: text.replace("rows", "\u200brows").encode(),
    "markers": lambda text: f"%YAML 1.2\n--- # first\n{text}...\n---\n\x1a".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(load, meaning, every_key, form):
    text = every_key.replace("Uses nearly", "Zoë’s: uses nearly")
    assert meaning(load(SAVED[form](text))) == meaning(load(text))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("1e-5", 1e-5),
        ("'1E-5'", 1e-5),
        ("1_024", 1024),
        ("0x10", 16),
        ("2**20", 2**20),
        ("1 / sqrt(64)", 0.125),
        ("−.5", -0.5),
        ("-.inf", -math.inf),
        ("FP16", DType.FLOAT16),
        ("torch.bfloat16", DType.BFLOAT16),
        ("True", True),
        ("no", False),
        ("'no'", "no"),
        ("y", "y"),
        ("None", None),
        ("none", "none"),
        ("channels-last", "channels-last"),
        ("2d", "2d"),
        ("!!str half", "half"),
    ],
)
def test_a_params_value(load, written, value):
    (read,) = load(f"{TARGET}params: {{p: [{written}]}}").params["p"].values
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize(("ends", "kind"), [("1, max: 1e6", int), ("0, max: 1.0", float), ("1e-3, max: 1", float)])
def test_a_range_is_whole_or_real(load, ends, kind):
    span = load(f"{TARGET}params: {{p: {{min: {ends}}}}}").params["p"]
    assert type(span.min) is type(span.max) is kind


def test_names_that_yaml_or_dtypes_would_claim(load):
    case = load(TARGET + "params: {n: 1, y: 2, on: 3, half: 4}\ninputs: {x: {shape: [n, y, on, half], when: on}}")
    scope = {name: param.values[0] for name, param in case.params.items()}
    assert [size.integer(scope) for size in case.inputs["x"].shape] == [1, 2, 3, 4]
    assert case.inputs["x"].shape[3].names == {"half"}


@pytest.mark.parametrize("kernel", ["k<{T}>", "k<float, 4>", "ns::k<{T}, Op<1, 2>, (3 < 4)>", "{n}_k", "{n}"])
def test_a_kernel_name_needs_no_quotes(load, kernel):
    rest = ["grid: cdiv(n, max(1, 2))", "block: 1", "when: n<2", "shared: n>1"]
    for separator, brackets in ((", ", "{%s}"), ("\n  ", "\n  %s")):
        (launch,) = load(LAUNCH + brackets % separator.join(["cuda: k.cu", f"kernel: {kernel}", *rest])).target.launches
        assert (launch.kernel, launch.grid[0].text, launch.when.text) == (kernel, "cdiv(n, max(1, 2))", "n<2")


def test_code_needs_no_quotes(load):
    code = 'F.pad(x[:, None], (1, 1), mode="a) b")'
    assert load(f"inputs: {{x: {{shape: 1}}}}\ntarget: {{expr: {code}}}").target.text == code


def test_json_is_yaml(load):
    case = load(json.dumps({"description": "😀", "target": {"expr": "0"}, "params": {"e": 1e-7}}, indent="\t"))
    assert (case.description, case.params["e"].values) == ("😀", (1e-7,))


def test_anchors_and_merge_keys(load):
    case = load(TARGET + "x-a: &a {shape: 2, dtype: half}\ninputs: {x: *a, z: {dtype: int8, <<: [*a, {shape: 3}]}}")
    assert [(x.shape[0].text, x.dtype.text) for x in case.inputs.values()] == [("2", "half"), ("2", "int8")]


def test_an_edit_keeps_its_tabs_and_spaces(load):
    edit = '  - file: k.cu\n    replace: |\n      if (a)\n      \tb;\tc\n    with: "\xa0\t"'
    (read,) = (
        load(f"{TARGET}faults:\n f:\n  expect: race\n  edits:\n{edit}".replace("\n", "\r\n").encode()).faults["f"].edits
    )
    assert (read.replace, read.replacement) == ("if (a)\n\tb;\tc\n", "\xa0\t")


def test_free_text_may_be_in_curly_quotes(load):
    case = load(TARGET + "description: “Fast”\nknown: {kind: race, reason: “Benign”}")
    assert (case.description, case.known[0].reason) == ("“Fast”", "“Benign”")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["é", "Zoë’s", "± 1 µs"])
def test_a_short_file_with_no_mark(load, encoding, text):
    assert load(f"{TARGET}description: {text}".encode(encoding)).description == text


BOMB = "x-0: &a0 [1]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 25))
REFUSED = {
    "how wide a tab is": "params:\n  a:\n\tb: 1\n",
    "1 MiB": "#" * 2**20 + "\n",
    "5,000 documents": "---\na: 1\n" * 5000,
    "32 levels": "a: " + "[" * 100_000,
    "refers to itself": "a: &a [*a]",
    "100,000 values": BOMB,
    "4,000 characters": "rejects: " + "1+" * 3000 + "1",
    "100 levels": "rejects: " + "-" * 3000 + "1",
    "25 dimensions": f"inputs: {{x: {{shape: {[1] * 26}}}}}",
    "limit of 2**1024": "reference: {expr: torch.ones(1) + 2**2**99}",
    "control character U+0000": "description: A case file that has been damaged \0 in the middle.",
    "merge conflict": "<<<<<<< HEAD\na: 1\n=======\na: 2\n>>>>>>> other\n",
    "closing quote": 'a: "b',
    "curly quotes": "params: {mode: [“sum”]}",
    "Markdown fence": "```\n",
    "space after the colon in 'min:1'": "params: {n: {min:1, max: 2}}",
    "square brackets": "inputs: {x: {shape: (2, 3)}}",
    "with / between its parts": "reference: {python: .\\ops.py:f}",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_refused(refusal, cause):
    assert cause in refusal((TARGET + REFUSED[cause]).encode()).cause


def test_damage_never_raises(load_all, every_key):
    chance = random.Random(0)
    words = re.findall(r"\w+|\s+|.", every_key)
    noise = [*"[]{}(),:&*!|>'\"\\#?-\t\n", "", "null", "[]", "{}", "1e999", "9**300", "nan", "<<", "\\U99999999"]
    outcomes = set()
    for _ in range(400):
        damaged = list(words)
        damaged[chance.randrange(len(words))] = chance.choice(chance.choice([noise, words]))
        outcomes.update(map(type, load_all("".join(damaged).encode())))
    assert outcomes == {Case, BadCase}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), max_size=40))
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decode(text.encode()) == text
