import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import kerncheck
from kerncheck.cli.options import bundled_cases, matches
from kerncheck.errors import SetupError

GOOD = "params: {n: {min: 1, max: 99}}\ninputs: {x: {shape: [n]}}\ntarget: {expr: x + x}\nreference: {expr: 2 * x}\n"
WRONG = GOOD.replace("x + x", "3 * x")


def test_a_bad_case_outranks_findings_and_stops_nothing(project):
    for name, text in (("bad", "inputz: {}"), ("good", GOOD), ("wrong", WRONG)):
        project.write(f"cases/{name}.yaml", text)
    run = project.command("run", "--backend", "cpu", "--examples", 5)
    assert run.status == 2
    assert [case["status"] for case in run.cases] == ["error", "passed", "failed"]
    written = {path.name for path in run.out.iterdir()}
    assert written >= {"results.json", "report.html", "cases.csv", "findings.csv", "junit.xml", "summary.md", "repro"}
    assert project.command("run", "--backend", "cpu", "--examples", 5, "-k", "not bad").status == 1
    assert project.command("run", "--backend", "cpu", "--examples", 5, "-k", "good").status == 0


def test_the_seed_alone_decides_the_examples(project):
    def inputs(text, *options):
        return [each["inputs"] for each in project.check(text, *options).case["runs"]]

    assert inputs(GOOD) == inputs(WRONG) != inputs(GOOD, "--seed", 1)


@pytest.mark.parametrize("needs", ["cuda", "no_such_module"])
def test_a_skipped_case(project, needs):
    project.write("cases/good.yaml", GOOD)
    project.write("cases/needy.yaml", GOOD + f"requires: [{needs}]")
    options = ("run", "--backend", "cpu", "--examples", 2)
    run = project.command(*options)
    assert run.status == 0 and needs in run.cases[1]["reason"]
    assert project.command(*options, "--fail-on-skip").status == 2
    assert project.command(*options, "-k", "needy").status == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_gpu_auto_says_so_and_cuda_is_an_error(project):
    assert "Back end: cpu" in project.check(GOOD, backend="auto").text
    run = project.check(GOOD, backend="cuda")
    assert run.status == 2 and "the cuda back end cannot run" in run.text


@pytest.mark.gpu
def test_auto_takes_the_gpu_and_both_back_ends_get_the_same_inputs(project):
    text = GOOD + "draw: false\nexamples: [{n: 77, seed: 3}]"
    on_gpu, on_cpu = project.check(text, backend="auto"), project.check(text)
    assert "Back end: cuda" in on_gpu.text
    assert on_gpu.case["runs"] == on_cpu.case["runs"]


def test_running_a_reproducer_keeps_the_others(project):
    project.write("cases/one.yaml", WRONG)
    project.write("cases/two.yaml", WRONG)
    run = project.command("run", "--backend", "cpu", "--examples", 3)
    for reproducer in [run.out / case["findings"][0]["reproducer"] for case in run.cases]:
        assert project.command("run", reproducer, "--backend", "cpu", out=run.out).status == 1


def test_cases_of_one_name_get_different_ids(project):
    project.write("cases/a/same.yaml", WRONG)
    project.write("cases/b/same.yaml", WRONG)
    first, second = (case["findings"][0] for case in project.command("run", "--backend", "cpu", "--examples", 3).cases)
    assert first["id"] != second["id"] and first["reproducer"] != second["reproducer"]


def test_project_defaults_yield_to_the_command_line(project):
    project.write("pyproject.toml", '[tool.kerncheck]\nexamples = 3\nbackend = "cpu"\n')
    case = project.write("case.yaml", GOOD)
    assert project.command("run", case).case["examples"] == 3
    assert project.command("run", case, "--examples", 4).case["examples"] == 4


def test_from_outside_a_project_its_cases_bring_its_defaults(project):
    project.write("theirs/pyproject.toml", '[tool.kerncheck]\nexamples = 3\nbackend = "cpu"\n')
    case = project.write("theirs/case.yaml", GOOD)
    assert project.command("run", case).case["examples"] == 3
    project.write("pyproject.toml", '[tool.kerncheck]\nexamples = 2\nbackend = "cpu"\n')
    assert project.command("run", case).case["examples"] == 2


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("audit", ("--backend", "cuda"), "runs nothing on a GPU"),
        ("mutate", ("--backend", "cuda"), "mutants run on the CPU"),
        ("faults", ("--shard", "2/2"), "shard 2/2 gets none"),
        *(
            (each, ("--cuda-home", "nowhere"), "has no bin/nvcc")
            for each in ("run", "fuzz", "faults", "mutate", "audit")
        ),
    ],
)
def test_an_option_that_cannot_be_met_is_named_in_a_line(project, command, options, cause):
    fault = "faults: {f: {expect: accuracy, edits: [{file: good.yaml, replace: a, with: b}]}}"
    project.write("cases/good.yaml", GOOD + fault)
    run = project.command(command, *options)
    assert run.status == 2 and cause in run.text and len(run.text.splitlines()) == 1


@pytest.mark.nvcc
def test_the_named_toolkit_compiles_the_kernels(project):
    nvcc = project.write("toolkit/bin/nvcc", f'#!/bin/sh\ntouch "$0.ran"\nexec {shutil.which("nvcc")} "$@"\n')
    nvcc.chmod(0o755)
    project.write("k.cu", "__global__ void one(float* y) { *y = 1; }")
    target = "{cuda: k.cu, compiler: nvcc, kernel: one, grid: 1, block: 1, args: [y]}"
    case = project.write("case.yaml", f"outputs: {{y: {{shape: []}}}}\ntarget: {target}")
    run = project.command("audit", case, "--cuda-home", "toolkit", "--arch", "sm_90", "--backend", "cpu")
    assert run.status == 0 and nvcc.with_suffix(".ran").exists(), run.text


@pytest.mark.parametrize(
    "options", [("missing.yaml",), ("-k", "zzz"), ("--require", "races"), ("--timeout", 0), ("--jobs", 0)]
)
def test_bad_usage(project, options):
    project.write("cases/good.yaml", GOOD)
    run = project.command("run", *options)
    assert run.status == 2 and "Traceback" not in run.text
    assert not (run.out / "results.json").exists()


def test_markup_in_a_message_stays_text(project):
    run = project.check(GOOD.replace("x + x", "\"getattr(x, '[/bold] :smile:')\""))
    assert "[/bold] :smile:" in run.text


def test_keyword_expressions():
    assert matches("NORM and not (rms or x)", "layer_norm")
    assert not matches("norm and not layer", "layer_norm")
    for broken in ("a b", "and", "a (b)", "()"):
        with pytest.raises(SetupError):
            matches(broken, "name")


def test_the_bundled_cases_are_those_of_the_suite_alone():
    assert {(file.parent.name, file.suffix) for file in bundled_cases()} == {("cases", ".yaml")}


def test_the_supervisor_never_imports_torch():
    code = "import sys, kerncheck.cli.preparation; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(kerncheck.__file__).parents[1]).returncode == 0
