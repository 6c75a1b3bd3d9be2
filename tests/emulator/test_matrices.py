"""The checks on matrix instructions, each with a kernel that is right and one that is not."""

from pathlib import Path

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings, prepare
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError
from tests.emulator.conformance.emulated import kernel_of
from tests.emulator.conformance.matrix_forms import HEADER, MatrixForm, kernel_text

KERNEL = r"""
#include <mma.h>
using namespace nvcuda::wmma;
#define SHARED(p) "r"((unsigned)__cvta_generic_to_shared(p))
#define LOAD(p) asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(r) : SHARED(p) : "memory")
#define STORE(p) asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%1], {%0};" :: "r"(r), SHARED(p) : "memory")
#define MMA mma_sync(c, a, b, c)
extern "C" __global__ void k(half* x, float* y, int n) {
  __shared__ alignas(32) half s[256];
  __shared__ alignas(32) float sums[256];
  fragment<matrix_a, 16, 16, 16, half, row_major> a; fragment<matrix_b, 16, 16, 16, half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(a, 1); fill_fragment(b, 1); fill_fragment(c, 0);
  unsigned t = threadIdx.x, r = t;
  auto fill = [&] { for (int i = t; i < 256; i += blockDim.x) s[i] = x[i]; };
  switch (n / 100) {
CASES
  }
  y[256 + t] = c.x[0] + r;
}"""
CASES = {
    "rows": "fill(); __syncthreads(); LOAD(t < 8 ? s + n % 100 + 32 * t : s + 9999);",
    "rows unsynced": "fill(); if (n % 100) __syncthreads(); LOAD(s + t % 8 * 8);",
    "rows unwritten": "if (t < n % 100) s[t] = s[t + 32] = 0; __syncthreads(); LOAD(s + t % 8 * 8);",
    "rows stored": "if (t < 32) STORE(s + 8 * t); if (n % 100) __syncthreads(); r = ((unsigned*)s)[t % 32];",
    "rows replaced": "fill(); __syncthreads(); y[t] = s[63 - t]; STORE(s + 8 * t); r = ((unsigned*)s)[t];",
    "rows reused": "fill(); __syncthreads(); LOAD(s + t % 8 * 8); if (n % 100) __syncthreads(); s[t] = 0;",
    "stride": "load_matrix_sync(a, x, n % 100); MMA;",
    "own address": "load_matrix_sync(a, x + (t == n % 100) * 16, 0); MMA;",
    "own warp": "fill(); load_matrix_sync(a, s, 16); MMA; s[t] = 0;",
    "sums": "store_matrix_sync(sums, c, 16, mem_row_major); if (n % 100) __syncwarp(); r = sums[255 - t];",
    "some": "if (t < n % 100) MMA;",
    "exited": "if (t >= n % 100) return; MMA;",
    "barrier": "if (t < n % 100) MMA; __syncthreads();",
    "apart": "if (t < n % 100) MMA; else LOAD(s);",
    "late": "volatile float* f = y; if (t == 5) for (int i = 0; i < 200 && f[0] != 7; ++i) ++r; MMA;",
    "product": "load_matrix_sync(a, x, 16); load_matrix_sync(b, x, 16); MMA;"
    "store_matrix_sync(y + n % 100 * 8, c, 16, mem_col_major);",
}
FIRST_LINE = 16


@pytest.fixture(scope="module")
def run(cuda):
    lines = [f"case {index}: {{ {body} }} break;" for index, body in enumerate(CASES.values())]
    kernel = cuda(KERNEL.replace("CASES", "\n".join(lines)))

    def launch(case, n, threads=32, x=None, y=None):
        x, y = np.ones(256, np.float16) if x is None else x, np.zeros(320, np.float32) if y is None else y
        return kernel(1, threads, x=x, y=y, n=100 * list(CASES).index(case) + n, settings=EmulatorSettings())

    return launch


def line_of(case):
    return f"k.cu:{FIRST_LINE + list(CASES).index(case)} "


def assert_silent(outcome):
    assert (outcome.observations, outcome.unwritten_reads) == ((), ())


