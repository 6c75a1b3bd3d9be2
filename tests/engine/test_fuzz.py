"""`fuzz` finds, reports once, keeps what it found whatever happens, and resumes."""

import errno
import json
import os
import random
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import hypothesis
import pytest

from kerncheck.case.loader import load_file
from kerncheck.cluster.sites import ChosenBackend
from kerncheck.engine.fuzz import campaign
from kerncheck.engine.fuzz.exploring import explore, one_behind
from kerncheck.engine.fuzz.turn import Turn, TurnReport, play
from kerncheck.engine.run import identified
from kerncheck.engine.search import Search
from kerncheck.errors import SetupError
from kerncheck.events import unheard
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.space import Space
from kerncheck.results.corpus import Corpus
from kerncheck.strategies import examples_in, examples_near
from kerncheck.workers.settings import Settings
from tests.conftest import all_gone, wait_until

CASE = """
params: {{n: {{min: 1, max: {most}}}}}
inputs: {{x: {{shape: [n], values: {values}, layout: contiguous}}}}
target: {{python: "ops.py:op"}}
reference: {{expr: x + x}}
"""
RIGHT = "def op(x, n):\n    return x + x\n"
WRONG = "def op(x, n):\n    return x\n"
SLOW = "import time\ndef op(x, n):\n    time.sleep(0.3)\n    return x + x\n"
TWO_BUGS = """
def op(x, n):
    if n >= 100:
        raise ValueError("too long")
    return x + x + (n >= 20)
"""
FLAKY = """
import os
def op(x, n):
    if not os.path.exists("failed"):
        open("failed", "w").close()
        raise ValueError("once")
    return x + x
"""


def write(project, code, most=300, values="[normal, uniform]", name="case", rest=""):
    project.write("cases/ops.py", code)
    return project.write(f"cases/{name}.yaml", CASE.format(most=most, values=values) + rest)


def fuzz(project, seconds, *options, out=None, backend="cpu"):
    return project.command("fuzz", "--backend", backend, "--time", seconds, "--seed", 1, *options, out=out)


def fuzz_until(project, condition, **keywords):
    """However slow the machine is, a few resumed runs get there."""
    for seconds in (1, 1, 1, 1, 2, 4, 8, 16, 32):
        if condition(run := fuzz(project, seconds, **keywords)):
            return run
    raise AssertionError(run.text)


def kept(project):
    return [json.loads(file.read_text()) for file in sorted(project.folder.glob("reports/corpus/*.json"))]


def failures(project):
    return sorted(failure["id"] for each in kept(project) for failure in each["failures"])


def test_right_code_passes_and_the_next_run_takes_new_seeds(project, backend):
    write(project, RIGHT)
    first, second = (fuzz(project, 1, backend=backend) for _ in range(2))
    first.passes("accuracy")
    (corpus,) = kept(project)
    assert corpus["examples"] == first.case["examples"] + second.case["examples"] and corpus["failures"] == []
    assert {run["seed"] for run in second.case["runs"]} - {run["seed"] for run in first.case["runs"]}
    assert not (project.folder / ".hypothesis").exists()


def test_each_finding_is_shrunk_reported_once_kept_and_gone_once_fixed(project):
    write(project, TWO_BUGS)
    run = fuzz_until(project, lambda run: len(run.case["findings"]) == 2)
    assert {each["kind"]: each["params"]["n"] for each in run.case["findings"]} == {"accuracy": 20, "crash": 100}
    assert run.status == 1 and run.text.count("FOUND") == 2
    assert failures(project) == sorted(each["id"] for each in run.case["findings"])
    for reproducer in project.folder.glob("reports/corpus/repro/*crash*.yaml"):
        project.command("run", reproducer, "--backend", "cpu").finding("crash")

    replayed = project.command("run", "--backend", "cpu", "--examples", 0, "--corpus", "reports/corpus")
    assert replayed.kinds == {"accuracy", "crash"}
    assert fuzz(project, "0.001").kinds == {"accuracy", "crash"}, "failures are replayed even with no time"

    write(project, RIGHT)
    fixed = fuzz(project, "0.001")
    fixed.passes("accuracy")
    assert sum("no longer occurs" in note for note in fixed.case["notes"]) == 2 and len(failures(project)) == 2


