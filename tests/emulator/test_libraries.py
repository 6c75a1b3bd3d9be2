"""CUB, cooperative groups, libcu++ and libdevice, as kernel authors use them: right results, and no finding."""

import math

import numpy as np
import pytest
import torch

from kerncheck.emulator.emulator import EmulatorSettings, Outcome

CLEAN = Outcome((), ())
SCHEDULES = [
    EmulatorSettings(),
    EmulatorSettings(schedule=1),
    EmulatorSettings(schedule=7),
    EmulatorSettings(schedule=2, find_races=False),
]
every_schedule = pytest.mark.parametrize("settings", SCHEDULES, ids=lambda settings: f"schedule{settings.schedule}")


def integers(*shape):
    return np.random.default_rng(0).integers(0, 1000, shape, np.int32)


CUB = """
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
constexpr int THREADS = 96, N = 4 * THREADS;
template <class P> __device__ typename P::TempStorage& storage() { __shared__ typename P::TempStorage s; return s; }
template <class P> __device__ P make() { __syncthreads(); return P(storage<P>()); }
extern "C" __global__ void k(const int* x, int* y) {
  using namespace cub;
  const int t = threadIdx.x;
  int v[4], w[4];
  make<BlockLoad<int, THREADS, 4, BLOCK_LOAD_WARP_TRANSPOSE>>().Load(x, v);
  auto store = [&](int row) { make<BlockStore<int, THREADS, 4, BLOCK_STORE_TRANSPOSE>>().Store(y + row * N, w); };
  auto reset = [&] { for (int i = 0; i < 4; ++i) w[i] = v[i]; };
  make<BlockScan<int, THREADS>>().InclusiveSum(v, w); store(0);
  make<BlockScan<int, THREADS, BLOCK_SCAN_WARP_SCANS>>().InclusiveSum(v, w); store(1);
  reset(); make<BlockRadixSort<int, THREADS, 4>>().Sort(w); store(2);
  reset();
  __shared__ unsigned bins[1000];
  make<BlockHistogram<int, THREADS, 4, 1000, BLOCK_HISTO_ATOMIC>>().Histogram(w, bins);
  __syncthreads();
  for (int i = 0; i < 4; ++i) w[i] = bins[4 * t + i];
  store(3);
  const int sums[] = {
      make<BlockReduce<int, THREADS>>().Sum(v),
      int(make<BlockReduce<float, THREADS, BLOCK_REDUCE_RAKING>>().Sum(float(v[0]))),
      int(make<BlockReduce<double, THREADS, BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>>().Sum(double(v[0]))),
      int(make<BlockReduce<float, THREADS>>().Sum(float(v[0]), 45))};
  if (t == 0) for (int i = 0; i < 4; ++i) y[4 * N + i] = sums[i];
  __shared__ WarpReduce<int, 8>::TempStorage eights[THREADS / 8];
  const int eight = WarpReduce<int, 8>(eights[t / 8]).Sum(v[0]);
  if (t % 8 == 0) y[5 * N + t / 8] = eight;
  __shared__ WarpScan<int, 7>::TempStorage sevens[3];
  if (t % 32 < 7) WarpScan<int, 7>(sevens[t / 32]).InclusiveSum(v[0], y[6 * N + t]);
}
"""


@every_schedule
def test_cub_block_and_warp_primitives(cuda, settings):
    x, y = integers(384), np.zeros((7, 384), np.int32)
    assert cuda(CUB)(1, 96, x=x, y=y, settings=settings).observations == ()
    assert (y[:2] == x.cumsum()).all()
    assert (y[2] == np.sort(x)).all()
    assert (y[3] == np.bincount(x)[:384]).all()
    assert list(y[4, :4]) == [x.sum(), x[::4].sum(), x[::4].sum(), x[:180:4].sum()]
    assert (y[5, :12] == x[::4].reshape(12, 8).sum(1)).all()
    assert (y[6, 32:39] == x[::4][32:39].cumsum()).all()


