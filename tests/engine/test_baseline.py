"""`run --baseline` replays a run's examples and compares bits."""

import json
import re

import pytest

CASE = """
params: {{n: {{min: 1, max: {most}}}, dtype: [{dtypes}]{params}}}
inputs: {{x: {{shape: [n], dtype: dtype, layout: contiguous{inputs}}}}}
target: {{expr: "{target}"}}
reference: {{expr: x / 3}}
{more}
"""
DIVIDED, MULTIPLIED = "x / torch.full_like(x, 3)", "x * (1 / 3)"


def run(project, *options, **edits):
    keys = {"target": DIVIDED, "most": 300, "dtypes": "float32", "params": "", "inputs": "", "more": ""}
    case = project.write("case.yaml", CASE.format(**keys | edits))
    return project.command("run", case, "--backend", "cpu", *options)


@pytest.fixture
def base(project):
    return run(project, "--seed", 7, "--examples", 9)


def test_unchanged_code_runs_the_same_examples_and_passes(project, base):
    head = run(project, "--baseline", base.out)
    head.passes()
    assert head.case["checks"]["bitwise"] == "ran, against the baseline only"
    assert head.case["runs"] == base.case["runs"] and base.case["checks"]["bitwise"].startswith("not run")
    assert "bitwise in case" not in base.text + head.text  # under "Not checked"


def test_moved_bits_are_a_finding_unless_they_are_allowed(project, base):
    head = run(project, "--baseline", base.out / "results.json", target=MULTIPLIED)
    finding = head.finding("bitwise")
    assert finding["output"] == "out" and "than in the baseline" in finding["message"]
    assert run(project, "--baseline", base.out, "--allow-bits", "other*", target=MULTIPLIED).status == 1
    allowed = run(project, "--baseline", base.out, "--allow-bits", "ca*", target=MULTIPLIED)
    allowed.passes()
    assert "--allow-bits accepts that" in allowed.text
    compared = project.command("diff", base.out, head.out)
    assert compared.status == 1 and "may be older" not in compared.text
    assert project.command("diff", base.out, head.out, "--allow-bits", "case").status == 0


def test_a_reproducer_needs_no_baseline_and_compares_only_like_with_like(project, base):
    head = run(project, "--baseline", base.out, target=MULTIPLIED)
    finding = head.finding("bitwise")
    again = project.reproduce(head, finding)
    assert (again.finding("bitwise")["id"], again.finding("bitwise")["params"]) == (finding["id"], finding["params"])
    file = again.out / again.finding("bitwise")["reproducer"]
    text = file.read_text()

    def edited(old, new, *options):
        assert old in text
        file.write_text(text.replace(old, new))
        return project.command("run", file, "--backend", "cpu", *options)

    edited("", "").finding("bitwise")
    edited("", "", "--baseline", base.out, "--allow-bits", "case").passes()
    fixed = edited(MULTIPLIED, DIVIDED)
    fixed.passes()
    assert fixed.case["checks"]["bitwise"].startswith("ran")
    for old, new, said in [
        ('backend: "cpu"', "backend: cuda", "are from cuda"),
        ('arch: "sm_90"', "arch: sm_80", "sm_80"),
        ('CPU"', 'other"', "other, and this run is on"),
        ("seed: ", "seed: 1", "the inputs have the digest"),
        ("draw: false", "draw: false\ndeterministic: false", "out is declared"),
    ]:
        unlike = edited(old, new)
        assert (unlike.status, unlike.case["status"]) == (2, "skipped")
        assert said in unlike.case["reason"] and said in unlike.case["checks"]["bitwise"]


def test_digests_from_elsewhere_leave_the_drawn_examples_checked(project):
    digests = f"{{backend: cuda, arch: sm_90, inputs: {'0' * 16}, outputs: {{out: {'0' * 16}}}}}"
    head = run(project, "--examples", 2, more=f"examples: [{{n: 3, digests: {digests}}}]")
    head.passes("accuracy")
    assert "example on line 5 were not compared" in head.text and head.case["checks"]["bitwise"].startswith("not run")
    misnamed = run(project, "--examples", 2, more=f"examples: [{{digests: {digests.replace('out:', 'ot:')}}}]")
    assert misnamed.status == 2 and "case.yaml:5: examples[0].digests.outputs.ot" in misnamed.text


def test_what_has_no_like_in_the_baseline_is_named_as_not_compared(project, base):
    file = base.out / "results.json"
    text = file.read_text().replace(base.case["runs"][3]["inputs"], "0" * 16)
    file.write_text(text.replace('"outputs": {', '"outputs": {"gone": "0", '))
    head = run(project, "--baseline", base.out)
    assert "In 1 example the inputs are not the baseline's" in head.text
    assert "gone, which the target no longer" in head.finding("bitwise")["message"]
    file.write_text(text.replace(' CPU"', ' other"'))
    elsewhere = run(project, "--baseline", base.out, target=MULTIPLIED)
    assert elsewhere.status == 2 and "keep a baseline for each" in elsewhere.text


