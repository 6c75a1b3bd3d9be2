"""Huge examples in a whole run: what does not fit, taking turns, shrinking, baselines, faults and fuzzing."""

import contextlib
import json
from pathlib import Path

import pytest

from kerncheck.workers import worker
from kerncheck.workers.worker import Worker

pytestmark = pytest.mark.usefixtures("scaled_down")

TARGETS = Path(__file__).with_name("targets.py")
RIGHT = "{expr: x + x}"


def case(target=RIGHT, more=""):
    code = f"{{python: {json.dumps(f'{TARGETS}:{target}')}}}" if target.isidentifier() else target
    return f"""
params: {{rows: {{min: 1, max: 2000}}, cols: {{min: 1, max: 32}}}}
inputs: {{x: {{shape: [rows, cols], layout: contiguous}}}}
target: {code}
reference: {{expr: 2 * x}}
{more}
"""


def sizes(run):
    return [each["params"]["rows"] * each["params"]["cols"] for each in run.case["runs"]]


def test_a_back_end_that_draws_none_says_so_unless_an_entry_asks_for_one(project, scaled_down):
    scaled_down(drawn=False)
    run = project.check(case("reads_wrapped"), examples=2)
    assert (run.status, len(sizes(run))) == (0, 2) and "The ranges let x pass 2**15 elements" in run.case["notes"][0]
    run = project.check(case("reads_wrapped", "examples: [{rows: 2000, cols: 32}]"), examples=2)
    assert run.kinds == {"accuracy"} and "not tried" not in " ".join(run.case["notes"])


@pytest.mark.parametrize(
    ("target", "options", "why"),
    [
        ("greedy", ("--max-memory", "900M"), "900 MiB of --max-memory"),
        ("refuses", (), "out of memory"),
        ("slow", ("--timeout", 2), "raise --timeout"),
    ],
)
def test_one_that_runs_short_is_left_out_with_a_note(project, target, options, why):
    run = project.check(case(target), *options, examples=2)
    run.passes("accuracy")
    (note,) = [note for note in run.case["notes"] if "left out, so nothing was checked with x at 33," in note]
    assert why in note and max(sizes(run)) < 2**15


@pytest.mark.parametrize(("target", "kinds"), [("clobbers", {"clobbered"}), (RIGHT, set())])
def test_what_was_found_before_memory_ran_out_is_kept(project, target, kinds):
    text = case(target, "examples: [{rows: 2000, cols: 32}]\ndraw: false")
    run = project.check(text.replace("{expr: 2 * x}", "{expr: '2 * x + torch.empty(2**50)[0]'}"))
    assert run.case["status"] == ("failed" if kinds else "skipped")
    assert {each["kind"] for each in run.case["findings"]} == kinds
    assert any("memory ran out after a finding" in note for note in run.case["notes"]) == bool(kinds)


def test_one_that_cannot_fit_is_not_begun_and_alone_it_is_no_pass(project):
    text = case(more="examples: [{rows: 2**36, cols: 4}]\n")
    run = project.check(text, "--max-memory", "1G", examples=1)
    assert run.status == 0 and "it needs about 4,194,306 MiB, and --max-memory is 1,024 MiB" in run.case["notes"][0]
    run = project.check(text + "draw: false", "--max-memory", "8000G")
    assert run.case["status"] == "skipped" and "and the device has" in run.case["reason"]
    run = project.command("fuzz", project.write("case.yaml", text), "--backend", "cpu", "--time", "1s")
    assert run.status == 0 and any("was left out" in note for note in run.case["notes"])


def test_a_time_out_is_a_hang_if_a_quarter_of_the_size_takes_no_time(project):
    finding = project.check(case("stuck"), "--timeout", 6, examples=2).finding("hang")
    assert "although it is quick with" in finding["message"]


