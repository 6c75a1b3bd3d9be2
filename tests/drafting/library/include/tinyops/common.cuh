#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <sstream>
#include <stdexcept>

#define TINYOPS_RESTRICT __restrict__

#define TINYOPS_CUDA_CHECK(call)                                                    \
  do {                                                                              \
    if (const cudaError_t status = (call); status != cudaSuccess) {                 \
      std::ostringstream text;                                                      \
      text << __FILE__ << ":" << __LINE__ << ": " << cudaGetErrorString(status);    \
      throw std::runtime_error(text.str());                                         \
    }                                                                               \
  } while (0)

namespace tinyops {

using index_t = int64_t;

constexpr int kWarpSize = 32;

template <typename T>
constexpr __host__ __device__ T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// Sums `value` over the block; every thread gets the total. All threads must call it.
// `slots` has one float for each warp, and must not be reused before the next barrier.
__device__ inline float block_sum(float value, float* slots) {
  for (int offset = kWarpSize / 2; offset > 0; offset /= 2) value += __shfl_xor_sync(0xffffffffu, value, offset);
  if (threadIdx.x % kWarpSize == 0) slots[threadIdx.x / kWarpSize] = value;
  __syncthreads();  // every warp's sum is in its slot
  float total = 0.0f;
  for (int warp = 0; warp < blockDim.x / kWarpSize; ++warp) total += slots[warp];
  return total;
}

}  // namespace tinyops
