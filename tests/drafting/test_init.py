import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kerncheck.case.json_schema import case_schema
from kerncheck.case.loader import load_file
from kerncheck.case.model import Case
from kerncheck.drafting.declarations import scan
from kerncheck.drafting.draft import render
from kerncheck.drafting.instance import instance_of
from kerncheck.drafting.kernel_case import KernelCase

HERE = Path(__file__).parent
SAMPLES = HERE.parent / "samples/cuda"
STYLES = (HERE / "styles.cu").read_text()
SCALE = "__global__ void scale(const float* x, float* y, int n) { int i = threadIdx.x; if (i < n) y[i] = x[i]; }\n"


def drafts(text):
    """Without the compiler."""
    found = scan({Path("k.cu"): text})
    return [KernelCase(instance_of(each, found)).draft("k.cu") for each in found.functions if each.is_kernel]


def cases(text):
    return {case["name"].removesuffix("-draft"): case for case in yaml.safe_load_all(render(drafts(text)))}


def shapes(case):
    return {name: each["shape"] for key in ("inputs", "outputs") for name, each in case.get(key, {}).items()}


def test_drafts_of_sound_kernels_pass_and_say_what_they_left_out(init, project):
    drafted = init(HERE / "styles.cu")
    assert list(drafted.cases) == ["axpy", "matmul", "gather", "total", "negate4", "gated", "transpose"]
    for words in ("Nothing has been checked yet", "wrong guess, not a bug", "shape of src, dst"):
        assert words in drafted.text
    assert "a finding may be a wrong guess" in drafted.path.read_text()
    for case in drafted.cases.values():
        jsonschema.validate(case, case_schema())
    run = project.command(
        "run", drafted.path, "--backend", "cpu", "--examples", 3, "-k", "gather or total or transpose"
    )
    assert (run.status, len(run.cases)) == (0, 3), run.text
    for case in run.cases:
        assert (case["status"], case["checks"]["accuracy"]) == ("passed", "not run: the case has no reference")
        assert f"PASSED {case['name'].removesuffix('-draft')}-draft" in run.text


def test_shapes_roles_and_launches_follow_the_indexing():
    found = cases(STYLES)
    assert shapes(found["matmul"]) == {"A": ["M", "K"], "B": ["K", "N"], "C": ["M", "N"]}
    assert found["matmul"]["target"]["kernel"] == "blas::v2::matmul<{dtype}>"
    assert found["matmul"]["target"]["block"] == [16, 16]
    assert found["axpy"]["inplace"] == ["y"]
    assert found["gather"]["inputs"]["ids"] == {"shape": ["rows"], "dtype": "int64", "range": [0, "entries - 1"]}
    assert found["total"]["outputs"] == {"sum": {"shape": [1], "dtype": "float32", "init": "zeros"}}
    assert found["total"]["deterministic"] is False
    assert found["negate4"]["params"]["n"]["multiple_of"] == 8
    assert shapes(found["transpose"]) == {"from_": ["height", "width"], "to": ["width", "height"]}


@pytest.mark.parametrize("name", ["bias_relu", "box_filter", "clipped_sum", "l2_normalize", "row_mean", "softmax"])
def test_a_sample_gets_the_tensors_of_its_own_case(name):
    written = yaml.safe_load((SAMPLES / f"{name}.yaml").read_text())
    drafted = cases((SAMPLES / f"{name}.cu").read_text())[name]
    assert shapes(drafted) == shapes(written)
    assert list(drafted["outputs"]) == list(written["outputs"])
    assert drafted["target"]["block"] == written["target"]["block"] or name in ("bias_relu", "softmax")  # any will do


def test_each_guessed_line_is_marked():
    text = render(drafts((SAMPLES / "softmax.cu").read_text()))
    marked = {line.split(":")[0].strip() for line in text.splitlines() if "  # GUESS: " in line}
    assert marked == {"rows", "cols", "dtype", "x", "y", "grid", "block"}


