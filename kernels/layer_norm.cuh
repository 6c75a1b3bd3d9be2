// LayerNorm and RMSNorm over contiguous rows. With r = 1/sqrt(var + eps) and y = r(x - mu):
//
//   forward   z = gamma y + beta
//   backward  g = gamma dz,  a = mean(g),  b = mean(g y),  dx = r(g - (b y + a)),  dgamma = sum dz y,  dbeta = sum dz
//
// RMSNorm is the same code under the run-time flag `rms`, with mu = a = 0 and no beta.
//
// T is the type of x, z, dz and dx, and W that of gamma and beta. Arithmetic is float32. Every product is written
// as __fmul_rn or fmaf, which leaves the compiler nothing to fuse: all instantiations and builds round alike.
// blockDim.x threads share a row as columns.cuh describes, and a block works on blockDim.y rows at a time.
#pragma once

#include "cluster.cuh"
#include "columns.cuh"
#include "row_queue.cuh"

constexpr int CLUSTER_BLOCKS = 8;  // the most, as in layer_norm.py

__device__ inline float normalized(float x, float mu, float r) { return __fmul_rn(r, x - mu); }

// A thread's packs of one row. The first HELD stay in registers, and are read once. What a wider row has beyond
// them is read again, from cache, on each visit. What is outside the row is zero.
template <typename T, bool ALIGNED, int HELD>
struct HeldRow {
  const T* row;
  Columns<PACK_SIZE<T>, ALIGNED> mine;
  Pack<T> held[HELD];

  // The matrix has `room` elements from the row's start. All the loads start before any is used.
  __device__ HeldRow(const T* row, long long room, Columns<PACK_SIZE<T>, ALIGNED> mine) : row(row), mine(mine) {
    if (ALIGNED || mine.fits(room)) {
#pragma unroll
      for (int k = 0; k < HELD; ++k) held[k] = mine.has(k) ? mine.load(row, k) : Pack<T>{};
#pragma unroll
      for (int k = 0; k < HELD; ++k) {
        if (mine.has(k)) mine.clear_outside(k, held[k]);
      }
    } else {
#pragma unroll
      for (int k = 0; k < HELD; ++k) held[k] = mine.has(k) ? mine.load_own(row, k) : Pack<T>{};
    }
  }

  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int k = 0; k < HELD; ++k) {
      if (mine.has(k)) visit(held[k], k);
    }
#pragma unroll 1
    for (int k = HELD; mine.has(k); ++k) visit(mine.load_own(row, k), k);
  }
};

