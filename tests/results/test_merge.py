import shutil

import pytest
import yaml


def test_shards_merge_into_the_whole_run(stored, project):
    a, b = stored.case("a"), stored.case("b", findings=[stored.finding("race")])
    stored.save("one", a, shard="1/3", compiler="nvcc")
    stored.save("two", b, shard="2/3", compiler="NVRTC, nvcc")
    stored.save("three", shard="3/3")
    run = project.command("report", "one", "two", "three", "./one/results.json")
    assert run.status == 1
    assert stored.read(run.out)["cases"] == stored.read(stored.save("whole", a, b))["cases"]
    assert stored.read(run.out)["environment"] == {"arch": "sm_90", "compiler": "NVRTC, nvcc"}


def test_a_missing_shard_is_an_error_in_every_report_until_it_comes(stored, project):
    for number in (1, 2, 3):
        stored.save(f"s{number}", stored.case(f"op{number}"), shard=f"{number}/3")
    part = project.command("report", "s1", "s3")
    assert part.status == 2
    for name in ("report.html", "summary.md", "junit.xml", "cases.csv"):
        assert "Shard 2/3 is missing" in (part.out / name).read_text()
    assert project.command("report", part.out, "--baseline-only").status == 2
    whole = project.command("report", part.out, "s2")
    assert (whole.status, [case["name"] for case in whole.cases]) == (0, ["op1", "op3", "op2"])


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"backend": "cuda"}, "one back end"),
        ({"arch": "sm_80"}, "one back end"),
        ({"shard": "2/3"}, "not parts of one run"),
        ({"seed": 1}, "not parts of one run"),
        ({"shard": "3/2"}, "expected I/N"),
    ],
)
def test_unlike_results_are_refused(stored, project, other, said):
    stored.save("one", stored.case("a"), shard="1/2")
    stored.save("two", stored.case("b"), **({"shard": "2/2"} | other))
    run = project.command("report", "one", "two")
    assert (run.status, (run.out / "results.json").exists()) == (2, False)
    assert said in run.text


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
def test_a_case_that_ran_twice_keeps_every_finding_and_example(stored, project, order):
    stored.save("one", stored.case())
    runs = [stored.example(4, outcome="failed"), stored.example(1, outputs={"y": "other"})]
    stored.save("two", stored.case(findings=[stored.finding("race")], runs=runs))
    run = project.command("report", *order)
    first = run.finding("race")["first_example"]
    assert (run.case["examples"], run.case["runs"][first - 1]["seed"]) == (4, 4)
    assert "different bits" in run.case["notes"][0]


@pytest.mark.parametrize(
    ("seeds", "counts"), [((4,), [6, 1, 2]), ((3, 4), [6, 1, 2]), ((1, 2), [5, 1]), ((1, 2, 3, 4), [1, 0, 2])]
)
def test_the_ulps_of_a_case_that_ran_twice_cover_every_example(stored, project, seeds, counts):
    ulps = {"output": "y", "dtype": "float32"}
    stored.save("one", stored.case(ulps=[ulps | {"counts": [5, 1]}]))
    stored.save("two", stored.case(ulps=[ulps | {"counts": [1, 0, 2]}], runs=list(map(stored.example, seeds))))
    case = project.command("report", "one", "two").case
    assert [each["counts"] for each in case["ulps"]] == [counts]
    assert ("count twice" in case["notes"][0]) == (seeds == (3, 4))


