"""The checks on `wgmma` and `setmaxnreg` that a whole pipeline does not reach, each with a right and a wrong kernel."""

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings, prepare
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from tests.emulator.conformance.emulated import kernel_of
from tests.emulator.conformance.warpgroup_forms import SUMS, kernel_text
from tests.emulator.conftest import SAMPLES, found, switch

KERNEL = r"""
#include "hopper.cuh"
extern "C" __global__ void __launch_bounds__(384, 1) k(uint4* x, float* y, int which, int right, int turns) {
  __shared__ __align__(1024) uint4 s[512];
  __shared__ u64 bar;
  int t = threadIdx.x;
  float d[8] = {};
  u64 tile = describe(s);
  if (!t) init(&bar, 1);
  for (int i = t; i < 512; i += blockDim.x) s[i] = x[i];
  if (which || right) proxy_fence();
  __syncthreads();
  auto start = [&] { pin(d); fence_products(); product(d, tile, tile); commit_products(); };
  auto finish = [&] { await_products<0>(); pin(d); };
CASES
  y[t] = d[0] + d[7];
}"""
CASES = {
    "unfenced": "start(); finish();",
    "refilled": "start(); if (right) finish(); __syncthreads(); s[t].x = 1; finish();",
    "other group": "start(); finish(); if (right) __syncthreads(); if (t < 128) s[t].x = 1;",
    "scaled": "start(); if (right) finish(); d[0] *= 2; start(); finish();",
    "factor": '_Pragma("unroll 1") for (int i = 0; i < turns; ++i) { uint4 a = x[t + i]; pin(d); fence_products();'
    " product(d, a, tile); commit_products(); await_products<1>(); if (right) finish(); } finish();",
    "shapes": 'start(); if (right) finish(); asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16'
    ' {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(tile)); commit_products(); finish();',
    "second fence": "start(); finish(); d[0] *= 2; pin(d); if (right) fence_products(); product(d, tile, tile); commit_products(); finish();",
    "three warps": "if (t < (right ? 128 : 96)) start(), finish();",
    "half a warp": "if (t < (right ? 128 : 112)) start(), finish();",
    "own descriptor": "tile += !right && t % 2; start(); finish();",
    "past the end": "tile += right ? 0 : 64; start(); finish();",
    # One thread frees what its warpgroup has only read. That orders no write.
    "freed": "if (t < 128) { uint4 a = s[256 + t]; if (!right) s[256 + t].x = 0; pin(d); fence_products(); product(d, a, tile);"
    " commit_products(); finish(); if (!t) arrive(&bar, 0); } else if (t < 256) wait(&bar, 0), s[128 + t].x = 1;",
}
FINDINGS = {
    "unfenced": (Kind.RACE, "in a wgmma, with no fence.proxy.async"),
    "refilled": (Kind.RACE, "before that wgmma has been waited for"),
    "other group": (Kind.RACE, "race"),
    "scaled": (Kind.RACE, "reads its accumulator"),
    "factor": (Kind.RACE, "writes one of its registers"),
    "shapes": (Kind.RACE, "another shape"),
    "second fence": (Kind.RACE, "no wgmma.fence"),
    "three warps": (Kind.HANG, "the other warps of its warpgroup"),
    "half a warp": (Kind.RACE, "16 of the 32 lanes"),
    "own descriptor": (Kind.RACE, "descriptor"),
    "past the end": (Kind.OUT_OF_BOUNDS, "reads"),
    "freed": (Kind.RACE, "between warps"),
}


@pytest.fixture(scope="module")
def run(cuda):
    kernel = cuda(switch(KERNEL, CASES), f"-I{SAMPLES}", arch="sm_90a")

    def launch(case, right, schedule):
        arrays = {"x": np.zeros((1024, 4), np.uint32), "y": np.zeros(256, np.float32)}
        settings = EmulatorSettings(schedule=schedule)
        return found(kernel, 1, 256, settings=settings, **arrays, which=list(CASES).index(case), right=right, turns=3)

    return launch


@pytest.mark.parametrize("schedule", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_a_mistake_is_found_and_its_fix_is_silent(run, case, schedule):
    first, *_ = run(case, 0, schedule)
    assert (first.kind, FINDINGS[case][1] in first.message) == (FINDINGS[case][0], True), first.message
    assert run(case, 1, schedule) == []


@pytest.mark.parametrize(("kept", "kinds"), [(24, []), (32, [Kind.HANG])])
def test_warps_cannot_take_more_registers_than_the_others_give_up(cuda, kept, kinds):
    kernel = cuda(
        f"""
extern "C" __global__ void __launch_bounds__(384, 1) k() {{
  if (threadIdx.x >= 256) asm volatile("setmaxnreg.dec.sync.aligned.u32 {kept};");
  else asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
}}""",
        arch="sm_90a",
    )
    assert [each.kind for each in found(kernel, 2, 384)] == kinds


def test_a_sparse_product_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"cannot run wgmma\.mma_async\.sp\."):
        prepare(kernel_of(kernel_text(SUMS[0]).replace("mma_async.", "mma_async.sp.")))
