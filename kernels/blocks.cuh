// What lies between the matrix products of fused attention and fused feed-forward.
//
// Tensors are contiguous rows of type T, and may start at any element. Arithmetic is float32. strips.cuh says which
// thread takes what. A backward kernel also sums its parameters' gradients over each strip of rows, into that strip's
// row of `partials`, which is `pitch` long. All of a block's kernels share that row, so one column_sums finishes them.
#pragma once

#include "dropout.cuh"
#include "layer_norm.cuh"
#include "strips.cuh"

// The most threads along a row of a norm; the other kernels have a warp. block_steps.py has the same numbers.
constexpr int NORM_LANES = 128;

// x's rows are [batch, tokens]. Inside attention they are [tokens, batch]: all heads of all sequences are then one
// stride apart, and a batched product can read and write them where they lie.
struct Sequences {
  long long batch, tokens;

  __device__ long long rows() const { return batch * tokens; }
  __device__ long long token_major(long long row) const { return row % tokens * batch + row / tokens; }
};

template <typename T, int N>
__device__ void widen(const Pack<T, N>& pack, float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = pack[i];
}

template <typename T, int N>
__device__ void add(const Pack<T, N>& one, const Pack<T, N>& other, float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = one[i] + other[i];
}

// qkv = y + bias, from [batch, tokens, 3, cols] to [3, tokens, batch, cols]. blockIdx.z is q, k or v.
template <typename T>
__global__ void __launch_bounds__(WARP * STRIP)
    split_qkv_fwd(const T* __restrict__ y, const T* __restrict__ bias, T* __restrict__ qkv, Sequences sequences,
                  int cols) {
  constexpr int N = PACK_SIZE<T>;
  const OwnRow<T, WARP> row(sequences.rows(), cols);
  const long long part = blockIdx.z;
  row.for_each([&](Run<T> run) {
    float sums[N];
    add(run.load(y + 3 * row.start + part * cols), run.load(bias + part * cols), sums);
    run.store(qkv + (part * sequences.rows() + sequences.token_major(row.index)) * cols, sums);
  });
}

// Puts dqkv back in the order of y. The bias's gradient takes the first 3 × cols partials.
template <typename T>
__global__ void __launch_bounds__(WARP * STRIP)
    split_qkv_bwd(const T* __restrict__ dqkv, T* __restrict__ dy, float* __restrict__ partials, long long pitch,
                  Sequences sequences, int cols) {
  constexpr int N = PACK_SIZE<T>;
  const OwnRow<T, WARP> row(sequences.rows(), cols);
  const long long part = blockIdx.z;
  row.for_each([&](Run<T> run) {
    float g[N];
    widen(run.load(dqkv + (part * sequences.rows() + sequences.token_major(row.index)) * cols), g);
    run.store(dy + 3 * row.start + part * cols, g);
    row.sum_strip(run, g, partials + blockIdx.x * pitch + part * cols);
  });
}

// The largest `value` in each aligned group of `lanes` threads, a power of two up to 32. The whole warp must call it.
__device__ inline float warp_max(float value, int lanes) {
#pragma unroll
  for (int offset = WARP / 2; offset > 0; offset /= 2) {
    const float other = __shfl_xor_sync(0xffffffffu, value, offset);
    if (offset < lanes) value = fmaxf(value, other);
  }
  return value;
}

// The strides of a mask of shape [batch, heads, tokens, tokens]. They are zero where it is broadcast; the last is 1.
struct MaskStrides {
  long long batch, head, query;
};

// Replaces scores with probs = softmax(scale × scores + mask), and writes dropped = dropout(probs).
// `mask` and `dropped` may be null.
template <typename T>
__global__ void __launch_bounds__(WARP * STRIP)
    masked_softmax_fwd(T* __restrict__ scores, const T* __restrict__ mask, T* __restrict__ dropped, MaskStrides strides,
                       long long rows, int heads, int tokens, float scale, Dropout dropout) {
  constexpr int N = PACK_SIZE<T>;
  const float minus_infinity = __uint_as_float(0xff800000u);
  const OwnRow<T, WARP> row(rows, tokens);
  const long long matrix = row.index / tokens, batch = matrix / heads;
  const long long mask_start =
      batch * strides.batch + (matrix - batch * heads) * strides.head + (row.index - matrix * tokens) * strides.query;

  float values[N], largest = minus_infinity, sum[1] = {};
  const auto take_logits = [&](Run<T> run) {
    const Pack<T> products = run.load(scores + row.start);
    const Pack<T> masks = mask ? run.load(mask + mask_start) : Pack<T>{};
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = fmaf(scale, products[i], i < run.count ? masks[i] : minus_infinity);
  };
  const auto exponentiate = [&] {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = expf(values[i] - largest);
  };

  row.for_each([&](Run<T> run) {
    take_logits(run);
#pragma unroll
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, values[i]);
  });
  largest = warp_max(largest, blockDim.x);
  row.for_each([&](Run<T> run) {
    if (row.is_wide()) take_logits(run);
    exponentiate();
#pragma unroll
    for (int i = 0; i < N; ++i) sum[0] += values[i];
  });
  warp_sum(sum, blockDim.x);
  const float inverse = 1.0f / sum[0];
  row.for_each([&](Run<T> run) {
    if (row.is_wide()) {
      take_logits(run);
      exponentiate();
    }
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] *= inverse;
    run.store(scores + row.start, values);
    if (dropped == nullptr) return;
    dropout.apply(values, row.start + run.col);
    run.store(dropped + row.start, values);
  });
}

