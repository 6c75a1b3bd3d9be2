// How the threads of a row share out its columns in the norms, so that any width moves in 128-bit accesses.
//
// Every matrix starts on a pack's boundary. If a pack divides the width (ALIGNED), so does each row. If not, a row
// starts `skew` elements into a pack. Threads still take the packs as they lie in memory, and only the row's first and
// last are peeled off for narrow accesses.
//
// Which thread holds a column then depends on the row's place in the batch, and the order of a sum must not. So sums
// are taken over groups of N columns, counted from the row's start. A group starts in one lane's pack and ends in the
// next lane's, which hands its part down. A warp's last lane does only that: it reads the pack that the next warp's
// first lane owns, and stores nothing.
#pragma once

#include "pack.cuh"
#include "reduce.cuh"

// This thread's packs of N columns, when blockDim.x threads share a row. That is a power of two from 4, or whole warps.
template <int N, bool ALIGNED>
struct Columns {
  int cols;
  int skew;
  int first;  // the column at which pack 0 starts, which may lie before the row
  int step;   // from one of the thread's packs to the next

  // Pack 0 comes after `skipped` packs of every thread, which belong to other blocks.
  __device__ Columns(long long row, int width, int skipped = 0) : cols(width) {
    skew = skew_of(row);
    step = N * (ALIGNED ? blockDim.x : owners_before(blockDim.x - 1));
    first = skipped * step + N * (ALIGNED ? threadIdx.x : owners_before(threadIdx.x)) - skew;
  }

  static __device__ int owners_before(unsigned thread) { return thread - thread / WARP; }
  __device__ bool is_owner() const { return ALIGNED || threadIdx.x % WARP < min(blockDim.x, WARP) - 1; }
  __device__ int skew_of(long long row) const { return ALIGNED ? 0 : static_cast<unsigned>(row) * cols % N; }

  __device__ int start(int k) const { return first + k * step; }
  __device__ bool has(int k) const { return start(k) < cols; }
  // Whether element i of pack k, which the thread has, is in the row; and whether all its elements are.
  __device__ bool has(int k, int i) const { return ALIGNED || static_cast<unsigned>(start(k) + i) < cols; }
  __device__ bool is_whole(int k) const { return ALIGNED || (start(k) >= 0 && start(k) + N <= cols); }
  // Whether the row's last pack is sure to end within a matrix that has `room` elements from the row's start.
  __device__ bool fits(long long room) const { return room >= cols + (ALIGNED ? 0 : N); }

  // Pack k of a row, in one access. It may hold elements of other rows, so the row must fit.
  template <typename T>
  __device__ Pack<T, N> load(const T* row, int k) const {
    return *reinterpret_cast<const Pack<T, N>*>(row + start(k));
  }

  // The same, an element at a time. What is outside the row is zero.
  template <typename T>
  __device__ Pack<T, N> load_narrow(const T* row, int k) const {
    return Pack<T, N>::gather(row + start(k), 1, [&](int i) { return has(k, i); });
  }

  // Pack k of a row, with zeros for what is outside it.
  template <typename T>
  __device__ Pack<T, N> load_own(const T* row, int k) const {
    return is_whole(k) ? load(row, k) : load_narrow(row, k);
  }

  // Sets to zero what each of `packs`, loaded as pack k, holds of other rows.
  template <typename... Packs>
  __device__ void clear_outside(int k, Packs&... packs) const {
    if (is_whole(k)) return;
    unsigned col = start(k);
    asm volatile("" : "+r"(col));  // or the compiler keeps the masks of all packs in registers, from row to row
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (col + i >= cols) (packs.clear(i), ...);
    }
  }

  // The weights of pack k's columns, from a vector that has no skew. What is outside the row is zero.
  template <typename W>
  __device__ Pack<W, N> load_weights(const W* weights, int k) const {
    return ALIGNED ? load(weights, k) : load_narrow(weights, k);
  }

  // Rounds `values` to T and stores them as pack k of a row in global memory, as far as they are in the row.
  template <typename T>
  __device__ void store(T* row, int k, const float (&values)[N]) const {
    const Pack<T> pack = Pack<T>::round(values);
    if (!is_owner()) return;
    if (is_whole(k)) {
      // The compiler splits a plain assignment into 32-bit stores in some loops; the intrinsic stays whole.
      __stwb(reinterpret_cast<uint4*>(row + start(k)), {pack.words[0], pack.words[1], pack.words[2], pack.words[3]});
    } else {
      pack.scatter(row + start(k), [&](int i) { return has(k, i); });
    }
  }
};

// COUNT sums along a row. Their order follows from its width alone.
template <int COUNT, int N, bool ALIGNED>
struct RowSums {
  float parts[ALIGNED ? 1 : N][COUNT] = {};

  // Where to add element i of each pack, in the order of the packs. Elements outside the row must add zero.
  __device__ auto& operator[](int i) { return parts[ALIGNED ? 0 : i]; }

  // Gives every thread the sums of its row, as far as the block holds it. All threads of the block must call it.
  __device__ void finish(const Columns<N, ALIGNED>& mine, float (&totals)[COUNT]) {
    if constexpr (!ALIGNED) {
#pragma unroll
      for (int i = 0; i < N - 1; ++i) {
#pragma unroll
        for (float& part : parts[i]) part = __shfl_down_sync(0xffffffffu, part, i < mine.skew);
      }
      // The parts are now the thread's groups, rotated by the skew. This tree adds the same pairs in any rotation.
#pragma unroll
      for (int half = N / 2; half > 0; half /= 2) {
#pragma unroll
        for (int i = 0; i < half; ++i) {
#pragma unroll
          for (int sum = 0; sum < COUNT; ++sum) parts[i][sum] += parts[i + half][sum];
        }
      }
    }
#pragma unroll
    for (int sum = 0; sum < COUNT; ++sum) totals[sum] = mine.is_owner() ? parts[0][sum] : 0.0f;
    row_sum(totals);
  }
};