def test_bits_that_were_never_promised_are_not_compared(project):
    base = run(project, "--examples", 9, more="deterministic: false")
    head = run(project, "--baseline", base.out, target=MULTIPLIED, more="deterministic: false")
    head.passes()
    assert head.case["checks"]["bitwise"].startswith("not run") and "No bits could be compared" in head.text
    assert project.command("diff", base.out, head.out).status == 0


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"more": "deterministic: false"}, "head declares it `deterministic: false`"),
        ({"dtypes": "float64"}, "head did not run them"),
        ({"inputs": ", range: [1, 2]"}, "the inputs differ"),
    ],
)
def test_bits_that_can_no_longer_be_compared_fail_until_that_is_accepted(project, base, edit, said):
    head = run(project, "--baseline", base.out, "--examples", 9, **edit)
    assert said in head.finding("bitwise")["message"] and "--allow-bits case" in head.text
    allowed = run(project, "--baseline", base.out, "--examples", 9, "--allow-bits", "case", **edit)
    allowed.passes()
    for each in (head, allowed):
        diff = project.command("diff", base.out, each.out)
        assert diff.status != 0 and said in diff.text and "--allow-bits case" in diff.text
        assert project.command("diff", base.out, each.out, "--allow-bits", "case").status == 0


def test_a_known_entry_does_not_accept_moved_bits(project, base):
    run(project, "--baseline", base.out, target=MULTIPLIED, more="known: [{kind: bitwise, reason: old}]").finding(
        "bitwise"
    )


def test_a_case_that_is_now_skipped_leaves_the_run_incomplete(project, base):
    assert run(project, "--baseline", base.out, more="requires: cuda").case["incomplete"]


@pytest.mark.parametrize(("kind", "wrong"), [("accuracy", "x"), ("crash", "x.nope()")])
def test_a_known_finding_may_shrink_but_not_spread(project, kind, wrong):
    def wrong_past(n, *options):
        target, known = f"{wrong} if n > {n} else {DIVIDED}", f"known: [{{kind: {kind}, reason: old}}]"
        return run(project, "--examples", 16, *options, target=target, more=known)

    narrow, wide = wrong_past(200), wrong_past(30)
    diff = project.command("diff", narrow.out, wide.out)
    assert diff.status == 1 and "has spread to" in diff.text and "--allow-bits case" in diff.text
    assert project.command("diff", narrow.out, wide.out, "--allow-bits", "case").status == 0
    assert project.command("diff", wide.out, narrow.out).status == 0
    baseline = project.command("report", narrow.out, "--baseline-only").out
    wrong_past(200, "--baseline", baseline).passes()
    assert kind in wrong_past(30, "--baseline", baseline).kinds


def test_a_new_param_with_one_value_keeps_the_examples_paired(project):
    base = run(project, "--examples", 20)
    edit = {"params": ", unit: 1", "target": "x * (unit / 3)"}
    diff = project.command("diff", base.out, run(project, "--examples", 20, **edit).out)
    assert diff.status == 1 and re.search(r"Less accurate.*RMS error [12]\.\d times larger", diff.text)
    assert "1 case, 20 examples" in diff.text
    assert "other bits" in run(project, "--baseline", base.out, **edit).finding("bitwise")["message"]
    run(project, "--baseline", base.out, params=", unit: 1").passes()


def test_a_listed_example_that_was_filled_in_otherwise_is_replayed_with_its_data(project):
    listed = "draw: false\nexamples: [{n: 3, data: {x: [5, 7, 10]}}]"
    base = run(project, more=listed)
    run(project, "--baseline", base.out, "--seed", 1, more=listed).passes()
    assert "other bits" in run(project, "--baseline", base.out, "--seed", 1, more=listed, target=MULTIPLIED).text


def test_a_wider_case_gets_its_new_examples_and_the_old_ones(project, base):
    head = run(project, "--baseline", base.out, most=5000, dtypes="float64, float32")
    head.passes()
    assert all(each in head.case["runs"] for each in base.case["runs"])
    assert any(each["params"]["dtype"] == "float64" for each in head.case["runs"])


def test_a_narrower_case_runs_nothing_outside_its_ranges(project, base):
    head = run(project, "--baseline", base.out, most=2)
    assert max(each["params"]["n"] for each in head.case["runs"]) == 2 and "of the baseline did not run" in head.text


def test_an_unlike_or_broken_baseline_is_refused(project, base):
    file = base.out / "results.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"backend": "cuda"}, indent=1))
    head = run(project, "--baseline", base.out)
    assert head.status == 2 and "cannot be compared" in head.text
    file.write_text(file.read_text()[:30])
    head = run(project, "--baseline", base.out)
    assert head.status == 2 and "results.json:3: the file is cut short" in head.text
