// Kernels that copy x to y in one block of 64 threads. Each but the first has one bug, for one detector to find.

extern "C" __global__ void sound(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }

extern "C" __global__ void inexact(const float* x, float* y) { y[threadIdx.x] = 1.001f * x[threadIdx.x]; }

extern "C" __global__ void skips_one(const float* x, float* y) {
  if (threadIdx.x != 5) y[threadIdx.x] = x[threadIdx.x];
}

extern "C" __global__ void stale_shared(const float* x, float* y) {
  __shared__ volatile float slots[64];
  if (threadIdx.x != 5) slots[threadIdx.x] = 0.0f;
  __syncthreads();
  y[threadIdx.x] = x[threadIdx.x] + slots[threadIdx.x];
}

extern "C" __global__ void writes_past(const float* x, float* y) {
  y[threadIdx.x] = x[threadIdx.x];
  if (threadIdx.x == 63) y[64] = x[0];
}

// No result shows this read, so on a GPU only a guard page can.
extern "C" __global__ void reads_past(const float* x, float* y) {
  __shared__ volatile float unused[64];
  unused[threadIdx.x] = x[threadIdx.x + 32];
  y[threadIdx.x] = x[threadIdx.x];
}

extern "C" __global__ void no_barrier(const float* x, float* y) {
  __shared__ volatile float slots[64];
  slots[threadIdx.x] = 0.0f;
  __syncthreads();
  slots[63 - threadIdx.x] = x[63 - threadIdx.x];
  y[threadIdx.x] = slots[threadIdx.x];
}

extern "C" __global__ void __launch_bounds__(32) too_wide(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }
