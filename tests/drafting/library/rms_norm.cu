// RMSNorm as a library would ship it: standard headers, a params struct, namespaces and host launchers.
#include <algorithm>
#include <cassert>
#include <memory>
#include <stdexcept>
#include <string>

#include "include/tinyops/common.cuh"

namespace tinyops {

template <typename T>
struct RmsNormParams {
  const T* TINYOPS_RESTRICT input;
  const T* TINYOPS_RESTRICT weight;
  int rows, hidden_size;
  float eps = 1e-6f;
  index_t row_stride;
  T* TINYOPS_RESTRICT output;
  bool unit_offset;  // scale by 1 + weight

  __host__ __device__ bool empty() const { return rows == 0; }
};

namespace detail {

template <typename T, int kThreads>
__global__ void __launch_bounds__(kThreads) rms_norm_kernel(const __grid_constant__ RmsNormParams<T> params) {
  extern __shared__ float slots[];
  const index_t row = blockIdx.x;
  if (row >= params.rows) return;
  const T* in = params.input + row * params.row_stride;
  T* out = params.output + row * params.row_stride;

  float squares = 0.0f;
  for (int c = threadIdx.x; c < params.hidden_size; c += kThreads) {
    const float value = static_cast<float>(in[c]);
    squares += value * value;
  }
  const float scale = rsqrtf(block_sum(squares, slots) / params.hidden_size + params.eps);

  for (int c = threadIdx.x; c < params.hidden_size; c += kThreads) {
    const float weight = static_cast<float>(params.weight[c]) + (params.unit_offset ? 1.0f : 0.0f);
    out[c] = static_cast<T>(static_cast<float>(in[c]) * scale * weight);
  }
}

}  // namespace detail

template <typename T>
void rms_norm(const RmsNormParams<T>& params, cudaStream_t stream) {
  if (params.rows < 0) throw std::invalid_argument("expected a count of rows, not " + std::to_string(params.rows));
  if (params.empty()) return;

  constexpr int threads = 96;
  const dim3 grid(params.rows), block(threads);
  const size_t shared = ceil_div(threads, kWarpSize) * sizeof(float);
  detail::rms_norm_kernel<T, threads><<<grid, block, shared, stream>>>(params);
  TINYOPS_CUDA_CHECK(cudaGetLastError());
}

template void rms_norm<float>(const RmsNormParams<float>&, cudaStream_t);
template void rms_norm<__half>(const RmsNormParams<__half>&, cudaStream_t);

}  // namespace tinyops
