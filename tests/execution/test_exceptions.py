"""Which exceptions are deliberate, and which only say that there is no GPU."""

import shutil
import subprocess
import textwrap
from contextlib import nullcontext

import pytest
import torch

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.errors import UnsupportedError
from kerncheck.execution.needs import played_gpu, refuse_if_it_needs_a_gpu
from kerncheck.execution.tracebacks import is_deliberate
from tests.checks.test_python_targets import case

PRELUDE = """
import functools, os, torch
from torch.utils._triton import has_triton
HAS_CUDA = False

@functools.cache
def has_gpu():
    return torch.cuda.is_available()

def need(condition):
    if not condition:
        raise ValueError("no")

def op(x):
"""


def failure(body):
    """The exception of a function with this body, and a way to call it again."""
    names = {}
    exec(compile(PRELUDE + textwrap.indent(body, "    "), "ops.py", "exec"), names)

    def call(as_on_a_gpu=False):
        with played_gpu(CpuBackend()) if as_on_a_gpu else nullcontext():
            return names["op"](torch.ones(2, 3, device="cuda" if as_on_a_gpu else "cpu").T)

    with pytest.raises(Exception) as caught:
        call()
    return caught.value.with_traceback(caught.tb.tb_next), call


@pytest.mark.parametrize(
    "body",
    [
        "assert x.is_contiguous()",
        "raise KeyError(1)",
        "raise IndexError('list index out of range')",
        "raise TypeError",
        "try: {}[1]\nexcept KeyError as error: raise ValueError from error",
        "x.view(-1)",
        "x + x.T",
        "x[7]",
        "x.sum(4)",
        "torch.nn.functional.embedding(torch.tensor([9]), x)",
        "torch._check(False)",
    ],
)
def test_a_check_is_deliberate(body):
    assert is_deliberate(failure(body)[0])


@pytest.mark.parametrize(
    "body",
    [
        "x.contigous()",
        "raise ValueErorr",
        "torch.nn.Identity().weight",
        "x.shape[2]",
        "x.stride()[2]",
        "[].pop()",
        "x.numpy()[7]",
        "{}[1]  # raise",
        "try: {}[1]\nexcept KeyError: raise",
        "raise ValueError({}[1])",
        "os.environ['no such variable']",
        "a, b, c = x.shape",
        "1 // 0",
        "x.contiguous(1, 2)",
        "import no_such_module",
    ],
)
def test_a_slip_is_not(body):
    assert not is_deliberate(failure(body)[0])


without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine with no GPU")


@without_gpu
@pytest.mark.parametrize(
    "body",
    [
        "if not x.is_cuda: raise ValueError('no')",
        "assert all(t.is_cuda for t in [x])",
        "if x.device.type not in ('cuda', 'xpu'):\n    text = 'no'\n    raise TypeError(text)",
        "if x.device == torch.device('cpu'): raise RuntimeError",
        "if x.is_cuda:\n    return torch.cuda.Stream()\nraise NotImplementedError",
        "need(x.get_device() >= 0)\nneed(x.is_contiguous())",
        "torch._check(not x.is_cpu)",
        "assert has_triton()",
        "assert HAS_CUDA",
        "assert has_gpu()",
        "{'cuda': 1}[x.device.type]",
        "torch.cuda.Stream()",
        "torch.cuda.Event().record()",
        "torch.cuda.CUDAGraph()",
        "torch.cuda.current_stream(x.device)",
        "x.cuda()",
        "x.pin_memory()",
    ],
)
def test_a_guard_asks_for_a_gpu(body):
    with pytest.raises(UnsupportedError, match="it needs a GPU"):
        refuse_if_it_needs_a_gpu(*failure(body))
    assert not torch.ones(1).is_cuda and not torch.cuda.is_available()


