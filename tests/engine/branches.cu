__device__ float halved(float value) {
  return value / 2;
}

template <bool Negates>
__global__ void twice(float* y, const float* x, int n, int mode) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  if (n == 733) {
    __threadfence();  // rare
    y[i] = 4 * halved(x[i]);  // rare
    return;
  }
  if (mode == 9) __nanosleep(20);  // in part
  if (Negates) {
    y[i] = -(-2 * x[i]);  // another instantiation
  } else {
#if __CUDA_ARCH__ >= 1200
    y[i] = fmaf(x[i], 1, x[i]);  // another architecture
#else
    y[i] = 2 * x[i];
#endif
  }
}

__global__ void __launch_bounds__(32) idle(float* y) { y[0] = 0; }
