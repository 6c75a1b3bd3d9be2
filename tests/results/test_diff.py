import math
import random
from pathlib import Path

import pytest

from kerncheck.results.diff.comparison import compare
from kerncheck.results.diff.model import Change
from kerncheck.results.json_file import ResultsSource
from kerncheck.results.model import Results


def moved(stored, **changes):
    """The usual examples, with other bits for y in the second."""
    return [stored.example(1), stored.example(2, outputs={"y": "other", "z": "z2"}, **changes), stored.example(3)]


def test_equal_runs_give_an_empty_diff(stored):
    case = stored.case(kernels=[stored.kernel()])
    run = stored.diff(case, case | {"seconds": 9, "file": "moved/op.yaml", "runs": case["runs"][::-1]})
    assert (run.status, run.rows) == (0, [])
    assert "No change. Compared 1 case, 3 examples and 1 kernel build." in run.text


def test_findings_are_new_fixed_or_remaining(stored):
    base = stored.case(findings=[stored.finding("accuracy", "y"), stored.finding("clobbered", "x")])
    head = stored.case(findings=[stored.finding("accuracy", "z"), stored.finding("clobbered", "x")])
    run = stored.diff(base, head)
    assert run.status == 1
    assert run.changes == {
        ("new", "op", "accuracy in z"),
        ("fixed", "op", "accuracy in y"),
        ("remaining", "op", "clobbered in x"),
    }
    assert stored.diff(base, base).status == stored.diff(base, stored.case()).status == 0


def test_a_finding_is_not_fixed_by_not_looking_or_by_accepting_it(stored):
    race = stored.finding("race")
    base = stored.case(findings=[race])
    assert ("not-compared", "op", "race") in stored.diff(base, stored.case(runs=base["runs"][1:])).changes
    assert stored.diff(base, stored.case(known=[race])).changes == {("remaining", "op", "race")}
    assert stored.diff(stored.case(known=[race]), base).changes == {("new", "op", "race")}
    assert stored.diff(stored.case(known=[race]), stored.case(known=[race])).changes == set()


def test_an_added_case_fails_only_with_a_finding(stored):
    clean = stored.diff(stored.case(), [stored.case(), stored.case("more")])
    assert (clean.status, clean.changes) == (0, {("added", "more", "")})
    assert (
        stored.diff(stored.case(), [stored.case(), stored.case("more", findings=[stored.finding("race")])]).status == 1
    )


@pytest.mark.parametrize(
    ("changes", "subject", "said"),
    [
        ({"name": "renamed"}, "", "head has no such case"),
        ({"status": "skipped", "reason": "needs triton"}, "", "needs triton"),
        ({"status": "error", "reason": "op.yaml:3: bad"}, "", "op.yaml:3: bad"),
        ({"checks": {"accuracy": "not run: no reference", "race": "ran"}}, "accuracy", "no reference"),
    ],
)
def test_lost_cases_and_checks(stored, changes, subject, said):
    run = stored.diff(stored.case(), stored.case() | changes)
    assert run.status == 1
    assert ("lost", "op", subject) in run.changes
    assert said in run.text


@pytest.mark.parametrize(("state", "status"), [("ran", 1), ("ran, against the baseline only", 0)])
def test_a_run_without_a_baseline_loses_no_check(stored, state, status):
    head = stored.case(checks={"bitwise": "not run: nothing declared"})
    assert stored.diff(stored.case(checks={"bitwise": state}), head).status == status


def test_lost_outputs_and_architectures(stored):
    base = stored.case(kernels=[stored.kernel(), stored.kernel(arch="sm_100")])
    head = stored.case(kernels=[stored.kernel()], runs=[stored.example(n, outputs={"y": f"y{n}"}) for n in (1, 2, 3)])
    assert stored.diff(base, head).changes == {("lost", "op", "z"), ("lost", "op", "launch")}
    assert stored.diff(head, base).status == 0


def test_changed_bits_name_the_case_the_output_and_the_examples(stored):
    run = stored.diff(stored.case(), stored.case(runs=moved(stored)))
    assert (run.status, run.changes) == (1, {("bits", "op", "y")})
    for text in (run.text, *((run.out / name).read_text() for name in ("diff.html", "diff.csv", "summary.md"))):
        assert "example 2: n=2; seed 2" in text
        assert "example 1" not in text


def test_allow_bits_accepts_bits_in_the_cases_that_it_matches_and_nothing_else(stored, project):
    base, head = stored.case(), stored.case(runs=moved(stored))
    run = stored.diff(base, head, "--allow-bits", "norm*", "--allow-bits", "o?")
    assert (run.status, run.changes) == (0, {("bits-allowed", "op", "y")})
    assert "matches no case" in run.text
    assert stored.diff(base, head, "--allow-bits", "norm*").status == 1
    assert stored.diff(base, head | {"findings": [stored.finding("hang")]}, "--allow-bits", "*").status == 1
    project.write("pyproject.toml", '[tool.kerncheck]\nallow-bits = ["op"]')
    assert stored.diff(base, head).status == 0