// Replaces the gradient of `dropped` with that of the scores: scale × probs × (g - sum(g × probs)), g = dropout(grad).
template <typename T>
__global__ void __launch_bounds__(WARP * STRIP)
    masked_softmax_bwd(T* __restrict__ grad, const T* __restrict__ probs, long long rows, int tokens, float scale,
                       Dropout dropout) {
  constexpr int N = PACK_SIZE<T>;
  const OwnRow<T, WARP> row(rows, tokens);
  Pack<T> ps;
  float g[N], sum[1] = {};
  const auto take = [&](Run<T> run) {
    ps = run.load(probs + row.start);
    widen(run.load(grad + row.start), g);
    dropout.apply(g, row.start + run.col);
  };

  row.for_each([&](Run<T> run) {
    take(run);
#pragma unroll
    for (int i = 0; i < N; ++i) sum[0] = fmaf(g[i], ps[i], sum[0]);
  });
  warp_sum(sum, blockDim.x);
  row.for_each([&](Run<T> run) {
    if (row.is_wide()) take(run);
#pragma unroll
    for (int i = 0; i < N; ++i) g[i] = scale * ps[i] * (g[i] - sum[0]);
    run.store(grad + row.start, g);
  });
}

// GELU is the exact one, u Φ(u).
__device__ inline float normal_cdf(float u) { return 0.5f + 0.5f * erff(0.70710678f * u); }
__device__ inline float gelu_slope(float u) { return fmaf(0.39894228f * u, expf(-0.5f * u * u), normal_cdf(u)); }

// out = dropout(activation(y + bias)), with GELU or else ReLU.
template <typename T>
__global__ void __launch_bounds__(WARP * STRIP)
    bias_activation_fwd(const T* __restrict__ y, const T* __restrict__ bias, T* __restrict__ out, long long rows,
                        int cols, bool gelu, Dropout dropout) {
  constexpr int N = PACK_SIZE<T>;
  const OwnRow<T, WARP> row(rows, cols);
  row.for_each([&](Run<T> run) {
    float u[N];
    add(run.load(y + row.start), run.load(bias), u);
    if (gelu) {
#pragma unroll
      for (int i = 0; i < N; ++i) u[i] *= normal_cdf(u[i]);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) u[i] = u[i] < 0.0f ? 0.0f : u[i];  // not fmaxf, which would swallow a NaN
    }
    dropout.apply(u, row.start + run.col);
    run.store(out + row.start, u);
  });
}

// Replaces the gradient of `out` with that of y. The bias's gradient takes the first `cols` partials.
template <typename T>
__global__ void __launch_bounds__(WARP * STRIP)
    bias_activation_bwd(T* __restrict__ grad, const T* __restrict__ y, const T* __restrict__ bias,
                        float* __restrict__ partials, long long pitch, long long rows, int cols, bool gelu,
                        Dropout dropout) {
  constexpr int N = PACK_SIZE<T>;
  const OwnRow<T, WARP> row(rows, cols);
  row.for_each([&](Run<T> run) {
    const Pack<T> upstream = run.load(grad + row.start);
    float u[N], g[N];
    add(run.load(y + row.start), run.load(bias), u);
    widen(upstream, g);
    dropout.apply(g, row.start + run.col);
    if (gelu) {
#pragma unroll
      for (int i = 0; i < N; ++i) g[i] *= gelu_slope(u[i]);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) g[i] = u[i] <= 0.0f ? 0.0f : g[i];
    }
    run.store(grad + row.start, g);
    row.sum_strip(run, g, partials + blockIdx.x * pitch);
  });
}

struct Statistics {
  float mu, r;
};