@without_gpu
@pytest.mark.parametrize(
    "body",
    [
        "x.is_cuda or x.view(-7)",
        "if not x.is_cuda: x.nope()",
        "raise ValueError('the width must be a GPU warp; is_cuda')",
        "y = torch.empty(3, device=x.device)\nif x.device != y.device or len(x) == 3: raise ValueError(x.device)",
        "torch.ones(1, device='cuda' if torch.cuda.is_available() else 'cpu')\nassert x.is_contiguous()",
        "if 'seen' not in vars(op):\n    op.seen = x.is_cuda\n    raise ValueError",
        "torch.cuda.Straem()",
    ],
)
def test_a_crash_near_such_words_does_not(body):
    assert refuse_if_it_needs_a_gpu(*failure(body)) is None


@pytest.mark.parametrize(
    ("body", "more", "status"),
    [
        ("if not x.is_contiguous(): x.contigous()", "", "failed"),
        ("if cols == 1: x.shape[2]", "rejects: cols == 1", "failed"),
        ("if cols == 1: x.size(2)", "rejects: cols == 1", "passed"),
        ("if not x.is_cuda: raise ValueError('no')", "", "passed"),
    ],
)
def test_the_verdict_follows(project, body, more, status):
    project.write("ops.py", f"def op(x, cols):\n    {body}\n    return 2 * x")
    assert project.check(case("ops.py:op", more=more)).case["status"] == status


@without_gpu
def test_a_guard_at_import_is_passed(project):
    project.write("ops.py", "import torch\nif not torch.cuda.device_count(): raise ImportError\nop = lambda x: 2 * x")
    assert project.check(case("ops.py:op"), examples=1).case["status"] == "passed"


LIBRARY = """
%s const char kernels[] = "device code";
int launch(const float* x, float* y, int n) { for (int i = 0; i < n; i++) y[i] = 3 * x[i]; return 35; }
"""
LAUNCHERS = """
import _ctypes, ctypes, torch
launch = ctypes.CDLL("k", handle=_ctypes.dlopen("./libk.so")).launch  # as C would, past the played GPU

def call(x, y, n):
    x = x.contiguous()
    return y, launch(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), n)

def empty(x): return call(x, torch.empty(x.shape), 0)[0]
def zeros(x): return call(x, torch.zeros(x.shape), 0)[0]
def computed(x): return call(x, torch.empty(x.shape), x.numel())[0]
def checked(x): assert not call(x, x, 0)[1]
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
@pytest.mark.parametrize(
    ("function", "has_kernels", "status"),
    [
        ("empty", True, "skipped"),
        ("zeros", True, "skipped"),
        ("checked", True, "skipped"),
        ("computed", True, "failed"),
        ("empty", False, "failed"),
    ],
)
def test_a_prebuilt_library_that_launched_nothing_is_a_skip(project, function, has_kernels, status):
    project.write("k.c", LIBRARY % ('__attribute__((section(".nv_fatbin")))' if has_kernels else ""))
    subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "libk.so"], check=True)
    project.write("ops.py", LAUNCHERS)
    run = project.check(case(f"ops.py:{function}", more="draw: false\nexamples: [{rows: 2, cols: 3}]"))
    assert run.case["status"] == status, run.text


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
@pytest.mark.parametrize(("body", "status"), [("torch.empty(x.shape)", "failed"), ("torch.ops.k.op(x)", "skipped")])
def test_a_prebuilt_library_of_ops_excuses_only_a_target_that_calls_such_an_op(project, body, status):
    project.write("k.c", LIBRARY % '__attribute__((section(".nv_fatbin")))')
    subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "libk.so"], check=True)
    project.write(
        "ops.py",
        f"""
        import _ctypes, os, torch
        _ctypes.dlopen(path := os.path.realpath("libk.so"))
        torch.ops.loaded_libraries.add(path)
        torch.library.define("k::op", "(Tensor x) -> Tensor")
        torch.library.impl("k::op", "cpu", lambda x: torch.empty(x.shape))

        def op(x):
            return {body}
        """,
    )
    run = project.check(case("ops.py:op", more="draw: false\nexamples: [{rows: 2, cols: 3}]"))
    assert run.case["status"] == status, run.text
