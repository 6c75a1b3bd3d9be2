// Each block gives the next one's numbers. Without `right`, each case has one mistake.
#define CASE(name) if (which == __LINE__)
#include <cooperative_groups.h>
#include "hopper.cuh"
extern "C" __global__ void k(int* y, int which, int right) {
  __shared__ __align__(16) int s[64], other[64];
  __shared__ u64 bar;
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, rank = cluster.block_rank(), next = (rank + 1) % cluster.num_blocks();
  int& out = y[(blockIdx.y * gridDim.x + blockIdx.x) * 64 + t];
  int* theirs = cluster.map_shared_rank(s, next);
  s[t] = 100 * rank + t;
  if (!t) init(&bar, 1), expect(&bar, 256);
  CASE("numbers") {
    out = rank + 10 * cluster.block_index().y + 100 * __clusterIdx().x + 1000 * __clusterGridDimInClusters().y + 10000 * cluster.query_shared_rank(theirs) + 100000 * __clusterDimIsSpecified();
  }
  CASE("read") { cluster.sync(); out = theirs[t]; if (right) cluster.sync(); }
  CASE("one reads") {
    cluster.sync(); out = rank ? 0 : theirs[t];
    if (right) PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
  }
  CASE("early") { if (right) cluster.sync(); else __syncthreads(); out = theirs[t]; cluster.sync(); }
  CASE("written") {
    cluster.sync(); s[t] += 0 * right + 1; if (right) cluster.sync(); else __syncthreads(); out = theirs[t] - 1;
    cluster.sync();
  }
  CASE("overwritten") {
    cluster.sync(); out = theirs[t]; if (right) cluster.sync(); else __syncthreads(); s[t] = 0; cluster.sync();
  }
  CASE("relaxed") {
    if (right) PTX("fence.acq_rel.cluster;"); else __threadfence_block();
    PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;"); out = theirs[t]; cluster.sync();
  }
  CASE("atomic") {
    cluster.sync(); int* sum = cluster.map_shared_rank(s, 0); right ? atomicAdd(sum, 1) : atomicAdd_block(sum, 1);
    cluster.sync(); out = theirs[t] - 64 * cluster.num_blocks() * (!next && !t); cluster.sync();
  }
  CASE("sent") {
    cluster.sync(); int to = (rank + cluster.num_blocks() - 1) % cluster.num_blocks();
    PTX("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];", "r"(in_rank(other + t, to)), "r"(s[t]), "r"(in_rank(&bar, to)));
    if (right) wait(&bar, 0); out = other[t]; cluster.sync();
  }
  CASE("copied") {
    proxy_fence(); cluster.sync(); int to = (rank + cluster.num_blocks() - 1) % cluster.num_blocks();
    if (!t) PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];", "r"(in_rank(other, to)), "r"(at(s)), "r"(in_rank(&bar, right ? to : rank)));
    wait(&bar, 0); out = other[t]; cluster.sync();
  }
  CASE("no such rank") {
    cluster.sync(); out = cluster.map_shared_rank(s, right ? next : rank + 1)[t]; cluster.sync();
  }
  CASE("own instruction") {
    cluster.sync(); if (right) out = theirs[t];
    else asm("ld.shared.b32 %0, [%1];" : "=r"(out) : "r"(in_rank(s, next))); cluster.sync();
  }
  CASE("twice") { if (!right) PTX("barrier.cluster.arrive;"); cluster.sync(); out = theirs[t]; cluster.sync(); }
  CASE("left out") { if (right || t < 32) cluster.sync(); __syncthreads(); out = theirs[t]; cluster.sync(); }
}
