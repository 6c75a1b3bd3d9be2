"""The GPU that the CPU back end plays: `--arch`, a case's own, and the others among its `archs`."""

import json
from pathlib import Path

import pytest

from kerncheck.case.loader import load_file
from kerncheck.engine.fuzz.turn import Turn, play
from kerncheck.events import unheard
from kerncheck.examples.example import Example
from kerncheck.workers.settings import Settings

SAMPLES = Path(__file__).parents[1] / "samples" / "archs"
CASE = """
params: {n: {min: 1, max: 300}}
inputs: {x: {shape: [n], layout: contiguous}}
outputs: {y: {shape: [n]}}
target: {cuda: k.cu, compiler: nvrtc, kernel: k, grid: "cdiv(n, 64)", block: 64, args: [x, y, n]}
reference: {expr: x / 2}
"""
LAUNCHER = """
import torch, kerncheck
module = kerncheck.Module("k.cu", compiler="nvrtc")
MAJOR = torch.cuda.get_device_capability()[0]

def halve(x):
    y = torch.empty_like(x)
    {}
    module.launch("k", 8, 64, x, y, x.numel())
    return y
"""
LAUNCHED = CASE.replace(CASE.splitlines()[4], 'target: {python: "ops.py:halve"}')


def write_kernel(project, condition="0", there="", here="y[i] = x[i] / 2;"):
    head = "__global__ void k(const float* x, float* y, int n) {\nint i = blockIdx.x * 64 + threadIdx.x;"
    project.write("k.cu", f"{head}\nif (i >= n) return;\n#if {condition}\n{there}\n#else\n{here}\n#endif\n}}")


def notes(run):
    return "\n".join(run.case["notes"])


def test_a_wrong_branch_is_found_and_reproduced_as_its_architecture(project):
    run = project.command("run", SAMPLES / "arch_branch.yaml", "--backend", "cpu", "--examples", 4)
    finding = run.finding("accuracy")
    assert finding["arch"] == "sm_100"
    assert "It shows as sm_100, and not as sm_90." in run.text
    assert project.reproduce(run, finding).finding("accuracy")["arch"] == "sm_100"
    own = project.command("run", SAMPLES / "arch_branch.yaml", "--arch", "sm_90", "--examples", 4)
    own.passes("accuracy")
    assert run.case["runs"] == own.case["runs"]


def test_a_default_architecture_is_played_and_its_finding_shrinks_there(project):
    write_kernel(project, "__CUDA_ARCH__ < 900", "y[i] = x[i] / (i < 5 ? 2 : 3);")
    run = project.check(CASE, examples=6)
    finding = run.finding("accuracy")
    assert (finding["arch"], finding["params"]) == ("sm_80", {"n": 6})
    assert list(run.case["other_archs"]) == ["sm_80", "sm_100"]  # sm_120 has the code of sm_100


def test_nothing_runs_again_where_the_code_cannot_differ(project):
    write_kernel(project)
    for archs in ("", "archs: [sm_80, sm_90]"):
        run = project.check(CASE + archs, examples=2)
        run.passes("accuracy")
        assert (run.case["other_archs"], "Not checked as" in notes(run)) == ({}, False)


def test_the_option_chooses_the_gpu_and_the_reproducer_keeps_it(project):
    write_kernel(project, "__CUDA_ARCH__ == 860", "y[i] = x[i];")
    run = project.command("run", project.write("case.yaml", CASE + "archs: []"), "--arch", "8.6", "--examples", 2)
    assert json.loads((run.out / "results.json").read_text())["environment"]["arch"] == "sm_86"
    assert project.reproduce(run, run.finding("accuracy")).finding("accuracy")["arch"] == "sm_86"
    project.reproduce(run, run.finding("accuracy"), "--arch", "sm_90").passes("accuracy")


def test_a_case_that_does_not_build_for_sm_90_runs_as_the_first_that_does(project):
    run = project.command("run", SAMPLES / "fp4.yaml", "--backend", "cpu", "--examples", 3)
    run.passes("unwritten")
    assert "It does not build for sm_90, so it ran as sm_100." in run.case["notes"]
    assert project.command("run", SAMPLES / "fp4.yaml", "--arch", "sm_90").case["status"] == "skipped"


def test_one_that_cannot_be_played_is_listed_and_is_no_skip(project):
    write_kernel(
        project, "__CUDA_ARCH__ == 800", 'y[i] = x[i] / 2; asm volatile("suq.width.b32 %0, [%1];" : "=r"(n) : "l"(x));'
    )
    run = project.check(CASE + "archs: [sm_80]", "--fail-on-skip", examples=2)
    run.passes("accuracy")
    assert "Not checked as sm_80: k.cu:5: the CPU back end cannot run" in run.text