def test_a_product_is_right(run):
    x, y = (np.arange(256) % 13 - 6).astype(np.float16), np.zeros(320, np.float32)
    assert_silent(run("product", 0, x=x, y=y))
    matrix = x.reshape(16, 16).astype(np.float32)
    assert np.array_equal(y[:256].reshape(16, 16).T, matrix @ matrix)


@pytest.mark.parametrize(
    ("case", "right", "wrong", "kind"),
    [
        ("rows", 24, 32, Kind.OUT_OF_BOUNDS),
        ("rows", 8, 4, Kind.MISALIGNED),
        ("stride", 16, 24, Kind.OUT_OF_BOUNDS),
        ("stride", 0, 12, Kind.MISALIGNED),
        ("product", 0, 9, Kind.OUT_OF_BOUNDS),
        ("own address", 32, 7, Kind.RACE),
        ("some", 32, 31, Kind.RACE),
        ("some", 0, 1, Kind.RACE),
        ("exited", 32, 16, Kind.RACE),
        ("barrier", 32, 16, Kind.RACE),
        ("apart", 32, 16, Kind.RACE),
    ],
)
def test_a_bad_access_or_part_of_a_warp_stops_the_kernel(run, case, right, wrong, kind):
    assert_silent(run(case, right))
    with pytest.raises(KernelError, match=line_of(case)) as caught:
        run(case, wrong)
    assert caught.value.observation.kind == kind


def test_a_block_that_ends_in_part_of_a_warp_is_reported(run):
    assert_silent(run("some", 32, threads=48))
    with pytest.raises(KernelError, match=rf"{line_of('some')} thread 32 reaches wmma\.mma\S+ with 16 of the 32"):
        run("some", 48, threads=48)


def test_lanes_that_come_late_are_waited_for(run):
    y = np.zeros(320, np.float32)
    assert_silent(run("late", 0, y=y))
    assert y[256:262].tolist() == [16, 17, 18, 19, 20, 221]


@pytest.mark.parametrize(
    ("case", "threads"),
    [("rows unsynced", 64), ("rows unsynced", 32), ("rows stored", 64), ("rows reused", 64), ("sums", 32)],
)
def test_a_missing_barrier_is_a_race(run, case, threads):
    assert_silent(run(case, 1, threads))
    races = run(case, 0, threads).observations
    assert {race.kind for race in races} == {Kind.RACE}
    assert line_of(case) in races[0].message


@pytest.mark.parametrize("case", ["rows reused", "rows replaced", "own warp"])
def test_a_warp_may_overwrite_what_it_has_loaded(run, case):
    assert_silent(run(case, 0))


def test_unwritten_rows_are_noted(run):
    assert_silent(run("rows unwritten", 32))
    (hint,) = run("rows unwritten", 31).unwritten_reads
    assert hint.startswith(line_of("rows unwritten"))


@pytest.mark.parametrize(
    "line",
    [
        "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16 {%r0,%r1,%r2,%r3}, {%r0,%r1}, {%r0,%r1}, {%r0,%r1,%r2,%r3}",
        "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc {%r0,%r1}, {%r0}, {%r0}, {%r0,%r1}",
        "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r0,%r1}, {%r0,%r1}, {%r0,%r1}, {%r0,%r1}, %r0, 0",
        "mma.sync.aligned.m16n8k8.col.row.f16.f16.f16.f16 {%r0,%r1}, {%r0,%r1}, {%r0}, {%r0,%r1}",
        "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0,%r1}, {%r0}, {%r0}, {%r0,%r1}",
        "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r0,%r1}, [%r0]",
    ],
)
def test_other_forms_are_refused_by_name(line):
    with pytest.raises(UnsupportedError, match=f"k.ptx:4: the CPU back end cannot run {line.split()[0]}$"):
        prepare(kernel_of(HEADER + kernel_text("k", MatrixForm(f"{line};"))))


@pytest.mark.parametrize(("sample", "kinds"), [("tile", {"race"}), ("gemm_a", {"race"})])
def test_a_whole_case_gets_its_verdict(project, sample, kinds):
    case = Path(__file__).parent / "samples" / f"{sample}.yaml"
    done = project.command("run", case, "--backend", "cpu", "--examples", 6, "--jobs", 1)
    assert (done.status, done.kinds) == (len(kinds), kinds), done.text
