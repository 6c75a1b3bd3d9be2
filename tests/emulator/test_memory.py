"""Stray, misaligned and uninitialized accesses, and endless loops."""

import numpy as np
import pytest

from kerncheck.compile.arguments import Pointer
from kerncheck.emulator import emulator
from kerncheck.emulator.emulator import EmulatorSettings, Outcome
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Region

CLEAN = Outcome((), ())
COPY = 'extern "C" __global__ void k(const float* x, float* y, long long from, long long to) { y[to] = x[from]; }'


def floats(count):
    return np.arange(count, dtype=np.float32)


def failure(kernel, *geometry, **arguments):
    with pytest.raises(KernelError) as raised:
        kernel(*geometry, **arguments)
    return raised.value.observation.kind, raised.value.observation.message


def test_an_argument_in_no_buffer_is_not_blamed_on_its_neighbour(cuda):
    memory = floats(1 << 20)
    regions = [Region("x", memory.ctypes.data, 16)]
    _, message = failure(cuda(COPY), 1, 1, x=memory[:4], y=memory[-4:], source=0, target=1, regions=regions)
    assert message.startswith("k writes through a pointer into no buffer")


@pytest.mark.parametrize("find_races", [True, False])
@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        (4, 0, "k reads past the end of x\nk.cu:1  thread 0 reads x[4]: 4 bytes at offset 16, where x has 16 bytes"),
        (-1, 0, "k reads before the start of x"),
        (0, 4, "k writes past the end of y"),
        (0, -1, "k writes before the start of y"),
        (2**31, 0, "x[2147483648]"),
        (0, 2**59, "a pointer into no buffer"),
    ],
)
def test_an_access_outside_its_own_buffer_is_stopped_even_if_it_lands_in_another(
    cuda, source, target, words, find_races
):
    memory, settings = floats(8), EmulatorSettings(find_races=find_races)
    kind, message = failure(
        cuda(COPY), 1, 1, x=memory[:4], y=memory[4:], source=source, target=target, settings=settings
    )
    assert kind == Kind.OUT_OF_BOUNDS
    assert words in message
    assert (memory == floats(8)).all()


@pytest.mark.parametrize("find_races", [True, False])
def test_with_a_padding_the_kernel_runs_on_and_only_bytes_in_bounds_move(cuda, find_races):
    kernel = cuda("""
extern "C" __global__ void k(const int4* x, int4* y, int* z) {
  const int4 v = x[threadIdx.x];
  y[threadIdx.x] = v;
  z[threadIdx.x] = atomicAdd(z + 3 + threadIdx.x, 1);
}""")
    memory = np.arange(48, dtype=np.int32)
    settings, expected = EmulatorSettings(find_races=find_races, padding=0x79), memory.copy()
    outcome = kernel(1, 3, x=memory[:5], y=memory[16:23], z=memory[32:36], settings=settings)
    assert [each.message.partition("\n")[0] for each in outcome.observations] == [
        "k reads past the end of x",
        "k writes past the end of y",
        "k atomically updates past the end of z",
    ]
    expected[16:23], expected[32:36] = [0, 1, 2, 3, 4, 0x79797979, 0x79797979], [35, 0x79797979, 0x79797979, 36]
    assert (memory == expected).all()
    assert failure(kernel, 1, 1, x=memory[1:2], y=memory[16:], z=memory[32:], settings=settings)[0] == Kind.MISALIGNED


def test_a_stray_asynchronous_copy_is_survived(cuda):
    kernel = cuda("""
extern "C" __global__ void k(const float* x, float* y) {
  __shared__ alignas(16) float s[6];
  const unsigned t = threadIdx.x, to = __cvta_generic_to_shared(s) + 16 * t * t;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16; cp.async.wait_all;" :: "r"(to), "l"(x + 4 * t) : "memory");
  __syncthreads();
  if (t < 6) y[t] = s[t];
}""")
    y = floats(6) * 0
    (stray,) = kernel(1, 64, x=floats(256), y=y, settings=EmulatorSettings(padding=0)).observations
    assert stray.kind == Kind.OUT_OF_BOUNDS
    assert (y == floats(6)).all()


def test_the_first_and_last_elements_and_overlapping_views_are_in_bounds(cuda):
    memory = floats(8)
    assert cuda(COPY)(1, 1, x=memory[:6], y=memory[2:], source=0, target=5) == CLEAN
    assert memory[7] == 0


