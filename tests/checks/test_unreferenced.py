"""NaN in a case with no reference."""

import pytest


def case(expr, x=""):
    return f"""
        params: {{cols: {{min: 1, max: 64}}, fast: [false, true]}}
        inputs: {{x: {{shape: [3, cols]{x}}}}}
        target: {{expr: "{expr}"}}
    """


@pytest.mark.parametrize("expr", ["x * math.nan", "x.sqrt()", "x.abs() + math.inf", "x * math.nan if fast else x"])
def test_nan_in_most_examples_is_a_finding_that_suggests_a_range(project, backend, expr):
    run = project.check(case(expr), backend=backend)
    finding = run.finding("nonfinite")
    assert "`range`" in finding["message"]
    assert project.reproduce(run, finding, backend=backend).finding("nonfinite")["id"] == finding["id"]


def test_a_mask_of_infinities_passes(project):
    project.check(case("x.masked_fill(torch.arange(3)[:, None] > 1, -math.inf)")).passes()


def test_a_range_that_keeps_to_the_domain_passes(project):
    run = project.check(case("x.sqrt()", ", range: [0, 9]"))
    run.passes()
    assert run.case["checks"]["nonfinite"].startswith("ran, but only for NaN in most examples")


@pytest.mark.parametrize(("expr", "x"), [("x.var(-1)", ""), ("x - x", ", values: special")])
def test_nan_in_a_few_examples_or_from_special_values_is_a_note(project, expr, x):
    run = project.check(case(expr, x))
    run.passes()
    assert "out holds NaN in some examples" in " ".join(run.case["notes"])
