// Each takes one block of 64 threads.

extern "C" __global__ void twice(const float* x, float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = 2 * x[threadIdx.x];
}

template <typename T>
__global__ void overruns(const T* x, T* y, int n) {
  if (threadIdx.x <= n) y[threadIdx.x] = x[0];
}

extern "C" __global__ void reads_too_far(const float* x, float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x + 1];
}

extern "C" __global__ void reverses(const float* x, float* y, int n) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  y[threadIdx.x] = tile[63 - threadIdx.x];
}

extern "C" __global__ void stops_short(const float* x, float* y, int n) {
  if (threadIdx.x < n - 1) y[threadIdx.x] = x[threadIdx.x];
}

extern "C" __global__ void accumulates(const float* x, float* y, int n) { atomicAdd(y, x[threadIdx.x]); }

extern "C" __global__ void half_a_tile(const float* x, float* y, int n) {
  __shared__ float tile[64];
  if (threadIdx.x < n) tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = fmaxf(tile[63 - threadIdx.x], 0);
}

// It loads all 64 values, and keeps the first n.
extern "C" __global__ void selects(const volatile float* x, float* y, int n) {
  float value = x[threadIdx.x];
  y[threadIdx.x] = threadIdx.x < n ? value : 0;
}

extern "C" __global__ void pads(const float* x, float* y, int n) { y[threadIdx.x] = x[threadIdx.x] + 1; }

__device__ int calls;
extern "C" __global__ void counts(const volatile float* x, float* y, int n) {
  x[63];
  if (threadIdx.x == 0) *y = ++calls;
}

extern "C" __global__ void copies(const float* x, float* y, int n) { y[threadIdx.x] = x[threadIdx.x]; }

// It moves two halves at a time.
extern "C" __global__ void pairs(const unsigned* x, unsigned* y, int n) { y[threadIdx.x] = x[threadIdx.x]; }

extern "C" __global__ void too_wide(const float* x, float* y, int n) {}

extern "C" __global__ void waits(const volatile float* x, float* y, int n) {
  while (x[0] != 12345) {}
}

extern "C" __global__ void slow(const float* x, float* y, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum = sum * x[threadIdx.x] + 1;
  if (sum == 12345) y[0] = sum;
}

extern "C" __global__ void far_away(const float* x, float* y, int n) { y[threadIdx.x + (1 << 25)] = 0; }
