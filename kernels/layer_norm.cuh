// LayerNorm and RMSNorm over contiguous rows. With r = 1/sqrt(var + eps) and y = r(x - mu):
//
//   forward   z = gamma y + beta
//   backward  g = gamma dz,  a = mean(g),  b = mean(g y),  dx = r(g - (b y + a)),  dgamma = sum dz y,  dbeta = sum dz
//
// RMSNorm is the same code under the run-time flag `rms`, with mu = a = 0 and no beta.
//
// T is the type of x, z, dz and dx, and W that of gamma and beta. Arithmetic is float32. Every product is written
// as __fmul_rn or fmaf, which leaves the compiler nothing to fuse: all instantiations and builds round alike.
// blockDim.x threads share a row, and a block works on blockDim.y rows at a time.
#pragma once

#include "pack.cuh"
#include "reduce.cuh"

// How many packs of a row a thread of the backward holds. layer_norm.py sizes its launches by the same number.
constexpr int BWD_HELD = 4;

__device__ inline float normalized(float x, float mu, float r) { return __fmul_rn(r, x - mu); }

// A thread's packs of one row. The first HELD stay in registers, and are read once. What a wider row has beyond
// them is read again, from cache, on each visit.
template <typename T, bool ALIGNED, int HELD>
struct HeldRow {
  const T* row;
  Columns<PACK_SIZE<T>, ALIGNED> mine;
  Pack<T> held[HELD];

  __device__ HeldRow(const T* row, Columns<PACK_SIZE<T>, ALIGNED> mine) : row(row), mine(mine) {
#pragma unroll
    for (int k = 0; k < HELD; ++k) held[k] = mine.has(k) ? mine.load(row, k) : Pack<T>{};
  }

  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int k = 0; k < HELD; ++k) {
      if (mine.has(k)) visit(held[k], k);
    }
#pragma unroll 1
    for (int k = HELD; mine.has(k); ++k) visit(mine.load(row, k), k);
  }
};

// Writes z, and each row's r and (unless `rms`) mu.
template <typename T, typename W, bool ALIGNED, int HELD>
__global__ void __launch_bounds__(1024)
    norm_fwd(const T* __restrict__ x, const W* __restrict__ gamma, const W* __restrict__ beta, T* __restrict__ z,
             float* __restrict__ mean, float* __restrict__ rstd, long long rows, int cols, float eps, bool rms) {
  constexpr int N = PACK_SIZE<T>;
  const long long row = static_cast<long long>(blockIdx.x) * blockDim.y + threadIdx.y;
  const Columns<N, ALIGNED> mine(row < rows ? cols : 0);  // threads past the last row only join in the sums
  const HeldRow<T, ALIGNED, HELD> packs(x + row * cols, mine);

  float mu = 0.0f;
  if (!rms) {
    float sum[1] = {};
    packs.for_each([&](const Pack<T>& xs, int) {
#pragma unroll
      for (int i = 0; i < N; ++i) sum[0] += xs[i];
    });
    row_sum(sum);
    mu = sum[0] / cols;
  }

  // Centred, because mean(x²) - mu² loses every digit when the mean is large.
  float squares[1] = {};
  packs.for_each([&](const Pack<T>& xs, int k) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float centred = mine.has(k, i) ? xs[i] - mu : 0.0f;
      squares[0] = fmaf(centred, centred, squares[0]);
    }
  });
  row_sum(squares);
  const float r = 1.0f / sqrtf(squares[0] / cols + eps);

  packs.for_each([&](const Pack<T>& xs, int k) {
    const Pack<W, N> gammas = mine.load(gamma, k), betas = rms ? Pack<W, N>{} : mine.load(beta, k);
    float zs[N];
#pragma unroll
    for (int i = 0; i < N; ++i) zs[i] = fmaf(gammas[i], normalized(xs[i], mu, r), betas[i]);
    mine.store(z + row * cols, k, zs);
  });
  if (threadIdx.x == 0 && row < rows) {
    rstd[row] = r;
    if (!rms) mean[row] = mu;
  }
}

// Adds one element's g and g y to a row's two sums.
__device__ inline void add_terms(float (&sums)[2], float gamma, float dz, float y) {
  const float g = __fmul_rn(gamma, dz);
  sums[0] += g;
  sums[1] = fmaf(g, y, sums[1]);
}

// The sums of g and g y, as [rows, 2], for rows too wide for one block of norm_bwd. One block a row.
template <typename T, typename W, bool ALIGNED>
__global__ void __launch_bounds__(1024)
    norm_bwd_sums(const T* __restrict__ dz, const T* __restrict__ x, const W* __restrict__ gamma,
                  const float* __restrict__ mean, const float* __restrict__ rstd, float* __restrict__ row_sums,
                  int cols, bool rms) {
  constexpr int N = PACK_SIZE<T>;
  const long long row = blockIdx.x;
  const Columns<N, ALIGNED> mine(cols);
  const float mu = rms ? 0.0f : mean[row], r = rstd[row];
  float sums[2] = {};
#pragma unroll 1
  for (int k = 0; mine.has(k); ++k) {
    const Pack<T> xs = mine.load(x + row * cols, k), dzs = mine.load(dz + row * cols, k);
    const Pack<W, N> gammas = mine.load(gamma, k);
#pragma unroll
    for (int i = 0; i < N; ++i) add_terms(sums, gammas[i], dzs[i], normalized(xs[i], mu, r));
  }
  row_sum(sums);
  if (threadIdx.x == 0) {
    row_sums[2 * row] = sums[0];
    row_sums[2 * row + 1] = sums[1];
  }
}

