// Packs, the few elements that one 128-bit access moves, and how the threads of a row share them out.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

// How a type sits in a 32-bit word. Half values stay two to a register until they are used.
template <typename T>
struct Word;

template <>
struct Word<float> {
  using Bits = unsigned;
  static __device__ float get(unsigned word, int) { return __uint_as_float(word); }
  static __device__ unsigned round(const float* values) { return __float_as_uint(values[0]); }
};

template <>
struct Word<__half> {
  using Bits = unsigned short;
  static __device__ float get(unsigned word, int i) { return __half2float(__ushort_as_half(word >> 16 * i)); }
  static __device__ unsigned round(const float* values) {
    const __half2 pair = __floats2half2_rn(values[0], values[1]);
    return reinterpret_cast<const unsigned&>(pair);
  }
};

template <>
struct Word<__nv_bfloat16> {
  using Bits = unsigned short;
  static __device__ float get(unsigned word, int i) { return __uint_as_float(i ? word & 0xffff0000u : word << 16); }
  static __device__ unsigned round(const float* values) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(values[0], values[1]);
    return reinterpret_cast<const unsigned&>(pair);
  }
};

// The number of elements in 128 bits.
template <typename T>
constexpr int PACK_SIZE = 16 / sizeof(T);

// N elements of type T, read and written as float32.
template <typename T, int N = PACK_SIZE<T>>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  static constexpr int PER_WORD = 4 / sizeof(T);
  unsigned words[N / PER_WORD];

  __device__ float operator[](int i) const { return Word<T>::get(words[i / PER_WORD], i % PER_WORD); }

  static __device__ Pack round(const float (&values)[N]) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; i += PER_WORD) pack.words[i / PER_WORD] = Word<T>::round(values + i);
    return pack;
  }
};

// This thread's columns, when blockDim.x threads share a row in packs of N.
//
// Which thread holds which column fixes the order of a sum, so it follows from the width and never from an address.
// If N divides the width, a pack is N neighbours. If not, most rows cannot be aligned, and a pack's elements lie
// blockDim.x apart so that a warp's narrow accesses coalesce.
//
// ALIGNED promises that N divides the width and that every row starts on a pack's boundary. It changes the width
// of the accesses and nothing else.
template <int N, bool ALIGNED>
struct Columns {
  int cols;
  int first;  // where pack 0 starts
  int step;   // between a pack's elements

  __device__ Columns(int width) : cols(width) {
    const bool neighbours = ALIGNED || width % N == 0;
    first = neighbours ? threadIdx.x * N : threadIdx.x;
    step = neighbours ? 1 : blockDim.x;
  }

  __device__ int start(int k) const { return first + k * N * blockDim.x; }
  __device__ bool has(int k) const { return start(k) < cols; }
  // Whether pack k, which the thread has, reaches as far as element i.
  __device__ bool has(int k, int i) const { return ALIGNED || start(k) + i * step < cols; }

  // Pack k of a row. Elements past the row's end are zero.
  template <typename T>
  __device__ Pack<T, N> load(const T* row, int k) const {
    if constexpr (ALIGNED) {
      return *reinterpret_cast<const Pack<T, N>*>(row + start(k));
    } else {
      constexpr int PER_WORD = Pack<T, N>::PER_WORD;
      const auto* bits = reinterpret_cast<const typename Word<T>::Bits*>(row + start(k));
      Pack<T, N> pack = {};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const unsigned element = has(k, i) ? bits[i * step] : 0;
        pack.words[i / PER_WORD] |= element << 16 * (i % PER_WORD);
      }
      return pack;
    }
  }

  // Rounds `values` to T and stores them as pack k of a row in global memory, up to the row's end.
  template <typename T>
  __device__ void store(T* row, int k, const float (&values)[N]) const {
    const Pack<T> pack = Pack<T>::round(values);
    if constexpr (ALIGNED) {
      // The compiler splits a plain assignment into 32-bit stores in some loops; the intrinsic stays whole.
      __stwb(reinterpret_cast<uint4*>(row + start(k)), {pack.words[0], pack.words[1], pack.words[2], pack.words[3]});
    } else {
      constexpr int PER_WORD = Pack<T>::PER_WORD;
      auto* bits = reinterpret_cast<typename Word<T>::Bits*>(row + start(k));
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (has(k, i)) bits[i * step] = pack.words[i / PER_WORD] >> 16 * (i % PER_WORD);
      }
    }
  }

  // The same for a row of floats in shared memory.
  __device__ void store_shared(float* row, int k, const float (&values)[N]) const {
    if constexpr (ALIGNED) {
      *reinterpret_cast<Pack<float, N>*>(row + start(k)) = Pack<float, N>::round(values);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (has(k, i)) row[start(k) + i * step] = values[i];
      }
    }
  }
};

// `count` places in shared memory for each owner. They are interleaved among 32 owners, so that a warp's access has
// no bank conflict and each place is a constant offset from one address. Allow room for a multiple of 32 owners.
template <typename Item>
struct Slots {
  Item* first;

  __device__ Slots(void* memory, unsigned owner, int count)
      : first(static_cast<Item*>(memory) + owner / 32 * 32 * count + owner % 32) {}
  __device__ Item& operator[](int k) const { return first[32 * k]; }
};
