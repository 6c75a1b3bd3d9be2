// One AdamW step on one flat tensor. With learning rate h and decay l, at step t:
//
//   m = b1 m + (1 - b1) g     v = b2 v + (1 - b2) g g
//   p = p (1 - h l) - h / (1 - b1^t) * m / (sqrt(v / (1 - b2^t)) + eps)
//
// T is the type of the parameter and its gradient, and M that of the moments. Arithmetic is float32, and every
// product is pinned, so that bits do not depend on which accesses a tile takes.
//
// A half moment is stored times a scale that follows from its largest new value. So `survey` computes the new
// moments for their peaks alone, and `update` computes them again: they never lie in memory as float32.
#pragma once

#include "pack.cuh"
#include "reduce.cuh"

namespace adamw {

// Threads in a block, and the elements of a tile that each takes. adamw.py sizes its launches by the same numbers.
constexpr int THREADS = 256, N = 4;

constexpr float HALF_LARGEST = 65504.0f, HALF_SMALLEST_NORMAL = 0x1p-14f, HALF_SMALLEST = 0x1p-24f;
constexpr float LARGEST_SCALE = 0x1p126f;  // its reciprocal is still a normal number
constexpr float LOW_RANGE = 0x1p29f;       // takes HALF_SMALLEST_NORMAL to the top of float16

// One number for each moment.
struct Pair {
  float m, v;
};

// Worked out in float64 by the launcher: in float32, 1 - 0.999f has four good digits.
struct Settings {
  float beta1, rest1, log_beta1;  // rest is 1 - beta
  float beta2, rest2, log_beta2;
  float lr, decay, eps;  // decay is 1 - h l
};

// What a moment adds to its peak. An Inf or NaN adds nothing, and so stays in its own element.
__device__ inline float size_of(float moment) { return isfinite(moment) ? fabsf(moment) : 0.0f; }

// The limit keeps the scale of a zero or tiny peak finite.
__device__ inline float scale_for(float peak) { return fminf(HALF_LARGEST / 2 / peak, LARGEST_SCALE); }

// v holds squares, so it needs twice the range of m, and it has no use for a sign. A scaled v that float16 would
// hold as a subnormal is therefore scaled again, and marked by the sign bit. One that is smaller still is rounded
// up: a v that is too large only shortens a step, but a v of zero would leave m / eps.
__device__ inline float fold(float scaled) {
  const bool low = scaled > 0.0f && scaled < HALF_SMALLEST_NORMAL;
  return low ? -fmaxf(__fmul_rn(scaled, LOW_RANGE), HALF_SMALLEST) : scaled;
}

__device__ inline float unfold(float stored) { return stored < 0.0f ? __fmul_rn(stored, -1 / LOW_RANGE) : stored; }

// The largest of each over a block of THREADS; every thread gets both.
// All threads must call it, and pass a barrier before they call it again.
__device__ inline Pair block_peaks(Pair peaks) {
  __shared__ Pair slots[THREADS / WARP];
#pragma unroll
  for (int offset = WARP / 2; offset > 0; offset /= 2) {
    peaks.m = fmaxf(peaks.m, __shfl_xor_sync(0xffffffffu, peaks.m, offset));
    peaks.v = fmaxf(peaks.v, __shfl_xor_sync(0xffffffffu, peaks.v, offset));
  }
  if (threadIdx.x % WARP == 0) slots[threadIdx.x / WARP] = peaks;
  __syncthreads();
  for (const Pair& other : slots) peaks = {fmaxf(peaks.m, other.m), fmaxf(peaks.v, other.v)};
  return peaks;
}

// This thread's N elements of the `width` that start at `offset`. If ALIGNED they all exist, and are neighbours.
// If not, they lie THREADS apart, so that a warp's narrow accesses coalesce.
template <bool ALIGNED>
struct Share {
  long long offset;
  int width;

  __device__ long long start() const { return offset + threadIdx.x * (ALIGNED ? N : 1); }
  __device__ bool has(int i) const { return threadIdx.x + i * THREADS < width; }

  template <typename T>
  __device__ Pack<T, N> load(const T* tensor) const {
    if constexpr (ALIGNED) return *reinterpret_cast<const Pack<T, N>*>(tensor + start());
    return Pack<T, N>::gather(tensor + start(), THREADS, [&](int i) { return has(i); });
  }

  template <typename T>
  __device__ void store(T* tensor, const float (&values)[N]) const {
    T* first = tensor + start();
    if constexpr (ALIGNED) {
      *reinterpret_cast<Pack<T, N>*>(first) = Pack<T, N>::round(values);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (has(i)) first[i * THREADS] = static_cast<T>(values[i]);
      }
    }
  }
};

// Calls visit(share) for each of this block's tiles. `aligned` promises that every tensor starts on a pack's boundary.
template <typename Visit>
__device__ void for_each_share(long long count, bool aligned, Visit visit) {
  constexpr long long TILE = THREADS * N;
#pragma unroll 1
  for (long long offset = blockIdx.x * TILE; offset < count; offset += gridDim.x * TILE) {
    const int width = min(TILE, count - offset);
    if (aligned && width == TILE) {
      visit(Share<true>{offset, width});
    } else if (const Share<false> share{offset, width}; share.has(0)) {
      visit(share);
    }
  }
}

