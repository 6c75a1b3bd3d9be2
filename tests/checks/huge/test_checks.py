"""Each check on huge examples: where it fires, where it stays silent, and where it says that it could not look."""

import json
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("scaled_down")

TARGETS = Path(__file__).with_name("targets.py")
WEIGHTED = ", w: {shape: [cols]}"


def case(target, reference="2 * x", *, rows=2100, x="", inputs="", more="batch: rows"):
    """One huge example. At 2,100 rows it passes 2**16 elements."""
    code = f"python: {json.dumps(f'{TARGETS}:{target}')}" if target.isidentifier() else f"expr: {json.dumps(target)}"
    return f"""
params: {{rows: {{min: 1, max: 4096}}, cols: {{min: 1, max: 32}}}}
inputs: {{x: {{shape: [rows, cols], {x}}}{inputs}}}
target: {{{code}}}
reference: {{expr: {json.dumps(reference)}}}
draw: false
examples: [{{rows: {rows}, cols: 32, seed: 1}}]
{more}
"""


def notes(run):
    return " ".join(run.case["notes"])


@pytest.mark.parametrize(
    "text",
    [
        case("x + x"),
        case("x + x", more=""),
        case("x + x", x="layout: strided", more="same_bits_as: {expr: 2 * x}"),
        case("x.softmax(-1)", "x.softmax(-1)", x="dtype: bfloat16", more="grad: x"),
        case("x.T.contiguous()", "x.T"),
        case("x.flatten()", "x.flatten()", more="outputs: {y: {shape: [rows * cols]}}"),
        case("x.mul_(2)", more="inplace: x"),
        case("x - m[:, None]", "x - m[:, None]", inputs=", m: {from: x.mean(-1)}"),
        case("wavers_slightly", more="deterministic: false"),
        case("(x * x, x * x * 3)", "out0 * 3", more="given: out0"),
        case("x.view(-1, 4, cols).sum(1).repeat_interleave(4, 0)", "x.view(-1, 4, cols).sum(1).repeat_interleave(4, 0)",
             more="where: rows % 4 == 0"),
    ],
    ids=["plain", "no-batch", "twin", "gradient", "columns", "flat", "inplace", "from", "loose", "given", "groups"],
)  # fmt: skip
def test_a_right_target_passes_and_the_note_says_how_far_it_was_judged(project, text):
    run = project.check(text)
    run.passes("accuracy", "nonfinite", "unwritten", "uninitialized", "clobbered")
    assert run.case["checks"]["out-of-bounds"].startswith("ran, but only around inputs")
    judged = re.search(r"was judged in \d+ slices along `rows`, (\d+) of 2,100 in all", notes(run))
    assert judged and 64 < int(judged[1]) < 700 and "not judged" not in notes(run)


@pytest.mark.parametrize(
    ("target", "more", "part", "boundary"),
    [
        ("reads_wrapped", "batch: rows", "out[1024:", "2**15 elements of x"),
        ("reads_wrapped", "", "out[1024:", "2**15 elements of x"),
        ("reads_wrapped_bytes", "batch: rows", "out[256:", "2**15 bytes of x"),
        ("wrong_from_the_start", "batch: rows", "out[0:", None),
    ],
)
def test_wrong_values_are_found_and_a_boundary_before_them_is_named(project, target, more, part, boundary):
    finding = project.check(case(target, more=more)).finding("accuracy")
    assert f"those of {part}" in finding["message"] and finding["map"]["tensor"].startswith(part)
    named = re.search(r"That lies past (.*), where a 16-bit offset overflows", finding["message"])
    assert (named and named[1]) == boundary


@pytest.mark.parametrize(
    ("target", "kind", "more"),
    [
        ("skips_one", "unwritten", ""),
        ("skips_one", "unwritten", "deterministic: false"),
        ("adds_to_garbage", "uninitialized", ""),
        ("wavers", "nondeterministic", ""),
        ("wavers_once", "nondeterministic", ""),
    ],
)
def test_one_unsteady_element_is_found_outside_the_slices(project, target, kind, more):
    message = project.check(case(target, more=more)).finding(kind)["message"]
    assert "1 of 67,200 elements, first at [1409, 25]" in message and "past 2**15 elements of out" in message


def test_a_changed_input_and_another_twin_are_found(project):
    assert "first at [1024, 0]" in project.check(case("clobbers")).finding("clobbered")["message"]
    twin = f"same_bits_as: {{python: {json.dumps(f'{TARGETS}:reads_wrapped')}}}"
    assert "first at [1024, 0]" in project.check(case("x + x", more=twin)).finding("bitwise")["message"]


@pytest.mark.parametrize(
    "code",
    [
        "x - x.mean(0)",
        "x / rows",
        "x / x.abs().max()",
        "x.cumsum(0)",
        "x * (torch.arange(rows) % 2)[:, None]",
        "x * (1 + torch.arange(rows) // 500)[:, None]",  # no slice is long enough to show this
        "x * (1 + (len(x) > 500))",
        "x[torch.arange(rows).flip(0)]",
        "x.amax(0)",
        "x.mean(0)",
    ],
)
def test_a_reference_that_is_not_row_wise_gives_a_note_and_no_false_alarm(project, code):
    run = project.check(case(code, code).replace("min: 1, max: 32}", "min: 32, max: 32, multiple_of: 32}"))
    run.passes("unwritten", "nondeterministic")
    assert "the accuracy of out was not judged: the reference does not give it from some rows alone" in notes(run)
    assert run.case["checks"]["accuracy"].startswith("not run") and not run.case["runs"][0]["error_ratio"]


def test_a_weight_gradient_is_judged_with_the_earlier_rows_adding_nothing(project):
    reference, more = "F.rms_norm(x, (cols,), w, 1e-5)", "grad: [x, w]\nbatch: rows"
    run = project.check(case("norm", reference, inputs=WEIGHTED, more=more))
    run.passes("accuracy")
    assert "grad_w was judged only with grad_out zero before row 2,0" in notes(run)
    assert set(run.case["runs"][0]["error_ratio"]) == {"out", "grad_x", "grad_w"}
    wrong = project.check(case("norm_with_wrapped_weight_gradient", reference, inputs=WEIGHTED, more=more))
    assert [(each["kind"], each["output"]) for each in wrong.case["findings"]] == [("accuracy", "grad_w")]


def test_a_sum_over_rows_is_judged_only_where_the_case_allows_zeros(project):
    project.check(case("x.sum(0)", "x.sum(0)", more="")).passes("accuracy")
    assert "x zero before" in project.check(case("column_sums", "x.sum(0)", more="")).finding("accuracy")["message"]
    assert "out was not judged" in notes(project.check(case("x.sum()", "x.sum()", x="range: [1, 2]", more="")))


@pytest.mark.parametrize(
    ("code", "more", "why"),
    [("x + x[2000]", "", "IndexError"), ("x + x", "where: 7 // (rows // 2000) > 0", "zero")],
)
def test_a_case_that_cannot_take_fewer_rows_gives_a_note(project, code, more, why):
    run = project.check(case(code, code, more=more).replace("max: 32}", "max: 32, multiple_of: 32}"))
    assert run.status == 0 and re.search(f"not judged: the reference cannot run on some rows alone .*{why}", notes(run))
