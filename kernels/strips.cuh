// How the kernels of the fused blocks share out a matrix. A block of lanes × STRIP threads takes STRIP rows, and a
// thread takes runs of neighbouring elements in one of them. `lanes` is a power of two from 4.
//
// Who takes what follows from the shape alone. An address decides only whether a run moves in one access or several.
#pragma once

#include "pack.cuh"

constexpr int STRIP = 8;  // as in block_steps.py

// One pack's worth of a row, from column `col`. Only `count` of its elements exist: possibly none.
template <typename T>
struct Run {
  static constexpr int N = PACK_SIZE<T>;
  unsigned col;
  int count;

  __device__ bool is_one_access(const T* start) const {
    return count == N && reinterpret_cast<unsigned long long>(start) % sizeof(Pack<T>) == 0;
  }

  // The run of one row. What does not exist is zero.
  __device__ Pack<T> load(const T* row) const {
    const T* start = row + col;
    if (is_one_access(start)) return *reinterpret_cast<const Pack<T>*>(start);
    return Pack<T>::gather(start, 1, [&](int i) { return i < count; });
  }

  // Stores `values` in a row, and returns them as they were rounded.
  __device__ Pack<T> store(T* row, const float (&values)[N]) const {
    const Pack<T> pack = Pack<T>::round(values);
    T* start = row + col;
    if (is_one_access(start)) {
      __stwb(reinterpret_cast<uint4*>(start), {pack.words[0], pack.words[1], pack.words[2], pack.words[3]});
    } else {
      pack.scatter(start, [&](int i) { return i < count; });
    }
    return pack;
  }
};

// A thread's row. The gridDim.y blocks of a strip take turns along it. LANES is the most that blockDim.x may be.
template <typename T, int LANES>
struct OwnRow {
  static constexpr int N = PACK_SIZE<T>;
  long long index, start;
  int cols;
  bool exists;

  __device__ OwnRow(long long rows, int cols)
      : index(static_cast<long long>(blockIdx.x) * STRIP + threadIdx.y),
        start(index * cols),
        cols(cols),
        exists(index < rows) {}

  // Whether a thread has several runs. If not, what it computed in one pass is still in its registers in the next.
  __device__ bool is_wide() const { return cols > gridDim.y * blockDim.x * N; }

  // Calls `visit` with each of this thread's runs. All threads of a block make the same number of calls.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    unsigned left = blockIdx.y * blockDim.x * N;
#pragma unroll 1
    do {
      const unsigned col = left + threadIdx.x * N;
      visit(Run<T>{col, exists ? min(N, static_cast<int>(cols - col)) : 0});
      left += gridDim.y * blockDim.x * N;
    } while (left < cols);
  }

  // Sums `values` over the strip's rows, into their columns of `sums`. They must be zero in a row that does not exist.
  // All threads of the block must call it. It may be called again as soon as it returns.
  __device__ void sum_strip(Run<T> run, const float (&values)[N], float* sums) const {
    __shared__ Pack<float, N> strip[STRIP][LANES];
    strip[threadIdx.y][threadIdx.x] = Pack<float, N>::round(values);
    __syncthreads();
    const unsigned mine = threadIdx.y * blockDim.x + threadIdx.x, col = run.col - threadIdx.x * N + mine;
    if (mine < blockDim.x * N && col < cols) {
      float sum = 0.0f;
#pragma unroll
      for (int row = 0; row < STRIP; ++row) sum += strip[row][mine / N][mine % N];
      sums[col] = sum;
    }
    __syncthreads();
  }
};
