"""`compile_commands` in `[tool.kerncheck]`."""

import json
import shutil

import pytest

from kerncheck.case.compile_commands import options_for
from kerncheck.case.loader import load_file
from kerncheck.case.reproducer import relocated_text
from kerncheck.errors import CaseError

CASE = """
params: {n: [4]}
inputs: {x: {shape: [n]}}
outputs: {y: {shape: [n]}}
reference: {expr: 3 * x}
"""
KERNEL = "__global__ void k(const float* x, float* y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }\n"


@pytest.fixture
def root(tmp_path):
    files = {
        "pyproject.toml": '[tool.kerncheck]\ncompile_commands = "build/compile_commands.json"\narchs = ["sm_90"]\n',
        "src/k.cu": '#include "lib/outer.h"\n',
        "src/host.cpp": "",
        "include/lib/outer.h": '#include "k.cuh"\n',
        "include/lib/k.cuh": KERNEL,
        "build/includes.rsp": '-I"../include" @more.rsp',
        "build/more.rsp": "-DMORE",
        "build/loop.rsp": "@loop.rsp",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def database(root, *commands, file="../src/k.cu"):
    entries = [
        each if isinstance(each, dict) else {"file": file, "command" if isinstance(each, str) else "arguments": each}
        for each in commands
    ]
    path = root / "build/compile_commands.json"
    path.write_text(json.dumps([{"directory": str(root / "build")} | each for each in entries], indent=1))
    return path


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        (  # as CMake writes it
            r'/usr/bin/nvcc -forward-unknown-to-host-compiler -DNAME="\"a b\"" -isystem=/opt/x'
            " --options-file includes.rsp -O3 --generate-code=arch=compute_80,code=[compute_80,sm_80]"
            " -Xcompiler=-fPIC,-DX --use_fast_math -std=c++2a"
            " --threads 4 -fopenmp -MD -MT k.o -MF k.o.d -x cu -c ../src/k.cu -o k.o",
            '-I{root}/include|-I/opt/x|-DNAME="a b"|-DMORE|-O3|-Xcompiler=-fPIC|-DX|--use_fast_math|-std=c++20'
            "|-Xcompiler=-fopenmp",
        ),
        (  # as torch's extension builder has ninja run it
            "ccache nvcc --generate-dependencies-with-compile --dependency-output k.o.d -I ../include -D A=1 -gencode"
            " arch=compute_90,code=sm_90 --compiler-options ''\"'\"'-fPIC'\"'\"'' -maxrregcount 64"
            " -Xptxas -O1 -c ../src/k.cu",
            "-I{root}/include|-DA=1|-Xcompiler='-fPIC'|-maxrregcount=64|-Xptxas=-O1",
        ),
        (
            ["sccache", "/opt/cuda/bin/nvcc", "-DT=unsigned int", "-include", "../include/lib/k.cuh", "../src/k.cu"],
            "-DT=unsigned int|-include={root}/include/lib/k.cuh",
        ),
        (
            "cd ../src && cmake -E env CXX=g++ nvcc -I. -ccbin g++-12 k.cu && nvcc -M -DNO k.cu",
            "-I{root}/src|-ccbin=g++-12",
        ),
    ],
)
def test_all_is_kept_but_output_dependency_files_and_architectures(root, command, wanted):
    assert "|".join(options_for(root / "src/k.cu", database(root, command), "")) == wanted.replace("{root}", str(root))


def test_a_host_compilers_options_are_handed_on(root):
    command = "x86_64-linux-gnu-g++-12 -DP=a,b -Werror -march=native -flto -Wp,-MD,h.d -MMD -o h.o -c ../src/host.cpp"
    found = options_for(root / "src/host.cpp", database(root, command, file="../src/host.cpp"), "")
    assert found == (r"-DP=a\,b", "-Xcompiler=-Werror", "-Xcompiler=-march=native")


def test_a_file_that_is_not_listed_takes_the_options_of_a_related_one(root):
    others = [{"file": "../src/host.cpp", "command": "c++ -DHOST"}, {"file": "all", "command": ""}]
    listed = database(root, *others, "nvcc -I../include -DK", "nvcc -I../include -DK -Dk_EXPORTS -Xcompiler=-fPIC")
    for name, text in (("wraps.cu", '#include "src/k.cu"'), ("shares.cu", "#include <lib/k.cuh>"), ("apart.cu", "")):
        (root / name).write_text(text)
    for name in ("src/k.cu", "include/lib/k.cuh", "wraps.cu", "shares.cu"):
        assert options_for(root / name, listed, "") == (f"-I{root}/include", "-DK")
    with pytest.raises(CaseError, match=r"lists neither \S*apart.cu .* or do this"):
        options_for(root / "apart.cu", listed, "do this")


