// Sound kernels in many styles, with no host code.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__
#define TILE 16

typedef float real;
enum class Mode : unsigned char { kCopy, kNegate };

// __global__ void commented_out(float* x) {}
#if 0
__global__ void disabled(float* x) {}
#endif

KERNEL void axpy(int n, real alpha, real const* __restrict__ x, real* __restrict__ y) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) y[i] = alpha * x[i] + y[i];
}

namespace blas::v2 {
template <typename scalar_t>
static __global__ void matmul(const scalar_t* A, const scalar_t* B, scalar_t* C, int M, int N, int K) {
  const int row = blockIdx.y * TILE + threadIdx.y, col = blockIdx.x * TILE + threadIdx.x;
  if (row >= M || col >= N) return;
  float sum = 0;
  for (int k = 0; k < K; ++k) sum += float(A[row * K + k]) * float(B[k * N + col]);
  C[row * N + col] = scalar_t(sum);
}
}  // namespace blas::v2

namespace {
__global__ void gather(float* out, const int64_t* ids, const float* table, int dim) {
  const float* from = table + ids[blockIdx.x] * dim;
  for (int c = threadIdx.x; c < dim; c += blockDim.x) out[blockIdx.x * dim + c] = from[c];
}
}  // namespace

__global__ void total(const float* in, float* sum, unsigned n) {
  extern __shared__ float part[];
  const unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  part[t] = i < n ? in[i] : 0.0f;
  for (unsigned half = blockDim.x / 2; half > 0; half >>= 1) {
    __syncthreads();
    if (t < half) part[t] += part[t + half];
  }
  if (t == 0) atomicAdd(sum, part[0]);
}

__global__ void negate4(const float* src, float* dst, int n, Mode mode) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n / 4) return;
  float4 v = reinterpret_cast<const float4*>(src)[i];
  if (mode == Mode::kNegate) v = make_float4(-v.x, -v.y, -v.z, -v.w);
  reinterpret_cast<float4*>(dst)[i] = v;
}

template <int kChunk = 2>
__global__ void gated(half* out, const half* input, const half* bias, const int d) {
  const int64_t token = blockIdx.x;
  for (int64_t at = threadIdx.x; at < d; at += blockDim.x) {
    const float gate = input[token * kChunk * d + at], up = input[token * kChunk * d + d + at];
    out[token * d + at] = fminf(gate, up) + (bias != nullptr ? float(bias[at]) : 0.0f);
  }
}

struct Extent {
  int height, width;
};
typedef struct {
  Extent size;
  const float* from;
  float *to, gains[2];
} Image;

__global__ void transpose(Image image) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < image.size.width && y < image.size.height)
    image.to[x * image.size.height + y] = image.gains[1] * image.from[y * image.size.width + x];
}