def test_jobs_take_turns(project):
    project.write(
        "turns.py",
        """
        import os, time

        def twice(x):
            if x.numel() > 2**15:
                os.mkdir("turn")  # which raises if another job is here
                time.sleep(0.2)
                os.rmdir("turn")
            return 2 * x
        """,
    )
    cases = [case("{python: 'turns.py:twice'}", f"name: {name}") for name in "ab"]
    run = project.check("---".join(cases), "--jobs", 2, examples=1)
    assert run.status == 0 and [each["examples"] for each in run.cases] == [2, 2], run.text


@pytest.mark.parametrize("error", ["RuntimeError('CUBLAS_STATUS_ALLOC_FAILED')", "MemoryError()"])
def test_an_example_that_another_jobs_huge_one_leaves_no_memory_waits_for_it(project, monkeypatch, error):
    hog, turn = project.write("hog", ""), worker.alone_on_device

    @contextlib.contextmanager
    def after_the_other_job(settings):
        hog.unlink(missing_ok=True)
        with turn(settings):
            yield

    monkeypatch.setattr(worker, "alone_on_device", after_the_other_job)
    source = f"import os\ndef twice(x):\n    if os.path.exists('hog'):\n        raise {error}\n    return 2 * x\n"
    project.write("ops.py", source)
    text = case("{python: 'ops.py:twice'}", "examples: [{rows: 2, cols: 2}]\ndraw: false")
    project.check(text).passes("accuracy")
    project.write("ops.py", source.replace("'hog'", "'.'"))
    assert project.check(text).status == 2


def test_one_whose_derived_input_does_not_fit_is_left_out(project):
    derived = ', d: {from: "torch.empty(2**50 if rows > 999 else 1)[:1].zero_()"}}\ntarget'
    run = project.check(case().replace("}\ntarget", derived), examples=2)
    run.passes("accuracy")
    assert any("was left out" in note and "can't allocate memory" in note for note in run.case["notes"])


def test_shrinking_runs_few_huge_examples_and_the_reproducer_fails(project, monkeypatch):
    tried, examine = [], Worker.examine

    def counting(self, example, *args, **kwargs):
        tried.append(example.params["rows"] * example.params["cols"])
        return examine(self, example, *args, **kwargs)

    monkeypatch.setattr(Worker, "examine", counting)
    run = project.check(case("reads_wrapped"), examples=1)
    finding = run.finding("accuracy")
    assert 1 < sum(size > 2**12 for size in tried) <= 5
    assert "past 2**15 elements" in project.reproduce(run, finding).finding("accuracy")["message"]


def test_a_fault_that_needs_no_size_shrinks_to_a_small_example(project):
    run = project.check(case("{expr: x + x + (cols > 1)}"), examples=1)
    assert (run.finding("accuracy")["first_example"], run.finding("accuracy")["params"]) == (2, {"rows": 1, "cols": 2})


def test_a_baseline_holds_their_bits_and_diff_does_not_call_one_that_was_left_out_fixed(project):
    base = project.check(case(), examples=2)
    path = project.write("case.yaml", case("{expr: 'torch.nextafter(x + x, x) if rows > 999 else x + x'}"))
    moved = project.command("run", path, "--backend", "cpu", "--baseline", base.out)
    assert moved.kinds == {"bitwise"} and sizes(moved) == sizes(base)
    wrong, left_out = (project.check(case(target), examples=2) for target in ("reads_wrapped", "refuses"))
    assert "may not be fixed" in " ".join(project.command("diff", wrong.out, left_out.out).text.split())


def test_a_fault_is_caught_in_one_and_skipped_if_that_is_left_out(project):
    project.write("own.py", TARGETS.read_text() + "\ndef target(x):\n    return x + x\n")
    fault = "faults: {wraps: {expect: accuracy, edits: [{file: own.py, replace: x + x, with: reads_wrapped(x)}]}}"
    path = project.write("case.yaml", case("{python: 'own.py:target'}", fault))
    run = project.command("faults", path, "--backend", "cpu", "--examples", 1)
    assert run.status == 0 and run.case["known"][0]["first_example"] == 2, run.text
    project.write("case.yaml", path.read_text().replace("reads_wrapped", "refuses"))
    assert project.command("faults", path, "--backend", "cpu", "--examples", 1).case["status"] == "skipped"