def test_null_and_empty_buffers_hold_nothing(cuda):
    y = floats(4)
    assert "reads through a null pointer" in failure(cuda(COPY), 1, 1, x=None, y=y, source=3, target=0)[1]
    regions = [Region("x", y.ctypes.data + 16, 0), Region("y", y.ctypes.data, 16), Region("null", 0, 64)]
    assert (
        "x has 0 bytes" in failure(cuda(COPY), 1, 1, x=Pointer(regions[0].address), y=y, a=0, b=0, regions=regions)[1]
    )
    assert "null" in failure(cuda(COPY), 1, 1, x=None, y=y, source=3, target=0, regions=regions)[1]


def test_the_gaps_of_a_strided_view_are_not_its_own(cuda):
    memory = floats(15)
    regions = [Region("x", memory.ctypes.data, 48, 8, 20), Region("y", memory.ctypes.data + 8, 52, 12, 20)]
    views = {"x": memory, "y": memory[2:], "regions": regions}
    assert cuda(COPY)(1, 1, **views, source=11, target=7) == CLEAN
    assert "reads in a gap of the strided view x" in failure(cuda(COPY), 1, 1, **views, source=7, target=0)[1]
    assert "writes in a gap of the strided view y" in failure(cuda(COPY), 1, 1, **views, source=0, target=3)[1]


def test_a_pointer_may_be_chosen_at_run_time_or_rebuilt_from_a_difference(cuda):
    kernel = cuda("""
extern "C" __global__ void k(float* x, float* y, float** table, int n) {
  (threadIdx.x ? x : y)[0] = 9;
  (threadIdx.x ? x : table[0])[1] = 9;
  if (threadIdx.x) x[(y - x) * n + 2] = 9;
}""")
    memory = floats(8)
    assert kernel(1, 2, x=memory[:4], y=memory[4:], table=np.array([memory[4:].ctypes.data]), n=1) == CLEAN
    assert list(memory) == [9, 9, 2, 3, 9, 9, 9, 7]


SPACES = """
__constant__ float table[4] = {1, 2, 3, 4};
extern "C" __global__ void k(float* y, int in_shared, int in_dynamic, int in_local, int in_constant, int filled) {
  __shared__ float first[4], second[4];
  extern __shared__ float dynamic[];
  float local[4];
  for (int i = 0; i < filled; ++i) first[i] = second[i] = dynamic[i] = local[i] = y[i];
  y[0] = first[in_shared] + second[in_dynamic & 3];
  y[1] = dynamic[in_dynamic];
  y[2] = local[in_local];
  y[3] = table[in_constant];
}
"""


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        ((4, 0, 0, 0), "past the end of first (shared memory)\nk.cu:7"),
        ((-1, 0, 0, 0), "before the start of first"),
        ((0, 4, 0, 0), "past the end of dynamic (shared memory)\nk.cu:8"),
        ((0, 0, 4, 0), "past the end of its local memory\nk.cu:9"),
        ((0, 0, 0, 4), "past the end of table (const memory)\nk.cu:10"),
    ],
)
def test_every_variable_has_its_own_bounds(cuda, indices, words):
    assert cuda(SPACES)(1, 1, shared=16, y=floats(4), a=3, b=3, c=3, d=3, filled=4) == CLEAN
    kind, message = failure(
        cuda(SPACES), 1, 1, shared=16, y=floats(4), **dict(zip("abcd", indices, strict=True)), filled=4
    )
    assert kind == Kind.OUT_OF_BOUNDS
    assert words in message


@pytest.mark.parametrize("inlining", ["__forceinline__", "__noinline__"])
def test_local_arrays_of_one_function_have_their_own_bounds(cuda, inlining):
    kernel = cuda(f"""
__device__ {inlining} float at(const float* array, int index) {{ return array[index]; }}
extern "C" __global__ void k(float* y, int i, int j) {{
  float a[4], b[4];
  for (int n = 0; n < 4; ++n) a[n] = y[n], b[n] = y[n + 4];
  y[0] = at(a, i) + 10 * at(b, j);
}}""")
    y = floats(8)
    assert kernel(1, 1, y=y, i=3, j=0) == CLEAN
    assert y[0] == 43
    for i, j in ((4, 0), (-1, 0), (0, 4), (0, -1)):
        kind, message = failure(kernel, 1, 1, y=y, i=i, j=j)
        assert kind == Kind.OUT_OF_BOUNDS
        assert "of a local array" in message


def test_unwritten_shared_and_local_memory_holds_the_poison_and_is_named(cuda):
    y = floats(4)
    outcome = cuda(SPACES)(
        1, 1, shared=16, y=y, a=3, b=0, c=3, d=0, filled=3, settings=EmulatorSettings(shared_poison=0x7A)
    )
    assert outcome.unwritten_reads == (
        "k.cu:7 thread 0 reads first[3], which nothing wrote",
        "k.cu:9 thread 0 reads byte 12 of its local memory, which nothing wrote",
    )
    assert y.view(np.uint32)[2] == 0x7A7A7A7A


