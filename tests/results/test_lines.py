"""What a diff says of the lines that moved the bits, and the SARIF that puts it on them."""

import json

import pytest

FUSED = {"fma.rn.f32": [0]}
APART = {"mul.rn.f32 add.f32": [0]}


def side(stored, *lines, moved=False, ptx="p", machine_code="m", name="k"):
    """Each line is its number, text and steps."""
    kernels = [{"name": name, "ptx": ptx, "machine_code": machine_code}]
    steps = [{"path": "src/a b.cu", "line": line, "text": text, "steps": steps} for line, text, steps in lines]
    runs = [stored.example(1, outputs={"y": "new" if moved else "old"})]
    return stored.case(runs=runs, arithmetic={"kernels": kernels, "lines": steps})


def said(run):
    return next(row["detail"] for row in run.rows if row["change"] == "lines")


def remarks(folder):
    return json.loads((folder / "findings.sarif").read_text())["runs"][0]["results"]


def test_a_line_that_only_moved_is_not_named_and_one_that_was_compiled_otherwise_is(stored):
    base = side(stored, (3, "a = b * c + d;", FUSED), (4, "y = a * x + b;", FUSED))
    run = stored.diff(base, side(stored, (8, "a = b*c + d;", FUSED), (9, "y = a * x + b;", APART), moved=True))
    assert said(run) == "a b.cu:9: one `fma` became `mul` and `add`"
    (remark,) = remarks(run.out)
    place = remark["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]) == ("src/a%20b.cu", {"startLine": 9})


def test_a_modifier_is_shown_where_it_is_the_difference(stored):
    head = side(stored, (3, "y = a / b;", {"div.approx.f32": [0]}), moved=True)
    run = stored.diff(side(stored, (3, "y = a / b;", {"div.rn.f32": [0]})), head)
    assert said(run).endswith("one `div.rn.f32` became `div.approx.f32`")


@pytest.mark.parametrize(
    ("backend", "change", "words"),
    [
        ("cuda", {"machine_code": "other"}, "ptxas alone made the change"),
        ("cpu", {"machine_code": "other"}, "PTX is the same. Look at their launches"),
        ("cuda", {}, "PTX is the same. Look at their launches"),
        ("cuda", {"ptx": "other", "machine_code": "other"}, "Their order or operands changed"),
        ("cuda", {"name": "other"}, "Head launches other kernels"),
    ],
)
def test_where_no_line_changed(stored, backend, change, words):
    line = (3, "y = a * x + b;", FUSED)
    base = stored.save("old", side(stored, line), backend=backend)
    assert words in said(
        stored.diff(base, stored.save("new", side(stored, line, moved=True, **change), backend=backend))
    )


def test_no_line_is_named_while_the_bits_stay(stored):
    run = stored.diff(side(stored, (3, "y", FUSED)), side(stored, (3, "y", APART)))
    assert (run.status, run.rows, remarks(run.out)) == (0, [], [])


def test_architectures_are_compared_on_request(stored):
    base = stored.save("old", side(stored, (3, "y", FUSED)))
    head = stored.save("new", side(stored, (3, "y", APART), moved=True), arch="sm_100")
    assert stored.diff(base, head).status == 2
    run = stored.diff(base, head, "--across-archs")
    assert run.status == 1 and {("bits", "op", "y"), ("lines", "op", "")} <= run.changes


def test_a_findings_text_stays_text_and_one_without_a_line_is_left_out(stored, project):
    source = [{"file": "k.cu", "line": line, "text": "", "path": "k.cu"} for line in (2, 7)]
    race = stored.finding("race", message="[a](1) {0} k.cu:7, after k.cu:2", source=source)
    out = project.command("report", stored.save("run", stored.case(findings=[race, stored.finding("hang")]))).out
    (remark,) = remarks(out)
    assert "\\[a\\](1) {{0}}" in remark["message"]["text"]
    places = (*remark["locations"], *remark["relatedLocations"])
    assert [each["physicalLocation"]["region"]["startLine"] for each in places] == [7, 2]
