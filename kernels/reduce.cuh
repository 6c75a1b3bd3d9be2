// Sums along rows and down columns. None uses an atomic, so each adds in the same order on every run.
#pragma once

constexpr int WARP = 32;

// Sums each of `values` over aligned groups of `lanes` threads: a power of two, or the warp if it is more than 32.
// The whole warp must call it. Every thread of a group gets the same totals.
template <int N>
__device__ void warp_sum(float (&values)[N], int lanes) {
#pragma unroll
  for (int offset = WARP / 2; offset > 0; offset /= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float other = __shfl_xor_sync(0xffffffffu, values[i], offset);
      if (offset < lanes) values[i] += other;
    }
  }
}

// Sums each of `values` over the threads that share threadIdx.y; each of them gets the same totals.
// blockDim.x is a power of two or a multiple of 32, and the block is made of whole warps.
// All threads of the block must call it. It may be called again as soon as it returns.
template <int N>
__device__ void row_sum(float (&values)[N]) {
  __shared__ float slots[N][WARP];
  warp_sum(values, blockDim.x);
  if (blockDim.x <= WARP) return;

  const int warps = blockDim.x / WARP, lane = threadIdx.x % WARP, first = threadIdx.y * warps;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (lane == 0) slots[i][first + threadIdx.x / WARP] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = lane < warps ? slots[i][first + lane] : 0.0f;
  __syncthreads();  // the slots are free again
  warp_sum(values, WARP);
}

// Sums the `count` rows of partials[0] into `first` and, if gridDim.y is 2, those of partials[1] into `second`.
// A block of 32 × y threads takes 32 columns. With no rows the totals are zero.
template <typename T>
__global__ void __launch_bounds__(1024)
    column_sums(const float* __restrict__ partials, T* __restrict__ first, T* __restrict__ second, int count,
                int cols) {
  constexpr int IN_FLIGHT = 16;  // loads that a thread starts before it waits for the first
  __shared__ float strips[WARP][WARP];
  const int col = blockIdx.x * WARP + threadIdx.x;
  float sum = 0.0f;
  if (col < cols) {
    const float* column = partials + static_cast<long long>(blockIdx.y) * count * cols + col;
#pragma unroll 1
    for (int top = threadIdx.y; top < count; top += IN_FLIGHT * blockDim.y) {
      float terms[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) {
        const int row = top + i * blockDim.y;
        terms[i] = row < count ? column[static_cast<long long>(row) * cols] : 0.0f;
      }
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) sum += terms[i];
    }
  }
  strips[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || col >= cols) return;
  for (int strip = 1; strip < blockDim.y; ++strip) sum += strips[strip][threadIdx.x];
  (blockIdx.y == 0 ? first : second)[col] = static_cast<T>(sum);
}
