"""A run says which lines its examples reached, and `fuzz` steers by them."""

import json
import random
from pathlib import Path

import pytest

from kerncheck.case.loader import load_file
from kerncheck.engine.fuzz.history import History
from kerncheck.engine.fuzz.steering import Steering
from kerncheck.engine.fuzz.turn import play
from kerncheck.engine.uncompiled import left_out_of
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.space import Space
from kerncheck.examples.varying import varied
from kerncheck.launch import Build, Reach, Way
from kerncheck.reporting.html_report import render_html
from kerncheck.reporting.markdown_report import render_markdown
from kerncheck.results.corpus import Corpus
from kerncheck.results.model import Results
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import CancelledError

SOURCE = Path(__file__).with_name("branches.cu").read_text()
CASE = """
params: {n: {min: 1, max: 9000}, mode: [0]}
inputs: {x: {shape: [n], layout: contiguous, values: normal}}
outputs: {y: {shape: [n]}}
target: {cuda: branches.cu, kernel: "twice<false>", grid: (n + 63) // 64, block: 64, args: [y, x, n, mode]}
reference: {expr: 2 * x}
"""
TWO_RANGES = """
params: {rows: {min: 1, max: 9}, cols: {min: 1, max: 2000}}
inputs: {x: {shape: [rows, cols]}}
target: {expr: x}
"""
FLAGS_IN_A_LOOP = """
__global__ void k(const float* x, const float* bias, float* y, int n, int has_erf) {
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += 64) {
    float v = x[i];
    if (bias != nullptr) {
      v += bias[i];
    }
    if (has_erf) {
      v = erff(v);
    }
    sum += v;
  }
  y[threadIdx.x] = sum;
}
"""


def lines_with(*texts):
    return [number for number, line in enumerate(SOURCE.splitlines(), 1) if any(text in line for text in texts)]


def listing(project, examples, archs="sm_90"):
    project.write("branches.cu", SOURCE)
    run = project.check(f"{CASE}archs: [{archs}]\ndraw: false\nexamples: {examples}")
    run.passes("accuracy")
    return run


def test_a_pass_names_the_lines_that_it_missed_and_the_code_that_it_did_not_count(project):
    run = listing(project, "[{n: 40}]")
    coverage = run.case["coverage"]
    (kernel,) = coverage["kernels"]
    missed = {each["line"]: each["in_part"] for each in kernel["missed"]}
    assert missed == dict.fromkeys(lines_with("rare", "value / 2"), False) | dict.fromkeys(lines_with("in part"), True)
    assert [each["line"] for each in coverage["uncompiled"]] == lines_with("// another")
    assert 0 < kernel["blocks_reached"] < kernel["blocks"]
    page, summary = ((run.out / name).read_text() for name in ("report.html", "summary.md"))
    for text in (run.text, page, summary):
        assert f"{kernel['lines'] - 4} of {kernel['lines']} lines in twice" in text
        assert "not reached: branches.cu:2, 10-11; reached in part: branches.cu:14" in text
        assert "no code in the builds that ran: branches.cu:16-17, 19" in text
        assert "Kernels of branches.cu that no example ran: idle" in text and "not measured" not in text
    assert "y[i] = 4 * halved(x[i]);" in page


def test_examples_and_architectures_add_up_until_nothing_is_missed(project):
    run = listing(project, "[{n: 40, mode: 9}, {n: 733}]", "sm_90, sm_120")
    (kernel,) = run.case["coverage"]["kernels"]
    assert kernel["builds"] == 2 and "not reached" not in run.text
    assert [each["line"] for each in run.case["coverage"]["uncompiled"]] == lines_with("another instantiation")


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_only_results_from_a_gpu_say_that_lines_were_not_measured(tmp_path, backend):
    results = Results(backend=backend, cases=())
    for render in (render_html, render_markdown):
        assert ("not measured on a GPU" in render(results, tmp_path)) == (backend == "cuda")


def test_of_a_triton_file_only_kernels_and_constant_branches_are_left_out():
    text = """
@triton.jit
def helper(x):
    return x
@triton.jit
def used(p, n, WIDE: tl.constexpr):
    if WIDE:
        tl.store(p, 1)
    else:
        tl.store(p, helper(2))
    if n:
        n = n + 0
@triton.jit
def unused(p):
    tl.store(p, 3)
"""
    assert left_out_of(Path("ops.py"), text, {10}) == ((range(8, 9),), ("unused",))


