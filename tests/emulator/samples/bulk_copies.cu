// Bulk copies of each kind, between `s` and the tensor of `map` or the end of `data`.
#define CASE(name) if (which == __LINE__)
#include "hopper.cuh"
#define BULK "cp.async.bulk"
#define REDUCE(op) PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta." op ".tile.bulk_group [%0, {%1, %2}], [%3];", "l"(&map), "r"(x), "r"(y), "r"(at(s)))
#define REPLACE(field, rest) PTX("tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " rest ";", "r"(at(s)))
extern "C" __global__ void k(const __grid_constant__ Map map, Map unpinned, uint4* data, int which, int x, int y, int bytes) {
  __shared__ __align__(1024) uint4 s[256];
  __shared__ u64 bar;
  int t = threadIdx.x;
  if (!t) init(&bar, 1), expect(&bar, bytes);
  for (int i = t; i < 256; i += 32) s[i] = data[i];
  proxy_fence();
  __syncwarp();
  auto drain = [&] { wait(&bar, 0); for (int i = t; i < 256; i += 32) data[i] = s[i]; };
  auto flush = [&] { PTX(BULK ".global.shared::cta.bulk_group [%0], [%1], 64;", "l"(data + 256), "r"(at(s))); };
  CASE("load") { if (!t) load(s, map, x, y, &bar); drain(); }
  CASE("load 3d") {
    if (!t) PTX(BULK ".tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {0, %2, %3}], [%4], %5;", "r"(at(s)), "l"(&map), "r"(x), "r"(y), "r"(at(&bar)), "l"(0ull));
    drain();
  }
  CASE("load at") { if (!t) load(s + x, map, 0, 0, &bar); drain(); }
  CASE("unpinned") { if (!t) load(s, unpinned, 0, 0, &bar); drain(); }
  CASE("store") { if (!t) store(map, x, y, s), commit_stores(), await_stores(); }
  CASE("add") { if (t < 2) REDUCE("add"); commit_stores(), await_stores(); }
  CASE("max") { if (!t) REDUCE("max"); commit_stores(), await_stores(); }
  CASE("add bytes") {
    if (t < 3) PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.f16 [%0], [%1], 32;", "l"(data + 256), "r"(at(s)));
    commit_stores(), await_stores();
  }
  CASE("add floats") {
    if (!t) PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 4096;", "l"(data + 256), "r"(at(s)));
    commit_stores(), await_stores();
  }
  CASE("replaced") {
    if (!t) { *(Map*)s = map; if (x) REPLACE("global_dim", "1, 2"); else REPLACE("box_dim", "0, 3");
    } PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;", "l"(data + 256), "r"(at(s)));
    proxy_fence(); __syncwarp();
    if (!t) { PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;", "l"(data + 256));
    load(s, *(Map*)(data + 256), 0, 0, &bar); } drain();
  }
  CASE("source") { if (!t) { flush(); if (x) commit_stores(); if (y) await_store_reads(); s[3].x = 0; } }
  CASE("older") {
    if (!t) { flush(); commit_stores(); if (x) commit_stores(); PTX(BULK ".wait_group.read 1;"); s[3].x = 0; }
  }
  CASE("destination") {
    if (!t) { flush(); commit_stores(); if (x) await_stores(); else await_store_reads(); data[0] = data[257]; }
  }
  CASE("twice") {
    if (!t) { flush(); commit_stores(); await_store_reads(); if (x) await_stores(); s[0].x++; proxy_fence(); flush();
    }
  }
}