def test_a_stored_failure_that_recurs_does_not_end_the_turn(project):
    (case,) = load_file(write(project, TWO_BUGS, rest=listing("[{n: 1}]")))
    first = [Example({"n": n}) for n in (100, 1, 20, 2)]
    turn = Turn(case, 0, 600, first, 1, [], frozenset(), frozenset(), True)
    assert play(turn, Settings("cpu"), unheard).replayed == 3


def test_a_finding_that_does_not_recur_counts_until_the_code_changes(project):
    write(project, FLAKY)
    fuzz(project, "0.2").finding("crash")
    assert "An earlier run saw this" in fuzz(project, "0.2").finding("crash")["message"]
    write(project, RIGHT)
    fuzz(project, "0.2").passes()


def test_what_the_case_no_longer_allows_is_not_replayed(project):
    write(project, TWO_BUGS)
    fuzz_until(project, lambda run: run.case["findings"])
    write(project, TWO_BUGS, most=19)
    run = fuzz(project, "0.5")
    run.passes("accuracy")
    assert any("of the corpus did not run" in note for note in run.case["notes"])
    for each in (run, project.command("run", "--backend", "cpu", "--examples", 1, "--corpus", "reports/corpus")):
        note = next(note for note in each.case["notes"] if "was not replayed" in note)
        assert (project.folder / note.partition("kerncheck run ")[2]).is_file()


def test_a_stored_failure_is_replayed_after_the_case_gains_a_param(project):
    case = write(project, TWO_BUGS)
    kinds = fuzz_until(project, lambda run: run.case["findings"]).kinds
    case.write_text(case.read_text().replace("params: {", "params: {mode: [1, 2], "))
    assert project.command("run", "--backend", "cpu", "--examples", 0, "--corpus", "reports/corpus").kinds >= kinds


def listing(entries):
    return f"draw: false\nexamples: {entries}"


def test_an_example_that_is_taken_off_the_list_is_not_replayed(project):
    write(project, TWO_BUGS, rest=listing("[{n: 1}, {n: 20}]"))
    fuzz(project, 60).finding("accuracy")
    write(project, TWO_BUGS, rest=listing("[{n: 1}]"))
    fuzz(project, 60).passes("accuracy")


def test_a_hang_is_gone_once_the_timeout_allows_for_the_example(project):
    write(project, SLOW, rest=listing("[{n: 1}]"))
    fuzz(project, 60, "--timeout", 0.05).finding("hang")
    fuzz(project, 60).passes("hang")


def test_a_slow_first_example_ends_the_turn_and_what_did_not_run_is_not_passed(project, monkeypatch):
    monkeypatch.setattr("kerncheck.engine.fuzz.turn._LONGEST_START", 0)
    write(project, SLOW, rest=listing("[{n: 1}, {n: 20}]"))
    run = fuzz(project, "0.3")
    assert run.status == 2 and "1 of the 2 listed examples did not run" in run.case["reason"]


def test_a_reproducer_of_changed_bits_is_not_passed(project):
    digests = "{backend: cpu, arch: sm_90, inputs: d9a05b1098a83def, outputs: {out: 4929d09a5a9dde65}}"
    write(project, RIGHT, rest=listing(f"[{{n: 1, seed: 1, digests: {digests}}}]"))
    run = fuzz(project, 60)
    assert run.status == 2 and "`fuzz` does not compare `digests`" in run.case["reason"]


def test_a_case_that_shares_its_name_keeps_its_corpus_whichever_cases_are_chosen(project):
    def replay(*paths):
        return project.command("run", *paths, "--backend", "cpu", "--examples", 0, "--corpus", "reports/corpus")

    first = write(project, WRONG, most=1, rest="name: same")
    fuzz(project, "0.3").finding("accuracy")
    second = write(project, WRONG, most=1, name="other", rest="name: same")
    assert [case["status"] for case in replay().cases] == ["failed", "failed"]
    (stored,) = project.folder.glob("reports/corpus/*.json")
    fuzz(project, "0.001")
    stored.unlink()
    replay(first).finding("accuracy")
    second.write_text(second.read_text().replace("same", "new"))
    assert "has nothing for this case" in replay(second).text