def test_a_stub_is_a_finding_only_on_an_architecture_that_was_named(project):
    write_kernel(project, "__CUDA_ARCH__ != 900", "__trap();")
    run = project.check(CASE, examples=2)
    run.passes("accuracy")
    assert "Not checked as sm_80: k: it is a stub there" in notes(run)
    assert project.check(CASE + "archs: [sm_80]\ndraw: false\nexamples: [{n: 3}]").finding("crash")["arch"] == "sm_80"


def test_a_launcher_that_asks_about_the_device_hears_of_each_one(project):
    write_kernel(project)
    project.write("ops.py", LAUNCHER.format("assert MAJOR >= 9, 'too old'; x = x * (2 if MAJOR == 12 else 1)"))
    run = project.check(LAUNCHED + "draw: false\nexamples: [{n: 3}]")
    assert run.finding("accuracy")["arch"] == "sm_120"
    assert "Not checked as sm_80: the target raises AssertionError: too old" in notes(run)


def test_a_fault_in_another_architectures_branch_is_caught(project):
    write_kernel(project, "__CUDA_ARCH__ < 900", "y[i] = x[i] * 0.5f;")
    fault = "faults: {old: {edits: [{file: k.cu, replace: 0.5f, with: 0.6f}], expect: accuracy}}"
    case = project.write("case.yaml", f"{CASE}archs: [sm_80]\ndraw: false\nexamples: [{{n: 3}}]\n{fault}")
    assert project.command("faults", case, "--backend", "cpu").status == 0
    assert project.command("faults", case, "--arch", "sm_90").status == 1


def test_fuzz_plays_the_others_and_its_corpus_keeps_the_architecture(project):
    write_kernel(project, "__CUDA_ARCH__ < 900", "y[i] = x[i];")
    case = project.write("case.yaml", CASE + "archs: [sm_80]")
    run = project.command("fuzz", case, "--backend", "cpu", "--time", "0.5s", "--corpus", "kept", "--jobs", 1)
    assert run.finding("accuracy")["arch"] == "sm_80"
    again = project.check(CASE + "archs: []", "--corpus", "kept", examples=0)
    assert again.finding("accuracy")["arch"] == "sm_80"


@pytest.mark.parametrize("is_right", [True, False])
def test_with_time_to_spare_every_example_runs_as_the_other_architecture(project, is_right):
    write_kernel(project, "__CUDA_ARCH__ < 900", f"y[i] = x[i] * (n == 2 ? {0.5 if is_right else 0.6}f : 0.5f);")
    (case,) = load_file(project.write("case.yaml", f"{CASE}archs: [sm_80]\ndraw: false\nexamples: [{{n: 1}}]"))
    first = [Example({"n": n}) for n in range(20, 0, -1)]
    turn = Turn(case, 0, 600, first, 0, [], frozenset(), frozenset(), True, other_archs=1)
    search = play(turn, Settings("cpu"), unheard).search
    assert [each.example.params for each in search.tally.findings.values()] == ([] if is_right else [{"n": 2}])
    assert search.other_archs.examples["sm_80"] >= 19


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (("--arch", "sm_100", "--backend", "cuda"), "--backend cuda: --arch is the GPU that the CPU back end plays"),
        (("--arch", "sm_100", "--devices", "0"), "--devices: --arch is the GPU"),
        (("--arch", "sm_80,sm_90"), "--arch: expected one architecture"),
        (("--arch", "sm_99"), "--arch: kerncheck does not know the limits of sm_99"),
    ],
)
def test_bad_usage(project, options, error):
    run = project.command("run", SAMPLES / "fp4.yaml", *options)
    assert (run.status, error in " ".join(run.text.split())) == (2, True), run.text


ASKS_FOR_CLUSTERS = """
import torch, kerncheck
module = kerncheck.Module("k.cu", compiler="nvrtc")

def halve(x):
    y = torch.empty_like(x)
    if kerncheck.has_clusters(x.device):
        module.launch("k", 8, 64, x, y, x.numel(), cluster=2)
    else:
        module.launch("k", {}, x, y, x.numel())
    return y
"""


def test_a_launcher_that_asks_for_clusters_is_audited_and_run_without_them(project):
    write_kernel(project)
    project.write("ops.py", ASKS_FOR_CLUSTERS.format("8, 64"))
    run = project.check(LAUNCHED + "archs: [sm_90, sm_80]", examples=2)
    run.passes("accuracy", "launch")
    assert run.case["other_archs"] == {"sm_80": 1}

    project.write("ops.py", ASKS_FOR_CLUSTERS.format("1, 1"))
    assert project.check(LAUNCHED, examples=3).finding("unwritten")["arch"] == "sm_80"