SCAN = """
#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_scan.cuh>
template <class T> __global__ void k(const int* x, int* y, char* memory, int tiles) {
  using State = cub::ScanTileState<T>;
  using Prefix = cub::TilePrefixCallbackOp<T, cuda::std::plus<>, State>;
  using Scan = cub::BlockScan<T, 64>;
  __shared__ typename Prefix::TempStorage for_prefix;
  __shared__ typename Scan::TempStorage for_scan;
  State state;
  state.Init(tiles, memory, 1 << 20);
  if (!x) return state.InitializeStatus(tiles);
  const int i = 64 * blockIdx.x + threadIdx.x;
  T v = T(x[i]), total;
  if (blockIdx.x == 0) {
    Scan(for_scan).InclusiveSum(v, v, total);
    if (threadIdx.x == 0) state.SetInclusive(0, total);
  } else {
    Prefix prefix(state, for_prefix, {}, blockIdx.x);
    Scan(for_scan).InclusiveSum(v, v, prefix);
  }
  y[i] = int(v);
}
"""


@every_schedule
@pytest.mark.parametrize("kind", ["int", "__int128"], ids=["value in the flag", "value beside the flag"])
def test_cubs_decoupled_look_back(cuda, settings, kind):
    kernel, x = cuda(SCAN, name=f"k<{kind}>"), integers(200 * 64)
    buffers = {"y": np.zeros_like(x), "memory": np.zeros(1 << 20, np.uint8), "tiles": 200}
    kernel(4, 64, x=None, **buffers)
    assert kernel(200, 64, x=x, **buffers, settings=settings).observations == ()
    assert (buffers["y"] == x.cumsum()).all()


def test_a_race_inside_cub_is_reported_at_the_users_lines(cuda):
    kernel = cuda("""
#include <cub/block/block_reduce.cuh>
extern "C" __global__ void k(const float* x, float* y) {
  __shared__ cub::BlockReduce<float, 64>::TempStorage storage;
  const float first = cub::BlockReduce<float, 64>(storage).Sum(x[threadIdx.x]);
  const float second = cub::BlockReduce<float, 64>(storage).Sum(x[64 + threadIdx.x]);
  if (threadIdx.x == 0) *y = first * second;
}""")
    (race,) = kernel(1, 64, x=np.ones(128, np.float32), y=np.zeros(1, np.float32)).observations
    assert {line.split()[0] for line in race.message.splitlines()[1:]} in ({"k.cu:4", "k.cu:5"}, {"k.cu:5"})


GROUPS = """
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
namespace cg = cooperative_groups;
extern "C" __global__ void k(const int* x, int* y) {
  __shared__ alignas(16) int staged[256];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, staged, x, cuda::aligned_size_t<16>(sizeof(staged)));
  cg::wait(block);
  const int t = block.thread_rank(), v = staged[t];
  y[t] = cg::reduce(cg::tiled_partition<32>(block), v, cg::plus<int>());
  y[256 + t] = cg::reduce(cg::tiled_partition<8>(block), float(v), cg::greater<float>());
  y[512 + t] = cg::inclusive_scan(cg::tiled_partition<16>(block), v);
  y[768 + t] = cg::reduce(cg::tiled_partition<128>(block), v, cg::plus<int>());
  if (v % 3 == 0) y[1024 + t] = cg::reduce(cg::coalesced_threads(), float(v), cg::plus<float>());
  y[1280 + t] = cg::labeled_partition(cg::tiled_partition<32>(block), v % 4).size();
}
"""