def test_the_launch_is_taken_from_host_code():
    (case,) = cases("""
        #define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
        struct Relu { __device__ float operator()(float v) const { return fmaxf(v, 0); } };
        template <typename T, class Op> __global__ void map(const T* in, T* out, size_t total, int cols, Op op) {
          size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
          if (i < total) out[i] = op(in[i]);
        }
        void launch(const double* a, double* b, size_t n, int width) {
          assert(width % 4 == 0);
          dim3 block(width < 64 ? 32 : 128), grid(CEIL_DIV(n, block.x));
          map<double, Relu><<<grid, block, width * sizeof(float)>>>(a, b, n, width, Relu{});
        }
    """).values()
    target = case["target"]
    assert (target["kernel"], case["params"]["dtype"]) == ("map<{dtype}, Relu>", "float64")
    assert target["grid"] == "cdiv(total, 32 if cols < 64 else 128)"
    assert (target["block"], target["shared"]) == ("32 if cols < 64 else 128", "cols * 4")
    assert case["where"] == ["cols % 4 == 0"]


@pytest.mark.parametrize(("grid", "shape"), [("input.size(0)", "input_size_0"), ("2 * props.multiProcessorCount", "d")])
def test_a_launcher_may_ask_torch_or_the_device_for_its_grid(grid, shape, tmp_path):
    text = """
        template <typename scalar_t> __global__ void twice(scalar_t* out, const scalar_t* input, int d) {
          for (int c = threadIdx.x; c < d; c += blockDim.x) out[blockIdx.x * d + c] = 2 * input[blockIdx.x * d + c];
        }
        void launch(torch::Tensor& out, torch::Tensor& input) {
          const int d = input.size(-1);
          TORCH_CHECK(input.numel() > 0, "empty");
          dim3 grid(GRID), block(std::min(d, 1024));
          AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "twice", [&] {
            twice<scalar_t><<<grid, block, 0, stream>>>(out.data_ptr<scalar_t>(), input.data_ptr<scalar_t>(), d);
          });
        }
    """.replace("GRID", grid)
    case = cases(text)["twice"]
    assert (shapes(case)["out"][0], case["target"]["block"]) == (shape, "min(d, 1024)")
    (tmp_path / "k.cu").touch()
    (tmp_path / "draft.yaml").write_text(render(drafts(text)))
    assert [type(each) for each in load_file(tmp_path / "draft.yaml")] == [Case]


@pytest.mark.parametrize(
    ("dispatch", "dtypes"),
    [
        ("AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16,", ["float32", "float16", "bfloat16"]),
        ("AT_DISPATCH_FLOATING_TYPES_AND(at::kBFloat16,", ["float32", "bfloat16"]),
    ],
)
def test_the_types_that_a_launcher_dispatches_on_are_drawn(dispatch, dtypes):
    text = """
        template <typename scalar_t> __global__ void one(scalar_t* out, int n) { out[threadIdx.x % n] = 1; }
        void launch(torch::Tensor& out) {
          DISPATCH out.scalar_type(), "one", [&] { one<scalar_t><<<1, 32>>>(out.data_ptr<scalar_t>(), 32); });
        }
    """.replace("DISPATCH", dispatch)
    assert cases(text)["one"]["params"]["dtype"] == dtypes


def test_every_bundled_kernel_gets_a_draft_that_loads(tmp_path):
    found = scan({path: path.read_text() for path in sorted((HERE.parents[1] / "kernels").glob("*.cuh"))})
    made = [KernelCase(instance_of(each, found)).draft("k.cu") for each in found.functions if each.is_kernel]
    (tmp_path / "k.cu").touch()
    (tmp_path / "draft.yaml").write_text(render(made))
    assert len(made) > 10
    assert [type(case) for case in load_file(tmp_path / "draft.yaml")] == [Case] * len(made)