// Writes z, and each row's r and (unless `rms`) mu.
// Unless ALIGNED, gamma and beta each come as N equal rows, which have the skews of x's rows. A spare pack follows.
template <typename T, typename W, bool ALIGNED, int HELD>
__global__ void __launch_bounds__(1024)
    norm_fwd(const T* __restrict__ x, const W* __restrict__ gamma, const W* __restrict__ beta, T* __restrict__ z,
             float* __restrict__ mean, float* __restrict__ rstd, long long rows, int cols, float eps, bool rms) {
  constexpr int N = PACK_SIZE<T>;
  const long long row = static_cast<long long>(blockIdx.x) * blockDim.y + threadIdx.y;
  const Columns<N, ALIGNED> mine(row, row < rows ? cols : 0);  // threads past the last row only join in the sums
  const HeldRow<T, ALIGNED, HELD> packs(x + row * cols, (rows - row) * cols, mine);

  float mu = 0.0f, total[1];
  if (!rms) {
    RowSums<1, N, ALIGNED> sum;
    packs.for_each([&](const Pack<T>& xs, int) {
#pragma unroll
      for (int i = 0; i < N; ++i) sum[i][0] += xs[i];
    });
    sum.finish(mine, total);
    mu = total[0] / cols;
  }

  // Centred, because mean(x²) - mu² loses every digit when the mean is large.
  RowSums<1, N, ALIGNED> squares;
  packs.for_each([&](const Pack<T>& xs, int k) {
    const auto add = [&](int i) { squares[i][0] = fmaf(xs[i] - mu, xs[i] - mu, squares[i][0]); };
    if (mine.is_whole(k)) {
#pragma unroll
      for (int i = 0; i < N; ++i) add(i);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (mine.has(k, i)) add(i);
      }
    }
  });
  squares.finish(mine, total);
  const float r = 1.0f / sqrtf(total[0] / cols + eps);

  const int copy = ALIGNED ? 0 : static_cast<unsigned>(row) % N * cols;
  packs.for_each([&](const Pack<T>& xs, int k) {
    const Pack<W, N> gammas = mine.load(gamma + copy, k), betas = rms ? Pack<W, N>{} : mine.load(beta + copy, k);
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

// The sums of g and g y in each tile of each row, as [rows, gridDim.y], for a norm_bwd that has tiles and no cluster.
// One block a tile, with the threads of norm_bwd, so the sums have the bits that a cluster would give them.
template <typename T, typename W, bool ALIGNED>
__global__ void __launch_bounds__(512)
    norm_bwd_sums(const T* __restrict__ dz, const T* __restrict__ x, const W* __restrict__ gamma,
                  const float* __restrict__ mean, const float* __restrict__ rstd, float2* __restrict__ tile_sums,
                  int cols, bool rms) {
  constexpr int N = PACK_SIZE<T>;
  const long long row = blockIdx.x;
  const Columns<N, ALIGNED> mine(row, cols, blockIdx.y * BWD_HELD);
  const float mu = rms ? 0.0f : mean[row], r = rstd[row];
  RowSums<2, N, ALIGNED> terms;
#pragma unroll 1
  for (int k = 0; k < BWD_HELD && mine.has(k); ++k) {
    const Pack<T> xs = mine.load_own(x + row * cols, k), dzs = mine.load_own(dz + row * cols, k);
    const Pack<W, N> gammas = mine.load_weights(gamma, k);
#pragma unroll
    for (int i = 0; i < N; ++i) add_terms(terms[i], gammas[i], dzs[i], normalized(xs[i], mu, r));
  }
  float sums[2];
  terms.finish(mine, sums);
  if (threadIdx.x == 0) tile_sums[row * gridDim.y + blockIdx.y] = {sums[0], sums[1]};
}

// Adds up the column totals that the block's blockDim.y rows of threads hold, into `partial`.
// All threads must call it. It waits before it writes `scratch`, which needs BWD_HELD × N floats a thread.
template <int N, bool ALIGNED>
__device__ void store_partial(const float (&totals)[BWD_HELD][N], const Columns<N, ALIGNED>& mine, float* scratch,
                              float* partial) {
  const int tile = BWD_HELD * mine.step, left = blockIdx.y * tile;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < BWD_HELD; ++k) {
    float* const place = scratch + threadIdx.y * tile + mine.start(k) + mine.skew - left;
    if (mine.has(k) && mine.is_owner()) *reinterpret_cast<Pack<float, N>*>(place) = Pack<float, N>::round(totals[k]);
  }
  __syncthreads();
  // The skew moves a tile's edges. A block that has several rows, and so several skews, has all columns.
  const int before = blockDim.y == 1 ? mine.skew : 0, end = min(left + tile - before, mine.cols);
#pragma unroll 1
  for (int col = max(left - before, 0) + thread_in_block(); col < end; col += blockDim.x * blockDim.y) {
    float sum = 0.0f;
#pragma unroll 1
    for (int y = 0; y < blockDim.y; ++y) {
      sum += scratch[y * tile + col - left + mine.skew_of(blockIdx.x * blockDim.y + y)];
    }
    partial[col] = sum;
  }
}

// Writes dx, and this block's share of dgamma and (unless `rms`) dbeta into partials[0 and 1][blockIdx.x].
//
// A block walks down the rows, and keeps its columns' weights and totals. So all rows of a thread must have one skew:
// unless ALIGNED, the grid takes a multiple of N rows at a time, or all. Shared memory holds the RowQueue, and then
// the HeldWeights.
//
// A row wider than a block holds is cut into gridDim.y tiles. Their blocks are a CLUSTER, or else get `tile_sums` from
// norm_bwd_sums. Otherwise that is null.
template <typename T, typename W, bool ALIGNED, bool CLUSTER>
__global__ void __launch_bounds__(512)
    norm_bwd(const T* __restrict__ dz, const T* __restrict__ x, const W* __restrict__ gamma,
             const float* __restrict__ mean, const float* __restrict__ rstd, const float2* __restrict__ tile_sums,
             T* __restrict__ dx, float* __restrict__ partials, long long rows, int cols, float inverse_cols,
             bool rms) {
#ifdef LAYER_NORM_ONLY  // the kernel as it would be without RMSNorm, for comparing bits
  rms = false;
#endif
  constexpr int N = PACK_SIZE<T>;
  const int stride = gridDim.x * blockDim.y;
  long long row = blockIdx.x * blockDim.y + threadIdx.y;
  const Columns<N, ALIGNED> mine(row, cols, blockIdx.y * BWD_HELD);

  extern __shared__ Pack<float> shared[];
  RowQueue<T, ALIGNED> queue(shared, x, dz, rows * cols, mine);
  queue.fetch(row * cols, 0, 0);
  queue.fetch(row * cols, 1, 1);
  queue.fetch((row + stride) * cols, 0, 2);

  float next_mu = 0.0f, next_r = 0.0f;
  const auto fetch_statistics = [&](long long of) {
    if (of < rows && !rms) next_mu = mean[of];
    if (of < rows) next_r = rstd[of];
  };
  fetch_statistics(row);
  HeldWeights<W, N, ALIGNED> weights(shared + queue.PACKS * blockDim.x * blockDim.y, gamma, mine);
  __shared__ ClusterSum<CLUSTER_BLOCKS> cluster;
  if constexpr (CLUSTER) cluster.open();

  float dgamma[BWD_HELD][N] = {}, dbeta[BWD_HELD][N] = {};
  // The whole block makes the same number of turns, because the sums need every thread.
  for (unsigned turn = 0; row - threadIdx.y < rows; row += stride, ++turn) {
    const float mu = next_mu, r = next_r;
    fetch_statistics(row + stride);

    RowSums<2, N, ALIGNED> terms;
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      if (k % HALF == 0) queue.wait_for(k / HALF);
      if (row >= rows || !mine.has(k)) continue;
      Pack<T> xs = queue.x(k), dzs = queue.dz(k);
      mine.clear_outside(k, xs, dzs);
      const Pack<W, N> gammas = weights[k];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float y = normalized(xs[i], mu, r);
        add_terms(terms[i], gammas[i], dzs[i], y);
        dgamma[k][i] = fmaf(dzs[i], y, dgamma[k][i]);
        dbeta[k][i] += dzs[i];
      }
    }
    float sums[2] = {};
    if (CLUSTER || tile_sums == nullptr) {
      terms.finish(mine, sums);
      if constexpr (CLUSTER) cluster.add(sums, turn);
    } else {
#pragma unroll 1
      for (int tile = 0; tile < gridDim.y; ++tile) {
        const float2 pair = tile_sums[row * gridDim.y + tile];
        sums[0] += pair.x;
        sums[1] += pair.y;
      }
    }

    // The flag is settled here, so that both norms run the same instructions on each element.
    const float a = rms ? 0.0f : __fmul_rn(sums[0], inverse_cols), b = __fmul_rn(sums[1], inverse_cols);
#pragma unroll
    for (int k = 0; k < BWD_HELD; ++k) {
      if (row < rows && mine.has(k)) {
        const Pack<T> xs = queue.x(k), dzs = queue.dz(k);
        const Pack<W, N> gammas = weights[k];
        float dxs[N];
#pragma unroll
        for (int i = 0; i < N; ++i) {
          const float y = normalized(xs[i], mu, r), g = __fmul_rn(gammas[i], dzs[i]);
          dxs[i] = __fmul_rn(r, g - fmaf(b, y, a));
        }
        mine.store(dx + row * cols, k, dxs);
      }
      // Each half is filled again as soon as it is used up.
      if (k == HALF - 1) queue.fetch((row + stride) * cols, 1, 0);
    }
    queue.fetch((row + 2 * stride) * cols, 0, 1);
    queue.advance();
  }

  float* const scratch = reinterpret_cast<float*>(shared);
  partials += static_cast<long long>(blockIdx.x) * cols;
  store_partial(dgamma, mine, scratch, partials);
  if (!rms) store_partial(dbeta, mine, scratch, partials + static_cast<long long>(gridDim.x) * cols);
}