def test_a_block_does_not_see_the_shared_memory_of_the_one_before(cuda):
    kernel = cuda("""
extern "C" __global__ void k(int* y) {
  __shared__ int slots[2];
  slots[blockIdx.x] = 1;
  __syncthreads();
  y[blockIdx.x] = slots[0];
}""")
    y = np.zeros(2, np.int32)
    assert kernel(2, 1, y=y).unwritten_reads == ("k.cu:5 thread 0 of block 1 reads slots[0], which nothing wrote",)
    assert list(y) == [1, -1]


def test_a_read_of_the_global_poison_is_named(cuda):
    x, settings = floats(4), EmulatorSettings(global_poisons=frozenset({0x7A, 0xFF}))
    x.view(np.uint32)[2:] = 0x7A7A7A7A, 0x7A7A7A7B
    outcome = cuda(COPY)(1, 1, x=x, y=floats(1), source=2, target=0, settings=settings)
    assert outcome.unwritten_reads == ("k.cu:1 thread 0 reads x[2], which nothing wrote",)
    assert cuda(COPY)(1, 1, x=x, y=floats(1), source=3, target=0, settings=settings) == CLEAN


def test_a_shuffle_from_a_lane_that_is_not_there_gives_the_poison(cuda):
    kernel = cuda('extern "C" __global__ void k(int* y) { y[threadIdx.x] = __shfl_down_sync(~0u, 5, 1); }')
    y = np.zeros(32, np.int32)
    assert kernel(1, 32, y=y) == CLEAN
    assert kernel(1, 3, y=y).unwritten_reads == ("k.cu:1 thread 2 shuffles from a lane that is not taking part",)
    assert list(y[:3]) == [5, 5, -1]


@pytest.mark.parametrize("memory", ["x", "tile"])
def test_a_vector_access_must_be_aligned(cuda, memory):
    kernel = cuda(f"""
extern "C" __global__ void k(float* x, int at) {{
  __shared__ alignas(16) float tile[64];
  tile[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x < 2) *(float4*)(x + 32 + 4 * threadIdx.x) = *(float4*)({memory} + at * threadIdx.x);
}}""")
    assert kernel(1, 64, x=floats(64), at=4) == CLEAN
    kind, message = failure(kernel, 1, 64, x=floats(64), at=6)
    assert kind == Kind.MISALIGNED
    assert (
        f"k.cu:5  thread 1 reads byte 24 of {memory}: 16 bytes at offset 24, from an address that is 8 past" in message
    )


LOOP = """
extern "C" __global__ void k(unsigned* y, unsigned long long n, unsigned stride) {
  unsigned v = y[threadIdx.x];
  for (unsigned long long i = 0; i < n; i += stride) v = v * 69069 + 1;
  y[threadIdx.x] = v;
}
"""


def test_a_loop_that_repeats_its_state_is_a_hang(cuda):
    kind, message = failure(cuda(LOOP), 4, 64, y=np.zeros(64, np.uint32), n=5, stride=0)
    assert kind == Kind.HANG
    assert "come back to the same state\nk.cu:3  thread 0 of block 0" in message


def test_a_loop_that_counts_in_memory_is_a_hang_only_if_that_stands_still(cuda):
    kernel = cuda('extern "C" __global__ void k(volatile int* y, int by) { while (*y < 3000000) *y += by; }')
    assert kernel(1, 1, y=np.zeros(1, np.int32), by=1) == CLEAN
    assert "come back to the same state" in failure(kernel, 1, 1, y=np.zeros(1, np.int32), by=0)[1]


def test_a_loop_that_never_repeats_is_bounded_by_its_instructions_and_by_the_clock(cuda, monkeypatch):
    endless = {"y": np.zeros(32, np.uint32), "n": 2**63, "stride": 1}
    assert "time limit of 0 s" in failure(cuda(LOOP), 1, 32, **endless, settings=EmulatorSettings(seconds=0))[1]
    monkeypatch.setattr(emulator, "BUDGET", 2 * emulator.SLICE)
    assert "no block has finished" in failure(cuda(LOOP), 1, 32, **endless)[1]


def test_many_blocks_may_together_pass_the_bound(cuda, monkeypatch):
    monkeypatch.setattr(emulator, "BUDGET", emulator.SLICE)
    settings = EmulatorSettings(find_races=False)
    assert cuda(LOOP)(100, 32, y=np.zeros(32, np.uint32), n=20_000, stride=1, settings=settings) == CLEAN
