"""What CUDA C++ and PTX can say, and what the back end refuses by name."""

import struct
import threading
import time

import numpy as np
import pytest
import torch

from kerncheck.emulator.emulator import EmulatorSettings, Outcome, prepare
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Region
from tests.emulator.conformance.emulated import kernel_of
from tests.emulator.conformance.forms import HEADER

CLEAN = Outcome((), ())
CALLS = """
struct Pair { int a; short b[3]; double c; };
__constant__ int primes[5] = {2, 3, 5, 7, 11};
__device__ const char* const words[2] = {"ab", "cd"};
__device__ __noinline__ Pair change(Pair p, int* counter) { p.b[p.a % 3] += ++*counter; p.c *= 2; return p; }
__device__ __noinline__ int twice(int v) { return 2 * v; }
__device__ __noinline__ int square(int v) { return v * v; }
__device__ int (*table[2])(int) = {twice, square};
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
extern "C" __global__ void k(int* y, int depth) {
  const int t = threadIdx.x;
  y += 7 * t;
  int counter = t, local[9];
  const Pair p = change(change({t, {1, 2, 3}, 0.25}, &counter), &counter);
  y[0] = p.b[0] + p.b[1] + p.b[2] + int(p.c);
  y[1] = primes[t % 5];
  y[2] = words[t % 2][t / 2 % 2];
  y[3] = table[t % 2](t);
  y[4] = fibonacci(t % depth);
  for (int i = 0; i < 9; ++i) local[(i + t) % 9] = i;
  y[5] = local[depth % 9];
  switch (t % 8) {
    case 0: y[6] = twice(t); break;
    case 1: y[6] = t / depth; break;
    case 2: y[6] = __popc(t);
    case 3: y[6] += 100; break;
    case 4: return;
    case 5: y[6] = -square(t); break;
    case 6: y[6] = __clz(t); break;
    default: y[6] = -1;
  }
}
"""


