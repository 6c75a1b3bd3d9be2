// c = a @ b.T in float32 from float16, for the CPU back end's benchmark. Sizes are multiples of 64.
// A block of 128 threads makes 64 × 64 of c, from tiles of 64 along k that it stages in shared memory.
#include <mma.h>

// Stores a tile as 8 × 8 matrices of 128 bytes, eight of them side by side along k, if `cored`; else row by row.
__device__ void stage(uint4* tile, const half* rows, int k, bool cored) {
  for (int i = threadIdx.x; i < 512; i += 128)
    tile[cored ? i / 64 * 64 + i % 8 * 8 + i / 8 % 8 : i] = *(const uint4*)(rows + (size_t)(i / 8) * k + i % 8 * 8);
}

__global__ void by_warps(const half* a, const half* b, float* c, int n, int k) {
  using namespace nvcuda::wmma;
  __shared__ alignas(32) uint4 left[512], right[512];
  int warp = threadIdx.x / 32;
  fragment<matrix_a, 16, 16, 16, half, row_major> x;
  fragment<matrix_b, 16, 16, 16, half, col_major> y;
  fragment<accumulator, 16, 16, 16, float> sums[4] = {};
  for (int k0 = 0; k0 < k; k0 += 64) {
    stage(left, a + (size_t)blockIdx.y * 64 * k + k0, k, false);
    stage(right, b + (size_t)blockIdx.x * 64 * k + k0, k, false);
    __syncthreads();
    for (int step = 0; step < 64; step += 16) {
      load_matrix_sync(x, (half*)left + warp * 1024 + step, 64);
      for (int j = 0; j < 4; ++j) {
        load_matrix_sync(y, (half*)right + j * 1024 + step, 64);
        mma_sync(sums[j], x, y, sums[j]);
      }
    }
    __syncthreads();
  }
  float* corner = c + ((size_t)blockIdx.y * 64 + warp * 16) * n + blockIdx.x * 64;
  for (int j = 0; j < 4; ++j) store_matrix_sync(corner + j * 16, sums[j], n, mem_row_major);
}

__device__ unsigned long long describe(const uint4* tile) {
  return (__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4 | 8 << 16 | 64ull << 32;
}

#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)

__global__ void by_warpgroups(const half* a, const half* b, float* c, int n, int k) {
  __shared__ alignas(128) uint4 left[512], right[512];
  float sums[32] = {};
  for (int k0 = 0; k0 < k; k0 += 64) {
    stage(left, a + (size_t)blockIdx.y * 64 * k + k0, k, true);
    stage(right, b + (size_t)blockIdx.x * 64 * k + k0, k, true);
    asm volatile("fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;" : SUMS::"memory");
    for (int step = 0; step < 64; step += 16)
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, "
          "%13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
          "%32, %33, 1, 1, 1, 0, 0;"
          : SUMS : "l"(describe(left + step)), "l"(describe(right + step)));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; bar.sync 0;" : SUMS::"memory");
  }
  int row = blockIdx.y * 64 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, col = blockIdx.x * 64 + threadIdx.x % 4 * 2;
  for (int i = 0; i < 32; ++i) c[(size_t)(row + i / 2 % 2 * 8) * n + col + i / 4 * 8 + i % 2] = sums[i];
}