def test_a_near_miss_loses_a_score_that_the_code_no_longer_earns(project):
    def ratio_with(code):
        write(project, code, most=1, rest="tolerance: {atol: 1}")
        fuzz(project, "0.3").passes("accuracy")
        return max(near["ratio"] for near in kept(project)[0]["near_misses"])

    assert ratio_with("def op(x, n):\n    return x + x + 0.5\n") > 0.4
    assert ratio_with("def op(x, n):\n    return x + x + 0.1\n") < 0.2


def test_a_display_can_read_the_standings_while_a_finding_is_shown(project):
    def found(*_):
        shown.extend(display.submit(running.standings).result(timeout=60))

    entries, shown = identified(load_file(write(project, WRONG, rest=listing("[{n: 1}]")))), []
    with (corpus := Corpus(project.folder / "corpus")).claimed(), ThreadPoolExecutor(1) as display:
        (running := campaign.Campaign(entries, ChosenBackend(Settings("cpu"), {}), corpus, 60, found)).run()
    assert [each.findings for each in shown] == [1]


def test_a_finding_that_cannot_be_shrunk_is_kept_and_the_run_goes_on(project, monkeypatch):
    monkeypatch.setattr(campaign, "shrunk", Mock(side_effect=SetupError("the node is lost")))
    write(project, TWO_BUGS, rest=listing("[{n: 20}, {n: 100}]"))
    run = fuzz(project, 60)
    assert run.status == 1 and run.kinds == {"accuracy", "crash"} and "not shrunk: the node is lost" in run.text


def test_a_corpus_that_is_cut_short_is_named_and_left_alone(project):
    write(project, RIGHT)
    write(project, RIGHT, name="other")
    fuzz(project, "0.3", "-k", "case")
    (file,) = project.folder.glob("reports/corpus/*.json")
    file.write_text(cut := file.read_text()[:40])
    for run in (
        fuzz(project, "0.3"),
        project.command("run", "--backend", "cpu", "--examples", 3, "--corpus", file.parent),
    ):
        assert run.status == 2 and [each["status"] for each in run.cases] == ["error", "passed"]
        assert f"{file.name}:4: the file is cut short" in run.text
    assert file.read_text() == cut


def test_a_full_disk_ends_the_run_and_spoils_nothing(project, monkeypatch):
    write(project, RIGHT)
    out = fuzz(project, "0.2").out
    before = {path: path.read_bytes() for path in (*out.glob("*.*"), *project.folder.glob("reports/corpus/*.json"))}

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write(project, WRONG)
    monkeypatch.setattr("pathlib.Path.replace", full)
    run = fuzz(project, "10m", out=out)
    assert run.status == 2 and "No space left on device" in run.text and "FAILED case: accuracy" in run.text
    assert {path: path.read_bytes() for path in before} == before
    assert not list(project.folder.rglob("*partial"))