@every_schedule
def test_cooperative_groups(cuda, settings):
    x, y = integers(256), np.zeros((6, 256), np.int32)
    assert cuda(GROUPS)(1, 256, x=x, y=y, settings=settings).observations == ()
    warps, thirds = x.reshape(8, 32), x % 3 == 0
    assert (y[0] == warps.sum(1).repeat(32)).all()
    assert (y[1] == x.reshape(-1, 8).max(1).repeat(8)).all()
    assert (y[2] == x.reshape(-1, 16).cumsum(1).ravel()).all()
    assert (y[3] == x.reshape(2, -1).sum(1).repeat(128)).all()
    assert (y[4] == (x * thirds).reshape(8, 32).sum(1).repeat(32) * thirds).all()
    assert (y[5] == (warps[:, :, None] % 4 == warps[:, None] % 4).sum(2).ravel()).all()


GRID_SYNC = """
#include <cooperative_groups.h>
extern "C" __global__ void k(int* a, int* b, int steps) {
  auto grid = cooperative_groups::this_grid();
  const int i = grid.thread_rank(), n = grid.size();
  for (int step = 0; step < steps; ++step) {
    b[i] = a[(i + 100) % n] + 1;
    grid.sync();
    a[i] = b[(i + 100) % n];
    SECOND_SYNC;
  }
}
"""


@every_schedule
def test_a_cooperative_grid_synchronises(cuda, settings):
    a = integers(132 * 64)
    expected = np.roll(a, -600) + 3
    kernel = cuda(GRID_SYNC, "-DSECOND_SYNC=grid.sync()")
    assert kernel(132, 64, a=a, b=np.zeros_like(a), steps=3, cooperative=True, settings=settings) == CLEAN
    assert (a == expected).all()


def test_a_missing_grid_sync_is_a_race(cuda):
    kernel = cuda(GRID_SYNC, "-DSECOND_SYNC=__syncthreads()")
    outcome = kernel(8, 64, a=integers(512), b=integers(512), steps=2, cooperative=True)
    assert "race between blocks" in outcome.observations[0].message


PIPELINES = """
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/pipeline>
extern "C" __global__ void k(const int* x, int* y, int reuses) {
  auto block = cooperative_groups::this_thread_block();
  __shared__ int tiles[2][64];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, 64);
  auto pipe = cuda::make_pipeline(block, &state);
  int sum = 0;
  for (int done = 0, sent = 0; done < 5; ++done) {
    for (; sent < 5 && sent < done + 2; ++sent) {
      pipe.producer_acquire();
      cuda::memcpy_async(block, tiles[sent % 2], x + 64 * sent, cuda::aligned_size_t<4>(256), pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    sum += tiles[done % 2][63 - threadIdx.x];
    pipe.consumer_release();
  }
  if (!reuses) { y[63 - threadIdx.x] = sum; return; }
  barrier.arrive_and_wait();
  tiles[0][threadIdx.x] = sum;
  barrier.arrive_and_wait();
  y[threadIdx.x] = tiles[0][63 - threadIdx.x];
}
"""


@every_schedule
@pytest.mark.parametrize("reuses", [0, 1])
def test_pipelines_and_barriers_in_shared_memory(cuda, settings, reuses):
    x, y = integers(5, 64), np.zeros(64, np.int32)
    assert cuda(PIPELINES)(1, 64, x=x, y=y, reuses=reuses, settings=settings).observations == ()
    assert (y == x.sum(0)).all()


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "rint")},
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc", "lgamma", "atan", "asinh")},
    "rsqrt": lambda x: x**-0.5,
    "tgamma": np.vectorize(math.gamma),
    "[](T v) { return pow(v, T(1.7)); }": lambda x: x**1.7,
    "[](T v) { return fmod(v, T(0.375)); }": lambda x: np.fmod(x, 0.375),
    "[](T v) { return atan2(v, T(-2)); }": lambda x: np.arctan2(x, -2),
    "[](T v) { return hypot(v, T(3)) / v; }": lambda x: np.hypot(x, 3) / x,
    "[](T v) { return sin(v * T(1099511627776.0)); }": lambda x: np.sin(x * 2.0**40),
}
MATH = "template <class T> __global__ void k(const T* x, T* y) { y += threadIdx.x; const T v = x[threadIdx.x];\n"
MATH += "".join(f"  y[{256 * index}] = {name}(v);\n" for index, name in enumerate(FUNCTIONS)) + "}"


