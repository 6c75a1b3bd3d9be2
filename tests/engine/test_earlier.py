"""A finding that needs earlier calls gets a reproducer that makes them."""

import pytest
import yaml

from kerncheck.workers.worker import Worker

OPS = """
import os

modes = set()

def after_fill(x, mode):
    modes.add(mode)
    return x * (3 if mode == "read" and "fill" in modes else 2)

def after_both(x, mode):
    modes.add(mode)
    return x * (3 if mode == "read" and {"fill", "swap"} <= modes else 2)

def dies_after_fill(x, mode):
    modes.add(mode)
    return os._exit(3) if mode == "read" and "fill" in modes else x * 2

def spoils_itself(x, mode):
    if len(x) > 20:
        modes.add("spoiled")
    return x * (3 if modes else 2)

def always(x, mode):
    return x * (3 if len(x) > 20 else 2)

def right(x, mode):
    return x * 2  # here
"""


def case(function, more=""):
    return f"""
params: {{n: {{min: 1, max: 64}}, mode: [read, fill, swap]}}
inputs: {{x: {{shape: [n]}}}}
target: {{python: "ops.py:{function}"}}
reference: {{expr: x * 2}}
{more}
"""


@pytest.fixture(autouse=True)
def ops(project):
    project.write("ops.py", OPS)


def listed(run, finding):
    entries = yaml.safe_load((run.out / finding["reproducer"]).read_text())["examples"]
    return [(entry["n"], entry["mode"]) for entry in entries]


@pytest.mark.parametrize(
    ("function", "kind", "earlier"),
    [
        ("after_fill", "accuracy", ["fill"]),
        ("after_both", "accuracy", ["fill", "swap"]),
        ("dies_after_fill", "crash", ["fill"]),
    ],
)
def test_the_reproducer_has_just_the_calls_that_matter(project, function, kind, earlier):
    run = project.check(case(function))
    finding = run.finding(kind)
    *before, last = listed(run, finding)
    assert (sorted(before), last) == ([(1, mode) for mode in earlier], (1, "read"))
    assert f"only after {len(earlier)} earlier example" in finding["message"]
    project.reproduce(run, finding).finding(kind)


def test_listed_examples_are_dropped_but_not_changed(project):
    entries = "[{n: 5, mode: swap}, {n: 6, mode: fill}, {n: 7, mode: swap}, {n: 8, mode: read}]"
    run = project.check(case("after_fill", f"draw: false\nexamples: {entries}"))
    assert listed(run, run.finding("accuracy")) == [(6, "fill"), (8, "read")]


def test_what_a_failure_leaves_behind_does_not_mislead_the_shrinking(project):
    run = project.check(case("spoils_itself"))
    finding = run.finding("accuracy")
    ((size, _),) = listed(run, finding)
    assert size > 20
    assert "earlier" not in finding["message"]


def test_an_ordinary_finding_costs_one_new_process(project, monkeypatch):
    processes, examine = set(), Worker.examine

    def counting(self, *args, **kwargs):
        verdict = examine(self, *args, **kwargs)
        processes.add(self._process)
        return verdict

    monkeypatch.setattr(Worker, "examine", counting)
    run = project.check(case("always"))
    assert listed(run, run.finding("accuracy")) == [(21, "read")]
    assert len(processes) == 2


def test_fuzz_writes_the_earlier_calls_too(project):
    file, corpus = project.write("case.yaml", case("after_fill")), project.folder / "corpus"
    for _ in range(2):  # the second run starts from the corpus
        run = project.command("fuzz", file, "--backend", "cpu", "--time", "3s", "--seed", 0, "--corpus", corpus)
        assert listed(run, run.finding("accuracy")) == [(1, "fill"), (1, "read")]
        (stored,) = (corpus / "repro").iterdir()
        project.command("run", stored, "--backend", "cpu").finding("accuracy")
    project.check(case("after_fill"), "--corpus", corpus, examples=0).finding("accuracy")


def test_a_fault_is_not_caught_by_what_earlier_calls_do_without_it(project):
    fault = 'faults: {idle: {expect: accuracy, edits: [{file: ops.py, replace: "# here", with: "# there"}]}}'
    file = project.write("case.yaml", case("after_fill", fault))
    run = project.command("faults", file, "--backend", "cpu", "--examples", 12)
    assert (run.status, "without the fault too" in run.text) == (2, True), run.text