def test_a_run_that_is_killed_at_random_loses_and_doubles_nothing(project, start):
    code = 'import os\nprint(os.getpid(), file=open("pids", "a"))\n' + TWO_BUGS
    for name in ("a", "b", "c"):
        write(project, code, name=name)
    rng, pids, seen = random.Random(0), project.folder / "pids", []
    for stop in (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
        pids.write_text("")
        run = start("fuzz", "--backend", "cpu", "--jobs", 2, "--out", "out")
        assert wait_until(pids.read_text)
        assert stop == signal.SIGKILL or wait_until(lambda: len(failures(project)) == 6)
        time.sleep(rng.uniform(0, 1.5))
        run.send_signal(stop)
        assert run.wait(60) == (1 if stop == signal.SIGTERM else -stop) and all_gone(pids)
        now = failures(project)
        assert set(seen) <= set(now) and len(set(now)) == len(now)
        seen = now
    cases = json.loads((project.folder / "out" / "results.json").read_text())["cases"]
    assert sorted(finding["id"] for case in cases for finding in case["findings"]) == seen


@pytest.fixture
def turns(monkeypatch):
    """The names of the cases that get a turn. Each takes a second, and only `rich` reaches anything."""
    turns = []

    def play(turn, settings, notify):
        turns.append(turn.case.name)
        return TurnReport(
            Search(turn.case, settings, notify), 1, reached={str(len(turns))} if turn.case.name == "rich" else set()
        )

    monkeypatch.setattr(campaign, "play", play)
    monkeypatch.setattr(campaign, "time", Mock(monotonic=turns.__len__))
    return turns


def test_a_case_that_still_reaches_something_gets_more_turns(project, turns):
    for name in ("rich", "spent"):
        write(project, RIGHT, name=name)
    fuzz(project, 90, "--jobs", 1)
    assert 4 * turns.count("spent") < turns.count("rich") < 20 * turns.count("spent")


def test_cases_that_one_run_had_no_time_for_go_first_in_the_next(project, turns):
    for name in "abcd":
        write(project, RIGHT, name=name)
    for _ in range(2):
        fuzz(project, 2, "--jobs", 1)
    assert turns == list("abcd")


def test_a_climb_comes_nearer_to_a_peak_than_the_same_search_with_no_score(project):
    text = CASE.format(most="60000}, k: {min: 1, max: 60000", values="normal")
    project.write("ops.py", RIGHT)
    (case,) = load_file(project.write("case.yaml", text))

    def distance(example):
        return abs(example.params["n"] - 41_234) + abs(example.params["k"] - 17_000)

    def nearest(steered, seed):
        tried = [Example({"n": 100, "k": 100})]
        score = lambda example: tried.append(example) or -distance(example) * steered  # noqa: E731
        explore(examples_near(tried[0], Space(case), Budget(2**21, 2**18)), seed, score, {}, climb=True)
        return min(map(distance, tried))

    steered, blind = (statistics.median(nearest(each, seed) for seed in range(7)) for each in (True, False))
    assert 2 * steered < blind


def test_what_hypothesis_generates_follows_the_seed_and_not_the_loaded_profile(project):
    (case,) = load_file(write(project, RIGHT))
    strategy, database = examples_in([Space(case)], Budget(2**21, 2**16)), Mock(hypothesis.database.ExampleDatabase)

    def generated(seed):
        explore(strategy, seed, lambda example: 0.0, scores := {})
        return list(scores)

    first = generated(1)
    hypothesis.settings.register_profile("other", derandomize=False, database=database, phases=["reuse"])
    hypothesis.settings.load_profile("other")
    try:
        assert len(first) > 5 and generated(1) == first != generated(2) and not database.mock_calls
    finally:
        hypothesis.settings.load_profile("seeded")


def test_an_error_ends_the_generation_and_its_example_is_not_run_again(project):
    (case,) = load_file(write(project, RIGHT))
    score = Mock(side_effect=[0.0, SetupError("the node is lost")])
    with pytest.raises(SetupError, match="the node is lost"):
        explore(examples_in([Space(case)], Budget(2**21, 2**16)), 0, score, {})
    assert score.call_count == 2


def test_the_next_example_is_drawn_while_the_worker_has_this_one():
    worker, answers, ran = Mock(), threading.Semaphore(0), []

    def run(example):
        if example != "skipped":
            worker.on_sent()
            assert answers.acquire(timeout=30)
        ran.append(example)

    with one_behind(worker, run) as start:
        start("skipped")
        start("first")
        assert ran == ["skipped"]
        answers.release(2)
        start("second")
        assert ran[:2] == ["skipped", "first"]
    assert ran == ["skipped", "first", "second"]


@pytest.mark.parametrize("count", [1, 3])
def test_what_an_example_raises_ends_the_drawing_even_if_it_is_the_last(count):
    run = Mock(side_effect=SetupError("the node is lost"))
    with pytest.raises(SetupError, match="the node is lost"), one_behind(Mock(), run) as start:
        for example in range(count):
            start(example)
    assert run.call_count == 1


def test_an_also_value_past_the_budget_is_tried(project, monkeypatch):
    monkeypatch.setattr(Settings, "budget", Budget(1000, 100))
    write(project, "def op(x, n):\n    return x + x + (n == 5003)\n", most="300, also: [5003]")
    assert fuzz_until(project, lambda run: run.case["findings"]).finding("accuracy")["params"] == {"n": 5003}


def test_a_tolerance_for_an_output_that_never_appears_is_an_error(project, monkeypatch):
    monkeypatch.setattr("kerncheck.engine.fuzz.history.DEFAULT_COUNT", 1)
    case = write(project, RIGHT)
    case.write_text(case.read_text() + "tolerance: {otu: {ulps: 1}}\n")
    run = fuzz(project, "0.1")
    assert run.status == 2 and "no output 'otu'. Did you mean 'out'?" in run.text
