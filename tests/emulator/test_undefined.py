"""PTX that the manual leaves undefined, each beside the nearest kernel that is right."""

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError

# `bad` chooses between the right kernel and the wrong one, so that each pair is compiled once.
START = r"""
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define DO(text) asm volatile(text ::: "memory")
#define AT(pointer) "r"(unsigned(__cvta_generic_to_shared(pointer)))
#define INIT(count) if (t == 0) PTX("mbarrier.init.shared.b64 [%0], %1;", AT(&m), "r"(count)); __syncthreads()
#define ARRIVE PTX("mbarrier.arrive.shared.b64 _, [%0];", AT(&m))
#define EXPECT(bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", AT(&m), "r"(bytes))
#define WAIT(parity) \
  PTX("{.reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra W;}", AT(&m), "r"(parity))
#define BULK(to, from, bytes) \
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];", \
      AT(to), "l"(from), "r"(bytes), AT(&m))
#define LOAD(from) if (t == 0) { EXPECT(512); BULK(s, from, 512); } WAIT(0); y[t] = s[t]
#define COPY(from) PTX("cp.async.ca.shared.global [%0], [%1], 4;", AT(s + t), "l"(from))
#define PROXY DO("fence.proxy.async;")
#define BAR(number, count) PTX("bar.sync %0, %1;", "r"(number), "r"(count))
extern "C" __global__ void k(const int* x, int* w, int* y, int bad) {
  __shared__ alignas(128) int s[256];
  __shared__ unsigned long long m;
  const int t = threadIdx.x, b = blockIdx.x;
  y += 128 * b;
"""
UNWAITED, UNFENCED, TOO_FEW = "before that copy has been waited for", "no fence.proxy.async", "expects too few bytes"
# name: the body, and words of the race that it has when it is bad
RACES = {
    "bytes of one copy in two": (
        "INIT(1); if (!t) { EXPECT(bad ? 512 : 1024); BULK(s, x, 512); BULK(s + 128, x, 512); }"
        "WAIT(0); y[t] = s[t] + s[128 + t];",
        UNWAITED,
    ),
    "half the bytes of a copy": (
        "INIT(1); if (!t) { EXPECT(bad ? 256 : 512); BULK(s, x, 512); } WAIT(0); y[t] = s[t];",
        "256 more bytes copied than expected",
    ),
    "no bytes": ("INIT(1); if (!t) { if (bad) ARRIVE; else EXPECT(512); BULK(s, x, 512); } WAIT(0); y[t] = s[t];", ""),
    "no bytes, after the copy": (
        "INIT(1); if (!t) { BULK(s, x, 512); if (bad) ARRIVE; else EXPECT(512); } WAIT(0); y[t] = s[t];",
        TOO_FEW,
    ),
    "cp.async handed to the next phase": (
        'INIT(128); COPY(x + t); if (bad) ARRIVE; __syncthreads(); PTX("cp.async.mbarrier.arrive.shared.b64 [%0];",'
        "AT(&m)); if (!bad) ARRIVE; WAIT(0); y[t] = s[t];",
        UNWAITED,
    ),
    "an exit is no wait": (
        'if (t < 32) { COPY(x + t); if (!bad) DO("cp.async.wait_all;"); DO("bar.arrive 1, 128;"); return; }'
        "BAR(1, 128); y[t] = s[t % 32];",
        UNWAITED,
    ),
    "a copy that nobody needs": ("COPY(x + 128 * b + t); if (bad) y[t] = s[t];", UNWAITED),
    "a wait by one warp": (
        "INIT(1); if (!t) { EXPECT(512); BULK(s, x, 512); } __syncthreads(); if (t < 32) WAIT(0);"
        "if (!bad) __syncthreads(); y[t] = s[t];",
        "on s",
    ),
    "a wait handed on through a named barrier": (
        "INIT(1); if (!t) { EXPECT(512); BULK(s, x, 512); } __syncthreads();"
        "if (t >= 64) { if (t < 96) WAIT(0); if (!bad) BAR(1, 64); y[t] = s[t]; }",
        "on s",
    ),
    "too many arrivals": (
        "INIT(1); if (t <= bad) EXPECT(512); __syncthreads(); if (!t) BULK(s, x, 512); WAIT(0);",
        "more arrivals than its count",
    ),
    "no init": ("if (!bad) { INIT(128); } ARRIVE; WAIT(0);", "not set up"),
    "an mbarrier for nobody": ("INIT(bad ? 0 : 128); ARRIVE; WAIT(0);", "not set up"),
    "the writers' proxy fence": ("s[t] = 1; if (!bad) PROXY; INIT(1); LOAD(x);", UNFENCED),
    "the copier's proxy fence": (
        "s[t] = 1; if (!t && bad) PROXY; INIT(1); if (!t && !bad) PROXY; LOAD(x);",
        UNFENCED,
    ),
    "a proxy fence before the store": ("if (bad) PROXY; s[t] = 1; if (!bad) PROXY; INIT(1); LOAD(x);", UNFENCED),
    "a proxy fence that the copy does not follow": (
        "s[t] = 1; if (!bad) PROXY; INIT(1); if (t >= 32) PROXY; LOAD(x);",
        UNFENCED,
    ),
    "a proxy fence after an atomic": ("INIT(1); atomicExch(s + t, 1); if (!bad) PROXY; __syncthreads(); LOAD(x);", ""),
    "a proxy fence for the source": (
        'w += 128 * b; w[t] = 1; if (bad) DO("fence.proxy.async.shared::cta;"); else DO("fence.proxy.async.global;");'
        "INIT(1); LOAD(w);",
        UNFENCED,
    ),
    "a proxy fence after an mbarrier": (
        "INIT(128); s[t] = 1; ARRIVE; WAIT(0); if (!t) { if (!bad) PROXY; BULK(s, x, 512); EXPECT(512); } else ARRIVE;"
        "WAIT(1); y[t] = s[t];",
        UNFENCED,
    ),
    "a proxy fence in another block": (
        "if (!b) { w[t] = 1; if (!bad) PROXY; __threadfence(); __syncthreads(); if (!t) atomicExch(w + 128, -1); }"
        "else { if (!t) { while (atomicAdd(w + 128, 0) >= 0) {} __threadfence(); } INIT(1); LOAD(w); }",
        UNFENCED,
    ),
    "a source that another block writes next": (
        "if (!b) { INIT(1); if (!t) { EXPECT(512); BULK(s, w, 512); } if (t == 32) { if (!bad) WAIT(0);"
        "__threadfence(); atomicExch(w + 128, -1); } WAIT(0); }"
        "else { if (!t) { while (atomicAdd(w + 128, 0) >= 0) {} __threadfence(); } __syncthreads(); w[t] = 1; }",
        "on w",
    ),
    "a ring of two stages": (
        "__shared__ unsigned long long full[2], empty[2];"
        'if (t < 2) { PTX("mbarrier.init.shared.b64 [%0], 1;", AT(full + t));'
        'PTX("mbarrier.init.shared.b64 [%0], 96;", AT(empty + t)); } __syncthreads();'
        "for (int i = 0; i < 6; ++i) { int* tile = s + i % 2 * 128; if (!t) {"
        "{ auto& m = empty[i % 2]; WAIT(i / 2 % 2 ^ 1); } auto& m = full[i % 2];"
        "EXPECT(bad ? 256 : 512); BULK(tile, x, 256); BULK(tile + 64, w, 256); } else if (t >= 32) {"
        "{ auto& m = full[i % 2]; WAIT(i / 2 % 2); } y[t] += tile[t]; auto& m = empty[i % 2]; ARRIVE; } }",
        "",
    ),
    "a buffer that was only read": (
        "INIT(128); for (int i = 0; i < 3; ++i) { if (!t) { EXPECT(512); BULK(s, x, 512); } else ARRIVE;"
        "WAIT(0); y[t] += s[t]; if (bad) s[t] = 0; ARRIVE; WAIT(1); }",
        UNFENCED,
    ),
    "the source of cp.async": (
        'w += 128 * b; COPY(w + t); if (bad) w[t] = 1; DO("cp.async.wait_all;"); w[t] = s[t] + 2;',
        UNWAITED,
    ),
    "the source of another thread's cp.async": (
        'w += 128 * b; COPY(w + t); if (!bad) DO("cp.async.wait_all;"); __syncthreads(); DO("cp.async.wait_all;");'
        "w[127 - t] = 1;",
        "on w",
    ),
    "a source that all threads copy": (
        'COPY(w + b); if (!bad) DO("cp.async.wait_all;"); __syncthreads(); if (t == 70) w[b] = 1;',
        "on w",
    ),
    "the source of a bulk copy": (
        "w += 128 * b; INIT(1); if (!t) { EXPECT(512); BULK(s, w, 512); if (bad) w[5] = 1; } WAIT(0); w[t] = s[t] + 2;",
        UNWAITED,
    ),
    "__ldg after a store": (
        "w += 256 * b; w[t] = 1; __syncthreads(); y[t] = __ldg(w + (bad ? 127 : 255) - t);",
        "read-only cache",
    ),
    "__ldg after an atomic": ("atomicAdd(w + 2 * b, 1); __syncthreads(); y[t] = __ldg(w + 2 * b + !bad);", "__ldg"),
    "__ldg in place": ("w += 256 * b; for (int i = 0; i < 2; ++i) w[t + 128 * i] = __ldg(w + t + 128 * i * !bad);", ""),
    "a count above the block's": ("BAR(1, bad ? 256 : 128);", "counts 256 threads, in a block of 128"),
    "a count of part of a warp": ("BAR(1, bad ? 100 : 128);", "not a positive multiple of 32"),
    "an arrival with no count": ('PTX("bar.arrive 1, %0;", "r"(bad ? 0 : 128));', "counts 0 threads"),
    "a barrier's number": ("BAR(15 + bad, 128);", "names barrier 16"),
    "two counts": ("BAR(1, bad && t / 32 % 2 ? 96 : 128);", "two counts"),
    "two barriers in a warp": ('PTX("barrier.sync %0;", "r"(1 + (bad & t)));', "not all live threads reach"),
    "two barriers in two branches": (
        'if (t & 1) { PTX("barrier.sync %0; // one", "r"(1 + bad)); y[t] = 1; } else DO("barrier.sync 1;");',
        "different barrier numbers",
    ),
    "a count that lets pairs through": ("s[t] = t; BAR(1, bad ? 64 : 128); y[t] = s[127 - t];", "between warps"),
    "a reduction among plain arrivals": (
        'if (bad && t < 32) DO("{.reg .pred p; barrier.red.or.pred p, 1, 1;}"); else DO("barrier.sync 1;");',
        "with and without a reduction",
    ),
    "an arrival too many": (
        'if (t < 32) { DO("bar.arrive 1, 64;"); if (bad) DO("bar.arrive 1, 64;"); else BAR(1, 64); }',
        "arrives a second time",
    ),
    "warps at two places": (
        's[t] = t; if (t < 64) { if (bad) __syncthreads(); else DO("barrier.sync 0; // one"); y[t] = s[t + 64]; }'
        'else { DO("barrier.sync 0; // other"); y[t] = -s[t - 64]; }',
        "not all live threads reach",
    ),
    "lanes at two places": (
        's[t] = t; if (t & 1) { if (bad) __syncthreads(); else DO("barrier.sync 0; // one"); y[t] = s[127 - t]; }'
        'else { DO("barrier.sync 0; // other"); y[t] = -s[t + 1]; }',
        "not all live threads reach",
    ),
    "lanes at two named barriers": (
        'if (t & (bad ? 1 : 32)) { DO("bar.sync 1, 128; // one"); y[t] = 1; } else DO("bar.sync 1, 128; // other");',
        "not all live threads reach",
    ),
    "__syncwarp outside its mask": ("if (bad || t % 32 < 16) __syncwarp(0xFFFF);", "thread 16 of block 0 is not in"),
}
OTHERS = {
    "a bulk size": (
        "INIT(1); if (!t) { EXPECT(bad ? 20 : 32); BULK(s, x, bad ? 20 : 32); } WAIT(0);",
        *("copies 20 bytes", Kind.MISALIGNED),
    ),
    "a source size": (
        'PTX("cp.async.ca.shared.global [%0], [%1], 4, %2;", AT(s + t), "l"(x), "r"(4 + bad));',
        *("asks for 5 bytes in a copy of 4", Kind.CRASH),
    ),
}
PAIRS = {name: (*pair, Kind.RACE) for name, pair in RACES.items()} | OTHERS


