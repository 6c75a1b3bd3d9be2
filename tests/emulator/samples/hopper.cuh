// Thin wrappers for Hopper's instructions. A wait traps in the end, so that no test can hang a GPU.
#pragma once
typedef unsigned long long u64;
struct alignas(64) Map { u64 opaque[16]; };
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define DEVICE __device__ __forceinline__

DEVICE unsigned at(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
DEVICE unsigned in_rank(const void* p, unsigned rank) {
  unsigned mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(at(p)), "r"(rank));
  return mapped;
}
DEVICE unsigned own_rank() { unsigned rank; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank)); return rank; }
DEVICE void cluster_sync() { PTX("barrier.cluster.arrive; barrier.cluster.wait;"); }
DEVICE void proxy_fence() { PTX("fence.proxy.async;"); }
DEVICE void init(u64* bar, int count) { PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(at(bar)), "r"(count)); }
DEVICE void expect(u64* bar, int bytes) { PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at(bar)), "r"(bytes)); }
DEVICE void arrive(u64* bar, unsigned rank) { PTX("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(in_rank(bar, rank))); }
DEVICE void wait(u64* bar, int parity) {
  for (int done = 0, tries = 0; !done; ++tries) {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(at(bar)), "r"(parity) : "memory");
    if (tries == 1 << 20) __trap();
  }
}
#define TO_SHARED "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
DEVICE void load(void* to, const Map& map, int x, int y, u64* bar) {
  PTX(TO_SHARED " [%0], [%1, {%2, %3}], [%4];", "r"(at(to)), "l"(&map), "r"(x), "r"(y), "r"(at(bar)));
}
DEVICE void multicast(void* to, const Map& map, int x, int y, u64* bar, unsigned short ranks) {
  PTX(TO_SHARED ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;", "r"(at(to)), "l"(&map), "r"(x), "r"(y), "r"(at(bar)), "h"(ranks));
}
DEVICE void store(const Map& map, int x, int y, const void* from) {
  PTX("cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [%0, {%1, %2}], [%3];", "l"(&map), "r"(x), "r"(y), "r"(at(from)));
}
DEVICE void commit_stores() { PTX("cp.async.bulk.commit_group;"); }
DEVICE void await_store_reads() { PTX("cp.async.bulk.wait_group.read 0;"); }
DEVICE void await_stores() { PTX("cp.async.bulk.wait_group 0;"); }

// Rows of 128 bytes, swizzled as a tensor map of that swizzle leaves them.
DEVICE u64 describe(const void* p) { return (at(p) & 0x3FFFF) >> 4 | 64ull << 32 | 1ull << 62; }
#define SUMS(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
#define PRODUCT "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, "
DEVICE void pin(float (&d)[8]) { asm volatile("" : SUMS(d) :: "memory"); }
DEVICE void product(float (&d)[8], u64 a, u64 b) { asm volatile(PRODUCT "%8, %9, 1, 1, 1, 0, 0;" : SUMS(d) : "l"(a), "l"(b) : "memory"); }
DEVICE void product(float (&d)[8], const uint4& a, u64 b) {
  asm volatile(PRODUCT "{%8, %9, %10, %11}, %12, 1, 1, 1, 0;" : SUMS(d) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b) : "memory");
}
DEVICE void fence_products() { PTX("wgmma.fence.sync.aligned;"); }
DEVICE void commit_products() { PTX("wgmma.commit_group.sync.aligned;"); }
template <int PENDING> DEVICE void await_products() { PTX("wgmma.wait_group.sync.aligned %0;", "n"(PENDING)); }
