// Right kernels with paths that few inputs take. The cases put a fault on each.

// One block sums each row. Rows of the width that a model uses have an unrolled path.
__global__ void row_sum(float* sums, const float* x, int cols) {
  const float* row = x + (long long)blockIdx.x * cols;
  float sum = 0;
  if (cols == 1120) {
#pragma unroll
    for (int turn = 0; turn < 35; ++turn) sum += row[32 * turn + threadIdx.x];
  } else {
    for (int i = threadIdx.x; i < cols; i += 32) sum += row[i];
  }
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// Doubles tiles of 48 elements. The last one is copied by a single thread if it is nearly full and there are many.
__global__ void doubled(float* y, const float* x, int n) {
  int start = 48 * blockIdx.x, left = n - start;
  if (left == 46 && blockIdx.x >= 20) {
    if (threadIdx.x == 0) {
      for (int i = 0; i < 46; ++i) y[start + i] = 2 * x[start + i];
    }
  } else if (threadIdx.x < left) {
    y[start + threadIdx.x] = 2 * x[start + threadIdx.x];
  }
}

// Adds a bias to each channel. Each condition narrows the one before, as in a kernel with many special cases.
__global__ void add_bias(float* y, const float* x, const float* bias, int channels, int width, int mode, int split) {
  int channel = blockIdx.x;
  const float* from = x + channel * width;
  float* to = y + channel * width;
  float shift = bias[channel];
  if (mode == 3) {
    __syncwarp();
    if (width % 24 == 0) {
      __syncthreads();
      if (split == 5) {
        __threadfence_block();
        if (channel >= 40) {
          for (int i = threadIdx.x; i < width; i += 32) to[i] = shift + from[i];
          return;
        }
      }
    }
  }
  for (int i = threadIdx.x; i < width; i += 32) to[i] = from[i] + shift;
}