def test_fuzz_aims_at_a_constant_keeps_the_example_and_finds_a_later_fault_with_it(project):
    def stop_after_thirty(_, examples, *rest):
        if examples >= 30:
            raise CancelledError("enough")

    project.write("branches.cu", SOURCE)
    (case,) = load_file(project.write("case.yaml", f"{CASE}archs: [sm_90]"))
    with (corpus := Corpus(project.folder / "corpus")).claimed():
        history = History(case, "case", Settings("cpu"), corpus, "")
        turn = history.next_turn(600)
        assert history.add(turn, play(turn, Settings("cpu"), stop_after_thirty)) == ([], True)
        history.save()
        (file,) = corpus.path.glob("*.json")
        sizes = [each["params"]["n"] for each in json.loads(file.read_text())["pathfinders"]]
        assert 733 in sizes and len(sizes) < 10
    project.write("branches.cu", SOURCE.replace("4 * halved", "3 * halved"))
    run = project.command("run", "case.yaml", "--backend", "cpu", "--examples", 0, "--corpus", "corpus")
    assert run.finding("accuracy")["params"]["n"] == 733


def test_a_variation_stays_within_the_case_and_near_its_start(project):
    text = """
    params: {a: {min: 1, max: 5000}, b: {min: 8, max: 800, multiple_of: 8}, c: [1, 2, 3], d: [0, 1]}
    where: a != b and c != 3
    inputs: {x: {shape: [a, b], values: [normal, sparse], layout: [contiguous, transposed]}}
    target: {expr: x * c + d}
    """
    (case,) = load_file(project.write("case.yaml", text))
    space, rng, start = Space(case), random.Random(0), Example({"a": 30, "b": 64, "c": 2, "d": 1}, 0, {"x": "normal"})
    drawn = [varied(start, space, Budget(2**16, 2**12), [37, 64], rng) for _ in range(300)]
    assert all(space.admits(each.params) and each.params["b"] % 8 == 0 for each in drawn)
    assert max(space.size(each.params) for each in drawn) <= 2**14
    assert sum(len(each.params.items() & start.params.items()) >= 3 for each in drawn) > 200
    assert {each.values["x"] for each in drawn} >= {"normal", "sparse"} and 37 in {each.params["a"] for each in drawn}


def test_one_branch_on_two_params_is_aimed_at_with_both(project):
    (case,) = load_file(project.write("case.yaml", TWO_RANGES))
    build = Build("k", "", None, 1, (), {}, {0: (1120, 5, 1119)})
    steering = Steering(Space(case), Budget(elements=2**21, typical=2**16), 0, (), ())
    steering.add(Example({"rows": 1, "cols": 1}), [Reach(build, Way.TARGET, 1, 0)])
    assert {"rows": 5, "cols": 1120} in [steering.next_example().params for _ in range(20)]


def test_a_test_in_a_loop_is_reached_whichever_copy_of_the_loop_ran(project):
    project.write("k.cu", FLAGS_IN_A_LOOP)
    target = "target: {cuda: k.cu, kernel: k, grid: 1, block: 64, args: [x, null, y, 64, 0]}"
    run = project.check(f"inputs: {{x: {{shape: [64]}}}}\noutputs: {{y: {{shape: [64]}}}}\n{target}", examples=2)
    missed = {each["text"]: each["in_part"] for each in run.case["coverage"]["kernels"][0]["missed"]}
    assert missed == {"v += bias[i];": False, "v = erff(v);": False}


def test_headers_of_one_name_are_told_apart(project):
    for name in "ab":
        project.write(f"{name}/util.cuh", f"__device__ void {name}(float* y, int n) {{\n  if (n)\n    y[n] = 1;\n}}")
    includes = '#include "a/util.cuh"\n#include "b/util.cuh"\n'
    project.write("k.cu", includes + "__global__ void k(float* y, int m, int n) { *y = 0; a(y, m); b(y, n); }")
    target = "target: {cuda: k.cu, kernel: k, grid: 1, block: 1, args: [y, 0, 0]}"
    assert "a/util.cuh:3, b/util.cuh:3" in project.check(f"outputs: {{y: {{shape: [1]}}}}\n{target}", examples=1).text
