"""Every check on CUDA source, on both back ends: where it must fire, and where it must not."""

import json
from pathlib import Path

import pytest

KERNELS = json.dumps(str(Path(__file__).with_name("kernels.cu")))


def case(
    kernel, *, n="{min: 1, max: 600}", x="", y="", launch="", args="x, y, n", block=128, more="", reference="2 * x"
):
    return f"""
params: {{n: {n}}}
inputs: {{x: {{shape: [n], {x}}}}}
outputs: {{y: {{shape: [n], {y}}}}}
target: {{cuda: {KERNELS}, kernel: {kernel}, grid: cdiv(n, 128), block: {block}, args: [{args}], {launch}}}
reference: {{expr: "{reference}"}}
archs: [sm_90]
{more}
"""


@pytest.mark.parametrize(
    "text",
    [
        case("right", x="layout: [contiguous, misaligned]"),
        case("adds_to_output", y="init: zeros"),
        case("across_warps"),
        case("within_warp"),
        case("vector_load", n="{min: 4, max: 600, multiple_of: 4}"),
        case("needs_much_shared", launch="shared: 90000"),
        case("right", n="{min: 0, max: 3}", launch="when: n > 0"),
    ],
    ids=["plain", "cleared", "barrier", "syncwarp", "aligned", "opt-in", "empty"],
)
def test_correct_kernels_pass_every_check(project, backend, text):
    kinds = "accuracy nonfinite unwritten uninitialized out-of-bounds misaligned race launch nondeterministic clobbered"
    project.check(text, backend=backend).passes(*kinds.split())


