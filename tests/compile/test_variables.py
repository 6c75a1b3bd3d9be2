"""A GPU copies a kernel's variables to it before a launch, so only those that it can reach may count."""

import pytest

from kerncheck.compile.build import build
from kerncheck.compile.kernel import Source
from kerncheck.compile.variables import variables_used

FILE = """
constexpr int STEP = 4;
__device__ int counter;
__device__ float table[2] = {1.0f, 2.0f};
__device__ float* row = table;
template <int> __global__ void counts() { counter += STEP; }
template <int> __global__ void follows(float* y) { *y = *row; }
template <int> __global__ void plain(int* y) { *y = STEP; }
"""


@pytest.mark.parametrize(("kernel", "named"), [("counts", True), ("follows", False), ("plain", False)])
def test_only_variables_within_reach_count(tmp_path, kernel, named):
    file = tmp_path / "variables.cu"
    file.write_text(FILE)
    used = variables_used(build(Source(file), f"{kernel}<0>", "sm_90").ptx)
    assert ("counter" in used) == named
    assert "STEP" not in used
    assert kernel != "follows" or "table" in used