// Takes the stored moments one step on. Elements past the tensor's end give zeros.
template <typename M>
struct Moments {
  const Settings& settings;
  float g_unit;
  Pair unit;

  __device__ Moments(const Settings& settings, const float* grad_scale, const Pair* scales)
      : settings(settings),
        g_unit(grad_scale ? 1.0f / *grad_scale : 1.0f),
        unit(sizeof(M) == 2 ? Pair{1.0f / scales->m, 1.0f / scales->v} : Pair{}) {}

  __device__ Pair next(float g, float m, float v) const {
    g = __fmul_rn(g, g_unit);
    if constexpr (sizeof(M) == 2) {
      m = __fmul_rn(m, unit.m);
      v = __fmul_rn(unfold(v), unit.v);
    }
    return {fmaf(settings.beta1, m, __fmul_rn(settings.rest1, g)),
            fmaf(settings.beta2, v, __fmul_rn(__fmul_rn(settings.rest2, g), g))};
  }
};

// Counts the step. For half moments it also fills `notes` with the old scales and then each block's peaks, so that
// `update` can replace the scales while some of its blocks have yet to start.
template <typename T, typename M>
__device__ void survey(const T* g, const M* m, const M* v, const Pair* scales, Pair* notes, long long* step,
                       const float* grad_scale, long long count, bool aligned, const Settings& settings) {
  if (blockIdx.x == 0 && threadIdx.x == 0) ++*step;
  if constexpr (sizeof(M) == 2) {
    const Moments<M> moments(settings, grad_scale, scales);
    Pair peaks = {};
    for_each_share(count, aligned, [&](const auto& share) {
      const Pack<T, N> gs = share.load(g);
      const Pack<M, N> ms = share.load(m), vs = share.load(v);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Pair next = moments.next(gs[i], ms[i], vs[i]);
        peaks = {fmaxf(peaks.m, size_of(next.m)), fmaxf(peaks.v, size_of(next.v))};
      }
    });
    peaks = block_peaks(peaks);
    if (threadIdx.x == 0) {
      notes[1 + blockIdx.x] = peaks;
      if (blockIdx.x == 0) notes[0] = *scales;
    }
  }
}

// Updates the float32 `weights` from the unrounded moments, and rounds them into `p` if T is a half type.
template <typename T, typename M>
__device__ void update(T* p, float* weights, const T* g, M* m, M* v, Pair* scales, const Pair* notes,
                       const long long* step, const float* grad_scale, long long count, bool aligned,
                       const Settings& settings) {
  Pair scale = {};
  if constexpr (sizeof(M) == 2) {
    Pair peaks = {};
    for (int block = threadIdx.x; block < gridDim.x; block += THREADS) {
      peaks = {fmaxf(peaks.m, notes[1 + block].m), fmaxf(peaks.v, notes[1 + block].v)};
    }
    peaks = block_peaks(peaks);
    scale = {scale_for(peaks.m), scale_for(peaks.v)};
    if (blockIdx.x == 0 && threadIdx.x == 0) *scales = scale;
  }

  // 1 - beta^t as an expm1, which keeps its digits while beta^t is near 1.
  const float t = *step;
  const float rate = settings.lr / -expm1f(__fmul_rn(t, settings.log_beta1));
  const float unbias = 1.0f / sqrtf(-expm1f(__fmul_rn(t, settings.log_beta2)));

  const Moments<M> moments(settings, grad_scale, notes);
  for_each_share(count, aligned, [&](const auto& share) {
    const Pack<float, N> ws = share.load(weights);
    const Pack<T, N> gs = share.load(g);
    const Pack<M, N> ms = share.load(m), vs = share.load(v);
    float new_w[N], new_m[N], new_v[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Pair next = moments.next(gs[i], ms[i], vs[i]);
      const float direction = next.m / fmaf(sqrtf(next.v), unbias, settings.eps);
      new_w[i] = fmaf(-rate, direction, __fmul_rn(ws[i], settings.decay));
      new_m[i] = sizeof(M) == 2 ? __fmul_rn(next.m, scale.m) : next.m;
      new_v[i] = sizeof(M) == 2 ? fold(__fmul_rn(next.v, scale.v)) : next.v;
    }
    share.store(weights, new_w);
    share.store(m, new_m);
    share.store(v, new_v);
    if constexpr (sizeof(T) == 2) share.store(p, new_w);
  });
}

}  // namespace adamw

// A step is a launch that `surveys` and then one that `updates`, on the same grid if the moments are half.
// A grid of one block may do both at once. If *skip is not zero, nothing is written.
template <typename T, typename M>
__global__ void __launch_bounds__(adamw::THREADS)
    adamw_step(T* p, float* weights, const T* g, M* m, M* v, adamw::Pair* scales, adamw::Pair* notes, long long* step,
               const float* skip, const float* grad_scale, long long count, bool aligned, adamw::Settings settings,
               bool surveys, bool updates) {
  if (skip && *skip != 0.0f) return;
  if (surveys) adamw::survey(g, m, v, scales, notes, step, grad_scale, count, aligned, settings);
  __syncthreads();
  if (updates) adamw::update(p, weights, g, m, v, scales, notes, step, grad_scale, count, aligned, settings);
}
