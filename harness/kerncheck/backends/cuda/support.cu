// The GPU back end's own kernels.

// Leaves `pattern` in all of a multiprocessor's shared memory, where the next kernel finds it.
extern "C" __global__ void fill_shared(unsigned pattern, int words) {
  extern __shared__ unsigned memory[];
  for (int i = threadIdx.x; i < words; i += blockDim.x) ((volatile unsigned*)memory)[i] = pattern;
  __nanosleep(2000);  // stay until every multiprocessor has taken a block
}

struct Span {
  unsigned char* start;
  unsigned long long size;
};

struct Spans {
  Span at[128];
};

// One row of the grid a span, which starts and ends at multiples of 16 bytes.
extern "C" __global__ void fill_spans(const __grid_constant__ Spans spans, unsigned pattern) {
  const Span span = spans.at[blockIdx.y];
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < span.size / 16; i += gridDim.x * blockDim.x)
    ((uint4*)span.start)[i] = {pattern, pattern, pattern, pattern};
}

// One block a span. `first[i]` gets the offset of span i's first byte that is not `canary`, or its size.
extern "C" __global__ void scan_canaries(const __grid_constant__ Spans spans, unsigned canary, unsigned* first) {
  __shared__ unsigned lowest;
  const Span span = spans.at[blockIdx.x];
  if (threadIdx.x == 0) lowest = span.size;
  __syncthreads();
  for (unsigned i = threadIdx.x; i < span.size; i += blockDim.x)
    if (span.start[i] != canary) atomicMin(&lowest, i);
  __syncthreads();
  if (threadIdx.x == 0) first[blockIdx.x] = lowest;
}
