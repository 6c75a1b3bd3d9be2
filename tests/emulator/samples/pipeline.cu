// c = a @ b.T in float32 from float16, as Hopper's libraries do it. A block takes 128 rows, 16 columns at a time. One
// warp loads; two warpgroups multiply. The two blocks of a cluster each load half of b's tile for both.
// `fault` puts one mistake in.
#include "hopper.cuh"
enum Fault {
  NONE, NO_FULL_WAIT, NO_EMPTY_WAIT, FREED_IN_FLIGHT, FREED_BY_ONE_WARPGROUP, FREED_BY_ONE_BLOCK, TOO_FEW_BYTES,
  TOO_MANY_BYTES, NO_LAST_WAIT, NO_COMMIT, NO_STORE_FENCE, NO_STORE_WAIT, NO_FIRST_SYNC, NO_LAST_SYNC, NO_WGMMA_FENCE
};
constexpr int STAGES = 3, A_BYTES = 128 * 128, B_BYTES = 16 * 128;
struct Shared { char a[STAGES][A_BYTES], b[STAGES][B_BYTES]; float c[2][64][16]; u64 full[STAGES], empty[STAGES]; };

extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(384, 1) pipeline(
    const __grid_constant__ Map a, const __grid_constant__ Map b, const __grid_constant__ Map c, int n, int k, int fault) {
  extern __shared__ __align__(1024) char memory[];
  Shared& s = *(Shared*)memory;
  int group = threadIdx.x / 128, t = threadIdx.x % 128, rank = own_rank(), turn = 0;
  if (threadIdx.x == 0)
    for (int i = 0; i < STAGES; ++i)
      init(s.full + i, 1), init(s.empty + i, fault == FREED_BY_ONE_WARPGROUP || fault == FREED_BY_ONE_BLOCK ? 2 : 4);
  if (fault == NO_FIRST_SYNC) __syncthreads(); else cluster_sync();
  if (group == 2) {
    PTX("setmaxnreg.dec.sync.aligned.u32 40;");
    for (int n0 = 0; t == 0 && n0 < n; n0 += 16)
      for (int k0 = 0; k0 < k; k0 += 64, ++turn) {
        int i = turn % STAGES;
        if (fault == NO_EMPTY_WAIT) wait(s.full + i, turn / STAGES % 2 ^ 1); else wait(s.empty + i, turn / STAGES % 2 ^ 1);
        expect(s.full + i, A_BYTES + B_BYTES * (fault == TOO_FEW_BYTES ? 1 : fault == TOO_MANY_BYTES ? 4 : 2) / 2);
        load(s.a[i], a, k0, blockIdx.x * 128, s.full + i);
        multicast(s.b[i] + rank * B_BYTES / 2, b, k0, n0 + rank * 8, s.full + i, 3);
      }
  } else {
    PTX("setmaxnreg.inc.sync.aligned.u32 232;");
    auto release = [&](int turn) {
      if (t < 2 && !(fault == FREED_BY_ONE_WARPGROUP && group) && !(fault == FREED_BY_ONE_BLOCK && t != rank))
        arrive(s.empty + turn % STAGES, t);
    };
    for (int n0 = 0; n0 < n; n0 += 16) {
      float sums[8] = {};
      for (int k0 = 0; k0 < k; k0 += 64, ++turn) {
        int i = turn % STAGES;
        if (fault != NO_FULL_WAIT || !group) wait(s.full + i, turn / STAGES % 2);
        pin(sums);
        if (fault != NO_WGMMA_FENCE) fence_products();
#pragma unroll
        for (int step = 0; step < 128; step += 32) product(sums, describe(s.a[i] + group * A_BYTES / 2 + step), describe(s.b[i] + step));
        if (fault != NO_COMMIT || k0 + 64 < k) commit_products();
        if (fault == FREED_IN_FLIGHT) await_products<2>(); else await_products<1>();
        if (k0) release(turn - 1);
      }
      if (fault != NO_LAST_WAIT) await_products<0>();
      pin(sums);
      release(turn - 1);
      if (t == 0 && fault != NO_STORE_WAIT) await_store_reads();
      PTX("bar.sync %0, 128;", "r"(group + 1));
      for (int i = 0; i < 8; ++i) s.c[group][t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + t % 4 * 2 + i % 2] = sums[i];
      if (fault != NO_STORE_FENCE) proxy_fence();
      PTX("bar.sync %0, 128;", "r"(group + 1));
      if (t == 0) store(c, n0, blockIdx.x * 128 + group * 64, s.c[group]), commit_stores();
    }
    if (t == 0) await_stores();
  }
  if (fault != NO_LAST_SYNC) cluster_sync();
}
