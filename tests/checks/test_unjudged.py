"""A case says what it did not judge, and gives the true reason."""

import pytest

NAN = "(-x.abs() - 1).log()"


def case(target, reference, more=""):
    return f"""
params: {{rows: {{min: 1, max: 9}}, cols: {{min: 1, max: 20}}}}
inputs: {{x: {{shape: [rows, cols]}}}}
target: {{expr: "{target}"}}
reference: {{expr: "{reference}"}}
{more}
"""


@pytest.mark.parametrize(
    "text",
    [
        case("None", "None"),
        case("(None, None)", "(None, None)"),
        case("(x.mul_(3), None)[1]", "None", "destroys: [x]"),
        case("3 * x", "None", "outputs: {y: {shape: [rows, cols]}}"),
    ],
    ids=["none", "tuple", "destroys", "declared"],
)
def test_a_case_that_compares_nothing_is_an_error(project, text):
    run = project.check(text, examples=4)
    assert (run.status, run.case["status"]) == (2, "error"), run.text
    assert "case.yaml:4: reference: nothing was compared" in run.case["reason"] and "`inplace`" in run.case["reason"]


def test_some_examples_may_have_no_result(project):
    project.check(case("x + x if rows > 1 else None", "2 * x if rows > 1 else None")).passes("accuracy")


def test_a_result_that_only_the_target_lacks_is_a_finding(project):
    project.check(case("None", "2 * x"), examples=2).finding("signature")


@pytest.mark.parametrize("more", ["", "tolerance: {atol: 1}", "precision: exact"])
def test_a_reference_of_nan_checks_nothing(project, more):
    run = project.check(case("5 * (-x.abs()).sqrt()", "(-x.abs()).sqrt()", more))
    assert (run.status, run.case["status"]) == (2, "skipped"), run.text
    assert "NaN" in run.case["reason"] and run.case["checks"]["accuracy"].startswith("not run: the reference gives NaN")


def test_one_output_of_nan_is_named(project):
    run = project.check(case(f"x + x, {NAN}", f"2 * x, {NAN}"))
    run.passes("accuracy")
    assert run.case["notes"][-1] == "In 12 of 12 examples the reference's out1 held NaN and no number to judge."


@pytest.mark.parametrize("code", ["F.pad(x.abs() + 1, (0, 1), value=math.nan)", "torch.where(x > 0, 0.0, -math.inf)"])
def test_nan_beside_numbers_and_a_mask_of_infinities_are_judged(project, code):
    run = project.check(case(code, code))
    run.passes("accuracy")
    assert "NaN" not in run.text


def test_a_number_in_place_of_nan_is_found_and_its_reproducer_passes_once_mended(project):
    run = project.check(case(f"{NAN}.nan_to_num()", NAN), examples=2)
    finding = run.finding("nonfinite")
    file = run.out / finding["reproducer"]
    file.write_text(file.read_text().replace(".nan_to_num()", ""))
    project.reproduce(run, finding).passes("nonfinite")
    assert project.reproduce(run, finding, "--require", "accuracy").status == 2


@pytest.mark.parametrize(
    ("code", "more", "reason"),
    [
        ("x.sum(0)", "examples: [{rows: 1}]", "`rows` is not a whole dimension"),
        ("x + x", "where: rows < 2", "no example had `rows` above 1"),
    ],
)
def test_the_batch_check_says_why_it_did_not_run(project, code, more, reason):
    run = project.check(case(code, code, f"batch: rows\n{more}"))
    assert run.case["checks"]["bitwise"].startswith(f"not run: {reason}")
