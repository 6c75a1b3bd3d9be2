"""Each way to synchronise, with the synchronisation in place (silent) and taken out (a race)."""

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError

START = """
#define BAR(text) asm volatile(text ::: "memory")
extern "C" __global__ void k(int* g, int* flags, int* y) {
  __shared__ alignas(16) int s[256];
  const int t = threadIdx.x, b = blockIdx.x;
"""
TICKET = """
  if (t == 0) s[0] = atomicAdd(flags, 1) == gridDim.x - 1;
  __syncthreads();
  if (s[0]) { for (int i = 0; i < gridDim.x; ++i) y[t] += g[64 * i + 63 - t]; if (t == 0) *flags = 0; }"""
LOOK_BACK = """
  if (t == 0) {
    volatile int* ready = flags;
    int before = 0;
    if (b > 0) { while (!ready[b - 1]) {} __threadfence(); before = g[b - 1]; }
    g[b] = before + 1;
    SYNC;
    ready[b] = 1;
  }"""
RELEASE = """
  int seen = 0;
  if (b == gridDim.x - 1) {
    g[t] = t;
    __syncthreads();
    if (t == 0) asm volatile("st." SYNC ".gpu.b32 [%0], 1;" :: "l"(flags) : "memory");
  } else {
    while (t == 0 && !seen) asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(flags) : "memory");
    __syncthreads();
    y[64 * b + t] = g[63 - t];
  }"""
ASYNC = """
  const unsigned to = __cvta_generic_to_shared(s + t);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(g + t));
  BAR("cp.async.commit_group;");
  SYNC;
  __syncthreads();
  y[t] = s[63 - t];"""
