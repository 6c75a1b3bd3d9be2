// A sum over the blocks of a cluster, through each other's shared memory. It needs sm_90 or later.
//
// Each block sends its pair of values to every block's inbox, where an mbarrier counts the bytes as they come. The
// cluster's own barrier would also wait for the block's stores to global memory.
#pragma once

// For clusters of 1 × gridDim.y blocks, at most MOST, which are one-dimensional. Declare it __shared__.
template <int MOST>
struct ClusterSum {
  // Turns use the two sides alternately. A block is at most one turn ahead, since it needs everyone's values.
  float2 inbox[2][MOST];
  unsigned long long arrived[2];

  // All threads of the cluster must call it, before the first `add`.
  __device__ void open() {
    if (threadIdx.x < 2) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address(&arrived[threadIdx.x])) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  }

  // Replaces `values`, which are the same in all threads of a block, by their sums in the order of the blocks.
  // All threads of the cluster must call it with turns 0, 1, 2 and so on, with a block's barrier between two turns.
  __device__ void add(float (&values)[2], unsigned turn) {
    const unsigned side = turn % 2, barrier = address(&arrived[side]), bytes = gridDim.y * sizeof(float2);
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
    }
    if (threadIdx.x < gridDim.y) {
      const unsigned place = in_block(threadIdx.x, address(&inbox[side][blockIdx.y]));
      asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
                   :
                   : "r"(place), "f"(values[0]), "f"(values[1]), "r"(in_block(threadIdx.x, barrier))
                   : "memory");
    }
    while (!has_passed(barrier, turn / 2 % 2)) {
    }
    values[0] = values[1] = 0.0f;
#pragma unroll
    for (int block = 0; block < MOST; ++block) {
      if (block >= gridDim.y) break;
      const float2 pair = inbox[side][block];
      values[0] += pair.x;
      values[1] += pair.y;
    }
  }

 private:
  static __device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

  static __device__ unsigned in_block(unsigned rank, unsigned own) {
    unsigned theirs;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(own), "r"(rank));
    return theirs;
  }

  static __device__ bool has_passed(unsigned barrier, unsigned parity) {
    unsigned passed;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(passed)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return passed;
  }
};
