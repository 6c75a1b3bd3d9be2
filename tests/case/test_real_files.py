"""Kernels as libraries write them, checked from the command line with no edit."""

import pytest

from kerncheck.compile.build import build
from kerncheck.compile.kernel import Source
from kerncheck.errors import CompileError

OVERLOADED = """
    namespace ops {
    struct Span { int n; };
    template <class T> __global__ void scale(const T* __restrict__ x, T* y, Span s) {
      if (threadIdx.x < s.n) y[threadIdx.x] = x[threadIdx.x] * 2;
    }
    template <class T> __global__ void scale(const T* x, T* y, int n, float by = 3) {
      if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] * by;
    }
    }
    __global__ void fill(float* y) { *y = 1; }
    __global__ void fill(int* y) { *y = 1; }
    """
MULTI_TENSOR = """
    template <int Depth> struct Lists { void* addresses[Depth][6]; char tag[3]; int sizes[6]; long last; };
    struct Twice {
      __device__ void operator()(Lists<2>& lists, bool* overflowed) {
        for (int i = threadIdx.x; i < lists.sizes[blockIdx.x]; i += blockDim.x)
          ((float*)lists.addresses[1][blockIdx.x])[i] = lists.last * ((float*)lists.addresses[0][blockIdx.x])[i];
      }
    };
    template <class L, class F, class... A> __global__ void apply(L lists, F functor, A... rest) {
      functor(lists, rest...);
    }
    """
VECTOR = """
    params: {n: {min: 1, max: 32}}
    inputs: {x: {shape: [n]}}
    outputs: {y: {shape: [n]}}
    archs: []
    """


def test_parameters_pick_an_overload(project):
    project.write("k.cu", OVERLOADED)
    target = "target: {cuda: k.cu, grid: 1, block: 32, kernel: %s, args: [x, y, %s]}\n    reference: {expr: %s * x}\n"
    by_two = VECTOR + target % ("ops::scale(const float* x, float* y, Span s)", "{struct: [{int32: n}]}", 2)
    by_three = VECTOR + target % ("ops::scale<float>(const float*, float*, int, float)", "n, 3", 3)
    run = project.check("    ---".join([by_two, by_three, VECTOR + target % ("ops::scale<float>", "n", 2)]), examples=2)
    assert [case["status"] for case in run.cases] == ["passed", "passed", "error"], run.text
    assert "If it is overloaded, add its parameters' types" in run.cases[2]["reason"]


@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=pytest.mark.nvcc)])
def test_an_overload_is_picked_in_source_and_in_ptx(project, compiler):
    source = Source(project.write("k.cu", OVERLOADED), compiler=compiler)
    assert build(source, "fill(int *y)", "sm_90").symbol == "_Z4fillPi"
    entries = "".join(f".entry {symbol}(.param .u64 y) {{ ret; }}\n" for symbol in ("_Z4fillPf", "_Z4fillPi"))
    ptx = Source(project.write("k.ptx", f".version 8.0\n.target sm_90\n.address_size 64\n{entries}"), form="ptx")
    assert [build(ptx, name, "sm_90").symbol for name in ("fill(float* y)", "fill(int*)")] == ["_Z4fillPf", "_Z4fillPi"]
    with pytest.raises(CompileError, match=r"does not pick one kernel(.|\n)*fill\(int\*\), as _Z4fillPi"):
        build(ptx, "fill", "sm_90")


def test_init_drafts_each_overload(project):
    project.write("k.cu", OVERLOADED)
    run = project.command("init", "k.cu", "--kernel", "scale", out=project.folder / "k.yaml")
    assert run.status == 0 and run.out.read_text().count("ops::scale<{dtype}>(const {dtype}* x") == 2, run.text


def test_arrays_in_a_struct_and_a_functor(project):
    project.write("k.cu", MULTI_TENSOR)
    case = """
        params: {n: {min: 1, max: 99}}
        inputs: {a: {shape: [n]}, b: {shape: [3]}}
        outputs: {c: {shape: [n]}, d: {shape: [3]}}
        archs: []
        target:
          cuda: k.cu
          kernel: apply<Lists<2>, Twice, bool*>
          grid: 6
          block: 32
          args:
            - struct:
                - {pointer: [a, b], length: 6}
                - {pointer: [c, d], length: 6}
                - {int8: [], length: 3}
                - {int32: [n, b.numel()], length: 6}
                - {int64: 2}
            - {struct: []}
            - null
        reference: {expr: "(2 * a, 2 * b)"}
        """
    project.check(case, examples=2).passes("accuracy")
    assert "`length` must be from 2 to" in project.check(case.replace("[c, d], length: 6", "[c, d], length: 1")).text
    run = project.check(case.replace("length: 3", "length: 30"))
    assert run.status == 2 and "must be a struct of 136 bytes" in run.text


def test_a_module_finds_its_source_beside_the_calling_file(project):
    project.write("ops/k.cu", OVERLOADED)
    launcher = """
        import kerncheck, torch
        def one():
            y = torch.empty(())
            kerncheck.Module("k.cu").launch("fill(float*)", 1, 1, y)
            return y
        """
    project.write("ops/ops.py", launcher)
    project.check("{target: {python: ops/ops.py:one}, reference: {expr: 1.0}, archs: []}", examples=1).passes("race")


@pytest.mark.nvcc
def test_torchs_cuda_headers_need_no_library_beside_the_compiler(project):
    text = """
        #include <ATen/cuda/CUDAContextLight.h>
        #include <c10/util/Half.h>
        template <class T> __global__ void twice(const T* x, T* y, int n) {
          if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] * 2;
        }
        cublasHandle_t handle() { return at::cuda::getCurrentCUDABlasHandle(); }
        """
    project.write("k.cu", text)
    target = "target: {cuda: k.cu, kernel: twice<c10::Half>, grid: 1, block: 32, args: [x, y, n]}"
    case = VECTOR.replace("[n]", "[n], dtype: half") + target + "\n    reference: {expr: 2 * x}"
    project.check(case, examples=2).passes("accuracy", "race")


@pytest.mark.nvcc
def test_a_library_that_is_called_and_not_installed_is_named(project):
    source = Source(project.write("k.cu", "#include <cublas_v2.h>\n__global__ void k() {}\nint n = cublasAbsent();"))
    with pytest.raises(CompileError, match="pip install nvidia-cublas"):
        build(source, "k", "sm_90")
