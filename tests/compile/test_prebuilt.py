import dataclasses
from pathlib import Path

import pytest

from kerncheck.compile.build import assemble, build
from kerncheck.compile.kernel import Geometry, Parameter, Source
from kerncheck.compile.limits import violations
from kerncheck.compile.nvrtc import known_archs
from kerncheck.dtypes import DType
from kerncheck.errors import CompileError, UnsupportedError

TEXT = """#include <cuda_fp16.h>
struct Triple { int a, b, c; };
struct Large { char bytes[20000]; };
namespace ops {
template <class T, unsigned N, bool B>
__global__ void __launch_bounds__(96) tile(const T* x, int64_t n, T fill, unsigned char flag, T* y) {
  __shared__ float slots[N];
  slots[n] = x[flag];
  __syncthreads();
  *y = slots[threadIdx.x] + float(fill);
}
template __global__ void tile<__half, 75, true>(const __half*, int64_t, __half, unsigned char, __half*);
}
extern "C" __global__ void plain(float* p, float v, int n, Triple t) { extern __shared__ float s[]; p[n] = v + s[t.c]; }
extern "C" __global__ void large(char* p, const __grid_constant__ Large l, short n) { *p = l.bytes[n]; }
"""
L2_NORMALIZE = Path(__file__).parents[1] / "samples/cuda/l2_normalize.cu"
TILE = "ops::tile<__half, 75, true>"


def as_form(source, kernel, form):
    return source(kernel.ptx if form == "ptx" else kernel.binary.read_bytes(), file=f"k.{form}", form=form)


@pytest.mark.parametrize("arch", sorted({"sm_75", "sm_80", "sm_90", "sm_100", "sm_110", "sm_120"} & {*known_archs()}))
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_a_built_file_gives_what_its_source_gave(source, form, arch):
    for name in (TILE, "plain", "large"):
        original = build(source(TEXT), name, arch)
        kernel = build(as_form(source, original, form), name, arch)
        assert (kernel.symbol, kernel.resources) == (original.symbol, original.resources)
        assert [each.size for each in kernel.parameters] == [each.size for each in original.parameters]
        assert name != TILE or kernel.parameters == original.parameters
        assert kernel.ptx == (original.ptx if form == "ptx" else None)


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_assembling_gives_the_compilers_register_count(source, arch):
    original = build(Source(L2_NORMALIZE), "l2_normalize<float>", arch)
    assembled = build(Source(assemble(original.ptx, arch), form="cubin"), original.symbol, arch)
    assert assembled.resources == original.resources


def test_a_kernel_that_calls_functions_is_assembled_as_a_whole(source):
    original = build(source("__global__ void k(double* p) { *p = pow(p[1], sin(p[2])); }"), "k", "sm_90")
    assert "call" in original.ptx
    assert build(as_form(source, original, "ptx"), "k", "sm_90").resources == original.resources


def test_ptx_for_one_gpu_alone_and_with_options(source):
    original = build(Source(L2_NORMALIZE, ("-arch=sm_90a",)), "l2_normalize<float>", "sm_90")
    limited = source(original.ptx, "--maxrregcount=32", "-Xptxas=-O3,-w", form="ptx")
    assert build(limited, "l2_normalize<float>", "sm_90").resources.registers == 32 < original.resources.registers


def test_an_extern_c_kernel_has_only_what_its_file_says(source):
    original = build(source(TEXT), "plain", "sm_90")
    assert build(as_form(source, original, "ptx"), "plain", "sm_90").parameters == (
        Parameter("opaque", 8, DType.INT64),
        Parameter("scalar", 4, DType.FLOAT32),
        Parameter("opaque", 4, DType.INT32),
        Parameter("opaque", 12),
    )
    assert {each.kind for each in build(as_form(source, original, "cubin"), "plain", "sm_90").parameters} == {"opaque"}


@pytest.mark.parametrize(("form", "runs_on"), [("ptx", range(86, 1000)), ("cubin", range(86, 90))])
def test_where_a_built_file_runs(source, form, runs_on):
    built = as_form(source, build(source("__global__ void k() {}"), "k", "sm_86"), form)
    for arch in known_archs():
        if int(arch[3:]) in runs_on:
            assert build(built, "k", arch).arch == arch
        else:
            with pytest.raises(UnsupportedError, match=f"for sm_86, which cannot run on {arch}"):
                build(built, "k", arch)


def test_a_required_block_is_held(source):
    text = (
        ".version 8.0\n.target sm_80\n.address_size 64\n// .entry gone() {\n.visible .entry k() .reqntid 128 { ret; }"
    )
    kernel = build(source(text, form="ptx"), "k", "sm_80")
    assert build(Source(kernel.binary, form="cubin"), "k", "sm_80").resources == kernel.resources
    assert violations(kernel, Geometry((1, 1, 1), (128, 1, 1))) == ()
    assert "compiled for (128, 1, 1)" in violations(kernel, Geometry((1, 1, 1), (64, 1, 1)))[0]


def test_bad_files_and_names(source):
    original = build(source(TEXT), "plain", "sm_90")
    for form in ("ptx", "cubin"):
        with pytest.raises(CompileError, match="Did you mean 'plain'"):
            build(as_form(source, original, form), "plane", "sm_90")
        with pytest.raises(CompileError, match=f"is not (a )?(?i:{form})"):
            build(dataclasses.replace(source(TEXT), form=form), "plain", "sm_90")
    whole = original.binary.read_bytes()
    for kept in (30, 64, len(whole) // 2):
        with pytest.raises(CompileError, match="truncated or damaged"):
            build(source(whole[:kept], file=f"{kept}.cubin", form="cubin"), "plain", "sm_90")
    broken = original.ptx.replace("ret;", "nonsense;")
    with pytest.raises(CompileError, match=r"(?s)broken.ptx does not compile.*line \d+.*nonsense"):
        build(source(broken, file="broken.ptx", form="ptx"), "plain", "sm_90")
    with pytest.raises(CompileError, match="nonsense"):
        assemble(broken, "sm_90")