@pytest.mark.parametrize(
    ("name", "dtype", "options", "tolerance"),
    [
        ("float", np.float32, (), 2e-6),
        ("double", np.float64, (), 4e-15),
        ("float", np.float32, ["--use_fast_math"], 1e-4),
    ],
)
def test_libdevice_math(cuda, name, dtype, options, tolerance):
    x = np.geomspace(1e-3, 9, 256).astype(dtype)
    y = np.zeros((len(FUNCTIONS), 256), dtype)
    assert cuda(MATH, *options, name=f"k<{name}>")(1, 256, x=x, y=y) == CLEAN
    for row, (function, reference) in list(zip(y, FUNCTIONS.items(), strict=True))[: -1 if options else None]:
        np.testing.assert_allclose(row, reference(x.astype(np.float64)), tolerance, tolerance / 8, err_msg=function)


NARROW = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
extern "C" __global__ void k(const float* x, float* y, __half* half_sum, __nv_bfloat162* pair_sum) {
  const int t = threadIdx.x;
  const float v = x[t];
  y[t] = float(__nv_fp8_e4m3(v));
  y[64 + t] = float(__nv_fp8_e5m2(v));
  const __half2 h = __float2half2_rn(v);
  y[128 + t] = __high2float(__hfma2(h, h, h));
  const __nv_bfloat16 b = __float2bfloat16(v);
  y[192 + t] = __bfloat162float(__hmax(b * b, b));
  y[256 + t] = __half2float(hexp(__low2half(h)) / __high2half(h));
  atomicAdd(half_sum, __half(0.5f));
  atomicAdd(pair_sum, __floats2bfloat162_rn(1, 2));
}
"""


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100"])
def test_half_bfloat16_and_float8_headers(cuda, arch):
    x, y = np.linspace(-5, 5, 64, dtype=np.float32), np.zeros((5, 64), np.float32)
    half_sum, pair_sum = np.zeros(2, np.float16), np.zeros(2, np.uint16)
    assert cuda(NARROW, arch=arch)(1, 64, x=x, y=y, half_sum=half_sum, pair_sum=pair_sum) == CLEAN
    given, h = torch.from_numpy(x), x.astype(np.float16).astype(np.float64)
    assert (y[0] == given.to(torch.float8_e4m3fn).float().numpy()).all()
    assert (y[1] == given.to(torch.float8_e5m2).float().numpy()).all()
    assert (y[2] == (h * h + h).astype(np.float16)).all()
    assert (y[3] == torch.maximum(given.bfloat16() ** 2, given.bfloat16()).float().numpy()).all()
    np.testing.assert_allclose(y[4], np.exp(h) / h, rtol=2e-3)
    assert half_sum[0] == 32
    assert list((pair_sum.astype(np.uint32) << 16).view(np.float32)) == [64, 128]


def test_packed_integer_intrinsics(cuda):
    kernel = cuda("""
extern "C" __global__ void k(const unsigned* x, unsigned* y) {
  const unsigned a = x[threadIdx.x], b = x[32 + threadIdx.x];
  const unsigned results[] = {__vabsdiffu4(a, b), __vaddus4(a, b), __byte_perm(a, 0, 0x0123),
                              __vsadu4(a, b), __dp4a(a, b, 1u)};
  for (int i = 0; i < 5; ++i) y[32 * i + threadIdx.x] = results[i];
}""")
    x, y = np.random.default_rng(0).integers(0, 256, (2, 32, 4), np.uint8), np.zeros((5, 32), np.uint32)
    assert kernel(1, 32, x=x, y=y) == CLEAN
    a, b = x.astype(int)
    assert (y[:3].view(np.uint8).reshape(3, 32, 4) == [abs(a - b), np.minimum(a + b, 255), a[:, ::-1]]).all()
    assert (y[3:] == [abs(a - b).sum(1), (a * b).sum(1) + 1]).all()
