__global__ void scale(const float* x, float* y, int n, float by) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = by * x[i];
}

void times(float by, const float* x, float* y, int n, cudaStream_t stream) {
  scale<<<(n + 63) / 64, 64, 0, stream>>>(x, y, n, by);
}
