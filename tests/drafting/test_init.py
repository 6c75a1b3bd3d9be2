import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kerncheck.case.json_schema import case_schema
from kerncheck.errors import SetupError
from tests.drafting.conftest import cases, drafts, shapes

HERE = Path(__file__).parent
STYLES = (HERE / "styles.cu").read_text()
SCALE = "__global__ void scale(const float* x, float* y, int n) { int i = threadIdx.x; if (i < n) y[i] = x[i]; }\n"


def test_kernels_with_no_launcher_get_drafts_that_leave_the_grid_to_fill_in(init, project):
    drafted = init(HERE / "styles.cu")
    found = drafted.cases
    assert list(found) == ["axpy", "matmul", "gather", "total", "negate4", "gated", "transpose"]
    for words in ("Nothing has been checked yet", "wrong guess, not a bug", "shape of src, dst", "for image.gains"):
        assert words in drafted.text
    assert drafted.path.read_text().count("# GUESS: fill in the launch") == 2 * len(found)
    for case in found.values():
        jsonschema.validate(case, case_schema())
    assert found["matmul"]["target"]["kernel"] == "blas::v2::matmul<{dtype}>"
    assert (found["axpy"]["inplace"], list(found["matmul"]["outputs"])) == (["y"], ["C"])
    assert found["total"]["outputs"]["sum"]["init"] == "zeros"
    assert found["total"]["deterministic"] is False
    assert found["negate4"]["params"]["mode"] == ["Mode::kCopy", "Mode::kNegate"]
    assert found["transpose"]["target"]["args"] == [
        {"struct": {"size": {"struct": {"height": "height", "width": "width"}}, "from": "from_", "to": "to"}}
    ]
    run = project.command("run", drafted.path, "--backend", "cpu", "--examples", 3, "-k", "axpy or gather")
    assert (run.status, len(run.cases)) == (0, 2), run.text
    assert {case["checks"]["accuracy"] for case in run.cases} == {"not run: the case has no reference"}


def test_every_bundled_kernel_gets_a_draft_that_loads(tmp_path):
    assert len(cases(tmp_path, f'#include "{HERE.parents[1] / "kernels/kernels.cu"}"')) > 10


@settings(max_examples=40)
@given(st.data())
def test_damaged_source_still_gives_yaml_or_an_error(tmp_path_factory, data):
    texts = [*STYLES.split("\n\n")[4:], (HERE / "library/rms_norm.cu").read_text()]
    text = data.draw(st.sampled_from(texts))
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text("(){}[]<>,;*=&:?/-0n ", max_size=3))
    try:
        made = drafts(
            tmp_path_factory.mktemp("damaged"), text[:start] + patch + text[start + data.draw(st.integers(0, 12)) :]
        )
    except SetupError as error:
        assert "defines no __global__ function" in error.cause
    else:
        assert all("target" in case for case in yaml.safe_load_all(made))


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


def test_a_draft_that_cannot_run_is_kept_and_says_why(init, project):
    project.write("pyproject.toml", '[tool.kerncheck]\ncompiler = "nvrtc"\n')
    drafted = init(project.write("k.cu", SCALE.replace("x[i]", "missing")))
    assert (drafted.status, drafted.path.is_file()) == (2, True)
    assert "It will not run as it is" in drafted.text
    assert '"missing" is undefined' in drafted.text


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("k.cu", SCALE, ["--kernel", "scal"], "Did you mean 'scale'?"),
        ("k.cu", f"namespace a {{ {SCALE} }} namespace b {{ {SCALE} }}", ["--kernel", "scale"], "a::scale, b::scale"),
        ("k.h", "void go(float* y);", ["--kernel", "go"], "no .cu or .cpp file near it defines go"),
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
    environment = {"PYTHONPATH": os.pathsep.join([str(HERE.parents[1] / "harness"), *sys.path])}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "False"), done.stderr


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
def test_a_pointer_that_is_tested_for_null_is_optional(tmp_path, read, is_optional):
    case = cases(tmp_path, SCALE.replace("x[i]", read))["scale"]
    assert case["inputs"]["x"].get("when") == ("has_x" if is_optional else None)
    assert ("has_x" in case["params"]) == is_optional


def test_a_function_among_the_template_arguments_is_taken_from_its_use(tmp_path):
    (case,) = cases(
        tmp_path,
        """
        template <class T, T (*ACT)(const T&)> __global__ void k(T* y) { __stcs(y + threadIdx.x, ACT(1)); }
        int main() { k<scalar_t, ops::silu<scalar_t>><<<1, 32>>>(y); }
    """,
    ).values()
    assert case["target"]["kernel"] == "k<{dtype}, ops::silu<{dtype}>>"


@pytest.mark.parametrize("update", ["+=", "%=", "^=", "<<=", ">>="])
def test_a_compound_assignment_makes_a_tensor_inplace(tmp_path, update):
    case = cases(tmp_path, SCALE.replace("float", "int").replace("y[i] =", f"y[i] {update}"))["scale"]
    assert case["inplace"] == ["y"]


def test_a_pointer_whose_use_is_not_seen_may_be_read_and_written(tmp_path):
    case = cases(tmp_path, SCALE.replace("y[i] = x[i]", "__stcs(y + i, __ldg(&x[i]))").replace("y", "mean"))["scale"]
    assert (list(case["inputs"]), case["inplace"]) == (["x", "mean"], ["mean"])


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
        (SCOPED, "Act", "int main() { act<float, Act::Silu><<<1, 32>>>(y); }", "lib::Act::Silu"),
        (
            SCOPED,
            "lib::Act",
            "constexpr Act kA = Act::Gelu; int main() { act<float, kA><<<1, 1>>>(0); }",
            "lib::Act::Gelu",
        ),
        ("typedef enum { kOff, kOn } Act;", "Act", "int main() { act<float, kOn><<<1, 32>>>(0); }", "lib::Act::kOn"),
        ("struct Op { enum Act { kOff, kOn }; };", "Op::Act", "", ["lib::Op::Act::kOff", "lib::Op::Act::kOn"]),
        (SCOPED, "int", "int main() { act<float, 3><<<1, 32>>>(y); }", 3),
    ],
)
def test_an_enum_template_argument_is_drafted_by_name(tmp_path, enum, kind, host, wanted):
    text = ACTIVATED.replace("ENUM", enum).replace("KIND", kind).replace("HOST", host)
    assert cases(tmp_path, text)["act"]["params"]["ACT"] == wanted


def test_a_draft_with_an_enum_runs(init, project):
    text = ACTIVATED.replace("ENUM", SCOPED).replace("KIND", "Act").replace("HOST", "")
    drafted = init(project.write("act.cu", text))
    run = project.command("run", drafted.path, "--backend", "cpu", "--examples", 3)
    assert run.case["status"] in ("passed", "failed"), run.text
    assert run.case["kernels"][0]["name"].startswith("lib::act<float, lib::Act::")
