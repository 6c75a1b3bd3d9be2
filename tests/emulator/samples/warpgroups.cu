// Without `right`, each case has one mistake.
#define CASE(name) if (which == __LINE__)
#include "hopper.cuh"
extern "C" __global__ void __launch_bounds__(384, 1) k(uint4* x, float* y, int which, int right, int turns) {
  __shared__ __align__(1024) uint4 s[512];
  __shared__ u64 bar;
  int t = threadIdx.x;
  float d[8] = {};
  u64 tile = describe(s);
  if (!t) init(&bar, 1);
  for (int i = t; i < 512; i += blockDim.x) s[i] = x[i];
  proxy_fence();
  __syncthreads();
  auto start = [&] { pin(d); fence_products(); product(d, tile, tile); commit_products(); };
  auto finish = [&] { await_products<0>(); pin(d); };
  CASE("unfenced") { s[t].x = 0; if (right) proxy_fence(); __syncthreads(); start(); finish(); }
  CASE("refilled") { start(); if (right) finish(); __syncthreads(); s[t].x = 1; finish(); }
  CASE("other group") { start(); finish(); if (right) __syncthreads(); if (t < 128) s[t].x = 1; }
  CASE("scaled") { start(); if (right) finish(); d[0] *= 2; start(); finish(); }
  CASE("factor") {
    _Pragma("unroll 1") for (int i = 0; i < turns; ++i) { uint4 a = x[t + i]; pin(d); fence_products();
    product(d, a, tile); commit_products(); await_products<1>(); if (right) finish(); } finish();
  }
  CASE("shapes") {
    start(); if (right) finish();
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(tile));
    commit_products(); finish();
  }
  CASE("second fence") {
    start(); finish(); d[0] *= 2; pin(d); if (right) fence_products(); product(d, tile, tile); commit_products();
    finish();
  }
  CASE("three warps") { if (t < (right ? 128 : 96)) start(), finish(); }
  CASE("half a warp") { if (t < (right ? 128 : 112)) start(), finish(); }
  CASE("own descriptor") { tile += !right && t % 2; start(); finish(); }
  CASE("past the end") { tile += right ? 0 : 64; start(); finish(); }
  // One thread frees what its warpgroup has only read. That orders no write.
  CASE("freed") {
    if (t < 128) { uint4 a = s[256 + t]; if (!right) s[256 + t].x = 0; pin(d); fence_products(); product(d, a, tile);
    commit_products(); finish(); if (!t) arrive(&bar, 0); } else if (t < 256) wait(&bar, 0), s[128 + t].x = 1;
  }
  y[t] = d[0] + d[7];
}
