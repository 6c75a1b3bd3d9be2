"""Everything that the first release stored opens whole, and its baseline replays bit for bit."""

import json
import platform
import shutil
from pathlib import Path

import pytest

from kerncheck.results.corpus import Corpus
from kerncheck.results.json_file import read_results, render_json, render_packed

RELEASED = Path(__file__).parents[1] / "samples/released/first"


@pytest.fixture
def released(project):
    shutil.copytree(RELEASED, project.folder, dirs_exist_ok=True)
    return project


def holds(new, old):
    """Whether every key and value of `old` is in `new`."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_results_open_whole_and_render_again_in_place(released):
    old = json.loads(Path("results/results.json").read_text())
    assert holds(json.loads(render_json(read_results(Path("results")))), old)
    run = released.command("report", "results", out=Path("results"))
    assert run.status == 1 and holds(run.cases, old["cases"])
    for name in ("cases.csv", "findings.csv"):
        before, now = ((folder / "results" / name).read_text().partition("\n")[0] for folder in (RELEASED, Path()))
        assert now.startswith(before)
    assert "bitwise in 4 cases: nothing declared" in run.text


def test_the_baseline_opens_whole(released):
    results = read_results(Path("baseline"))
    released.write("again/results.json", render_packed(results))
    assert read_results(Path("again")) == results
    diff = released.command("diff", "baseline", "results")
    assert diff.status == 0 and "No change. Compared 4 cases" in diff.text


def test_each_reproducer_gives_its_finding(released):
    files = sorted(Path().glob("*/repro/*.yaml"))
    run = released.command("run", *files, "--backend", "cpu", "--jobs", 1)
    assert len(files) == len(run.cases) == 4
    for case in run.cases:
        assert Path(case["file"]).read_text().partition(":")[0] in [f"# {each['kind']}" for each in case["findings"]]


def test_the_corpus_opens_whole_and_is_replayed(released):
    for file in Path("corpus").glob("*.json"):
        old = json.loads(file.read_text())
        assert holds(Corpus(file.parent).read(old["case"]).model_dump(mode="json"), old)
    options = ("-k", "bias_relu or softmax", "--corpus", "corpus", "--examples", 0, "--backend", "cpu", "--jobs", 1)
    run = released.command("run", *options)
    assert [case["status"] for case in run.cases] == ["failed", "passed"] and "did not run" not in run.text


def test_the_baseline_replays_with_the_same_digests(released):
    file = Path("baseline/results.json")  # the emulator's bits are the same on every processor
    file.write_text(file.read_text().replace("x86_64 CPU", f"{platform.machine()} CPU"))
    run = released.command("run", "--baseline", "baseline", "--examples", 2, "--backend", "cpu", "--jobs", 1)
    for old, new in zip(read_results(file).cases, read_results(run.out).cases, strict=True):
        kept = {"params", "seed", "values", "layout", "inputs", "outputs"}
        replayed = [each.model_dump(include=kept) for each in new.runs]
        assert old.runs and all(each.model_dump(include=kept) in replayed for each in old.runs), old.name
        assert {each.key for each in new.findings} == {each.key for each in old.findings}
    assert released.command("diff", "baseline", run.out).status == 0


def test_a_plain_run_with_other_draws_is_no_regression(released):
    file = released.write("head/results.json", Path("results/results.json").read_text())
    head = json.loads(file.read_text()) | {"draws": 1}
    for run in head["cases"][-1]["runs"][1:]:
        run["seed"] += 1
    file.write_text(json.dumps(head))
    diff = released.command("diff", "baseline", "head")
    assert diff.status == 2 and "draw differently. Make head with `kerncheck run --baseline baseline`" in diff.text