@pytest.mark.parametrize("kind", [None, "race", "nondeterministic"])
def test_bits_that_nothing_promises_are_not_compared(stored, kind):
    def status(output):
        excuse = {"known": [stored.finding(kind, output)]} if kind else {"nondeterministic": [output]}
        run = stored.diff(stored.case(**excuse), stored.case(runs=moved(stored), **excuse))
        assert f"op: {output}\n    Its bits were not compared" in run.text
        return run.status, len(run.rows)

    assert (status("y"), status("z")) == ((0, 0), (1, 1))


def test_a_fix_may_change_the_bits_that_were_wrong_and_no_others(stored):
    def base(output):
        return stored.case(findings=[stored.finding("accuracy", output)], runs=moved(stored, outcome="failed"))

    run = stored.diff(base("y"), stored.case())
    assert (run.status, run.changes) == (0, {("fixed", "op", "accuracy in y"), ("bits-allowed", "op", "y")})
    assert stored.diff(base("z"), stored.case()).status == 1


@pytest.mark.parametrize(("kind", "status"), [("uninitialized", 0), ("accuracy", 1)])
def test_bits_that_stay_wrong_count_unless_they_come_from_stray_memory(stored, kind, status):
    head = stored.case(findings=[stored.finding(kind, "y")], runs=moved(stored, outcome="failed"))
    base = head | {"runs": [stored.example(1), stored.example(2, outcome="failed"), stored.example(3)]}
    assert stored.diff(base, head).status == status


@pytest.mark.parametrize("changes", [{"inputs": "other"}, {"seed": 9}, {"layout": {"x": "strided"}}])
def test_unlike_examples_are_named_and_not_compared(stored, changes):
    run = stored.diff(stored.case(), stored.case(runs=moved(stored, **changes)))
    assert (run.status, run.changes) == (0, {("not-compared", "op", "")})
    assert "in the part that could be compared. Compared 1 case, 2 examples" in run.text


def test_a_few_examples_in_common_are_not_enough_unless_head_only_ran_fewer(stored):
    run = stored.diff(stored.case(), stored.case(runs=[stored.example(n) for n in (1, 8, 9)]))
    assert run.status == 1 and ("lost", "op", "y") in run.changes and "run --baseline base" in run.text
    assert stored.diff(stored.case(), stored.case(runs=[stored.example(1)])).status == 0


@pytest.mark.parametrize(("backend", "examples", "status"), [("cpu", 2, 1), ("cuda", 2, 0), ("cuda", 14, 1)])
def test_a_known_race_that_shows_by_chance_must_spread_clearly(stored, backend, examples, status):
    def side(name, racing):
        runs = [stored.example(n, outcome="failed" if n < racing else "passed") for n in range(40)]
        return stored.save(name, stored.case(known=[stored.finding("race")], runs=runs), backend=backend)

    assert stored.diff(side("before", 1), side("after", examples)).status == status


@pytest.mark.parametrize(("buffer", "status"), [("x", 0), (None, 0), ("y", 1)])
def test_a_stray_access_from_another_buffer_is_new(stored, buffer, status):
    base, head = (stored.case(findings=[stored.finding("out-of-bounds", buffer=each)]) for each in (buffer, "x"))
    assert stored.diff(base, head).status == status


def test_a_stricter_judgement_of_the_same_bits_is_no_spread(stored):
    runs = [stored.example(1), stored.example(2, outcome="failed"), stored.example(3)]
    assert stored.diff(stored.case(), stored.case(known=[stored.finding("accuracy", "y")], runs=runs)).status == 0


def test_nothing_to_compare_is_not_a_pass(stored):
    assert stored.diff(stored.case(), stored.case(runs=[stored.example(7)])).status == 2
    assert stored.diff([], []).status == 2
    audit = stored.case(runs=[], kernels=[stored.kernel()])
    assert stored.diff(audit, audit).status == 0


@pytest.mark.parametrize("other", [{"backend": "cuda"}, {"arch": "sm_100"}, {"device": "aarch64 CPU"}])
def test_unlike_back_ends_are_not_compared(stored, other):
    base = stored.case(findings=[stored.finding("race")])
    run = stored.diff(base, stored.save("other", stored.case(runs=moved(stored)), **other))
    assert (run.status, run.changes - {("environment", "", "arch")}) == (2, {("not-compared", "", "")})
    assert ("--across-archs" in run.text) == ("arch" in other)
    assert "Cannot compare" in (run.out / "summary.md").read_text()


