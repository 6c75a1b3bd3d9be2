"""`call:` as it is written: its arguments, its files, its builds and its errors."""

import pytest

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.compile import nvcc
from kerncheck.dtypes import DType
from kerncheck.errors import ArgumentError, CompileError
from kerncheck.examples.example import Example

HEADER = """
#include <cuda_runtime.h>
namespace ops {
struct Job {
  int n;
  float* __restrict__ out;
  float shift = 1;
  double weight;
  struct { const float* items[2]; short steps[3]; } parts;
};
void launch(Job& job, const float* const* base, int threads, cudaStream_t stream);
}
"""
KERNELS = """
#include "job.h"
__global__ void blend(ops::Job job, const float* const* base) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float difference = i < job.n ? job.parts.items[0][i] - job.parts.items[1][i] : 0;
  if (i < job.n) job.out[i] = base[1][i] + float(job.weight) * difference * job.parts.steps[1] + job.shift;
}
void ops::launch(Job& job, const float* const* base, int threads, cudaStream_t stream) {
  blend<<<(job.n + threads - 1) / threads, threads, 0, stream>>>(job, base);
}
"""
HOST = """
#include "job.h"
template <int Warps> struct Plan { static constexpr int threads = 32 * Warps; };
namespace ops {
template <class T> int mix(Job& job, const T* const* base, int threads, cudaStream_t stream) {
  static_assert(sizeof(T) == 4, "only float");
  launch(job, (const float* const*)base, threads, stream);
  return threads - 32;
}
template <class T> void mix(Job& job, const T* const* base, long threads, cudaStream_t stream) {}
}
"""
CASE = """
params: {n: [40], warps: [1, 2], dtype: [float32, float64]}
inputs: {a: {shape: [n]}, b: {shape: [n]}, x: {shape: [n + 32]}}
outputs: {y: {shape: [n]}}
target:
  cuda: [kernels.cu, host.cpp]
  call: "ops::mix<{dtype}>(Job&, const {dtype}* const*, int, cudaStream_t)"
  args:
    - {struct: {weight: 0.125, out: y, n: n, parts: {struct: {items: [a, b], steps: [{cxx: "3 + 4"}, 2]}}}}
    - {pointer: [null, x + 32]}
    - {cxx: "Plan<{warps}>::threads"}
    - stream
reference: {expr: "x[32:] + 0.25 * (a - b) + 1"}
"""


def load(folder, text):
    for name, content in {"job.h": HEADER, "kernels.cu": KERNELS, "host.cpp": HOST, "case.yaml": text}.items():
        (folder / name).write_text(content)
    (case,) = load_file(folder / "case.yaml")
    return case


def examined(folder, text, warps=1):
    example = Example({"n": 40, "warps": warps, "dtype": DType.FLOAT32}, 0)
    return examine(Subject.load(load(folder, text), CpuBackend()), example)


@pytest.mark.nvcc
def test_files_are_linked_and_compiled_once_for_all_their_arguments(tmp_path, monkeypatch):
    compiled, compile_object = [], nvcc.compile_object

    def counting(unit, *arguments, **options):
        compiled.append(unit.main.name)
        return compile_object(unit, *arguments, **options)

    monkeypatch.setattr(nvcc, "compile_object", counting)
    only_float = CASE + "where: dtype == float32"
    for warps in (1, 2):
        verdict = examined(tmp_path, only_float, warps)
        assert verdict.outcome == "passed", verdict.findings
        assert [(name, geometry.block[0]) for _, name, geometry in verdict.launches] == [("blend", 32 * warps)]
        assert any("returns a number other than 0" in note for note in verdict.notes) == (warps == 2)
    assert sorted(compiled) == ["host.cpp", "kernels.cu"]

    for old, new, words in [
        (
            "n: n,",
            "n: 2**31,",
            r"case.yaml:9: .*must be `int`, but `2\*\*31`, which is 2147483648, is outside its range",
        ),
        ("n: n,", "n: 0.5,", "is not a whole number"),
        ("out: y", "out: n", r"must be `float\*`, but `n`, which is 40, is not a tensor or null"),
        ("- stream", "- y", "`y` is a tensor"),
        ("n: n,", "n: dtype,", "which is no number or tensor"),
    ]:
        with pytest.raises(ArgumentError, match=words):
            examined(tmp_path, only_float.replace(old, new))

    assert examined(tmp_path, CASE).outcome == "passed"  # although its float64 does not compile
    with pytest.raises(CompileError, match=r"(?s)case.yaml:7: .*must name one host function.*wieght") as error:
        examined(tmp_path, CASE.replace("weight: 0", "wieght: 0").replace(", float64]", "]").replace("1, 2]", "1]"))
    assert "values_" not in error.value.cause
    with pytest.raises(CompileError, match=r"(?s)does not link. List under `cuda`.*ops::launch"):
        examined(tmp_path, only_float.replace("kernels.cu, ", ""))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("  args:", "  grid: 4\n  args:", "the host function makes the launches, so leave out `grid`"),
        ("  args:", "  compiler: nvrtc\n  args:", "NVRTC cannot compile host code"),
        ("  call:", "  kernel:", "several files need `call`"),
        ("cuda: [kernels.cu, host.cpp]", "ptx: kernels.cu", "`call` needs the host code"),
        ("host.cpp]", "kernels.cu]", "a file is listed twice"),
        ("host.cpp]", "hots.cpp]", "no such file"),
        ("mix<{dtype}>", "mix<{type}>", "unknown name 'type'"),
        ("warps: [1, 2]", "warps: [1, 2], stream: 1", "`stream` is the caller's stream"),
        ("- stream", "- {struct: [{int32: n}]}", "its members by name"),
        ("target:", "graph: true\ntarget: {expr: a}\nsame_bits_as:", "only a target with `call`"),
    ],
)
def test_a_malformed_call_is_refused_with_its_line(tmp_path, old, new, words):
    case = load(tmp_path, CASE.replace(old, new))
    assert isinstance(case, BadCase)
    assert words in case.error.cause
    assert case.error.where.line > 1
