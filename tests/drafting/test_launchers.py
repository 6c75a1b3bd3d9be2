"""Drafts of `call` cases, from a host function's signature."""

import json

import pytest

from tests.drafting.conftest import cases

KERNEL = "template <class T> __global__ void k(const T* x, T* y, int n) { y[threadIdx.x] = x[threadIdx.x]; }\n"
LAUNCH = "k<<<1, 32>>>(x, y, 32);"


def targets(found):
    return [case["target"].get("call") or case["target"]["kernel"] for case in found.values()]


def test_the_outermost_launchers_are_drafted_and_kernels_that_have_none(tmp_path):
    text = f"""
        {KERNEL}
        __global__ void alone(float* y) {{}}
        __global__ void shown(float* y) {{}}
        struct Context;
        static void inner(const float* x, float* y) {{ {LAUNCH} }}
        #define GO(...) inner(__VA_ARGS__)
        void outer(const float* x, float* y, cudaStream_t s = 0) {{ GO(x, y); }}
        void clear(const float* x, float* y) {{ {LAUNCH} }}
        void opaque(Context* context, float* y) {{ clear(0, y); }}
        void benchmark(int n) {{ outer(0, 0); }}
        int round_up(int n) {{ return n; }}
        int main() {{ shown<<<1, 1>>>(0); benchmark(1); }}
    """
    found = cases(tmp_path, text)
    assert targets(found) == ["outer", "clear", "alone", "shown"]
    assert found["outer"]["target"] == {"cuda": "k.cu", "call": "outer", "args": ["x", "y", "stream"]}
    assert targets(cases(tmp_path, text, "k")) == ["outer", "clear"]
    assert targets(cases(tmp_path, text, "inner")) == ["inner"]
    assert cases(tmp_path, text, "opaque")["opaque"]["target"]["args"] == [None, "y"]


@pytest.mark.parametrize(
    ("uses", "dtypes"),
    [
        ("", "float32"),
        ("template void go<half>(const half*, half*);", "float16"),
        ("#define ONE(T) template void go(const T*, T*);\nONE(double) ONE(half)", ["float64", "float16"]),
        ("template <> void go<double>(const double* x, double* y) {}", "float64"),
        ("template <class U> void via() { go<U>(0, 0); }\nint main() { via<half>(); }", "float16"),
        (
            "#ifdef ABSENT\ntemplate void go(const half*, half*);\n#else\ntemplate void go(const int*, int*);\n#endif",
            "int32",
        ),
    ],
)
def test_a_templates_types_are_those_that_it_is_instantiated_with(tmp_path, uses, dtypes):
    case = cases(tmp_path, f"{KERNEL}template <class T> void go(const T* x, T* y) {{ {LAUNCH} }}\n{uses}")["go"]
    name = case["inputs"]["x"]["dtype"]
    assert (case["target"]["call"], case["params"][name]) == (f"go<{{{name}}}>", dtypes)


def test_a_params_struct_goes_by_name_with_strides_and_a_librarys_own_types(tmp_path):
    case = cases(
        tmp_path,
        """
        struct Base { using index_t = uint32_t; int batch, dim; index_t x_batch_stride, x_c_stride; int unused; };
        struct Params : Base { void* __restrict__ x_ptr; void* bias_ptr; void* out_ptr; };
        template <class in_t, class weight_t> __global__ void k(Params p) {
          auto* x = reinterpret_cast<in_t*>(p.x_ptr) + p.batch * p.x_batch_stride + p.dim * p.x_c_stride;
          *(in_t*)p.out_ptr = p.bias_ptr == nullptr ? *x : *reinterpret_cast<weight_t*>(p.bias_ptr);
        }
        template <class in_t, class weight_t> void go(Params& p, cudaStream_t s) { k<in_t, weight_t><<<1, 1>>>(p); }
        template void go<float, float>(Params&, cudaStream_t);
        template void go<at::Half, float>(Params&, cudaStream_t);
        """,
    )["go"]
    assert case["target"]["call"] == "go<{in_t}, {weight_dtype}>"
    assert case["let"] == {"in_t": "'at::Half' if dtype == float16 else dtype"}
    members = {"batch": "batch", "dim": "dim", "x_batch_stride": "x.stride(0)", "x_c_stride": "x.stride(1)"}
    assert case["target"]["args"] == [
        {"struct": members | {"x_ptr": "x", "bias_ptr": "bias", "out_ptr": "out"}},
        "stream",
    ]
    assert case["inputs"]["bias"] == {"shape": ["dim"], "dtype": "weight_dtype", "when": "has_bias"}
    assert list(case["outputs"]) == ["out"]


