#include <cuda.h>

// Copies a tile of 8 rows by 32 floats from `from` to `y`, which has `cols` columns.
__device__ void copy_tile(const CUtensorMap* from, float* y, int rows, int cols) {
  __shared__ alignas(128) float tile[8][32];
  __shared__ unsigned long long arrival;
  unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrival), done = 0;
  int top = blockIdx.y * 8, left = blockIdx.x * 32;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;" ::"r"(barrier) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(from), "r"(left), "r"(top), "r"(barrier) : "memory");
  }
  __syncthreads();
  while (!done)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier) : "memory");
  for (int row = 0; row < 8 && top + row < rows; ++row)
    if (left + threadIdx.x < cols) y[(top + row) * cols + left + threadIdx.x] = tile[row][threadIdx.x];
}

__global__ void by_value(int rows, const __grid_constant__ CUtensorMap x, float* y, int cols) { copy_tile(&x, y, rows, cols); }
__global__ void by_pointer(int rows, const CUtensorMap* x, float* y, int cols) { copy_tile(x, y, rows, cols); }
struct Job { int rows; CUtensorMap x; float* y; int cols; };
__global__ void in_struct(const __grid_constant__ Job job) { copy_tile(&job.x, job.y, job.rows, job.cols); }

__global__ void ranks(int* y) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(y[blockIdx.x])); }