def test_no_reproducer_leads_out_of_its_folder(stored, project):
    secret = project.write("secret.yaml", "target: {expr: private}")
    names = ["../secret.yaml", str(secret), "repro/../../secret.yaml", "repro/link.yaml", f"repro/{'x' * 300}.yaml"]
    names += ["repro/cut.yaml", "repro/nul.yaml", "\0"]
    findings = [stored.finding("crash", str(n), reproducer=name) for n, name in enumerate(names)]
    stored.save("a", stored.case("../../a", findings=findings))
    project.write("a/repro/cut.yaml", "name: a\ntarget: {cuda: ")
    project.write("a/repro/nul.yaml", "[" * 5000)
    (project.folder / "a/repro/link.yaml").symlink_to(secret)
    stored.save("b", stored.case(findings=[stored.finding("crash", reproducer="repro/secret.yaml")]))
    (project.folder / "b/repro").symlink_to(project.folder)
    run = project.command("report", "a", "b")
    assert {finding["reproducer"] for case in run.cases for finding in case["findings"]} == {None}
    assert [len(case["notes"]) for case in run.cases] == [len(names), 1]
    assert "cut.yaml:2: it is cut short" in run.text
    assert not list((run.out / "repro").iterdir())


@pytest.mark.parametrize("way", ["../../../", "../../../home/runner/work/"])
def test_every_path_of_a_reproducer_follows_it(stored, project, way):
    project.write("src/é k.cu", "")
    reproducer = f"""
        target: {{cuda: "{way}src/é k.cu", options: [-I, {way}inc, -I/usr, -DA=b]}}
        same_bits_as: {{python: "package.module:f"}}
        reference: {{python: "{way}ref.py:f"}}
        examples:
        - x: {{file: {way}data/x.npy}}
    """
    stored.save("got", stored.case(findings=[stored.finding("race", reproducer="repro/a.yaml")]))
    project.write("got/repro/a.yaml", reproducer)
    run = project.command("report", "got")
    assert yaml.safe_load((run.out / run.finding("race")["reproducer"]).read_text()) == {
        "target": {"cuda": "../../src/é k.cu", "options": ["-I", "../../inc", "-I/usr", "-DA=b"]},
        "same_bits_as": {"python": "package.module:f"},
        "reference": {"python": "../../ref.py:f"},
        "examples": [{"x": {"file": "../../data/x.npy"}}],
    }


def test_a_real_reproducer_runs_after_a_merge(project):
    project.write("ops.py", "def double(x):\n    return x * 3")
    case = "inputs: {x: {shape: [4]}}\ntarget: {python: 'ops.py:double'}\nreference: {expr: 2 * x}"
    first = project.check(case, examples=1)
    deep = project.command("report", first.out, out=project.folder / "deep/er/out")
    shutil.move(deep.out, "downloaded")
    merged = project.command("report", "downloaded", out=project.folder / "reports/merged")
    (merged.out / ".kerncheck-manifest.json").unlink()
    again = project.command("report", merged.out, out=merged.out)
    assert again.finding("accuracy") == first.finding("accuracy")
    assert project.reproduce(again, again.finding("accuracy")).kinds == {"accuracy"}


def test_a_slim_baseline_compares_as_the_whole_does(stored, project):
    runs = [stored.example(n, error_ratio={"y": 0.5}) for n in (1, 2)]
    case = stored.case(runs=runs, seconds=3, findings=[stored.finding("hang")], kernels=[stored.kernel()])
    whole = project.command("report", stored.save("run", case)).out
    slim = project.command("report", whole, "--baseline-only")
    assert (slim.status, [path.name for path in slim.out.iterdir()]) == (0, ["results.json"])
    assert (slim.out / "results.json").stat().st_size < (whole / "results.json").stat().st_size
    head = stored.case(runs=[runs[0], runs[1] | {"outputs": {"y": "new"}}], kernels=[stored.kernel(registers=9)])
    assert stored.diff(slim.out, head).changes == stored.diff(whole, head).changes != set()

    before = (slim.out / "results.json").read_text()
    project.command("report", stored.save("run", case | {"seconds": 4}), "--baseline-only", out=slim.out)
    assert (slim.out / "results.json").read_text() == before
    assert "full results" in project.command("report", whole, "--baseline-only", out=whole).text


def test_a_note_that_every_case_has_is_printed_once(stored, project):
    cases = [stored.case(name, notes=["Shared.", f"Of {name}."]) for name in "abc"]
    text = project.command("report", stored.save("run", *cases)).text
    assert text.count("Shared.") == 1 and "NOTE b\n  Of b." in text