@pytest.mark.parametrize(
    ("written", "line", "cause"),
    [
        (None, "case.yaml:6", "cannot read"),
        ('[\n{"file": }]', "json:2", "not valid JSON"),
        ("{}", "json:1", "expected a list"),
        ('[\n\n{"directory": "."}]', "json:3", "needs a path as its `file`"),
        (r'[{"directory": "\ud800", "file": "k.cu"}]', "json:1", "needs a path as its `directory`"),
        ('[{"directory": ".", "file": "k.cu", "arguments": [1]}]', "json:1", "needs text as its `command`"),
        (["nvcc -DA=1", "nvcc -DA=2"], "json:7", "listed on line 2 too, and they differ in -DA=1 -DA=2"),
        (["nvcc @absent.rsp"], "json:2", "cannot read the response file"),
        (["nvcc -optf loop.rsp"], "json:2", "includes itself"),
        (["nvcc '-DA"], "json:2", "a closing quote is missing"),
        (["nvcc -I"], "json:2", "-I needs a value"),
        (["clang++ -x cuda"], "json:2", "its options are for clang++"),
        (["cp a b"], "json:2", "it runs no nvcc"),
    ],
)
def test_a_bad_database_is_named_with_its_line_and_the_cause(root, written, line, cause):
    if isinstance(written, str):
        (root / "build/compile_commands.json").write_text(written)
    elif written:
        database(root, *written)
    target = "target: {cuda: src/k.cu, kernel: k, grid: 1, block: n, args: [x, y]"
    (root / "case.yaml").write_text(f"{CASE}{target}}}\n---{CASE}{target}, file_options: []}}")
    bad, opted_out = load_file(root / "case.yaml")
    assert line in str(bad.error) and cause in str(bad.error)
    assert opted_out.target.file_options == ()


def test_a_kernel_and_a_module_follow_the_database_and_a_reproducer_needs_none(root, project, backend):
    module = "import kerncheck\nM = kerncheck.Module('src/k.cu')\ndef f(x):\n    y = x.clone()\n"
    project.write("ops.py", module + "    M.launch('k', 1, len(x), x, y)\n    return y\n")
    kernel = CASE + "target: {cuda: ../include/lib/k.cuh, kernel: k, grid: 1, block: n, args: [x, y]}\n"
    project.write("cases/both.yaml", f"{kernel}---{CASE}target: {{python: '../ops.py:f'}}")
    options = "--backend", backend, "--examples", 1, "--jobs", 1
    database(root, "nvcc -I../include -DFACTOR=3")
    assert [case["status"] for case in project.command("run", "cases", *options).cases] == ["passed", "passed"]
    database(root, "nvcc -I../include -DFACTOR=20")
    changed = project.command("run", "cases", *options)
    assert [case["status"] for case in changed.cases] == ["failed", "failed"], changed.text
    assert changed.cases[0]["kernels"][0]["options"] == ["-I../include", "-DFACTOR=20"]
    shutil.rmtree(root / "build")
    reproducer = changed.out / changed.cases[0]["findings"][0]["reproducer"]
    project.write("moved.yaml", relocated_text(reproducer, root, "cases/both.yaml"))
    assert '"-Iinclude"' in (root / "moved.yaml").read_text()
    assert project.command("run", "moved.yaml", *options).kinds == {"accuracy"}


@pytest.mark.nvcc
def test_each_of_a_launchers_files_gets_its_own_options(root, project):
    import kerncheck

    launch = "void launch(const float* x, float* y, int n) { k<<<1, n>>>(x, y); }"
    project.write("src/k.cu", f'#include "lib/outer.h"\n{launch}')
    project.write(
        "src/host.cpp", "void launch(const float*, float*, int);\nvoid go(float* x, float* y) { launch(x, y, FACTOR); }"
    )
    database(root, "nvcc -I../include -DFACTOR=3", {"file": "../src/host.cpp", "command": "c++ -DFACTOR=4 -Wall"})
    tensor = {"shape": [4]}
    target = {"cuda": ["src/host.cpp", "src/k.cu"], "call": "go", "args": ["x", "y"]}
    checked = kerncheck.check(target, "3 * x", inputs={"x": tensor}, outputs={"y": tensor}, backend="cpu", count=1)
    assert checked.status == "passed"
