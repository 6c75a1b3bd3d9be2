// Packs, the few elements that one 128-bit access moves.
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
  using Bits = typename Word<T>::Bits;
  static constexpr int PER_WORD = 4 / sizeof(T);
  unsigned words[N / PER_WORD];

  __device__ float operator[](int i) const { return Word<T>::get(words[i / PER_WORD], i % PER_WORD); }
  __device__ void clear(int i) { words[i / PER_WORD] &= PER_WORD == 1 ? 0 : 0xffff0000u >> 16 * (i % 2); }

  static __device__ Pack round(const float (&values)[N]) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; i += PER_WORD) pack.words[i / PER_WORD] = Word<T>::round(values + i);
    return pack;
  }

  // Reads elements that lie `step` apart, one at a time. Those for which exists(i) is false are zero.
  template <typename Exists>
  static __device__ Pack gather(const T* first, int step, Exists exists) {
    Pack pack = {};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const unsigned element = exists(i) ? reinterpret_cast<const Bits*>(first)[i * step] : 0;
      pack.words[i / PER_WORD] |= element << 16 * (i % PER_WORD);
    }
    return pack;
  }

  // Writes the elements for which exists(i) is true, one at a time.
  template <typename Exists>
  __device__ void scatter(T* first, Exists exists) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (exists(i)) reinterpret_cast<Bits*>(first)[i] = words[i / PER_WORD] >> 16 * (i % PER_WORD);
    }
  }
};
