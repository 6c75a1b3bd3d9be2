import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kerncheck.case.given import Digests
from kerncheck.case.loader import load_file
from kerncheck.case.model import Case, Layout, Regime
from kerncheck.case.reproducer import reproducer_text
from kerncheck.dtypes import DType
from kerncheck.examples.example import Example

NOTHING = {"params": {}, "seed": 0, "values": {}, "layout": {}, "data": {}}
AWKWARD = ["1e5", "half", "true", "no", "null", "None", "", " a", "1-2", "“a”", "a\n---\nb", "\xa0", "\u200b", "p"]
TEXT = st.text() | st.sampled_from(AWKWARD)
VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(DType) | TEXT


def reproduce(case, folder, comment="found once\nagain: here", digests=None, **example):
    folder.mkdir(parents=True, exist_ok=True)
    text = reproducer_text(case, [Example(**NOTHING | example)], folder=folder, comment=comment, digests=digests)
    (folder / "again.yaml").write_text(text, encoding="utf-8")
    (again,) = load_file(folder / "again.yaml")
    assert isinstance(again, Case), f"{again.error}\n{text}"
    return again


def test_it_is_the_same_case(load, meaning, every_key, folder):
    (folder.parent / "pyproject.toml").write_text('[tool.kerncheck]\noptions = ["-Ilib", "-I/usr/include"]')
    case = load(every_key)
    again = reproduce(case, folder.parent / "reports/repro", data={"x": folder / "x.npy"})
    before, after = meaning(case), meaning(again)
    changed = {key for key in before if before[key] != after[key]}
    assert changed == {"file", "target", "same_bits_as", "examples", "known", "faults", "project_defaults"}
    for key in ("target", "same_bits_as"):
        assert {name for name in before[key] if before[key][name] != after[key][name]} <= {"folder", "options"}
    here = f"../../{folder.name}/include"
    assert again.target.options == (
        "-I../../lib",
        "-I/usr/include",
        "-DVEC={vec}",
        f"-I{here}",
        "-include",
        f"{here}/first.h",
    )
    assert (again.known, again.faults, again.draw, again.examples[0].data) == ((), {}, False, {"x": folder / "x.npy"})


@pytest.mark.parametrize("digest", ["0123456789012345", "1234567890123456", "12e4567890123456", "0b10101010101010"])
def test_a_digest_that_looks_like_a_number_reads_back(load, folder, digest):
    digests = Digests(backend="cuda", arch="sm_90", inputs=digest, outputs={"out": digest})
    assert reproduce(load("target: {python: ops:f}"), folder, digests=digests).examples[0].digests == digests


def test_it_moves_with_its_checkout(load, folder):
    reproduce(load("target: {python: ops:f}"), folder / "reports")
    moved = folder.rename(folder.with_name("moved"))
    (again,) = load_file(moved / "reports/again.yaml")
    assert (again.name, again.target.module) == ("case", moved / "ops.py")


def test_it_works_from_a_linked_folder(load, every_key, folder):
    (folder / "a/b/c").mkdir(parents=True)
    (folder / "link").symlink_to("a/b/c")
    assert reproduce(load(every_key), folder / "link/repro").target.path == folder / "k.cu"


@pytest.mark.parametrize(
    ("param", "tensor"), [("p", "x"), ("seed", "values"), ("params", "data"), ("on", "file"), ("requires", "x")]
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    value=VALUES,
    seed=st.integers(0, 2**64 - 1),
    regime=st.sampled_from(Regime),
    layout=st.sampled_from(Layout),
    data=st.floats() | st.lists(st.lists(st.floats() | st.integers(), min_size=2, max_size=2), max_size=3),
    comment=TEXT,
)
def test_the_example_reads_back_exactly(
    load, meaning, folder, param, tensor, value, seed, regime, layout, data, comment
):
    case = load(f"params: {{{param}: 1}}\ninputs: {{{tensor}: {{shape: 2}}}}\ngrad: {tensor}\ntarget: {{expr: '0'}}")
    example = {
        "params": {param: value},
        "seed": seed,
        "values": {tensor: regime, "grad_out": regime},
        "layout": {tensor: layout},
        "data": {tensor: data},
        "arch": "sm_100",
    }
    (again,) = reproduce(case, folder / "repro", comment, **example).examples
    assert meaning(again) == meaning(example | {"requires_cuda": False, "digests": None, "strides": {}}) | {
        "where": None
    }