BINDINGS = """
#include <torch/extension.h>
#include "ops.h"
std::tuple<at::Tensor, at::Tensor> forward(at::Tensor x, const c10::optional<at::Tensor>& bias, torch::Tensor ids) {
  auto y = at::empty_like(x), mean = at::empty({1});
  AT_DISPATCH_FLOATING_TYPES_AND(at::kBFloat16, x.scalar_type(), "f",
    [&] { launch(x.data_ptr(), ids.data_ptr<int>()); });
  return std::make_tuple(y, mean);
}
at::Tensor step(at::Tensor& grad, at::Tensor& state, double lr) { forward(grad, {}, state); return state; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("fwd", &forward, "Forward"); }
TORCH_LIBRARY(ops, m) {
  m.def("update(Tensor grad, " "Tensor(a!) state, float lr) -> Tensor");
  m.impl("update", torch::kCUDA, &step);
}
"""


def test_an_extension_is_drafted_from_its_bindings_with_the_files_that_they_need(init, project):
    project.write("include/ops.h", "void launch(void* x, int* ids);\nvoid other(float* y);")
    project.write("csrc/gpu/kernel.cu", f'#include "ops.h"\n{KERNEL}void launch(void* x, int* ids)\n{{ {LAUNCH} }}')
    project.write("csrc/gpu/other.cu", f"{KERNEL}void other(float* y) {{ if (launch(y, 0)) {{ {LAUNCH} }} }}")
    drafted = init(project.write("csrc/bindings.cpp", BINDINGS))
    assert "It was not compiled" in drafted.text
    forward, step = drafted.cases.values()
    assert forward["target"] == {
        "cuda": ["csrc/bindings.cpp", "csrc/gpu/kernel.cu"],
        "options": ["-Iinclude"],
        "call": "forward",
        "args": ["x", "bias", "ids"],
    }
    assert (list(forward["outputs"]), forward["params"]["dtype"]) == (["y", "mean"], ["float32", "bfloat16"])
    assert (forward["inputs"]["bias"]["when"], forward["inputs"]["ids"]["dtype"]) == ("has_bias", "int32")
    assert (step["inplace"], "outputs" in step) == (["state"], False)
    assert list(init("csrc/bindings.cpp", "--kernel", "fwd", out="fwd.yaml").cases) == ["forward"]
    declared = cases(project.folder, "void other(float* y);", file="api.h")
    assert declared["other"]["target"]["cuda"] == "csrc/gpu/other.cu"


OVERLOADS = """
#include <string>
#include <factor.h>
namespace ops {
enum class Mode { kKeep, kNegate };
template <class T> __global__ void k(const T* x, T* y, int n, float by) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] * by;
}
template <class T> void go(const T* x, T* y, int n, Mode mode, const std::string& how, char side, cudaStream_t stream) {
  static_assert(sizeof(T) == 4);
  const float by = (mode == Mode::kNegate ? -1 : 1) * (how == "twice" ? 2 : 1) * (side == 'N' ? 1 : 0);
  k<<<1, 64, 0, stream>>>(x, y, n, by * FACTOR * OFFSET);
}
template <class T> void go(const T* x, T* y, int n) { k<<<1, 64>>>(x, y, n, 1.0f); }
void test() { go<float>(0, 0, 0); go<double>(0, 0, 0); }
}
"""


@pytest.mark.nvcc
def test_overloads_run_with_the_builds_options_once_they_have_a_reference(init, project, backend):
    project.write("third/factor.h", "#define OFFSET 1")
    command = {"directory": ".", "file": "k.cu", "command": "nvcc -DFACTOR=4 -isystem third -c k.cu"}
    project.write("compile_commands.json", json.dumps([command]))
    project.write("pyproject.toml", '[tool.kerncheck]\narchs = ["sm_90"]\njobs = 1\ncompile_commands = "."\n')
    drafted = init(project.write("k.cu", OVERLOADS))
    long, short = drafted.cases.values()
    assert (long["params"]["dtype"], short["params"]["dtype"]) == ("float32", ["float32", "float64"])
    assert short["target"] == {
        "cuda": "k.cu",
        "call": "ops::go<{dtype}>(const {dtype}* x, {dtype}* y, int n)",
        "args": ["x", "y", "n"],
    }
    first = drafted.path.read_text().split("---\n")[0]
    project.check(
        first + "reference: {expr: \"x * (-8 if 'Negate' in mode else 8)\"}", backend=backend, examples=3
    ).passes("accuracy")


def test_roles_and_dtypes_follow_accessors_copies_and_vector_loads(tmp_path):
    text = """
        __global__ void k(float* a, float* merged) { Vec v; v.cast_load(a + 4); v.cast_store(merged + 4); }
        void merge(float* a, float* merged) { k<<<1, 1>>>(a, merged); }
        void rotate(at::Tensor& positions, at::Tensor& q, std::optional<at::Tensor> lengths_) {
          auto lengths = lengths_.value();
          k<<<1, 1>>>(positions.const_data_ptr<int64_t>(), q.mutable_data_ptr<float>(), lengths.data_ptr<int>());
        }
    """
    merge, rotate = cases(tmp_path, text).values()
    assert (list(merge["inputs"]), list(merge["outputs"]), "inplace" in merge) == (["a"], ["merged"], False)
    assert (rotate["inplace"], rotate["inputs"]["lengths"]["dtype"]) == (["q"], "int32")