def test_a_case_in_another_shard_is_not_lost(stored):
    run = stored.diff([stored.case(), stored.case("b")], stored.save("shard", stored.case(), shard="1/2"))
    assert (run.status, run.changes) == (0, {("not-compared", "b", "")})


def test_cases_of_one_name_go_by_the_ends_of_their_paths(stored):
    a, b = stored.case(), stored.case(runs=moved(stored))
    base = [a | {"file": "old/a/op.yaml"}, b | {"file": "old/b/op.yaml"}]
    assert stored.diff(base, [b | {"file": "b/op.yaml"}, a | {"file": "a/op.yaml"}]).changes == set()
    assert stored.diff(base, b | {"file": "b/op.yaml"}).changes == {("lost", "old/a/op.yaml:op", "")}


def test_registers_spills_and_compiler_are_shown_and_do_not_fail(stored):
    head = stored.kernel(registers=40, spilled=16, compiler="NVRTC 13.1", options=["-O2"])
    run = stored.diff(stored.case(kernels=[stored.kernel()]), stored.case(kernels=[head]))
    assert run.status == 0
    assert [row["detail"] for row in run.rows] == [
        "NVRTC 13.0 → NVRTC 13.1",
        "sm_90: registers 32 → 40 (limit 64), spilled bytes 0 → 16",
    ]


def test_accuracy_is_worse_or_better(stored):
    def case(error):
        runs = [stored.example(n, outputs={"y": f"{error}"}, rms_error={"y": error * n}) for n in range(1, 9)]
        return stored.case(runs=[*runs, stored.example(9, outputs={"y": f"{error}"}, rms_error={"y": math.inf})])

    worse = stored.diff(case(1e-7), case(8e-7), "--allow-bits", "op")
    assert (worse.status, worse.changes) == (0, {("bits-allowed", "op", "y"), ("accuracy-worse", "op", "y")})
    assert "8.0 times larger" in worse.text
    assert ("accuracy-better", "op", "y") in stored.diff(case(8e-7), case(1e-7)).changes
    assert "10,000.0 times larger" in stored.diff(case(1e-7), case(1e-3)).text
    assert "Only base is exact in 8 examples." in stored.diff(case(0.0), case(1e-7)).text


def accuracy_changes(stored, cases):
    """How many of the cases the diff calls better or worse. Each is a list of base's and head's errors."""

    def side(which):
        def example(n, error):
            return stored.example(n, outputs={"y": str(error)}, rms_error={"y": error})

        runs = ([example(n, errors[which]) for n, errors in enumerate(case)] for case in cases)
        results = Results(backend="cpu", cases=[stored.case(str(n), runs=each) for n, each in enumerate(runs)])
        return ResultsSource("results", Path(), results)

    return sum(entry.change in (Change.WORSE, Change.BETTER) for entry in compare(side(0), side(1)).entries)


@pytest.mark.parametrize(("count", "is_reported"), [(5, False), (22, True)])
def test_one_more_rounding_is_worse_accuracy_where_enough_examples_agree(stored, count, is_reported):
    errors = [(1.0, math.sqrt(2) * (0.9, 1.1)[n % 2]) for n in range(count)]
    assert accuracy_changes(stored, [errors]) == is_reported


@pytest.mark.parametrize(("factor", "counts", "least", "most"), [(1, (3, 5, 10, 100), 0, 1), (2, (100,), 97, 100)])
def test_another_draw_of_rounding_errors_is_no_change_of_accuracy(stored, factor, counts, least, most):
    draw = random.Random(0)

    def error(size, scale):
        return math.sqrt(sum(draw.gauss(0, scale) ** 2 for _ in range(size)) / size)

    def case(count):
        return [(error(size, 1), error(size, factor)) for size in draw.choices((1, 2, 8, 32), k=count)]

    assert least <= accuracy_changes(stored, [case(count) for count in counts for _ in range(100)]) <= most


@pytest.mark.parametrize(("extra", "status"), [((7, 7, 7), 0), ((7, 7, 8), 2)])
def test_a_new_param_keeps_the_pairs_only_if_it_is_constant(stored, extra, status):
    runs = [stored.example(n, params={"n": n, "extra": each}) for n, each in enumerate(extra, 1)]
    assert stored.diff(stored.case(), stored.case(runs=runs)).status == status


def test_examples_that_differ_only_in_their_data_are_paired_by_it(stored):
    runs = [stored.example(1, inputs=data, outputs={"y": data}) for data in "aab"]
    assert "No change. Compared 1 case, 3 examples" in stored.diff(*(stored.case(runs=runs[::n]) for n in (1, -1))).text
