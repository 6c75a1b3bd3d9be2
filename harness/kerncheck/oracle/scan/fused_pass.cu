// Each kernel reads its tensors once, and adds what it finds to cleared words with integer atomics, so that neither the
// grid nor the order of threads changes the answer. Blocks are whole warps.

#include "elements.cuh"

constexpr int AT_ONCE = 4;  // loads that a thread has in flight

// An element's share of a checksum. `checksum.py` has the same function.
__device__ Word share(Word bits, long long index) {
  Word mixed = bits + Word(index + 1) * 0x9E3779B97F4A7C15ull;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ull;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBull;
  return mixed ^ mixed >> 31;
}

// All of a warp's threads must call it.
__device__ void add_to(Word* total, Word value) {
  for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

template <typename Bits>
__device__ Word sum_of_shares(const void* data, long long count, long long start) {
  Word sum = 0;
#pragma unroll AT_ONCE
  for (long long i = first_index(); i < count; i += stride()) sum += share(((const Bits*)data)[i], start + i);
  return sum;
}

// `data` holds `count` elements of `size` bytes, of which the first is element `start` of its tensor.
extern "C" __global__ void checksum(const void* data, int size, long long count, long long start, Word* sums, int slot) {
  add_to(sums + slot, size == 1   ? sum_of_shares<unsigned char>(data, count, start)
                      : size == 2 ? sum_of_shares<unsigned short>(data, count, start)
                      : size == 4 ? sum_of_shares<unsigned>(data, count, start)
                                  : sum_of_shares<Word>(data, count, start));
}

// The terms of `Derived` in `bounds.py`.
struct Noise {
  const double* pooled;  // null before the first noisy run
  double least;
  __device__ double at(long long i, double magnitude) const {
    return pooled ? fmax(pooled[i], magnitude * least) : magnitude * least;
  }
};
struct Bound {
  Rounding stored, cast;
  Noise first, second;
  double floor, margin, tail;
  __device__ double at(long long i, double magnitude) const {
    const double arithmetic = floor + margin * first.at(i, magnitude) + margin * second.at(i, magnitude);
    return fmax(arithmetic, tail) + (stored.half_ulp(magnitude) + cast.half_ulp(magnitude));
  }
};

// One block. Of every `step`th magnitude, with zero for what is not finite, `found[slot]` gets the one that has `rank`
// others below it, cut down to three bits.
extern "C" __global__ void __launch_bounds__(1024)
    find_large(const double* values, long long count, long long step, unsigned rank, Word* found, int slot) {
  constexpr int CUT = 50, BINS = 1 << (63 - CUT), GROUP = 64;
  __shared__ unsigned counts[BINS], groups[BINS / GROUP];
  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) counts[bin] = 0;
  __syncthreads();
#pragma unroll AT_ONCE
  for (long long i = threadIdx.x * step; i < count; i += blockDim.x * step) {
    const double magnitude = fabs(values[i]);
    atomicAdd(counts + (isfinite(magnitude) ? __double_as_longlong(magnitude) >> CUT : 0), 1);
  }
  __syncthreads();
  for (int group = threadIdx.x; group < BINS / GROUP; group += blockDim.x) {
    unsigned sum = 0;
    for (int k = 0; k < GROUP; ++k) sum += counts[group * GROUP + (k + group) % GROUP];  // each lane in its own bank
    groups[group] = sum;
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  int bin = 0;
  for (; groups[bin / GROUP] <= rank; bin += GROUP) rank -= groups[bin / GROUP];
  for (; counts[bin] <= rank; ++bin) rank -= counts[bin];
  found[slot] = Word(bin) << CUT;
}

// All of a warp's threads must call it. Numbers from zero up are ordered as their bits are.
__device__ void raise_to(Word* largest, double value) {
  for (int apart = 16; apart; apart /= 2) value = fmax(value, __shfl_xor_sync(~0u, value, apart));
  if (threadIdx.x % 32 == 0) atomicMax(largest, Word(__double_as_longlong(value)));
}

enum Flag : Word { NONFINITE = 1, OUTSIDE = 2, LARGER = 4 };

template <typename Type>
__device__ void compare_as(const void* got, const double* expected, long long count, const Bound& bound, Word* found) {
  Word sum = 0, flags = 0;
  double ratio = 0, worst = 0, largest = 0;
  for (long long first = first_index(); first < count; first += AT_ONCE * stride()) {
    typename Type::Bits bits[AT_ONCE];
    double right[AT_ONCE];
#pragma unroll
    for (int k = 0; k < AT_ONCE; ++k) {
      const long long i = first + k * stride();
      bits[k] = i < count ? ((const typename Type::Bits*)got)[i] : 0;
      right[k] = i < count ? expected[i] : 0;
    }
#pragma unroll
    for (int k = 0; k < AT_ONCE; ++k) {
      const long long i = first + k * stride();
      if (i >= count) break;
      const double error = fabs(Type::value(bits[k]) - right[k]), magnitude = fabs(right[k]);
      const double limit = bound.at(i, magnitude);
      sum += share(bits[k], i);
      flags |= (isfinite(error) ? 0 : NONFINITE) | (error > limit ? OUTSIDE : 0) | (magnitude > limit ? LARGER : 0);
      if (error > ratio * limit) ratio = error / limit;  // few elements pay for a division
      worst = fmax(worst, error), largest = fmax(largest, magnitude);
    }
  }
  for (int apart = 16; apart; apart /= 2) flags |= __shfl_xor_sync(~0u, flags, apart);
  if (threadIdx.x % 32 == 0) atomicOr(found + 1, flags);
  add_to(found, sum);
  raise_to(found + 2, ratio);
  raise_to(found + 3, worst);
  raise_to(found + 4, largest);
}

// From `slot` on, `words` get the checksum of `got`, the flags, the largest error over its bound, the largest error and
// the largest expected magnitude. The next one holds what `find_large` gave. `type` counts those of the header.
extern "C" __global__ void __launch_bounds__(256, 4)  // enough warps to keep the memory busy
    compare(const void* got, int type, const double* expected, long long count, Word* words, int slot, double tiny,
            double eps, double cast_tiny, double cast_eps, const double* first, double first_least, const double* second,
            double second_least, double floor, double margin, double tail) {
  Word* found = words + slot;
  tail *= __longlong_as_double(found[5]);
  const Bound bound{{tiny, eps}, {cast_tiny, cast_eps}, {first, first_least}, {second, second_least}, floor, margin, tail};
  if (type == 0) compare_as<Half>(got, expected, count, bound, found);
  else if (type == 1) compare_as<Bfloat>(got, expected, count, bound, found);
  else if (type == 2) compare_as<Single>(got, expected, count, bound, found);
  else compare_as<Double>(got, expected, count, bound, found);
}