def launch(cuda, body, bad, **settings):
    x, w, y = np.arange(3 * 512, dtype=np.int32).reshape(3, 512)
    return cuda(f"{START}{body}\n}}")(2, 128, x=x, w=w, y=y, bad=bad, settings=EmulatorSettings(**settings)), y


@pytest.mark.parametrize("name", PAIRS)
def test_only_the_undefined_kernel_has_a_finding(cuda, name):
    body, words, kind = PAIRS[name]
    for schedule in (0, 1, 6):
        assert launch(cuda, body, 0, schedule=schedule)[0].observations == ()
        try:
            found = launch(cuda, body, 1, schedule=schedule)[0].observations
        except KernelError as error:
            found = (error.observation,)
        assert {each.kind for each in found} == {kind}
        assert schedule or any(words in each.message for each in found)
    assert launch(cuda, body, 0, find_races=False)[0].observations == ()


HALF = "0xFFFFu << (t & 16)"
LEFT_OUT = "mask leaves it out"
# name: the body, and words of the hint that it gives when it is bad
POISONED = {
    "a source outside the mask": (f"y[t] = __shfl_xor_sync({HALF}, t, bad ? 16 : 8);", "not taking part"),
    "a reduction in part of a warp": (
        "int v = t; if (t % 32 < 20) for (int by = 16; by; by /= 2) { int u = __shfl_down_sync(0xFFFFF, v, by);"
        "if (bad || t % 32 + by < 20) v += u; } y[t] = v;",
        "not taking part",
    ),
    "shuffle": (f"y[t] = __shfl_sync(bad ? 0xFFFF : {HALF}, t, bad ? 0 : t);", LEFT_OUT),
    "vote": (f"y[t] = __any_sync(bad ? 0xFFFF : {HALF}, x[t]);", LEFT_OUT),
    "ballot": (f"y[t] = __ballot_sync(bad ? 0xFFFF : {HALF}, x[t]);", LEFT_OUT),
    "match": (f"y[t] = __match_any_sync(bad ? 0xFFFF : {HALF}, x[t]);", LEFT_OUT),
    "redux": (f"y[t] = __reduce_add_sync(bad ? 0xFFFF : {HALF}, x[t]);", LEFT_OUT),
}


@pytest.mark.parametrize("name", POISONED)
def test_a_value_from_outside_a_mask_follows_the_poison(cuda, name):
    body, words = POISONED[name]
    for bad in (0, 1):
        (outcome, one), (_, other) = (launch(cuda, body, bad, shared_poison=poison) for poison in (0xFF, 0))
        assert (one != other).any() == bad
    assert words in outcome.unwritten_reads[0]
