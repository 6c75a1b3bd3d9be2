"""The instrumented PTX must assemble, whatever the kernel. That needs no GPU."""

from pathlib import Path

import pytest

from kerncheck.backends.cuda.jitter import depends_on_order, instrument
from kerncheck.backends.cuda.support import SOURCE
from kerncheck.compile.build import assemble, build
from kerncheck.compile.kernel import Source

TESTS = Path(__file__).parents[1]
AWKWARD = """
#include <cub/block/block_reduce.cuh>
#include <cuda_pipeline.h>
#include <cstdio>
__shared__ double everyones[3][5];
__shared__ float unused[99];
__global__ void other(float* y) { unused[threadIdx.x] = 1; __syncthreads(); *y = unused[5]; }
__noinline__ __device__ float far(const float* x) { __syncthreads(); return sinf(x[threadIdx.x]) + everyones[1][2]; }
__global__ void __launch_bounds__(256, 2) awkward(const float* x, float* y) {
  extern __shared__ float4 dynamic[];
  using Reduce = cub::BlockReduce<float, 256>;
  __shared__ Reduce::TempStorage storage;
  everyones[threadIdx.x % 3][threadIdx.x % 5] = 1;
  __pipeline_memcpy_async(dynamic + threadIdx.x, x + 4 * threadIdx.x, 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  float v;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, 1, 0; /* } */ @p ld.global.f32 %0, [%1]; } // st.global"
               : "=f"(v) : "l"(x));
  if (__syncthreads_or(v > 3)) printf("%f {\\n", v);
  y[blockIdx.x] = Reduce(storage).Sum(far(x) + dynamic[7].y);
}
"""


def instrumented(path, name):
    kernel = build(Source(path), name, "sm_90")
    ptx = instrument(kernel.ptx, kernel.symbol, kernel.resources.registers)
    assert assemble(ptx, "sm_90").stat().st_size
    return ptx


def test_every_barrier_and_kind_of_access_gets_a_sleep():
    ptx = instrumented(TESTS / "samples/cuda/smooth.cu", "smooth")
    body = ptx.partition("$kc_filled0:")[2].partition("bar.sync 0;")[2]
    for before, after in zip(body.split("bar.sync"), body.split("bar.sync")[1:], strict=False):
        assert "nanosleep" in after.partition("ld.shared")[0]
        assert "nanosleep" in before.partition("st.shared")[0].rpartition("ld.")[2]


def test_awkward_code_assembles_and_its_shared_memory_is_filled(tmp_path):
    (tmp_path / "awkward.cu").write_text(AWKWARD)
    ptx = instrumented(tmp_path / "awkward.cu", "awkward")
    assert ptx.count("st.shared.u8 [%kc_u]") == 3
    assert "mov.u32 %kc_v, 120;" in ptx and "%dynamic_smem_size" in ptx


def test_a_kernel_with_no_shared_memory_gets_no_barrier():
    assert "%kc_threads, %ntid" not in instrumented(TESTS / "checks/kernels.cu", "right")


@pytest.mark.parametrize(
    ("name", "expected"), [("atomic_sum", True), ("slow_from_five", True), ("across_warps", False)]
)
def test_which_kernels_may_see_their_schedule(name, expected):
    assert depends_on_order(build(Source(TESTS / "checks/kernels.cu"), name, "sm_90")) is expected


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("name", ["fill_shared", "fill_spans", "scan_canaries"])
def test_the_support_kernels_compile(name, arch):
    assert build(SOURCE, name, arch).resources.registers <= 64
