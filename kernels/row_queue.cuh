// Where a thread of the norms' backward keeps its inputs. Its registers hold the totals of its columns, so rows pass
// through shared memory, in places that no other thread touches and that therefore need no barrier.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "columns.cuh"

// How many packs of a row a thread takes. layer_norm.py sizes its launches by the same number.
constexpr int BWD_HELD = 4, HALF = BWD_HELD / 2;

__device__ inline unsigned thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

// The first of this thread's `count` places, in a block of whole warps. They lie WARP apart, so that a warp's access
// has no bank conflict and each place is a constant offset from one address.
template <typename Item>
__device__ Item* own_places(void* shared, int count) {
  return static_cast<Item*>(shared) + thread_in_block() / WARP * WARP * count + thread_in_block() % WARP;
}

// A thread's packs of x and dz. There is room for three halves of a row: two for the current row, and one that fills
// meanwhile. Two whole rows would not fit in the 99 KB that a block can have on every GPU since sm_80.
template <typename T, bool ALIGNED>
struct RowQueue {
  static constexpr int N = PACK_SIZE<T>, PACKS = 3 * 2 * HALF;
  const T *x_start, *dz_start;
  long long size;  // of each matrix
  Columns<N, ALIGNED> mine;
  Pack<T>* places[3];  // the oldest half first. Each has its packs of x, and then those of dz

  // `shared` has PACKS packs for each thread.
  __device__ RowQueue(void* shared, const T* x, const T* dz, long long size, Columns<N, ALIGNED> mine)
      : x_start(x), dz_start(dz), size(size), mine(mine) {
    Pack<T>* const first = own_places<Pack<T>>(shared, PACKS);
#pragma unroll
    for (int place = 0; place < 3; ++place) places[place] = first + place * 2 * HALF * WARP;
  }

  // Starts to copy a half (0 or 1) of the row at `offset` to one of the three places, if there is such a row.
  __device__ void fetch(long long offset, int half, int place) const {
    const T *const x_row = x_start + offset, *const dz_row = dz_start + offset;
    if (mine.fits(size - offset)) {
#pragma unroll
      for (int i = 0; i < HALF; ++i) {
        const int k = half * HALF + i;
        if (!mine.has(k)) continue;
        __pipeline_memcpy_async(places[place] + i * WARP, x_row + mine.start(k), sizeof(Pack<T>));
        __pipeline_memcpy_async(places[place] + (HALF + i) * WARP, dz_row + mine.start(k), sizeof(Pack<T>));
      }
    } else if (!ALIGNED && offset < size) {
#pragma unroll 1
      for (int i = 0; i < 2 * HALF; ++i) {
        const int start = mine.start(half * HALF + i % HALF);
        copy_at_most(places[place] + i * WARP, (i < HALF ? x_row : dz_row) + start, mine.cols - start);
      }
    }
    __pipeline_commit();
  }

  // Waits for a half of the current row. All three places must have been fetched to, in their order.
  __device__ void wait_for(int half) const { __pipeline_wait_prior(2 - half); }

  // Pack k of the current row. It may hold anything outside the row.
  __device__ Pack<T> x(int k) const { return places[k / HALF][k % HALF * WARP]; }
  __device__ Pack<T> dz(int k) const { return places[k / HALF][(HALF + k % HALF) * WARP]; }

  // Makes the next row the current one. Its halves are in places 2 and 0.
  __device__ void advance() {
    Pack<T>* const waiting = places[2];
    places[2] = places[1];
    places[1] = places[0];
    places[0] = waiting;
  }

 private:
  static __device__ void copy_at_most(Pack<T>* to, const T* from, int count) {
    if (count >= N) return __pipeline_memcpy_async(to, from, sizeof(Pack<T>));
#pragma unroll 1
    for (int i = 0; i < N; ++i) reinterpret_cast<T*>(to)[i] = i < count ? from[i] : T(0.0f);
  }
};

// The weights of a thread's columns: in registers if ALIGNED. If not, a row's sums need those, and the weights take
// BWD_HELD packs of `shared` for each thread.
template <typename W, int N, bool ALIGNED>
struct HeldWeights {
  Pack<W, N> held[BWD_HELD];
  Pack<W, N>* places;

  __device__ HeldWeights(void* shared, const W* weights, const Columns<N, ALIGNED>& mine)
      : places(own_places<Pack<W, N>>(shared, BWD_HELD)) {
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      (ALIGNED ? held[k] : places[k * WARP]) = mine.has(k) ? mine.load_weights(weights, k) : Pack<W, N>{};
    }
  }

  __device__ Pack<W, N> operator[](int k) {
    if constexpr (!ALIGNED) return places[k * WARP];
#pragma unroll
    for (unsigned& word : held[k].words) asm volatile("" : "+r"(word));  // or the compiler widens them once, and spills
    return held[k];
  }
};
