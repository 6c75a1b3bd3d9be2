import codecs
import re

import pytest

from kerncheck.compile import toolkit
from kerncheck.compile.build import build, files_read
from kerncheck.compile.kernel import Parameter, Source
from kerncheck.dtypes import SCALARS, DType
from kerncheck.errors import CompileError, SetupError, UnsupportedError

FILL = "__global__ void fill(int* p) { *p = 4242; }\n"
HOST_CODE = """#include <map>
#include <vector>
namespace ops { namespace {
template <class T, int N> __global__ void fill(T* p, T v) { p[N] = v; }
} }
void launch(float* p) { std::vector<int> sizes(1); ops::fill<float, 0><<<sizes[0], 1>>>(p, 0); }
"""


def test_the_signature_tells_every_kind_apart(source, compiler):
    text = """#include <cstdint>
#include <cuda_fp8.h>
enum class Mode : unsigned short { a };
enum Plain { b = -1 };
struct Pair { int n; float* p; };
extern "C" __global__ void k(const float* __restrict__ p, int64_t a, size_t b, int c, unsigned d, float e, double f,
  __half g, __nv_bfloat16 h, __nv_fp8_e4m3 i, bool j, signed char l, Mode m, Plain n, const __grid_constant__ Pair o,
  float4 q, void** r) {}
"""
    scalars = "int64 uint64 int32 uint32 float32 float64 float16 bfloat16 float8_e4m3fn bool int8 uint16 int32"
    assert build(source(text, compiler=compiler), "k", "sm_90").parameters == (
        Parameter("pointer", 8),
        *(Parameter("scalar", DType(name).size, DType(name)) for name in scalars.split()),
        Parameter("struct", 16),
        Parameter("struct", 16),
        Parameter("pointer", 8),
    )


@pytest.mark.parametrize("dtype", SCALARS)
def test_a_template_takes_any_dtype_without_its_header(source, dtype):
    text = "namespace a { template <class T> __global__ void put(T* p, T v) { *p = v; } }"
    kernel = build(source(text), f"a::put<{dtype.cuda}>", "sm_80")
    assert kernel.parameters[1].dtype is dtype
    assert re.findall(r"\.entry (\w+)", kernel.ptx) == [kernel.symbol]
    assert "kerncheck" not in kernel.ptx.partition(".file")[0]


def test_a_static_kernel_without_parameters(source, compiler):
    kernel = build(source("static __global__ void idle() {}", compiler=compiler), "idle", "sm_120")
    assert kernel.parameters == ()
    assert kernel.ptx.count(".entry") == 1
    assert kernel.binary.read_bytes().startswith(b"\x7fELF")


def test_lines_and_paths_are_the_users(source, compiler):
    header = source("#pragma once\n\n__device__ void put(int* p) {\n  *p = 4242;\n}", file="my dír/inc/put.cuh").path
    text = '#include <put.cuh>\n#include "inc/put.cuh"\n__global__ void k(int* p) { put(p); }'
    main = source(text, "-I", "inc", file="my dír/k.cu", compiler=compiler)
    kernel = build(main, "k", "sm_90")
    files = dict(re.findall(r'\.file\s+(\d+) "(.*)"', kernel.ptx))
    number, line = re.findall(r"\.loc\s+(\d+) (\d+)", kernel.ptx.partition("st.global")[0])[-1]
    path = codecs.escape_decode(files[number])[0].decode()  # PTX writes bytes past ASCII in octal
    assert (path, line) == (str(header), "4")
    assert kernel.files == {main.path, header}


def test_headers_of_one_name_stay_apart(source):
    source('#include "value.h"\nconstexpr int A = VALUE_A;', file="a/a.h")
    source('#include "value.h"\nconstexpr int B = VALUE_B;', file="b/b.h")
    source("#define VALUE_A 4000", file="a/value.h")
    source("#define VALUE_B 242", file="b/value.h")
    text = """#if __has_include("a/a.h") && !__has_include("c.h")
#include "a/a.h"
#endif
/* a comment */ # include "b/b.h"
// #include "unused.h"
__global__ void k(int* p) { *p = A + B; }"""
    unused = source("", file="unused.h").path
    kernel = build(source(text), "k", "sm_90")
    assert "4242" in kernel.ptx
    assert unused not in kernel.files


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_may_be_saved_any_way(source, encoding):
    text = "// café\r\n#define V \\\r\n 4242\r\n__global__ void k(int* p) { *p = V; } // no newline"
    assert "4242" in build(source(text.encode(encoding)), "k", "sm_90").ptx


def test_floating_point_options_reach_the_ptx_and_the_cubin(source):
    text = "__global__ void k(float* p) { *p = p[1] / p[2]; }"
    plain, fast = (build(source(text, *options), "k", "sm_90") for options in ((), ("--use_fast_math",)))
    assert "div.rn.f32" in plain.ptx and "div.approx.ftz.f32" in fast.ptx
    assert fast.resources.registers < plain.resources.registers


def test_options_from_an_nvcc_command_line(source, compiler):
    source("#define BASE 4000", file="config.h")
    options = (
        "-O3 -std=c++14",
        "--expt-relaxed-constexpr",
        "-Xcompiler",
        "-fPIC",
        "-Xptxas -O2,-v",
        "-maxrregcount",
        "32",
    )
    options += (
        "-DITEM=unsigned int",
        "-rdc=true",
        "-dlto",
        "-D",
        "REST=242",
        "-include config.h",
        "-gencode=arch=compute_90,code=sm_90",
    )
    kernel = build(
        source("__global__ void k(ITEM* p) { *p = BASE + REST; }", *options, compiler=compiler), "k", "sm_90"
    )
    assert "4242" in kernel.ptx


