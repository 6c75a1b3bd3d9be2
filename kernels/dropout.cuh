// Counter-based dropout. Whether an element is kept follows from the key and its flat index alone, so the backward
// rebuilds the mask instead of storing it, and so can a reference.
//
// The outputs of SplitMix64, started at the key, are cut into 16-bit draws, lowest first. Element i has draw i.
#pragma once

// Passed by value; block_steps.py packs the same fields.
struct Dropout {
  unsigned long long key;
  unsigned threshold;  // p × 2^16
  float scale;         // 1 / (1 - p)

  __device__ unsigned long long output(unsigned long long number) const {
    unsigned long long z = key + (number + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return z ^ z >> 31;
  }

  // Applies it to the N elements from flat index `first` on. Dropout is linear, so this is its backward too.
  template <int N>
  __device__ void apply(float (&values)[N], unsigned long long first) const {
    if (threshold == 0) return;
    unsigned long long draws[N / 4 + 1];
#pragma unroll
    for (int k = 0; k < N / 4; ++k) draws[k] = output(first / 4 + k);
    if (const int skipped = first % 4 * 16) {
      draws[N / 4] = output(first / 4 + N / 4);
#pragma unroll
      for (int k = 0; k < N / 4; ++k) draws[k] = draws[k] >> skipped | draws[k + 1] << (64 - skipped);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const unsigned draw = static_cast<unsigned>(draws[i / 4] >> i % 4 * 16) & 0xffff;
      values[i] = __fmul_rn(draw >= threshold ? values[i] : 0.0f, scale);
    }
  }
};