@settings(max_examples=40)
@given(st.data())
def test_damaged_source_still_gives_yaml(data):
    kernel = data.draw(st.sampled_from(STYLES.split("\n\n")[4:]))
    start = data.draw(st.integers(0, len(kernel)))
    patch = data.draw(st.text("(){}[]<>,;*=&:?/-0n ", max_size=3))
    made = drafts(kernel[:start] + patch + kernel[start + data.draw(st.integers(0, 12)) :])
    assert len(list(yaml.safe_load_all(render(made)))) == len(made)


def test_it_never_overwrites(init, project):
    source = project.write("my kernels #1.cu", SCALE)
    assert init(source, out=None).status == 0
    draft = project.folder / "my kernels #1.yaml"
    draft.write_text("edited")
    again = init(source, out=None)
    assert (again.status, draft.read_text()) == (2, "edited")
    assert "never overwrites" in again.text


def test_it_points_editors_at_a_schema_only_if_one_is_saved(init, project):
    source = project.write("k.cu", SCALE)
    assert "$schema" not in init(source).path.read_text()
    project.write("kerncheck.schema.json", "{}")
    text = init(source, out="cases/k.yaml").path.read_text()
    assert text.startswith("# yaml-language-server: $schema=../kerncheck.schema.json\n")


def test_a_file_saved_on_windows_gives_the_same_draft(init, project):
    source = project.write("k.cu", SCALE)
    clean = init(source).cases
    source.write_bytes(SCALE.replace("\n", "\r\n").encode("utf-16"))
    assert init(source, out="other.yaml").cases == clean


def test_a_type_that_does_not_compile_is_dropped(init, project):
    source = project.write(
        "k.cu",
        "#include <cuda_fp16.h>\ntemplate <class T> __global__ void k(T* y) { static_assert(sizeof(T) == 4); *y = 1; }",
    )
    drafted = init(source)
    assert drafted.cases["k"]["params"]["dtype"] == "float32"
    assert "float16 does not compile" in drafted.path.read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SCALE.replace("x[i]", "missing"), '"missing" is undefined'),
        (
            "__global__ void k(dim3 size, int* y) { *y = size.x; }",
            "argument 1",
        ),
    ],
)
def test_a_draft_that_cannot_run_is_kept_and_says_why(init, project, text, cause):
    project.write("pyproject.toml", '[tool.kerncheck]\ncompiler = "nvrtc"\n')
    drafted = init(project.write("k.cu", text))
    assert (drafted.status, drafted.path.is_file()) == (2, True)
    assert "It will not run as it is" in drafted.text
    assert cause in drafted.text


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("k.cu", SCALE, ["--kernel", "scal"], "Did you mean 'scale'?"),
        ("k.cu", f"namespace a {{ {SCALE} }} namespace b {{ {SCALE} }}", ["--kernel", "scale"], "a::scale, b::scale"),
        ("k.cu", "int main() {}", [], "defines no __global__ function"),
        ("k.cu", "".join(SCALE.replace("scale", f"k{i}") for i in range(33)), [], "Name one with --kernel"),
        ("k.yaml", "target: {}", [], "not source code"),
        ("k.py", "def a(x): ...\ndef b(x): ...", [], "It has a, b."),
        ("k.py", "x = 1\ndef a(x:", [], "k.py:2"),
        ("k.py", "@triton.jit\ndef k(p): ...\ndef go(x): ...", ["--kernel", "k"], "function that launches it"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(init, project, name, text, options, message):
    drafted = init(project.write(name, text), *options)
    assert (drafted.status, drafted.path.exists()) == (2, False)
    assert message in drafted.text


OPS = """
import torch

def norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, eps=1e-6, *, fast: bool = False):
    batch, tokens, width = x.shape
    y = x * weight / (x.abs().amax(-1, keepdim=True) + eps)
    return y if bias is None else y + bias

def step(p, grad, lr, steps, mode="plain"):
    for _ in range(steps):
        p.sub_(grad, alpha=lr)
"""


def test_python_functions_are_drafted_from_annotations_defaults_and_uses(init, project):
    source = project.write("ops.py", OPS)
    norm = init(source, "--kernel", "norm", out="cases/norm.yaml").cases["norm"]
    assert shapes(norm) == {"x": ["batch", "tokens", "width"], "weight": ["width"], "bias": ["width"]}
    assert norm["inputs"]["bias"]["when"] == "has_bias"
    assert (norm["params"]["eps"], norm["params"]["fast"]) == (1e-6, [False, True])
    step = init(source, "--kernel", "step", out="cases/step.yaml").cases["step"]
    assert (list(step["inputs"]), step["inplace"]) == (["p", "grad"], ["p"])
    run = project.command("run", "cases", "--backend", "cpu", "--examples", 4)
    assert [case["status"] for case in run.cases] == ["passed", "passed"], run.text


def test_it_imports_neither_the_file_nor_torch(project):
    project.write("ops.py", "raise SystemExit('imported')\ndef double(x): return 2 * x")
    script = "import sys, kerncheck.cli as c\ntry: c.main(['init', 'ops.py'])\nfinally: print('torch' in sys.modules)"
    environment = {"PYTHONPATH": str(HERE.parents[1] / "harness")}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "False"), done.stderr


