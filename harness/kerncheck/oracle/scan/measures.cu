// The figures of `oracle/measures.py` in one pass. Each block writes its own, so the host adds them in a fixed order.

#include "elements.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32, BINS = 13;

struct Figures {
  double error_squares, squares, largest;
  double counts[2 * BINS];  // away from zero, then near it
};

// Up to 1/2 ulp, up to 1, 2, 4, and so on. The last takes NaN too.
__device__ int bin_of(double ulps) {
  if (ulps <= 0.5) return 0;
  return ulps <= 1 << (BINS - 3) ? int((__double_as_longlong(ulps) - 1) >> 52) - 1021 : BINS - 1;
}

template <typename Type>
__device__ void measure_as(const void* got, const double* expected, unsigned count, const double* lengths, unsigned cols,
                           double near_zero, Rounding stored, Figures& found) {
  __shared__ unsigned counts[2 * BINS];
  __shared__ double totals[WARPS][3];
  if (threadIdx.x < 2 * BINS) counts[threadIdx.x] = 0;
  __syncthreads();

  double error_squares = 0, squares = 0, largest = 0;
  unsigned usual = 0;  // the first bin, which would be a queue
  for (unsigned i = first_index(); i < count; i += stride()) {
    const double error = fabs(Type::value(((const typename Type::Bits*)got)[i]) - expected[i]);
    const double size = fabs(expected[i]), ulps = error / stored.half_ulp(size) / 2;
    const bool is_near_zero = size <= lengths[i / cols] * near_zero;
    error_squares += error * error;
    squares += size * size;
    if (!is_near_zero) largest = fmax(largest, ulps);
    if (const int bin = bin_of(ulps) + is_near_zero * BINS) atomicAdd(counts + bin, 1);
    else ++usual;
  }
  for (int apart = 16; apart; apart /= 2) {
    error_squares += __shfl_xor_sync(~0u, error_squares, apart);
    squares += __shfl_xor_sync(~0u, squares, apart);
    largest = fmax(largest, __shfl_xor_sync(~0u, largest, apart));
    usual += __shfl_xor_sync(~0u, usual, apart);
  }
  if (threadIdx.x % 32 == 0) {
    double* mine = totals[threadIdx.x / 32];
    mine[0] = error_squares, mine[1] = squares, mine[2] = largest;
    atomicAdd(counts, usual);
  }
  __syncthreads();

  if (threadIdx.x < 2 * BINS) found.counts[threadIdx.x] = counts[threadIdx.x];
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < WARPS; ++warp) {
    error_squares += totals[warp][0];
    squares += totals[warp][1];
    largest = fmax(largest, totals[warp][2]);
  }
  found.error_squares = error_squares, found.squares = squares, found.largest = largest;
}

// An element is near zero up to `near_zero` times its row's length. Block b writes figures[first + b].
extern "C" __global__ void __launch_bounds__(THREADS)
    measure(const void* got, int type, const double* expected, unsigned count, const double* lengths, unsigned cols,
            double near_zero, double tiny, double eps, void* figures, int first) {
  const Rounding stored{tiny, eps};
  Figures& found = ((Figures*)figures)[first + blockIdx.x];
  if (type == 0) measure_as<Half>(got, expected, count, lengths, cols, near_zero, stored, found);
  else if (type == 1) measure_as<Bfloat>(got, expected, count, lengths, cols, near_zero, stored, found);
  else if (type == 2) measure_as<Single>(got, expected, count, lengths, cols, near_zero, stored, found);
  else measure_as<Double>(got, expected, count, lengths, cols, near_zero, stored, found);
}
