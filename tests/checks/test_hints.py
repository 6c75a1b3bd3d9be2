"""A finding that the case may have caused says so."""

import pytest

SOURCE = """
#include <cooperative_groups.h>
#ifndef FILLED
#define FILLED
#endif
namespace ops { namespace { __constant__ float scale[2] FILLED; } }
__constant__ float two[2] = {2, 2};
__device__ __noinline__ float scaled(float x) { return ops::scale[0] * x; }
__global__ void unset(const float* x, float* y) { y[threadIdx.x] = scaled(x[threadIdx.x]); }
__global__ void preset(const float* x, float* y) { y[threadIdx.x] = two[threadIdx.x % 2] * x[threadIdx.x]; }
__global__ void syncs(const float* x, float* y) {
    cooperative_groups::this_grid().sync();
    y[threadIdx.x] = 2 * x[threadIdx.x];
}
__global__ void traps(const float* x, float* y) { __trap(); }
"""


@pytest.fixture
def check(project):
    project.write("k.cu", SOURCE)
    project.write("wrapper.cu", '#define FILLED = {2, 2}\n#include "k.cu"')

    def check(kernel, file="k.cu", more=""):
        text = f"""
            inputs: {{x: {{shape: [4]}}}}
            outputs: {{y: {{shape: [4]}}}}
            target: {{cuda: {file}, kernel: {kernel}, grid: 1, block: 4, args: [x, y], {more}}}
            reference: {{expr: 2 * x}}
            archs: [sm_90]
        """
        return project.check(text, examples=2)

    return check


def test_a_constant_that_nothing_fills_is_named(check):
    run = check("unset")
    run.finding("accuracy")
    assert "unset reads the __constant__ ops::scale" in run.text


@pytest.mark.parametrize(("kernel", "file"), [("preset", "k.cu"), ("unset", "wrapper.cu")])
def test_a_constant_with_an_initializer_or_out_of_reach_is_not(check, kernel, file):
    run = check(kernel, file)
    run.passes("accuracy")
    assert "__constant__" not in run.text


def test_only_a_grid_sync_asks_for_a_cooperative_launch(check):
    assert "`cooperative: true`" in check("syncs").finding("crash")["message"]
    assert "cooperative" not in check("traps").finding("crash")["message"]
    check("syncs", more="cooperative: true").passes("accuracy")