FAULTY = {
    "write past the end": (case("writes_past_end"), "out-of-bounds", "y"),
    "write before the start": (case("writes_before_start"), "out-of-bounds", "y"),
    "write far away": (case("writes_far_away", n="[1, 9]"), "out-of-bounds", "writes_far_away|kernels.cu"),
    "read past the end": (case("reads_past_end", n="[4, 64]"), "out-of-bounds", "ended at|x"),
    "read before the start": (case("reads_before_start", n="[4]"), "out-of-bounds", "began at|x"),
    "output not cleared": (case("adds_to_output"), "uninitialized", "init: zeros"),
    "last element": (case("skips_last"), "unwritten", "y"),
    "stale shared": (case("minimum_with_stale_shared", launch="shared: 512"), "uninitialized", "shared"),
    "misaligned": (case("vector_load", n="[8]", x="layout: [misaligned]"), "misaligned", "align"),
    "assert": (case("asserts_small", n="[99, 100]"), "crash", "assert"),
    "race between warps": (case("across_warps_racing"), "race", "timing|kernels.cu"),
    "race in a warp": (case("within_warp_racing"), "race", "timing|kernels.cu"),
    "large block": (case("right", block=2048), "launch", "1,024"),
    "empty grid": (case("right", n="{min: 0, max: 3}"), "launch", "grid"),
    "too much shared": (case("right", launch="shared: 300000"), "launch", "shared"),
    "wrong values": (case("right", reference="2.0001 * x"), "accuracy", "y"),
    "overflow": (case("right", x="values: [extreme]", reference="x"), "accuracy|nonfinite", "y"),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_faulty_kernels_get_their_cause_and_a_reproducer(project, backend, fault):
    text, kinds, words = FAULTY[fault]
    run = project.check(text, backend=backend, examples=4 if "out-of-bounds" in kinds else 12)
    assert run.kinds and run.kinds <= set(kinds.split("|")), run.text
    finding = run.case["findings"][0]
    assert any(word in finding["message"] for word in words.split("|")), run.text
    assert finding["kind"] in project.reproduce(run, finding, backend=backend).kinds


def across_blocks(kernel, launch=""):
    more = "workspace: {scratch: {shape: [n], init: zeros}}"
    return case(kernel, n="[256, 1024]", args="x, y, scratch, n", more=more, launch=launch)


def test_race_between_blocks(project, backend):
    project.check(across_blocks("across_blocks_racing"), backend=backend).finding("race")


@pytest.mark.gpu
def test_grid_barrier_is_no_race(project):
    project.check(across_blocks("across_blocks", "cooperative: true"), backend="cuda").passes("race")


@pytest.mark.gpu
def test_cooperative_grid_that_does_not_fit_cannot_launch(project):
    text = across_blocks("across_blocks", "cooperative: true").replace("[256, 1024]", "[1048576]")
    project.check(text, backend="cuda", examples=1).finding("launch")


def test_atomics_are_nondeterministic_unless_declared(project, backend):
    text = case("atomic_sum", n="{min: 2000, max: 9000}", reference="x.sum()")
    text = text.replace("y: {shape: [n], }", "y: {shape: [], init: zeros}")
    assert "deterministic: false" in project.check(text, backend=backend).finding("nondeterministic")["message"]
    project.check(text + "deterministic: false", backend=backend).passes("accuracy", "nondeterministic")


@pytest.mark.parametrize("overshoot", [0, 1])
def test_gaps_of_a_strided_view(project, backend, overshoot):
    run = project.check(
        f"""
        params: {{rows: {{min: 2, max: 9}}, cols: {{min: 2, max: 70}}}}
        inputs: {{x: {{shape: [rows, cols], layout: [strided]}}}}
        inplace: [x]
        target: {{cuda: {KERNELS}, kernel: doubles_in_place, grid: rows, block: 32,
                  args: [x, cols, x.stride(0), {overshoot}]}}
        reference: {{expr: 2 * x}}
        """,
        backend=backend,
    )
    if overshoot:
        assert "gap" in run.finding("out-of-bounds")["message"]
    else:
        run.passes("out-of-bounds", "accuracy")


def test_kernels_of_one_file_share_its_device_variables(project, backend):
    project.check(
        f"""
        params: {{n: {{min: 1, max: 300}}, scale: [2.0, 0.1, -3.0]}}
        inputs: {{x: {{shape: [n]}}}}
        outputs: {{y: {{shape: [n]}}}}
        precision: exact
        target:
          cuda: {KERNELS}
          launches:
            - {{kernel: set_factor, grid: 1, block: 1, args: [scale]}}
            - {{kernel: use_factor, grid: cdiv(n, 128), block: 128, args: [x, y, n]}}
        reference: {{expr: scale * x}}  # exact only if the reference gets 0.1 as a float holds it
        """,
        backend=backend,
    ).passes("accuracy")


def test_struct_with_a_null_pointer(project, backend):
    project.check(
        f"""
        params: {{n: {{min: 1, max: 300}}, biased: [true, false]}}
        inputs: {{x: {{shape: [n]}}, bias: {{shape: [n], when: biased}}}}
        outputs: {{y: {{shape: [n]}}}}
        target: {{cuda: {KERNELS}, kernel: from_struct, grid: cdiv(n, 128), block: 128,
                  args: [{{struct: [{{int32: n}}, x, bias, {{float32: 3}}, y]}}]}}
        reference: {{expr: 3 * x + (bias if biased else 0)}}
        """,
        backend=backend,
    ).passes("accuracy")


@pytest.mark.parametrize(
    ("text", "cause"),
    [(case("right", args="x, y"), "3"), (case("right", args="x, 1.5, n"), "pointer"), (case("rigt"), "'right'")],
    ids=["count", "type", "name"],
)
def test_a_wrong_launch_is_an_error_with_its_line(project, text, cause):
    run = project.check(text)
    assert (run.status, run.case["status"]) == (2, "error")
    assert run.case["reason"].startswith("case.yaml:4:") and cause in run.case["reason"]


def test_a_stray_write_leaves_the_next_case_right(project, backend):
    for name, kernel in (("a", "writes_far_away"), ("b", "right"), ("c", "writes_past_end"), ("d", "right")):
        project.write(f"cases/{name}.yaml", case(kernel, n="[7]"))
    run = project.command("run", "--backend", backend, "--jobs", 1, "--examples", 2)
    assert [each["status"] for each in run.cases] == ["failed", "passed", "failed", "passed"]
    assert run.cases[1]["runs"] == run.cases[3]["runs"]


@pytest.mark.gpu
def test_a_kernel_past_the_time_limit_is_a_hang_and_later_examples_run(project):
    text = case("slow_from_five", more="draw: false\nexamples: [{n: 4}, {n: 5}, {n: 6}]")
    run = project.check(text, "--timeout", 3, backend="cuda")
    assert run.finding("hang")["params"] == {"n": 5}
    assert [each["outcome"] for each in run.case["runs"]] == ["passed", "failed", "passed"]


LAUNCHER = f"""
import torch, kerncheck
module = kerncheck.Module({KERNELS})

def double(x, kernel, block=128):
    x = x.contiguous()
    y = torch.empty_like(x)
    module.launch(kernel, (x.numel() + 127) // 128, block, x, y, x.numel())
    return y

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, kernel):
        ctx.kernel = kernel
        return double(x, "right")

    @staticmethod
    def backward(ctx, dy):
        return double(dy, ctx.kernel), None

def in_backward(x, kernel):
    return Double.apply(x, kernel)

def by_address(x):
    doubled, y = (2 * x).contiguous(), torch.empty(x.shape, device=x.device)
    table = torch.tensor([doubled.data_ptr()], device="cpu" if x.is_meta else x.device)
    module.launch("through_table", (x.numel() + 127) // 128, 128, table, y, x.numel())
    return y

def swallowing(x):
    y = torch.empty_like(x)
    try:
        module.launch("right", 1, 2048, x, y, x.numel())
    except Exception:
        pass
    return y
"""


def launcher_case(function, kernel="right", more=""):
    return f"""
params: {{n: {{min: 1, max: 600}}, kernel: {kernel}}}
inputs: {{x: {{shape: [n]}}}}
target: {{python: "launcher.py:{function}"}}
reference: {{expr: 2 * x}}
archs: [sm_90]
{more}
"""


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("right", None),
        ("skips_last", "unwritten"),
        ("adds_to_output", "uninitialized"),
        ("writes_past_end", "out-of-bounds"),
        ("across_warps_racing", "race"),
    ],
)
def test_module_launches_in_a_backward_pass_get_every_check(project, backend, kernel, kind):
    project.write("launcher.py", LAUNCHER)
    run = project.check(launcher_case("in_backward", kernel, "grad: [x]"), backend=backend)
    if kind is None:
        run.passes("accuracy", "race", "launch", "unwritten")
    elif kernel == "adds_to_output":  # adding to the poison may leave its bits as they are
        assert run.kinds and run.kinds <= {"uninitialized", "unwritten"}, run.text
    else:
        run.finding(kind)