# name: the body, the number of blocks, a right SYNC, a wrong one, and words of the finding
PAIRS = {
    "read after write": (
        "s[t] = t; SYNC; y[t] = s[t ^ 32];",
        1,
        "__syncthreads()",
        "__syncwarp()",
        "between warps on s",
    ),
    "write after read": (
        "s[t] = t; __syncthreads(); y[t] = s[0]; SYNC; if (t == 63) s[0] = 1;",
        *(1, "__syncthreads()", "__syncwarp()", "writes it, with no barrier"),
    ),
    "in a warp": ("s[t] = t; SYNC; y[t] = s[t ^ 1];", 1, "__syncwarp()", "__threadfence_block()", "within a warp"),
    "a shuffle is no fence": ("s[t] = t; SYNC; y[t] = s[t ^ 1];", 1, "__syncwarp()", "__any_sync(~0u, t)", "within"),
    "a shuffled read is over": (
        "s[t] = t; __syncthreads(); int v = s[t]; v = SYNC; s[t ^ 1] = v; __syncthreads(); y[t] = s[t];",
        *(1, "__shfl_xor_sync(~0u, v, 1)", "v + g[0]", "within a warp"),
    ),
    "a shuffle of another value ends no read": (
        "s[t] = t; __syncthreads(); int v = s[t]; y[t] = __shfl_xor_sync(~0u, SYNC, 1); s[t ^ 1] = 0; g[t] = v;",
        *(1, "v", "t", "within a warp"),
    ),
    "a shuffle in each half of a warp": (
        "s[t] = t; __syncthreads(); int v = __shfl_xor_sync(SYNC, s[t], 1); s[t ^ 16] = v;",
        *(1, "~0u", "0xFFFFu << (t & 16)", "within a warp"),
    ),
    "part of a warp": (
        "s[t] = t; SYNC; y[t] = s[t ^ 8];",
        *(1, "__syncwarp(0xFFFFu << (t & 16))", "__syncwarp(0xFFu << (t & 24))", "within a warp"),
    ),
    "through a third lane": (
        "s[t] = t; if (t < 2) SYNC; if (t == 1 || t == 2) __syncwarp(6); if (t == 2) y[0] = s[0];",
        *(1, "__syncwarp(3)", "__syncwarp(1 << t)", "thread 0 writes s[0]"),
    ),
    "in both branches": (
        "if (t & 1) { s[t] = g[t]; SYNC; y[t] = s[t - 1]; } else { s[t] = 2; SYNC; g[t] = s[t + 1]; }",
        *(1, "__syncwarp()", "__syncwarp(0x55555555u << (t & 1))", "within a warp"),
    ),
    "volatile": (
        "volatile int* v = s; v[t] = t; __syncthreads(); if (t < 16) v[t] += v[t + 16];"
        "SYNC; if (t < 8) v[t] += v[t + 8];",
        *(1, "__syncwarp()", "", "volatile orders nothing"),
    ),
    "one value": ("s[0] = SYNC; g[0] = SYNC; __syncthreads(); y[64 * b + t] = s[0];", 3, "7", "t / 32", "writes it"),
    "one value from blocks": ("g[0] = SYNC;", 3, "7", "b", "between blocks on g"),
    "bytes": ("((char*)s)[SYNC] = t; __syncthreads(); y[t] = s[t % 8];", 1, "t", "t / 2", "writes it"),
    "wide and narrow": (
        "if (t == 0) *(int4*)g = make_int4(1, 2, 3, 4); if (t == 40) y[0] = ((char*)g)[SYNC];",
        *(1, "16", "15", "between warps on g"),
    ),
    "named barriers": (
        'if (t < 32) { s[t] = t; SYNC; } else { BAR("bar.sync 1, 64;"); y[t] = s[t - 32]; }',
        *(1, 'BAR("bar.arrive 1, 64;")', 'BAR("bar.arrive 1, 64;"); s[t] = 0', "between warps"),
    ),
    "a barrier for one warp": (
        "s[t] = t; SYNC; y[t] = s[t ^ 32];",
        *(1, 'BAR("bar.sync 2, 64;")', 'if (t < 32) BAR("bar.sync 1, 32;"); else BAR("bar.sync 2, 32;")', "between"),
    ),
    "global in a block": (
        "g[t] = t; SYNC; y[t] = g[63 - t];",
        1,
        "__syncthreads()",
        "__threadfence()",
        "global memory",
    ),
    "in place": (
        "int v = g[64 * (SYNC) + t]; __syncthreads(); g[64 * b + t] = v + 1;",
        3,
        "b",
        "b / 2",
        "between blocks",
    ),
    "atomics": ("SYNC;", 3, "atomicAdd(g, 1)", "if (t == 0) *g += 1", "between blocks"),
    "atomics for a block": ("atomicAdd_block(g + SYNC, 1);", 3, "b", "0", "between blocks"),
    "cleared by one block": (
        "if (t == 0 && b == 0) g[SYNC] = 0; __syncthreads(); atomicAdd(g, 1);",
        3,
        "1",
        "0",
        "blocks",
    ),
    "read by the last block": (
        "atomicAdd(g, 1); __syncthreads(); if (b == 2) y[t] = g[SYNC];",
        *(3, "1", "0", "atomically updates g[0]"),
    ),
    "histogram": (
        "s[t] = 0; __syncthreads(); atomicAdd(s + t % 4, 1); SYNC; y[t] = s[t];",
        *(1, "__syncthreads()", "", "atomically updates"),
    ),
    "compare and swap": (
        "int old = *g, guess; do { guess = old; old = atomicCAS(g, guess, guess + t); } while (old != guess); SYNC;",
        *(3, "", "y[64 * b + t] = *g", "reads"),
    ),
    "ticket": ("g[64 * b + t] = t; SYNC; __syncthreads();" + TICKET, 9, "__threadfence()", "", "between blocks on g"),
    "ticket, one fence": (
        "g[64 * b + t] = t; __syncthreads(); if (t == 0) SYNC;" + TICKET,
        *(9, "__threadfence()", "__threadfence_block()", "between blocks on g"),
    ),
    "ticket, other threads' writes": (
        "g[64 * b + t] = t; SYNC; if (t == 0) __threadfence();" + TICKET,
        *(9, "__syncthreads()", "__syncwarp()", "on g"),
    ),
    "lock": (
        "while (atomicCAS(flags, 0, 1)) {} __threadfence(); *(volatile int*)g += 1; SYNC; atomicExch(flags, 0);",
        *(3, "__threadfence()", "", "on g"),
    ),
    "look-back": (LOOK_BACK, 300, "__threadfence()", "", "between blocks on g"),
    "look-back, the reader's fence": (
        LOOK_BACK.replace("__threadfence()", "READER").replace("SYNC", "__threadfence()").replace("READER", "SYNC"),
        *(5, "__threadfence()", "__threadfence_block()", "between blocks on g"),
    ),
    "a flag in shared memory": (
        "volatile int* v = s; if (!t) v[0] = 0; __syncthreads();"
        "if (t == 0) { s[1] = g[0]; __threadfence_block(); v[0] = 1; }"
        "if (t == 32) { while (!v[0]) {} SYNC; y[0] = v[1]; }",
        *(1, "__threadfence_block()", "", "between warps on s"),
    ),
    "acquire": (
        RELEASE.replace("SYNC", '"release"').replace("ld.acquire", 'ld." SYNC "'),
        *(5, '"acquire"', '"relaxed"', "between blocks on g"),
    ),
    "a fence after the barrier": (
        RELEASE.replace("SYNC", '"release"').replace("acquire", "relaxed").replace("y[64", "SYNC; y[64"),
        *(5, "__threadfence()", "", "between blocks on g"),
    ),
    "a value in its flag": (
        "volatile int* v = flags; int seen = 1; if (b) SYNC; __syncthreads(); if (t == 0) v[b] = seen + 1;",
        *(40, "while (__any_sync(~0u, !(seen = v[b - 1]))) {}", "seen = v[b - 1]", "volatile orders nothing"),
    ),
    "release": (RELEASE, 5, '"release"', '"relaxed"', "between blocks on g"),
    "cp.async": (ASYNC, 1, 'BAR("cp.async.wait_group 0;")', 'BAR("cp.async.wait_group 1;")', "has been waited for"),
}


