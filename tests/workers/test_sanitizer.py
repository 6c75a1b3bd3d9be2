"""compute-sanitizer: its log, its use through a stand-in on the CPU, and the real one on a GPU."""

import importlib.util
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from kerncheck.compile.toolkit import find_sanitizer
from kerncheck.engine import sanitizing
from kerncheck.workers.sanitizer import read_log
from tests.conftest import environment

RACE = """Error: Race reported between Write access at total(float*)+0x70 in total.cu:4
    and Read access at total(float*)+0x90 in total.cu:5 [128 hazards]
"""
STRAY = """Invalid __global__ write of size 4 bytes
    at fill(float*)+0x70 in fill.cu:12
    by thread (3,0,0) in block (0,0,0)
    Access at 0x7f1200000010 is out of bounds
    and is 1 bytes after the nearest allocation at 0x7f1200000000 of size 16 bytes
"""
SUMMARY = "RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"


def log_of(*records):
    return read_log("".join(f"========= {line}\n" for line in "\n".join(["COMPUTE-SANITIZER", *records]).splitlines()))


def test_a_race_keeps_its_lines_and_loses_what_varies():
    (report,) = log_of(RACE, SUMMARY).reports
    assert (report.kind, report.excuse) == ("race", None)
    assert report.text.splitlines() == [
        "Race reported between Write access at total(float*) in total.cu:4",
        "and Read access at total(float*) in total.cu:5",
    ]


def test_a_warning_is_no_race():
    log = log_of(RACE.replace("Error", "Warning"), SUMMARY)
    assert (log.reports, log.trouble) == ((), None)


@pytest.mark.parametrize(
    ("file", "other", "counts"),
    [
        ("standard.py", "Write access at norm+0x70", False),
        ("standard.py", "Write access at norm+0x90", True),
        ("standard.py", "Read access at norm+0x70", True),
        ("norm.cu", "Write access at norm+0x70", True),
    ],
)
def test_a_store_that_races_only_with_itself_counts_unless_a_compiler_placed_it(file, other, counts):
    record = f"""Error: Race reported between Write access at norm+0x70 in {file}:9
    and Write access at norm+0x70 in {file}:9 [64 hazards]
    and {other} in {file}:9 [1 hazard]
"""
    (report,) = log_of(record, SUMMARY).reports
    assert (report.excuse is None) == counts


def test_accesses_are_told_apart():
    stray, misaligned = log_of(STRAY, STRAY.replace("out of bounds", "misaligned"), "ERROR SUMMARY: 2 errors").reports
    assert (stray.kind, misaligned.kind) == ("out-of-bounds", "misaligned")
    assert "fill.cu:12" in stray.text and "0x" not in stray.text


def test_a_long_name_keeps_the_source_line():
    (report,) = log_of(RACE.replace("total(", "total<" + "T, " * 300 + ">("), SUMMARY).reports
    assert len(report.text) < 500 and "total.cu:4" in report.text


@pytest.mark.parametrize(
    ("records", "trouble"),
    [
        (["Error: Device not supported. Please refer to the manual", SUMMARY], "Device not supported"),
        (["Internal Sanitizer Error: out of memory", SUMMARY], "Internal Sanitizer Error: out of memory"),
        ([], "it did not finish"),
    ],
)
def test_silence_proves_nothing_if_the_tool_had_trouble(records, trouble):
    assert log_of(*records).trouble == trouble