// Two steps, of which either may be left out:
//   unless y is null      s = x + dropout(y + bias), where y is token-major. Otherwise x stands for s.
//   unless gamma is null  out = LayerNorm(s), with each row's statistics
// The norm takes s as it is stored, since that is what the backward will see. A thread reads back only its own stores.
template <typename T>
__global__ void __launch_bounds__(NORM_LANES * STRIP)
    residual_norm_fwd(const T* __restrict__ x, const T* __restrict__ y, const T* __restrict__ bias, T* s,
                      const T* __restrict__ gamma, const T* __restrict__ beta, T* __restrict__ out,
                      Statistics* __restrict__ statistics, Sequences sequences, int cols, float eps, Dropout dropout) {
  constexpr int N = PACK_SIZE<T>;
  const OwnRow<T, NORM_LANES> row(sequences.rows(), cols);
  Pack<T> held;
  float sum[1] = {}, squares[1] = {};
  row.for_each([&](Run<T> run) {
    held = run.load(x + row.start);
    if (y) {
      float values[N];
      add(run.load(y + sequences.token_major(row.index) * cols), run.load(bias), values);
      dropout.apply(values, row.start + run.col);
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] += held[i];
      held = run.store(s + row.start, values);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) sum[0] += held[i];
  });
  if (gamma == nullptr) return;

  const T* const normed = (y ? s : x) + row.start;
  row_sum(sum);
  const float mu = sum[0] / cols;
  row.for_each([&](Run<T> run) {
    if (row.is_wide()) held = run.load(normed);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float centred = i < run.count ? held[i] - mu : 0.0f;
      squares[0] = fmaf(centred, centred, squares[0]);
    }
  });
  row_sum(squares);
  const float r = 1.0f / sqrtf(squares[0] / cols + eps);
  row.for_each([&](Run<T> run) {
    if (row.is_wide()) held = run.load(normed);
    const Pack<T> gammas = run.load(gamma), betas = run.load(beta);
    float zs[N];
#pragma unroll
    for (int i = 0; i < N; ++i) zs[i] = fmaf(gammas[i], normalized(held[i], mu, r), betas[i]);
    run.store(out + row.start, zs);
  });
  if (threadIdx.x == 0 && row.exists) statistics[row.index] = {mu, r};
}

// The same two steps backward:
//   unless gamma is null  ds = LayerNorm's gradient of s, plus `residual` if there is one. Otherwise dout stands for ds.
//   unless dy is null     dy = dropout(ds), token-major
// The gradients of bias, gamma and beta take the last 3 × cols partials, in that order.
template <typename T>
__global__ void __launch_bounds__(NORM_LANES * STRIP)
    residual_norm_bwd(const T* __restrict__ dout, const T* __restrict__ s, const T* __restrict__ gamma,
                      const Statistics* __restrict__ statistics, const T* __restrict__ residual, T* __restrict__ ds,
                      T* __restrict__ dy, float* __restrict__ partials, long long pitch, Sequences sequences, int cols,
                      Dropout dropout) {
  constexpr int N = PACK_SIZE<T>;
  const OwnRow<T, NORM_LANES> row(sequences.rows(), cols);
  const Statistics saved = gamma && row.exists ? statistics[row.index] : Statistics{};
  Pack<T> dzs, gammas;
  float ys[N], sums[2] = {};
  const auto take = [&](Run<T> run) {
    dzs = run.load(dout + row.start);
    if (gamma == nullptr) return;
    gammas = run.load(gamma);
    const Pack<T> normed = run.load(s + row.start);
#pragma unroll
    for (int i = 0; i < N; ++i) ys[i] = i < run.count ? normalized(normed[i], saved.mu, saved.r) : 0.0f;
  };

  if (gamma) {
    row.for_each([&](Run<T> run) {
      take(run);
#pragma unroll
      for (int i = 0; i < N; ++i) add_terms(sums, gammas[i], dzs[i], ys[i]);
    });
    row_sum(sums);
  }
  const float a = sums[0] / cols, b = sums[1] / cols;
  float *dbeta = partials + (blockIdx.x + 1) * pitch - cols, *dgamma = dbeta - cols, *dbias = dgamma - cols;
  row.for_each([&](Run<T> run) {
    if (row.is_wide() || gamma == nullptr) take(run);
    float g[N];
    widen(dzs, g);
    if (gamma) {
      const Pack<T> others = residual ? run.load(residual + row.start) : Pack<T>{};
      float products[N];
#pragma unroll
      for (int i = 0; i < N; ++i) products[i] = g[i] * ys[i];
      row.sum_strip(run, products, dgamma);
      row.sum_strip(run, g, dbeta);
#pragma unroll
      for (int i = 0; i < N; ++i) g[i] = fmaf(saved.r, __fmul_rn(gammas[i], g[i]) - fmaf(b, ys[i], a), others[i]);
      run.store(ds + row.start, g);
    }
    if (dy) {
      dropout.apply(g, row.start + run.col);
      run.store(dy + sequences.token_major(row.index) * cols, g);
      row.sum_strip(run, g, dbias);
    }
  });
}