def launch(cuda, body, blocks, sync="", **settings):
    g, flags, y = np.zeros((3, 64 * max(blocks, 4)), np.int32)
    kernel = cuda(START + body.replace("SYNC", sync) + "\n}")
    return kernel(blocks, 64, g=g, flags=flags, y=y, settings=EmulatorSettings(**settings)).observations, g, y


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("schedule", [0, 1, 6])
def test_only_the_unsynchronised_kernel_has_a_race(cuda, name, schedule):
    body, blocks, right, wrong, words = PAIRS[name]
    assert launch(cuda, body, blocks, right, schedule=schedule)[0] == ()
    races = launch(cuda, body, blocks, wrong, schedule=schedule)[0]
    assert {race.kind for race in races} == {Kind.RACE}
    assert schedule or any(words in race.message for race in races)
    assert launch(cuda, body, blocks, wrong, schedule=schedule, find_races=False)[0] == ()


def test_a_race_names_both_lines_and_threads_and_the_kernel_runs_on(cuda):
    (race,), _, y = launch(cuda, "  if (t == 33) s[1] = g[1];\n  if (t == 2) g[0] = s[1];\n  y[t] = 1;", 1)
    assert race.message == (
        "k has a race between warps on s[1], in shared memory\n"
        "k.cu:6  warp 0 (thread 2) reads s[1]\n"
        "k.cu:5  warp 1 (thread 33) writes it, with no barrier between"
    )
    assert y.sum() == 64


def test_two_arguments_that_are_one_buffer_race(cuda):
    kernel = cuda('extern "C" __global__ void k(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x] + 1; }')
    memory = np.zeros(65, np.int32)
    assert not kernel(1, 64, x=memory, y=memory).observations
    assert kernel(1, 64, x=memory[:64], y=memory[1:]).observations


@pytest.mark.parametrize(
    "body",
    [
        "if (t < 16) { s[t] = 1; __syncthreads(); y[t] = s[0]; }\n g[t] = 1; __syncthreads();",
        "if (t < 32) { s[t] = 1; __syncthreads(); y[t] = s[0]; }\n g[t] = 1; __syncthreads();",
        "if (t < 8) y[t] = __shfl_down_sync(~0u, t, 1);\n __syncthreads();",
        'if (t < 32) BAR("bar.sync 1, 64;");\n else BAR("bar.sync 2, 64;");',
    ],
)
def test_a_barrier_that_not_all_live_threads_reach(cuda, body):
    with pytest.raises(KernelError, match=r"not all live threads reach\nk.cu:\d  thread \d+ waits") as raised:
        launch(cuda, body, 1)
    assert raised.value.observation.kind == Kind.RACE