// Adds up the column totals that the block's blockDim.y rows of threads hold, into `partial`.
// All threads must call it. It waits before it writes `scratch`, which needs BWD_HELD × N floats a thread.
template <int N, bool ALIGNED>
__device__ void store_partial(const float (&totals)[BWD_HELD][N], const Columns<N, ALIGNED>& mine,
                              float* scratch, float* partial) {
  __syncthreads();
#pragma unroll
  for (int k = 0; k < BWD_HELD; ++k) {
    if (mine.has(k)) mine.store_shared(scratch + threadIdx.y * mine.cols, k, totals[k]);
  }
  __syncthreads();
#pragma unroll 1
  for (int col = threadIdx.y * blockDim.x + threadIdx.x; col < mine.cols; col += blockDim.x * blockDim.y) {
    float sum = scratch[col];
#pragma unroll 1
    for (int other = 1; other < blockDim.y; ++other) sum += scratch[other * mine.cols + col];
    partial[col] = sum;
  }
}

// Writes dx, and this block's share of dgamma and (unless `rms`) dbeta into partials[0 and 1][blockIdx.x].
//
// A block walks down the rows with its columns' totals in registers. The current row waits in shared memory, in
// slots that only their own thread touches, so that the remaining registers can receive the next row meanwhile.
// Shared memory: BWD_HELD packs of x and of dz for each thread, then as many of gamma for each threadIdx.x (at least
// 32). That is at most 96 KB.
//
// A row wider than the block holds is cut into gridDim.y tiles, and `row_sums` comes from norm_bwd_sums.
// Otherwise it is null.
template <typename T, typename W, bool ALIGNED>
__global__ void __launch_bounds__(512)
    norm_bwd(const T* __restrict__ dz, const T* __restrict__ x, const W* __restrict__ gamma,
             const float* __restrict__ mean, const float* __restrict__ rstd, const float* __restrict__ row_sums,
             T* __restrict__ dx, float* __restrict__ partials, long long rows, int cols, float inverse_cols,
             bool rms) {
#ifdef LAYER_NORM_ONLY  // the kernel as it would be without RMSNorm, for comparing bits
  rms = false;
#endif
  constexpr int N = PACK_SIZE<T>;
  const int tile = BWD_HELD * N * blockDim.x, left = blockIdx.y * tile;
  const Columns<N, ALIGNED> mine(min(tile, cols - left));

  extern __shared__ Pack<float> shared[];
  const int threads = blockDim.x * blockDim.y;
  const Slots<Pack<T>> slots(shared, threadIdx.y * blockDim.x + threadIdx.x, 2 * BWD_HELD);
  const Slots<Pack<W, N>> gamma_slots(shared + 2 * BWD_HELD * threads, threadIdx.x, BWD_HELD);

  float mu, r;
  struct Incoming {
    Pack<T> x[BWD_HELD], dz[BWD_HELD];
    float mu, r;
  };
  const auto fetch = [&](long long row) {
    Incoming next = {};
    if (row >= rows) return next;
    if (!rms) next.mu = mean[row];
    next.r = rstd[row];
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      if (!mine.has(k)) break;
      next.x[k] = mine.load(x + row * cols + left, k);
      next.dz[k] = mine.load(dz + row * cols + left, k);
    }
    return next;
  };
  const auto make_current = [&](const Incoming& next) {
    mu = next.mu;
    r = next.r;
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      slots[k] = next.x[k];
      slots[BWD_HELD + k] = next.dz[k];
    }
  };

  long long top = blockIdx.x * blockDim.y;
  const Incoming first = fetch(top + threadIdx.y);
  if (threadIdx.y == 0) {
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      if (mine.has(k)) gamma_slots[k] = mine.load(gamma + left, k);
    }
  }
  make_current(first);
  __syncthreads();

  float dgamma[BWD_HELD][N] = {}, dbeta[BWD_HELD][N] = {};
  // The whole block makes the same number of trips, because row_sum needs every thread.
  for (const int stride = gridDim.x * blockDim.y; top < rows; top += stride) {
    const long long row = top + threadIdx.y;

    // Past the row's end gamma and dz are zero, so a ragged pack needs no mask.
    float sums[2] = {};
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      if (row >= rows || !mine.has(k)) break;
      const Pack<T> xs = slots[k], dzs = slots[BWD_HELD + k];
      const Pack<W, N> gammas = gamma_slots[k];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float y = normalized(xs[i], mu, r);
        add_terms(sums, gammas[i], dzs[i], y);
        dgamma[k][i] = fmaf(dzs[i], y, dgamma[k][i]);
        dbeta[k][i] += dzs[i];
      }
    }
    if (row_sums == nullptr) {
      row_sum(sums);
    } else if (row < rows) {
      sums[0] = row_sums[2 * row];
      sums[1] = row_sums[2 * row + 1];
    }

    const Incoming next = fetch(row + stride);  // any earlier, and wide rows are a tenth slower

    // The flag is settled here, so that both norms run the same instructions on each element.
    const float a = rms ? 0.0f : __fmul_rn(sums[0], inverse_cols), b = __fmul_rn(sums[1], inverse_cols);
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      if (row >= rows || !mine.has(k)) break;
      const Pack<T> xs = slots[k], dzs = slots[BWD_HELD + k];
      const Pack<W, N> gammas = gamma_slots[k];
      float dxs[N];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float y = normalized(xs[i], mu, r), g = __fmul_rn(gammas[i], dzs[i]);
        dxs[i] = __fmul_rn(r, g - fmaf(b, y, a));
      }
      mine.store(dx + row * cols + left, k, dxs);
    }
    make_current(next);
  }

  float* const scratch = reinterpret_cast<float*>(shared);
  partials += static_cast<long long>(blockIdx.x) * cols + left;
  store_partial(dgamma, mine, scratch, partials);
  if (!rms) store_partial(dbeta, mine, scratch, partials + static_cast<long long>(gridDim.x) * cols);
}
