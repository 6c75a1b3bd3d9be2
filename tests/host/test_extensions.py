"""Libraries with CUDA in them, built beforehand or by torch's `load`, with no GPU."""

import subprocess
from pathlib import Path

import pytest

from kerncheck.case.loader import load_file
from kerncheck.compile import nvcc, wheels
from kerncheck.errors import UnsupportedError
from kerncheck.examples.example import Example
from kerncheck.workers.children import start_fork_server
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.worker import Worker

pytestmark = pytest.mark.nvcc

SOURCE = Path(__file__).with_name("extension.cu")
WITH_PTX = "-gencode=arch=compute_80,code=compute_80"
OPS = f"""
import ctypes, functools, pathlib, torch

@functools.cache
def library(name):
    if name == "jit":
        from torch.utils.cpp_extension import load
        folder = pathlib.Path(__file__).parent
        return ctypes.CDLL(load("jit", ["{SOURCE}"], build_directory=folder, is_python_module=False))
    return ctypes.cdll.LoadLibrary(str(pathlib.Path(__file__).with_name(name + ".so")))

def twice(x, name, way):
    if not x.is_cuda:
        return 2 * x
    y = torch.empty_like(x)
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in (x, y)]
    library(name).twice(way, *pointers, len(x), torch.cuda.current_stream())
    return y
"""
CASE = """
params: {name: [zstd], way: [0]}
inputs: {x: {shape: [8], layout: contiguous}}
target: {python: "ops.py:twice"}
reference: {expr: 2 * x}
"""


def build(folder):
    """The shared runtime is a stub, which is then deleted: nothing may need it."""

    def run(*arguments):
        command = [nvcc.program(), *nvcc.wheel_flags(), "-Xcompiler=-fPIC", "-w", *arguments]
        subprocess.run(command, cwd=folder, check=True)

    soname = f"libcudart.so.{wheels.release()[0]}"
    (folder / "stub.c").write_text("void cudaGetDeviceProperties() {}")
    (folder / "versions").write_text(f"{soname} {{ global: *; }};")
    run("-shared", "-cudart=none", "stub.c", f"-Xlinker=-soname={soname},--version-script=versions", "-o", "stub.so")
    for name, *flags in (
        ("zstd", WITH_PTX, "-Xfatbin=-compress-all"),
        ("lz4", WITH_PTX, "-Xfatbin=-compress-all", "--compress-mode=speed"),
        ("machine", "-gencode=arch=compute_90,code=sm_90"),
    ):
        run("-c", SOURCE, "-lineinfo", *flags, "-o", f"{name}.o")
        run("-shared", "--no-device-link", "-cudart=none", f"{name}.o", "-Xlinker=stub.so", "-o", f"{name}.so")
    run("-shared", "--no-device-link", "-cudart=static", "zstd.o", "-o", "static.so")
    (folder / "stub.so").unlink()


def test_a_fallback_hides_no_library_and_what_cannot_run_says_why(tmp_path):
    build(tmp_path)
    (tmp_path / "ops.py").write_text(OPS)
    (tmp_path / "case.yaml").write_text(CASE)
    start_fork_server()
    with Worker(Assignment(Settings("cpu"), *load_file(tmp_path / "case.yaml"))) as worker:

        def examine(name, way=0):
            return worker.examine(Example({"name": name, "way": way}, 0))

        for name in ("zstd", "lz4", "jit"):
            verdict = examine(name)
            assert (verdict.outcome, verdict.triton_kernels, verdict.tensors) == ("passed", {"scale"}, "cuda")
            (reach,) = verdict.reached
            assert (reach.build.file.name, {line for _, line, _ in reach.build.places}) == (SOURCE.name, {7})
        for way, kind, words in (
            (1, "out-of-bounds", "extension.cu:7"),
            (2, "race", "scale, on the default stream"),
            (3, "launch", "1,025 > 1,024"),
        ):
            (finding,) = examine("zstd", way).findings
            assert finding.kind == kind and words in finding.message, finding.message
        for name, way, words in (
            ("zstd", 4, "cublasCreate"),
            ("machine", 0, r"machine.so holds no PTX for sm_90. Build it with .*9.0\+PTX"),
            ("static", 0, "static.so has the static CUDA runtime. Link it with `-cudart shared`"),
        ):
            with pytest.raises(UnsupportedError, match=words):
                examine(name, way)