@pytest.mark.parametrize("alive", [5, 32, 40])
def test_threads_that_have_exited_block_no_barrier(cuda, alive):
    races, _, y = launch(cuda, "if (t >= SYNC) return; __syncwarp(); y[t] = __syncthreads_count(1);", 1, str(alive))
    assert not races
    assert (y[:alive] == alive).all()


def test_schedules_change_the_bits_of_an_atomic_sum_and_repeat_exactly(cuda):
    kernel = cuda("""
extern "C" __global__ void k(const float* x, float* y) { atomicAdd(y, x[blockIdx.x * blockDim.x + threadIdx.x]); }""")
    x = np.random.default_rng(0).standard_normal(1024, np.float32)

    def total(grid, block, schedule):
        y = np.zeros(1, np.float32)
        kernel(grid, block, x=x, y=y, settings=EmulatorSettings(schedule=schedule, find_races=False))
        return y[0]

    for grid, block in ((1024, 1), (1, 1024), (1, 32)):
        assert len({total(grid, block, schedule) for schedule in range(4)}) > 1
        assert total(grid, block, 3) == total(grid, block, 3)


WAIT_FOR_ALL = (
    "if (t == 0) { atomicAdd(flags, 1); while (atomicAdd(flags, 0) < SYNC) {} } __syncthreads(); y[64 * b + t] = 1;"
)


def test_blocks_that_wait_for_each_other_run_if_they_fit_and_are_refused_if_not(cuda):
    races, _, y = launch(cuda, WAIT_FOR_ALL, 64, "gridDim.x", sm_count=2)
    assert not races
    assert y.all()
    with pytest.raises(UnsupportedError, match="blocks that wait for each other, in a grid of more than the 64"):
        launch(cuda, WAIT_FOR_ALL, 65, "gridDim.x", sm_count=2)


def test_a_wait_for_a_block_that_does_not_exist_is_a_hang(cuda):
    with pytest.raises(KernelError, match="does not end"):
        launch(cuda, WAIT_FOR_ALL, 4, "gridDim.x + 1")


STAGED = """
#include <cooperative_groups.h>
#include <cuda/barrier>
extern "C" __global__ void k(const int* x, int* y, int waits, int syncs) {
  __shared__ alignas(16) int s[64];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const auto block = cooperative_groups::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, 64);
  block.sync();
  for (int tile = 0; tile < 3; ++tile) {
    cuda::memcpy_async(block, s, x + 64 * tile, cuda::aligned_size_t<ALIGNMENT>(sizeof(s)), barrier);
    if (waits) barrier.arrive_and_wait(); else block.sync();
    y[64 * blockIdx.x + threadIdx.x] += s[63 - threadIdx.x];
    if (syncs) block.sync();
  }
}"""


@pytest.mark.parametrize("alignment", [4, 16], ids=["cp.async", "cp.async.bulk"])
@pytest.mark.parametrize("schedule", [0, 1])
def test_a_copy_that_a_barrier_tracks_is_in_flight_until_that_barrier_opens(cuda, alignment, schedule):
    kernel = cuda(STAGED, f"-DALIGNMENT={alignment}")
    assert ("cp.async.bulk" in kernel.kernel.ptx) == (alignment == 16)
    x, y = np.arange(192, dtype=np.int32), np.zeros((2, 64), np.int32)

    def races(**flags):
        return [
            each.message
            for each in kernel(2, 64, x=x, y=y, **flags, settings=EmulatorSettings(schedule=schedule)).observations
        ]

    assert races(waits=1, syncs=1) == []
    assert (y == x.reshape(3, 64).sum(0)[::-1]).all()
    assert "before that copy has been waited for" in races(waits=0, syncs=1)[0]
    assert races(waits=1, syncs=0)


def test_a_race_across_two_calls_says_that_a_warp_has_run_ahead(cuda):
    body = """  auto pass = [&](int v) {
      if (t == 0) s[0] = v;
      __syncthreads();
      y[t] += s[0];
      __syncwarp();
    };
    pass(1); pass(2);"""
    races = [race.message for race in launch(cuda, body, 1)[0]]
    assert races and all("warp 0 (thread 0) has run ahead, into a later call" in each for each in races)
