"""A GPU copies a kernel's variables to it before a launch, so only those that it can reach may count."""

import pytest

from kerncheck.compile.build import build
from kerncheck.compile.kernel import Source
from kerncheck.compile.output import variables_used

FILE = """
constexpr int STEP = 4;
__device__ int counter;
__device__ float table[2] = {1.0f, 2.0f};
__device__ float* row = table;
__device__ __noinline__ void count() { counter += STEP; }
__device__ __noinline__ void clear() { counter = 0; }
__device__ void (*actions[2])() = {count, clear};
TEMPLATE __global__ void counts() { counter += STEP; }
TEMPLATE __global__ void calls() { count(); }
TEMPLATE __global__ void chooses(int which) { actions[which](); }
TEMPLATE __global__ void follows(float* y) { *y = *row; }
TEMPLATE __global__ void plain(int* y) { *y = STEP; }
"""
USED = {"counts": ["counter"], "calls": ["counter"], "chooses": ["counter"], "follows": ["table"], "plain": []}


@pytest.mark.parametrize("kernel", USED)
@pytest.mark.parametrize("alone", [True, False], ids=["alone", "in one module with the others"])
def test_only_variables_within_reach_count(tmp_path, kernel, alone):
    file = tmp_path / "variables.cu"
    file.write_text(FILE.replace("TEMPLATE", "template <int>" if alone else ""))
    assert variables_used(build(Source(file), f"{kernel}<0>" if alone else kernel, "sm_90")) == USED[kernel]
