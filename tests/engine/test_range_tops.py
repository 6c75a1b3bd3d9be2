"""The tops of ranges, on a back end whose budget is scaled down."""

from dataclasses import replace

import pytest

from kerncheck.case.loader import load_file
from kerncheck.engine.search import Search
from kerncheck.events import unheard
from kerncheck.examples import plan
from kerncheck.workers import settings
from kerncheck.workers.worker import Worker

OPS = """
import time

def wrong(x):
    return x * (2 if len(x) < 3000 else 3)

def slow(x):
    time.sleep(60 if len(x) > 3000 else 0.3 if len(x) > 1000 else 0)
    return x + x

def stuck(x):
    time.sleep(60 if len(x) > 3000 else 0)
    return x + x

def greedy(x):
    if len(x) > 3000:
        raise MemoryError
    return x + x

def limited(x):
    assert len(x) <= 3000, "too long for the reference"
    return x + x
"""


@pytest.fixture
def search(project, backend, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # so that tests do not wait for each other's turn
    monkeypatch.setattr(plan, "_BEFORE_THE_TOPS", 4)
    budget = replace(settings._BUDGETS[backend], elements=2**9, typical=2**8, reach=2**14)
    monkeypatch.setitem(settings._BUDGETS, backend, budget)
    project.write("ops.py", OPS)

    def run(target="{expr: x + x}", reference="{expr: x + x}", top=8000, examples=6, timeout=60):
        text = f"params: {{n: {{min: 1, max: {top}}}}}\ninputs: {{x: {{shape: [n]}}}}\n"
        (case,) = load_file(project.write("case.yaml", f"{text}target: {target}\nreference: {reference}\n"))
        search = Search(case, settings.Settings(backend, examples=examples, timeout=timeout), unheard)
        search.run()
        assert search.error is None
        return search

    return run


def test_a_fault_near_the_top_is_found_and_shrunk_in_few_large_examples(search, monkeypatch):
    sizes, examine = [], Worker.examine

    def counting(self, example, *args, **kwargs):
        sizes.append(example.params["n"])
        return examine(self, example, *args, **kwargs)

    monkeypatch.setattr(Worker, "examine", counting)
    (sighting,) = search('{python: "ops.py:wrong"}').tally.findings.values()
    assert sighting.first.params["n"] == 8000
    assert sighting.example.params["n"] >= 3000
    assert sum(size > 2**8 for size in sizes) <= 9


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({}, None),
        ({"top": 10**6}, "of 1,000,000: a larger one takes more than this back end's 16,384"),
        ({"target": '{python: "ops.py:slow"}', "timeout": 2}, "2,000 of 8,000: with n=8000, it does not finish"),
        ({"target": '{python: "ops.py:greedy"}'}, "2,000 of 8,000: with n=8000, the example does not fit in memory"),
        ({"reference": '{python: "ops.py:limited"}'}, "too long for the reference"),
    ],
)
def test_size_alone_is_no_finding_and_a_shortfall_is_said(search, options, line):
    done = search(**options)
    assert not (done.tally.findings or done.unsupported)
    assert [line in each for each in done.unreached] == ([True] if line else []), done.unreached


def test_a_short_list_gets_only_a_note(search):
    done = search(examples=3)
    assert not done.unreached and any("of 8,000: --examples leaves out the rest" in note for note in done.notes)


def test_a_time_out_that_size_does_not_explain_is_a_hang(search):
    (sighting,) = search('{python: "ops.py:stuck"}', timeout=8).tally.findings.values()
    assert sighting.finding.kind == "hang"
    assert sighting.example.params["n"] > 3000
