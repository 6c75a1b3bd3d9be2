"""Keys that must work in one case, on built files as on source."""

import pytest

from kerncheck.compile.build import build
from kerncheck.compile.kernel import Source

KERNELS = """
    #ifndef STEP
    #define STEP 1
    #endif
    // Adds to x, drops every third element of y, and uses `noise` and `sums` up.
    extern "C" __global__ void step(float* x, float* noise, float* sums, float* y, bool* kept, float* copy,
                                    float by, int n) {
      extern __shared__ float far[];
      int i = threadIdx.x;
      if (i >= n) return;
      far[16000 + i] = sums[i] += noise[i];
      noise[i] = 0;
      if (copy) copy[i] = x[i];
      y[i] = (kept[i] = i % 3) ? far[16000 + i] * STEP : 0;
      x[i] *= by;
    }
    """
CASE = """
    params: {n: {min: 0, max: 64}, by: [0.1], copies: [true, false], step: %(step)s}
    let: {threads: next_pow2(n)}
    inputs: {x: {shape: [n], values: [normal]}, noise: {from: x.abs()}}
    outputs: {y: {shape: [n]}, kept: {shape: [n], dtype: bool}, copy: {shape: [n], when: copies}}
    workspace: {sums: {shape: [n], init: zeros}}
    inplace: x
    destroys: noise
    given: kept
    batch: n
    precision: exact
    target: &target
      %(file)s
      launches:
        - {kernel: step, grid: 1, block: threads, shared: 65536,
           args: [x, noise, sums, y, kept, copy, by, n], when: n > 0}
    same_bits_as: *target
    reference: {expr: "(noise * kept * step, x if copies else None, x * by)"}
    examples: [{n: 0}, {n: 33, copies: true}, {n: 64, copies: false}]
    draw: false
    archs: [sm_90]
    """


@pytest.fixture
def built(project):
    kernel = build(Source(project.write("k.cu", KERNELS)), "step", "sm_90")
    project.write("k.ptx", kernel.ptx)
    (project.folder / "k.cubin").write_bytes(kernel.binary.read_bytes())


def test_on_source_with_a_param_in_its_options(project):
    project.write("k.cu", KERNELS)
    case = CASE % {"step": 2, "file": "cuda: k.cu\n      options: [-DSTEP={step}]"}
    project.check(case).passes("accuracy", "bitwise", "race", "clobbered", "uninitialized", "launch")
    assert project.check(case.replace("destroys: noise", "")).finding("clobbered")["output"] == "noise"
    project.check(case.replace(", init: zeros", "")).finding("uninitialized")


def test_on_ptx_whose_faults_are_edits_of_the_ptx(project, built):
    fault = "faults: {f: {expect: accuracy, edits: [{file: k.ptx, replace: mul.f32, with: add.f32}]}}"
    project.check(CASE % {"step": 1, "file": "ptx: k.ptx"} + fault).passes("accuracy", "bitwise", "race", "launch")
    assert "1 of 1 fault caught" in project.command("faults", "case.yaml", "--backend", "cpu").text


def test_a_cubin_is_audited_with_no_gpu_and_never_passed(project, built):
    run = project.check(CASE.replace("{n: 0}, ", "") % {"step": 1, "file": "cubin: k.cubin"})
    assert (run.status, run.case["status"]) == (2, "skipped") and "needs PTX" in run.case["reason"]
    assert project.command("audit", "case.yaml").status == 0
    project.write("case.yaml", CASE.replace("65536", "300000") % {"step": 1, "file": "cubin: k.cubin"})
    project.command("audit", "case.yaml").finding("launch")


def test_a_cubin_that_ran_only_where_it_has_no_launch_is_not_passed(project, built):
    run = project.check(CASE % {"step": 1, "file": "cubin: k.cubin"})
    assert (run.status, run.case["status"]) == (2, "skipped"), run.text
