import ast
import gc
import time

from kerncheck.engine import search
from kerncheck.engine.pool import thread_pool

CASE = "params: {n: {min: 1, max: 9}}\ninputs: {x: {shape: [n]}}\ntarget: {expr: 2 * x}"


def test_threads_can_parse_while_the_collector_runs_python():
    """Hypothesis times the collector with a callback, which lets another thread in while a tree is half built."""

    def parse_at(depth):
        return parse_at(depth - 1) if depth else {ast.dump(ast.parse("a and f(b + c) < d")) for _ in range(150)}

    def yield_to_others(*_):
        time.sleep(0)

    thresholds = gc.get_threshold()
    gc.callbacks.append(yield_to_others)
    gc.set_threshold(5, 10**6, 10**6)
    try:
        with thread_pool(3) as pool:
            trees = set().union(*pool.map(parse_at, (0, 7, 14)))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(yield_to_others)
    assert len(trees) == 1


def test_a_bug_of_ours_in_one_case_is_an_error_and_spares_the_others(project, monkeypatch):
    def plan(case, real=search.plan, **settings):
        return 1 / 0 if case.name == "a" else real(case, **settings)

    monkeypatch.setattr(search, "plan", plan)
    for name in "ab":
        project.write(f"cases/{name}.yaml", CASE)
    run = project.command("run", "--backend", "cpu", "--examples", 2, "--jobs", 2)
    assert (run.status, [case["status"] for case in run.cases]) == (2, ["error", "passed"])
    assert "kerncheck itself failed" in run.text and "ZeroDivisionError" in run.text


def test_a_bug_of_ours_outside_any_case_does_not_exit_as_a_finding(project, monkeypatch):
    monkeypatch.setattr("kerncheck.case.loader.load_paths", lambda paths: 1 / 0)
    run = project.command("run", "--backend", "cpu")
    assert run.status == 2 and "kerncheck itself failed" in run.text