def test_macros_with_arguments_are_expanded_as_last_defined():
    found = cases("""
        #define LOOP(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
        #define SELF(a) SELF(a) SELF(a)
        template <class T> __global__ void a(const T* x, T* y, int total, int k) { LOOP(i, total) y[i] = x[i] * k; }
        template <class T> __global__ void b(T* y) { y[threadIdx.x] = SELF(1); }
        #define LAUNCH(T) a<T><<<grid, block>>>(x, y, n, 2)
        void first(int n) { dim3 const grid(n / 96 + 1), block(96); LAUNCH(double); }
        #undef LAUNCH
        #define LAUNCH(T) b<T><<<1, 7>>>(y)
        void second() { LAUNCH(float); }
    """)
    assert shapes(found["a"]) == {"x": ["total"], "y": ["total"]}
    assert [(each["params"]["dtype"], each["target"]["block"]) for each in found.values()] == [
        ("float64", 96),
        ("float32", 7),
    ]


@pytest.mark.parametrize(
    ("host", "block"),
    [
        ("int threads = 32; while (threads < n) threads *= 2;", "threads"),
        ("int threads = 32; threads ^= n;", "threads"),
        ("int threads = 32; if (n > 32) threads = 64;", "threads"),
        ("int threads = 32; if (n > 32) { threads = 64; }", "threads"),
        ("int threads = n; threads = min(threads, 64);", "min(n, 64)"),
    ],
)
def test_a_size_that_the_host_may_change_is_not_taken_as_read(host, block):
    case = cases(SCALE + f"void go(int n) {{ {host} scale<<<1, threads>>>(x, y, n); }}")["scale"]
    assert case["target"]["block"] == block


def test_a_host_template_gives_its_types_and_may_launch_through_a_pointer():
    (case,) = cases("""
        template <class T> __global__ void k(T* y) { y[threadIdx.x] = 1; }
        template <int N, class U> void run(U* y) { auto kernel = &k<U>; kernel<<<1, 96>>>(y); }
        template void run<1, half>(half*);
        template void run<1, double>(double*);
    """).values()
    assert (case["params"]["dtype"], case["target"]["block"]) == (["float16", "float64"], 96)


@pytest.mark.parametrize(
    ("read", "is_whole"),
    [
        ("reinterpret_cast<const Pack<4>*>(x)[i].v", True),
        ("n % 4 ? x[i] : reinterpret_cast<const float4*>(x)[i].x", False),
        ("reinterpret_cast<const int*>(x)[i]", False),
    ],
)
def test_odd_lengths_are_left_out_only_for_vectors_with_no_tail(read, is_whole):
    assert ("multiple_of" in cases(SCALE.replace("x[i]", read))["scale"]["params"]["n"]) == is_whole