def test_a_swallowed_launch_error_is_found_and_leaves_outputs_unwritten(project, backend):
    project.write("launcher.py", LAUNCHER)
    assert project.check(launcher_case("swallowing"), backend=backend).kinds == {"launch", "unwritten"}


def test_a_table_of_pointers_is_no_stray_access(project, backend):
    project.write("launcher.py", LAUNCHER)
    project.check(launcher_case("by_address"), backend=backend).passes("accuracy", "launch")


def test_a_cuda_twin_gets_contiguous_tensors(project, backend):
    twin = case("right").replace("target:", "target: {expr: x + x}\nsame_bits_as:")
    project.check(twin, backend=backend, examples=25).passes("bitwise")


def test_a_known_race_hides_nothing_else(project):
    known = "known: [{kind: race, reason: nobody reads it}]"
    run = project.check(case("idle_race", more=known))
    run.passes("accuracy")
    assert [finding["kind"] for finding in run.case["known"]] == ["race"]
    project.check(case("idle_race", more=known, reference="3 * x")).finding("accuracy")


def test_a_known_stray_access_is_matched_by_its_buffer(project, backend):
    known = "known: [{kind: out-of-bounds, output: %s, reason: padded by the caller}]"
    project.check(case("writes_past_end", more=known % "y"), backend=backend, examples=3).passes()
    project.check(case("writes_past_end", more=known % "x"), backend=backend, examples=3).finding("out-of-bounds")


def test_a_known_stray_read_hides_nothing_else(project, backend):
    known = "known: [{kind: out-of-bounds, reason: padded by the caller}]"
    run = project.check(case("reads_past_end", n="[4]", more=known, reference="3 * x"), backend=backend, examples=2)
    run.finding("accuracy")
    assert [finding["kind"] for finding in run.case["known"]] == ["out-of-bounds"]


@pytest.mark.parametrize(("block", "status"), [(32, "skipped"), (2048, "failed")])
def test_a_kernel_that_the_cpu_cannot_run_is_skipped_but_still_audited(project, block, status):
    source = project.write(
        "heap.cu", 'extern "C" __global__ void k(const float* x, float** y, int n) { *y = (float*)malloc(n); }'
    )
    text = case("k", block=f"32 if n < 50000000 else {block}", n="{min: 2, max: 99999999}")
    run = project.check(text.replace(KERNELS, source.name), examples=20)
    assert run.case["status"] == status, run.text
    assert run.case["checks"]["launch"] == "ran" and run.case["checks"]["accuracy"] != "ran"


def test_the_audit_reaches_sizes_that_no_example_ran(project):
    text = case("right", n="{min: 1, max: 100000000}").replace("grid: cdiv(n, 128)", "grid: [1, cdiv(n, 128)]")
    run = project.command("audit", project.write("case.yaml", text), "--arch", "sm_100")
    finding = run.finding("launch")
    assert "sm_100" in finding["message"] and finding["params"] == {"n": 65535 * 128 + 1}
    assert run.case["examples"] == 0


@pytest.mark.parametrize("slots", ["32", "64"])
def test_a_minimum_of_negative_values_may_not_take_in_unset_slots(project, slots):
    kernel = f"""
        __global__ void k(const float* x, float* y) {{
          __shared__ float s[64];
          s[threadIdx.x] = x[threadIdx.x];
          __syncthreads();
          float least = s[0];
          for (int i = 1; i < {slots}; ++i) least = fminf(least, s[i]);
          if (!threadIdx.x) *y = least;
        }}"""
    project.write("least.cu", kernel)
    case = """
        inputs: {x: {shape: [32], range: [-20, -1]}}
        outputs: {y: {shape: []}}
        target: {cuda: least.cu, kernel: k, grid: 1, block: 32, args: [x, y]}
        reference: {expr: x.min()}
        archs: []
    """
    assert project.check(case, examples=2).kinds == ({"uninitialized"} if slots == "64" else set())
