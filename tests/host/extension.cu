// y = 2x behind a C function, as a library that was built for a GPU has it. It uses no header of torch's, which are slow.
extern "C" int cublasCreate_v2(void**);

__device__ float factor;

__global__ void scale(const float* x, float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = factor * x[threadIdx.x];
}

enum Way { right, overrun, default_stream, too_wide, uses_cublas };

extern "C" void twice(int way, const float* x, float* y, int n, cudaStream_t stream) {
  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  const float two = device.warpSize / 16;
  cudaMemcpyToSymbolAsync(factor, &two, sizeof two, 0, cudaMemcpyHostToDevice, stream);
  void* handle;
  if (way == uses_cublas) cublasCreate_v2(&handle);
  const int threads = device.maxThreadsPerBlock + (way == too_wide);
  scale<<<1, threads, 0, way == default_stream ? 0 : stream>>>(x, y, n + (way == overrun));
}
