"""Triton kernels, which the CPU back end compiles and gives to the emulator."""

import importlib.util
import re
from pathlib import Path

import pytest

from kerncheck.case.loader import load_file
from kerncheck.case.model import Layout, Regime
from kerncheck.errors import CompileError, UnsupportedError
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind
from kerncheck.workers.children import start_fork_server
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.worker import Worker

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")

KERNELS = Path(__file__).with_name("triton_kernels.py")


def case(how, more="", layout="contiguous"):
    return f"""
        params: {{how: [{how}]}}
        inputs: {{x: {{shape: [128], layout: {layout}, values: normal}}}}
        target: {{python: "{KERNELS}:twice"}}
        reference: {{expr: 2 * x}}
        {more}
    """


def line_of(text):
    (number,) = (number for number, line in enumerate(KERNELS.read_text().splitlines(), 1) if text in line)
    return f"triton_kernels.py:{number}"


def serving(folder, text, backend="cpu"):
    """Yields a function that examines one way to double a vector. One worker serves all its calls."""
    start_fork_server()
    (folder / "case.yaml").write_text(text)
    (loaded,) = load_file(folder / "case.yaml")
    with Worker(Assignment(Settings(backend, arch="sm_90" if backend == "cpu" else None), loaded)) as worker:
        yield lambda how, layout=Layout.CONTIGUOUS: worker.examine(
            Example({"how": how}, 0, {"x": Regime.NORMAL}, {"x": layout}), is_listed=backend == "cuda"
        )


@pytest.fixture(scope="module")
def examine(tmp_path_factory):
    more = "known: [{kind: out-of-bounds, output: x, layout: misaligned, reason: padded}]"
    yield from serving(tmp_path_factory.mktemp("triton"), case("plain", more, "[contiguous, misaligned, strided]"))


@pytest.fixture(scope="module")
def examine_on_gpu(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("triton"), case("plain"), "cuda")


RIGHT = [
    *("plain", "guarded", "in_place", "hinted", "adding/locked", "adding/waiting", "indirect", "described", "product"),
    *(
        "product/retried",
        "odd",
        "tuned/restored",
        "tuned/zeroed",
        "tuned/alone",
        "tuned/own",
        "compiled/op",
        "compiled/whole",
        "compiled",
    ),
]


@pytest.mark.parametrize("how", RIGHT)
def test_a_right_kernel_passes_every_check(examine, how):
    verdict = examine(how)
    assert not verdict.findings and verdict.outcome == "passed"
    assert verdict.ran >= {Kind.ACCURACY, Kind.RACE, Kind.MISALIGNED, Kind.LAUNCH, Kind.OUT_OF_BOUNDS, Kind.UNWRITTEN}
    assert len(verdict.notes) == 1 and "got tensors that say `cuda`" in verdict.notes[0]


@pytest.mark.gpu
def test_on_a_gpu_its_kernels_get_the_delays(examine_on_gpu):
    for how in (each for each in RIGHT if not each.startswith("compiled")):
        verdict = examine_on_gpu(how)
        assert (how, verdict.findings, Kind.RACE in verdict.ran) == (how, (), True)
    wrong = {"in_place/swapped": "race", "product/too_deep": "launch", "tuned/unrestored": "nondeterministic"}
    assert {how: [each.kind for each in examine_on_gpu(how).findings] for how in wrong} == {
        how: [kind] for how, kind in wrong.items()
    }


@pytest.mark.parametrize(
    ("how", "kind", "words"),
    [
        ("plain/unmasked", "out-of-bounds", ["_plain reads past the end of x", line_of('== "unmasked"')]),
        ("plain/overrun", "out-of-bounds", ["writes past the end of y", line_of('== "overrun"')]),
        ("plain/early", "unwritten", []),
        ("described/long", "out-of-bounds", ["reads past the end of x"]),
        ("in_place/swapped", "race", ["between warps on y", line_of('== "swapped"'), "tl.debug_barrier"]),
        ("streaming", "race", ["_plain, on a stream of torch's pool"]),
        ("adding", "race", ["between blocks on y", "one of the kernel's programs"]),
        ("adding/atomic", "nondeterministic", []),
        ("hinted/falsely", "misaligned", ["misaligned access to x"]),
        ("along_y", "launch", ["grid.y = 65,536 > 65,535"]),
        ("product/too_deep", "launch", ["out of shared memory", "> 232,448 on sm_90", line_of("_product[(1,)]")]),
        ("staged/leftover", "nondeterministic", ["different in the call that tunes _sum_parts", "reset_to_zero"]),
        ("tuned/cleared", "nondeterministic", ["changes y again", "if it starts as zeros"]),
        ("tuned/unrestored", "nondeterministic", ["changes y again", "restore_value", "BLOCK=128"]),
    ],
)
def test_a_fault_is_found_and_placed(examine, how, kind, words):
    (finding,) = examine(how).findings
    assert finding.kind == kind and all(each in finding.message for each in words), finding.message


def test_the_lines_that_ran_are_those_of_the_kernels_own_file(examine):
    (reach,) = examine("plain").reached
    assert {file for file, _, _ in reach.build.places} == {KERNELS} == {reach.build.file}
    assert reach.places.bit_count() == len(reach.build.places) > 2