def test_an_arch_option_sets_the_route(source):
    specific = source(FILL, "-arch=sm_90a")
    assert ".target sm_90a" in build(specific, "fill", "sm_90").ptx
    for arch in ("sm_80", "sm_100"):
        with pytest.raises(UnsupportedError, match=f"sm_90a, which cannot run on {arch}"):
            build(specific, "fill", arch)
    through_ptx = build(source(FILL, "-arch=compute_80"), "fill", "sm_100")
    assert ".target sm_80" in through_ptx.ptx
    assert build(Source(through_ptx.binary, form="cubin"), "fill", "sm_100").resources == through_ptx.resources


def test_an_error_carries_the_whole_log(source, compiler):
    header = source("\n__device__ int f() { return first_mistake; }", file="h.cuh").path
    main = source('#include "h.cuh"\n\n__global__ void k() { second_mistake(); }', compiler=compiler)
    with pytest.raises(CompileError) as caught:
        build(main, "k", "sm_90")
    assert f'{header}(2): error: identifier "first_mistake"' in str(caught.value)
    assert f'{main.path}(3): error: identifier "second_mistake"' in str(caught.value)
    assert {header, main.path} <= files_read()


def test_a_missing_kernel_gets_a_suggestion(source, compiler):
    text = "template <class T> __global__ void __launch_bounds__((2 * 64)) softmax(T* p) {}"
    with pytest.raises(CompileError, match=r"has no kernel 'sofmax'. Did you mean 'softmax'"):
        build(source(text, compiler=compiler), "sofmax<float>", "sm_90")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("helper", "__global__"),
        ("table", "table"),
        ("declared", "declared"),
        ("put", "template arguments"),
        ("put<", "put<"),
        ("", "expected"),
    ],
)
def test_a_name_that_is_no_kernel(source, name, message):
    text = """__device__ void helper() {} __device__ int table; __global__ void declared();
template <class T> __global__ void put(T*) {}"""
    with pytest.raises(CompileError, match=message):
        build(source(text), name, "sm_90")


def test_bad_files_options_and_architectures(source, tmp_path):
    with pytest.raises(CompileError, match=r"cannot read .*absent.cu: No such file"):
        build(Source(tmp_path / "absent.cu"), "k", "sm_90")
    with pytest.raises(CompileError, match="--no-such-option"):
        build(source(FILL, "--no-such-option"), "fill", "sm_90")
    with pytest.raises(CompileError, match="-I needs a value"):
        build(source(FILL, "-I"), "fill", "sm_90")
    with pytest.raises(SetupError, match=r"does not know the architecture sm_35. It knows .*sm_75, sm_80"):
        build(source(FILL), "fill", "sm_35")
    with pytest.raises(CompileError, match="write it like sm_90"):
        build(source(FILL), "fill", "hopper")


@pytest.mark.nvcc
def test_auto_goes_on_to_nvcc_for_host_code(source):
    kernel = build(source(HOST_CODE, compiler="auto"), "ops::fill<__half, 3>", "sm_90")
    assert kernel.compiler.startswith("nvcc 1")
    assert kernel.parameters[1].dtype is DType.FLOAT16
    assert build(source(FILL, compiler="auto", file="plain.cu"), "fill", "sm_90").compiler.startswith("NVRTC 1")


def test_without_nvcc_the_error_says_so(source, monkeypatch):
    monkeypatch.setattr(toolkit, "find_nvcc", lambda: None)
    with pytest.raises(CompileError, match=r'(?s)open source file "map".*nvcc.*is not installed'):
        build(source(HOST_CODE, compiler="auto"), "ops::fill<float, 0>", "sm_90")
    with pytest.raises(SetupError, match="--cuda-home"):
        build(source(FILL, compiler="nvcc"), "fill", "sm_90")


@pytest.mark.nvcc
def test_a_makefiles_variables_do_not_reach_nvcc(source, monkeypatch):
    for name in ("INCLUDES", "LIBRARIES", "PTXAS_FLAGS"):
        monkeypatch.setenv(name, "not an option")
    assert "4242" in build(source(FILL, compiler="nvcc"), "fill", "sm_90").ptx


def test_the_named_toolkit_comes_first(source, tmp_path, monkeypatch):
    named, variable = (source("", file=f"{home}/bin/nvcc").path for home in ("named", "variable"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "variable"))
    assert toolkit.find_nvcc() == variable
    toolkit.use_cuda_home(tmp_path / "named")
    assert toolkit.find_nvcc() == named
    with pytest.raises(SetupError, match="has no bin/nvcc"):
        toolkit.use_cuda_home(tmp_path)


def test_code_that_needs_an_architectures_own_instructions_gets_them(source):
    text = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    kernel = build(source(text), "k", "sm_90")
    assert (kernel.arch, kernel.compiler.endswith("for sm_90a")) == ("sm_90", True)
    for options, arch in [((), "sm_80"), ((), "sm_100"), (("-arch=sm_90",), "sm_90")]:
        with pytest.raises(CompileError, match=f"does not compile for {arch}\\."):
            build(source(text, *options), "k", arch)