@pytest.fixture
def watched(project, monkeypatch):
    """Checks a target that, under the stand-in, logs `record` for more than `above` elements."""
    fake = shlex.join([sys.executable, str(Path(__file__).with_name("fake_sanitizer.py"))])
    program = project.write("sanitizer", f'#!/bin/sh\nexec {fake} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setattr(sanitizing, "BACKEND", "cpu")
    monkeypatch.setenv("KERNCHECK_SANITIZER", str(program))

    def check(record="", above=0, then="pass", sizes=(3,), options=(), more=""):
        project.write(
            "ops.py",
            f"""
            import ctypes, pathlib
            def twice(x):
                is_watched = pathlib.Path("seen").exists()
                if is_watched and len(x) > {above}:
                    pathlib.Path("seen").write_text({record!r})
                {then}
                return 2 * x
            """,
        )
        case = f"""
            params: {{n: {{min: 1, max: 9}}}}
            inputs: {{x: {{shape: [n]}}}}
            target: {{python: "ops.py:twice"}}
            examples: {[{"n": size} for size in sizes]}
            draw: false
            {more}
        """
        return project.check(case, *options)

    return check


def test_a_race_is_reported_at_the_smallest_example_with_one(watched):
    run = watched(RACE, above=4, sizes=(9, 3))
    finding = run.finding("race")
    assert finding["params"] == {"n": 9} and "total.cu:5" in finding["message"]
    assert Path("calls").read_text().split() == ["racecheck"] * 2


@pytest.mark.parametrize(("when", "new"), [("n < 5", [{"n": 9}]), ("n > 5", [{"n": 3}]), ("n > 1", [])])
def test_a_known_race_hides_none_in_other_examples(watched, when, new):
    run = watched(RACE, sizes=(9, 3), more=f"known: [{{kind: race, when: {when}, reason: Reported.}}]")
    assert [finding["params"] for finding in run.case["findings"]] == new
    assert [finding["kind"] for finding in run.case["known"]] == ["race"]


@pytest.mark.parametrize(("when", "fate"), [("n == 1", "was not looked for"), ("n == 9", "no longer occurs")])
def test_a_known_race_is_gone_only_if_the_tool_saw_such_an_example(watched, monkeypatch, when, fate):
    monkeypatch.setattr(sanitizing, "_MOST_EXAMPLES", 3)
    run = watched(sizes=range(1, 10), more=f"known: [{{kind: race, when: {when}, reason: Reported.}}]")
    assert fate in "".join(run.case["notes"])


def test_examples_that_fail_under_the_tool_leave_the_others_checked(watched):
    known = "known: [{kind: race, when: n < 5, reason: Reported.}]"
    run = watched(RACE, above=4, then="assert len(x) > 4 or not is_watched", sizes=(9, 3), more=known)
    assert run.finding("race")["params"] == {"n": 9}
    assert re.fullmatch("ran, .* for 1 of the examples; for others .* did not finish .*", run.case["checks"]["race"])
    assert "was not looked for" in "".join(run.case["notes"])


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")
def test_under_the_tool_each_config_is_launched_once_and_not_timed():
    script = """
        from kerncheck.execution.compilers import skip_timing_configs
        skip_timing_configs()
        import triton

        def kernel(): pass
        kernel.arg_names, kernel.run = ["n"], lambda n, SIZE, **_: print(SIZE)
        configs = [triton.Config({"SIZE": size}) for size in (4, 8)]
        triton.autotune(configs, key=["n"], cache_results=True)(kernel).run(1)
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], env=environment())
    assert printed.split() == [b"4", b"8", b"4"]


def test_a_clean_log_says_how_little_was_checked(watched):
    run = watched(RACE.replace("total(float*)+0x70 in total.cu:4", "nvjet_tst_128x8+0x70"))
    run.passes()
    assert run.case["checks"]["race"].startswith("ran, but only on shared memory")
    assert any("closed library" in note for note in run.case["notes"])


def test_a_target_that_fails_under_the_tool_was_not_checked(watched):
    run = watched(then="assert not is_watched", options=("--require", "race"))
    assert run.status == 2 and "the target did not finish under it" in run.case["checks"]["race"]


@pytest.mark.parametrize(("setting", "words"), [("off", "is off"), ("/no/such/tool", "cannot be run")])
def test_without_the_tool_the_check_is_not_run(watched, monkeypatch, setting, words):
    monkeypatch.setenv("KERNCHECK_SANITIZER", setting)
    run = watched(RACE)
    run.passes()
    assert run.case["checks"]["race"].startswith("not run") and words in run.case["checks"]["race"]


def test_a_stray_access_gets_its_source_line(watched):
    run = watched(STRAY, then="ctypes.memset(x.data_ptr() + x.nbytes, 1, 4)")
    message = run.finding("out-of-bounds")["message"]
    assert "just past the end of x" in message and "fill.cu:12" in message


def test_a_target_whose_races_were_checked_does_not_pay_for_the_tool(project, watched):
    project.write("k.cu", "__global__ void one(float* y) { *y = 1; }")
    case = "outputs: {y: {shape: [1]}}\ntarget: {cuda: k.cu, kernel: one, grid: 1, block: 1, args: [y]}\narchs: []"
    project.check(case, examples=1).passes("race")
    assert not Path("calls").exists()


CUPY = '''
import cupy, torch
SOURCE = """extern "C" __global__ void flip(const float* x, float* y, int how) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  if (how != 1) __syncthreads();
  if (how != 3 || threadIdx.x) y[threadIdx.x + (how == 2)] = tile[63 - threadIdx.x];
}"""
KERNEL = cupy.RawKernel(SOURCE, "flip", options=("-lineinfo",))
def flip(x, how):
    y = cupy.empty(64, cupy.float32)
    KERNEL((1,), (64,), (cupy.asarray(x), y, cupy.int32(how)))
    return y
'''


def check_cupy(project, how):
    project.write("ops.py", CUPY)
    case = f"""
        params: {{how: {how}}}
        inputs: {{x: {{shape: [64], layout: contiguous}}}}
        target: {{python: "ops.py:flip"}}
        reference: {{expr: x.flip(0)}}
    """
    return project.check(case, backend="cuda", examples=2)


@pytest.mark.gpu
@pytest.mark.parametrize(("how", "kind"), [(0, None), (2, "out-of-bounds"), (3, "unwritten")])
def test_what_cupy_allocates_is_poisoned_and_guarded(project, how, kind):
    kinds = check_cupy(project, how).kinds
    assert kind in kinds if kind else not kinds


@pytest.mark.gpu
@pytest.mark.skipif(find_sanitizer(None) is None, reason="needs compute-sanitizer")
@pytest.mark.parametrize(("how", "words"), [(0, "only on shared"), (1, "Race reported"), (2, "by thread (63,")])
def test_the_real_tool(project, monkeypatch, how, words):
    monkeypatch.delenv("KERNCHECK_SANITIZER")
    run = check_cupy(project, how)
    assert words in run.text and run.status == (1 if how else 0), run.text


@pytest.mark.gpu
def test_opinfo_looks_for_races_only_if_they_are_required(project):
    pytest.importorskip("expecttest")
    if find_sanitizer(None) is None:
        pytest.skip("needs compute-sanitizer")
    command = "opinfo", "neg", "--examples", 1, "--backend", "cuda"
    assert "give `--require race`" in project.command(*command).case["checks"]["race"]
    assert "only on shared memory" in project.command(*command, "--require", "race").case["checks"]["race"]