@pytest.mark.parametrize(
    ("read", "is_optional"),
    [
        ("x != nullptr ? x[i] : 0", True),
        ("x ? x[i] : 0", True),
        ("!x[i]", False),
        ("*x == 0", False),
        ("x == y ? 0 : x[i]", False),
        ("x[i]; assert(x != nullptr)", False),
    ],
)
def test_a_pointer_that_is_tested_for_null_is_optional(read, is_optional):
    case = cases(SCALE.replace("x[i]", read))["scale"]
    assert case["inputs"]["x"].get("when") == ("has_x" if is_optional else None)
    assert ("has_x" in case["params"]) == is_optional


def test_a_function_among_the_template_arguments_is_taken_from_its_use():
    (case,) = cases("""
        template <class T, T (*ACT)(const T&)> __global__ void k(T* y) { __stcs(y + threadIdx.x, ACT(1)); }
        void go() { k<scalar_t, ops::silu<scalar_t>><<<1, 32>>>(y); }
    """).values()
    assert case["target"]["kernel"] == "k<{dtype}, ops::silu<{dtype}>>"


@pytest.mark.parametrize("update", ["+=", "%=", "^=", "<<=", ">>="])
def test_a_compound_assignment_makes_a_tensor_inplace(update):
    case = cases(SCALE.replace("float", "int").replace("y[i] =", f"y[i] {update}"))["scale"]
    assert case["inplace"] == ["y"]


def test_a_store_with_a_cache_hint_makes_an_output():
    case = cases(SCALE.replace("y[i] = x[i]", "__stcs(y + i, __ldg(&x[i]))").replace("y", "mean"))["scale"]
    assert (list(case["outputs"]), "inplace" in case) == (["mean"], False)


def test_the_draft_of_a_scatter_shows_no_race_and_nothing_unwritten(project):
    source = """
        __global__ void put(const float* x, float* table, const long long* slots, int width, int block_size) {
          for (int i = threadIdx.x; i < width; i += blockDim.x)
            table[slots[blockIdx.x] * width + i] = x[blockIdx.x * width + i];
        }
    """
    project.write("k.cu", source)
    assert cases(source)["put"]["target"]["grid"] == "rows"
    assert "range" in cases(source.replace("i] = x", "i] += x"))["put"]["inputs"]["slots"]
    project.check(render(drafts(source)) + "archs: []", examples=8).passes("race", "unwritten")


ACTIVATED = """
namespace lib {
ENUM
template <typename T, KIND ACT> __global__ void act(T* y) { y[threadIdx.x] = int(ACT); }
HOST
}
"""
SCOPED = "enum class Act : int { None, Silu = 2, Gelu };"


@pytest.mark.parametrize(
    ("enum", "kind", "host", "wanted"),
    [
        (SCOPED, "Act", "void go(float* y) { act<float, Act::Silu><<<1, 32>>>(y); }", "lib::Act::Silu"),
        (
            SCOPED,
            "lib::Act",
            "constexpr Act kA = Act::Gelu; void go() { act<float, kA><<<1, 1>>>(0); }",
            "lib::Act::Gelu",
        ),
        ("typedef enum { kOff, kOn } Act;", "Act", "void go() { act<float, kOn><<<1, 32>>>(0); }", "lib::Act::kOn"),
        ("struct Op { enum Act { kOff, kOn }; };", "Op::Act", "", ["lib::Op::Act::kOff", "lib::Op::Act::kOn"]),
        (SCOPED, "int", "void go(float* y) { act<float, 3><<<1, 32>>>(y); }", 3),
    ],
)
def test_an_enum_template_argument_is_drafted_by_name(enum, kind, host, wanted):
    text = ACTIVATED.replace("ENUM", enum).replace("KIND", kind).replace("HOST", host)
    assert cases(text)["act"]["params"]["ACT"] == wanted


def test_a_draft_with_an_enum_runs(init, project):
    text = ACTIVATED.replace("ENUM", SCOPED).replace("KIND", "Act").replace("HOST", "")
    drafted = init(project.write("act.cu", text))
    run = project.command("run", drafted.path, "--backend", "cpu", "--examples", 3)
    assert run.case["status"] in ("passed", "failed"), run.text
    assert run.case["kernels"][0]["name"].startswith("lib::act<float, lib::Act::")