@pytest.mark.parametrize("options", [(), ["-G"]], ids=["optimised", "debug"])
def test_calls_structs_constants_local_arrays_and_switches(cuda, options):
    y = np.zeros((40, 7), np.int32)
    assert cuda(CALLS, *options)(1, 40, y=y, depth=5).observations == ()
    for t, row in enumerate(y.tolist()):
        last = [2 * t, t // 5, t.bit_count() + 100, 100, 0, -t * t, 32 - t.bit_length(), -1][t % 8]
        letter, called = ord("acbd"[t % 4]), t * t if t % 2 else 2 * t
        assert row == [2 * t + 10, [2, 3, 5, 7, 11][t % 5], letter, called, [0, 1, 1, 2, 3][t % 5], (5 - t) % 9, last]


def test_recursion_too_deep_to_unroll_is_refused_when_it_is_reached(cuda):
    with pytest.raises(UnsupportedError, match=r"k.cu:8: .* calls of fibonacci that nest more than \d+ deep"):
        cuda(CALLS)(1, 20, y=np.zeros((20, 7), np.int32), depth=20)


def test_pointers_inside_structs_and_buffers(cuda):
    kernel = cuda("""
struct Job { const int* rows[2]; int** targets; int n; };
extern "C" __global__ void k(const __grid_constant__ Job job) {
  if (threadIdx.x < job.n) job.targets[blockIdx.x][threadIdx.x] = job.rows[blockIdx.x][threadIdx.x];
}""")
    x, y = np.arange(10, dtype=np.int32).reshape(2, 5), np.zeros((2, 5), np.int32)
    targets = np.array([y[1].ctypes.data, y[0].ctypes.data])
    regions = [
        Region(name, each.ctypes.data, each.nbytes) for name, each in {"x": x, "y": y, "targets": targets}.items()
    ]

    def job(n):
        return struct.pack("3qi4x", x[0].ctypes.data, x[1].ctypes.data, targets.ctypes.data, n)

    assert kernel(2, 32, job=job(5), regions=regions) == CLEAN
    assert (y == x[::-1]).all()
    with pytest.raises(KernelError, match="writes past the end of y"):
        kernel(2, 32, job=job(6), regions=regions)


def test_three_dimensions_and_dynamic_shared_memory(cuda):
    kernel = cuda("""
extern "C" __global__ void k(int* y) {
  extern __shared__ int ids[];
  const int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int b = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  ids[t] = b * 105 + t;
  __syncthreads();
  y[b * 105 + t] = ids[104 - t];
}""")
    y = np.zeros((24, 105), np.int32)
    assert kernel((2, 3, 4), (3, 5, 7), shared=420, y=y, settings=EmulatorSettings(schedule=5)) == CLEAN
    assert (y[:, ::-1].ravel() == np.arange(y.size)).all()


def test_device_variables_outlive_a_launch_and_are_shared_by_a_files_kernels(cuda):
    text = """
__device__ int total = 5;
extern "C" __global__ void k(int by) { total += by; }
extern "C" __global__ void get(int* y) { *y = total; }"""
    y = np.zeros(1, np.int32)
    cuda(text)(1, 1, by=2)
    cuda(text)(1, 1, by=3)
    cuda(text, name="get")(1, 1, y=y)
    assert y[0] == 10


def test_lanes_join_again_after_a_branch_and_a_loop(cuda):
    kernel = cuda("""
extern "C" __global__ void k(const int* x, unsigned* y) {
  int v = x[threadIdx.x];
  if (__builtin_expect(v % 5 == 0, 0)) v = x[v / 2];
  while (v > 1) { if (v == 7) break; v = v % 2 ? 3 * v + 1 : v / 2; }
  y[threadIdx.x] = __activemask();
  y[32 + threadIdx.x] = v;
}""")
    y = np.zeros(64, np.uint32)
    kernel(1, 32, x=np.arange(32, dtype=np.int32), y=y)
    assert (y[:32] == 0xFFFFFFFF).all()


def test_printf_is_formatted_and_capped(cuda, capsys):
    kernel = cuda(r"""
extern "C" __global__ void k(int lines) {
  for (int i = 0; i < lines; ++i) printf("%d %5.2f %s %llx %c %u%%\n", -i, 1.5f, "ok", 1ull << 40, 'z', threadIdx.x);
}""")
    kernel(1, 2, lines=1)
    assert capsys.readouterr().out == "0  1.50 ok 10000000000 z 0%\n0  1.50 ok 10000000000 z 1%\n"
    kernel(64, 256, lines=100)
    output = capsys.readouterr().out
    assert len(output) < 5000
    assert "is left out" in output


def test_a_failed_assertion_or_a_trap_is_a_crash(cuda):
    kernel = cuda("""
#include <cassert>
extern "C" __global__ void k(int n) {
  assert(threadIdx.x != n);
  if (n == 99) __trap();
}""")
    assert kernel(1, 32, n=32) == CLEAN
    with pytest.raises(KernelError, match=r"fails an assertion: threadIdx.x != n\nk.cu:3  thread 7 ") as raised:
        kernel(1, 32, n=7)
    assert raised.value.observation.kind == Kind.CRASH
    with pytest.raises(KernelError, match=r"traps\nk.cu:4 "):
        kernel(1, 32, n=99)


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate.b32 r, r",
        "add.fancy.s32 r, r, r",
        "add.s32 r, r",
        "add.s32 r, r, r, r",
        "mov.u32 r, %pm0",
        "poison r",
    ],
)
def test_an_unknown_opcode_modifier_or_operand_is_refused(line):
    with pytest.raises(UnsupportedError, match=f"k.ptx:5: the CPU back end cannot run {line.split()[0]}"):
        prepare(kernel_of(f"{HEADER}.entry k() {{ .reg .b32 r;\n{line}; }}"))


def test_the_hosts_flush_to_zero_does_not_reach_a_kernel(cuda):
    kernel = cuda('extern "C" __global__ void k(float* y) { *y *= 0.5f; }')
    y = np.array([8], np.uint32)
    torch.set_flush_denormal(True)
    try:
        kernel(1, 1, y=y)
    finally:
        torch.set_flush_denormal(False)
    assert y[0] == 4


def test_other_python_threads_run_meanwhile(cuda):
    kernel = cuda("""
extern "C" __global__ void k(volatile int* flags) { flags[0] = 1; for (int i = 0; !flags[1]; ++i) flags[2] = i; }""")
    flags = np.zeros(3, np.int32)

    def answer():
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1

    threading.Thread(target=answer, daemon=True).start()
    assert kernel(1, 1, flags=flags) == CLEAN