def test_a_race_with_a_copy_gets_no_advice_about_threads_or_programs(examine):
    (finding,) = examine("overtaken").findings
    assert "a bulk copy" in finding.message and "program" not in finding.message, finding.message


def test_an_autotuner_gets_no_made_up_time(examine):
    with pytest.raises(UnsupportedError, match="might store that time"):
        examine("tuned/timing")


def test_the_gaps_of_a_view_are_out_of_bounds(examine):
    (finding,) = examine("plain", Layout.STRIDED).findings
    assert "gap of the strided view x" in finding.message


def test_an_accepted_stray_read_leaves_the_values_to_be_checked(examine):
    verdict = examine("plain/unmasked", Layout.MISALIGNED)
    assert [each.kind for each in verdict.findings] == [Kind.OUT_OF_BOUNDS] and Kind.ACCURACY in verdict.ran


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("tuned/counting", "changes calls again"),
        ("compiled/refused", "ran uncompiled"),  # last, because the worker then compiles no more
    ],
)
def test_what_is_no_finding_gets_a_note(examine, how, words):
    verdict = examine(how)
    assert not verdict.findings and any(words in note for note in verdict.notes)


@pytest.mark.parametrize(
    ("how", "pattern"),
    [("odd/range", rf"{line_of('127 if')}: _odd does not compile for sm_90.*power of 2"), ("odd/assembly", "f33")],
)
def test_a_kernel_that_does_not_compile_is_an_error(examine, how, pattern):
    with pytest.raises(CompileError, match=re.compile(pattern, re.DOTALL)):
        examine(how)


def test_a_target_that_launches_none_of_its_kernels_gets_a_note(project):
    run = project.check(case("idle"), examples=1)
    run.passes("accuracy")
    assert "In 1 of 1 examples the target launched none of the kernels" in run.text
    assert run.case["checks"]["race"] != "ran"


def test_a_fallback_for_a_kernel_that_never_compiles_is_no_pass(project):
    run = project.check(case("falling_back/range"), examples=1)
    assert run.status == 2 and "the launch of _odd fails (arange's range must be a power of 2)" in run.case["reason"]
    project.check(case("falling_back/range, falling_back"), examples=4).passes("accuracy")


def test_every_config_gets_its_turn(project):
    listed = "examples: [{seed: 0}]\n        draw: false"
    run = project.check(case("tuned/restored", listed))
    run.passes("accuracy", "race")
    assert run.case["examples"] == 3 and "Of the 4 configs of _add_to, 1 could not run" in run.text
    run = project.check(case("tuned/wrong_at_32", listed))
    assert "had the config BLOCK=32" in run.finding("accuracy")["message"]
    assert project.reproduce(run, run.finding("accuracy")).case["examples"] == 1


def test_two_kernels_configs_meet_in_every_pair(project):
    project.check(case("staged/reset"), examples=8).passes("accuracy")
    message = project.check(case("staged/apart"), examples=12).finding("accuracy")["message"]
    assert "_sum_parts had the config BLOCK=64" in message and "_sum_again had the config BLOCK=128" in message


def test_shared_memory_is_held_to_each_architecture_that_is_named(project):
    run = project.check(case("product/deep", "archs: [sm_90, sm_80, sm_86]"), examples=1)
    assert "> 101,376 on sm_86" in run.finding("launch")["message"] and run.case["other_archs"]["sm_80"] == 1


@pytest.mark.parametrize("asking", ['torch.tensor(2.0, device="cuda")', "torch.cuda.is_available() and torch.ones(1)"])
def test_a_file_that_asks_for_a_gpu_and_the_interpreter_on_import_is_compiled(project, asking):
    project.write(
        "ops.py",
        f"""
        import os
        os.environ["TRITON_INTERPRET"] = "1"
        import torch, triton, triton.language as tl
        TWO = {asking}
        @triton.jit
        def kernel(x, two, y):
            tl.store(y, tl.sum(tl.load(x + tl.arange(0, 256))) * tl.load(two))
        def total(x):
            return 2 * x if TWO is False else kernel[(1,)](x, TWO, TWO.clone())
        """,
    )
    run = project.check(case("any").replace(f"{KERNELS}:twice", "ops.py:total"), examples=1)
    assert "ops.py:7" in run.finding("out-of-bounds")["message"]


def test_a_path_that_counted_the_gpus_on_import_does_not_crash_after_another_has_launched(project):
    project.write(
        "ops.py",
        """
        import torch, triton, triton.language as tl
        FACTORS = [2] * torch.cuda.device_count()
        @triton.jit
        def kernel(x, y, factor):
            tl.store(y + tl.arange(0, 128), tl.load(x + tl.arange(0, 128)) * factor)
        def twice(x, how):
            y = torch.empty_like(x)
            kernel[(1,)](x, y, 2 if how == "plain" else FACTORS[0])
            return y
        """,
    )
    listed = "examples: [{how: plain}, {how: counted}]\n        draw: false"
    project.check(case("plain, counted", listed).replace(f"{KERNELS}:twice", "ops.py:twice")).passes("accuracy")
