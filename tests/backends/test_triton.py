"""Triton kernels, which the CPU back end gives to Triton's interpreter."""

import importlib.util
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")

KERNELS = Path(__file__).with_name("triton_kernels.py")

GATE = """
params: {n: {min: 1, max: 200}, scale: 0.3, dtype: [float32, float16, bfloat16], bug: BUG}
inputs: {x: {shape: [n], dtype: dtype}}
target: {python: "KERNELS:gate"}
reference: {expr: torch.tanh(x * scale)}
precision: float32
"""
TOTAL = """
params: {n: {min: 1, max: 200}, how: HOW}
inputs: {x: {shape: [n]}}
target: {python: "KERNELS:total"}
reference: {expr: x.sum()}
"""
PRODUCT = """
params: {k: {min: 1, max: 70}, dtype: DTYPE, cores: CORES, bug: BUG}
inputs: {a: {shape: [16, k], dtype: dtype, range: [-4, 4]}, b: {shape: [k, 16], dtype: dtype, range: [-4, 4]}}
target: {python: "KERNELS:product"}
reference: {expr: a @ b}
"""
ACCUMULATE = """
params: {n: {min: 1, max: 200}, how: HOW}
inputs: {x: {shape: [n]}}
target: {python: "KERNELS:accumulate"}
reference: {expr: x}
"""
COPY = """
params: {rows: {min: 1, max: MAX}, how: HOW}
inputs: {x: {shape: [rows, 4], layout: [contiguous, strided]}}
target: {python: "KERNELS:copy"}
reference: {expr: x}
"""


def case(text, more="", **words):
    for word, value in {"KERNELS": KERNELS, "BUG": "fine", "MAX": 9, **words}.items():
        text = text.replace(word, str(value))
    return text + more


def test_a_right_kernel_passes_with_libdevice_and_rounding_to_half_types(project, backend):
    project.check(case(GATE), backend=backend).passes("accuracy", "out-of-bounds", "unwritten")


def test_arithmetic_in_narrow_types_has_torchs_bits(project, backend):
    text = """
        params: {n: {min: 200, max: 256}, dtype: [bfloat16, float16]}
        inputs: {x: {shape: [n], dtype: dtype, layout: contiguous}, w: {shape: [n], dtype: dtype, layout: contiguous}}
        target: {python: "KERNELS:own_type"}
        same_bits_as: {python: "KERNELS:own_type_in_torch"}
    """
    project.check(case(text), backend=backend).passes("bitwise")


def test_an_unwritten_tail_is_found(project, backend):
    project.check(case(GATE, BUG="early"), backend=backend).finding("unwritten")


@pytest.mark.parametrize(
    ("bug", "words"), [("unmasked", "reads past the end of x"), ("overrun", "writes past the end of y")]
)
def test_a_stray_access_names_its_buffer_and_line(project, bug, words):
    run = project.check(case(GATE, BUG=bug), examples=3)
    finding = run.finding("out-of-bounds")
    assert words in finding["message"] and "triton_kernels.py:1" in finding["message"]
    assert project.reproduce(run, finding).kinds == {"out-of-bounds"}


def test_an_accepted_stray_read_leaves_the_values_to_be_checked(project):
    run = project.check(case(GATE, "known: [{kind: out-of-bounds, output: x, reason: padded}]", BUG="unmasked"))
    run.passes("accuracy")
    assert [each["kind"] for each in run.case["known"]] == ["out-of-bounds"]


def test_the_gaps_of_a_view_are_out_of_bounds(project):
    assert "gap of the strided view x" in project.check(case(COPY, HOW="dense")).finding("out-of-bounds")["message"]


def test_programs_that_update_one_place_race(project):
    finding = project.check(case(TOTAL, HOW="plain")).finding("race")
    assert finding["params"]["n"] == 17 and "program 1 reads out[0]" in finding["message"]


def test_a_lock_orders_them(project):
    project.check(case(TOTAL, HOW="locked")).passes("race", "accuracy")


def test_a_sum_with_atomics_is_nondeterministic_and_no_race(project):
    project.check(case(TOTAL, HOW="atomic")).finding("nondeterministic")
    project.check(case(TOTAL, "deterministic: false", HOW="atomic")).passes("race", "accuracy")


def test_matrix_products_pass_under_every_config(project, backend):
    text = case(PRODUCT, DTYPE="[float32, float16, bfloat16]", CORES="ieee")
    project.check(text, backend=backend).passes("accuracy")


def test_tf32_loses_what_it_loses_on_a_gpu(project, backend):
    project.check(case(PRODUCT, DTYPE="float32", CORES="tf32"), backend=backend, examples=4).finding("accuracy")
    project.check(case(PRODUCT, "precision: tf32", DTYPE="float32", CORES="tf32"), backend=backend).passes("accuracy")


def test_a_bug_in_one_config_is_found(project):
    run = project.check(case(PRODUCT, DTYPE="float32", CORES="ieee", BUG="fixed_step"))
    assert project.reproduce(run, run.finding("accuracy")).kinds == {"accuracy"}


def test_an_update_that_tuning_would_repeat_is_found(project):
    message = project.check(case(ACCUMULATE, HOW="unrestored"), examples=4).finding("nondeterministic")["message"]
    assert "changes y again" in message and "restore_value" in message


@pytest.mark.parametrize("how", ["restored", "zeroed", "alone", "counting"])
def test_an_update_that_tuning_undoes_passes_and_a_counter_gets_a_note(project, how):
    run = project.check(case(ACCUMULATE, HOW=how), examples=4)
    run.passes("accuracy", "nondeterministic")
    assert any("changes calls again" in note for note in run.case["notes"]) == (how == "counting")


def test_a_grid_past_the_gpus_limit_cannot_launch(project):
    run = project.check(case(COPY, "examples: [{rows: 65536}]\ndraw: false", HOW="along_y", MAX=70000))
    assert "grid.y = 65,536 > 65,535" in run.finding("launch")["message"]


def test_a_drawn_example_with_too_many_programs_is_left_out_and_a_listed_one_is_not(project):
    text = case(COPY, HOW="fine").replace("{min: 1, max: 9}", "[2, 1200]")
    run = project.check(text)
    run.passes("accuracy")
    assert run.case["examples"] < 12 and "over 1,100 programs" in run.text
    project.check(text + "examples: [{rows: 1200}]\ndraw: false").passes("accuracy")


def test_what_triton_itself_rejects_is_a_crash(project):
    message = project.check(case(COPY, HOW="odd_range"), examples=2).finding("crash")["message"]
    assert "power of 2" in message and "_copy[" in message and "tl.arange(0, 3 if" in message
    assert "interpreter.py" not in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (case(COPY, HOW="assembly"), "inline_asm not supported in interpreter mode (triton_kernels.py:"),
        (case(COPY, HOW="insisting"), "it needs a GPU"),
        (case(TOTAL, "examples: [{n: 40}]\ndraw: false", HOW="waiting"), "waits for another"),
    ],
    ids=["assembly", "insisting", "waiting"],
)
def test_what_only_a_gpu_can_run_is_skipped_and_no_finding(project, text, words):
    run = project.check(text, examples=2)
    assert run.case["status"] == "skipped" and words in run.case["reason"], run.text
