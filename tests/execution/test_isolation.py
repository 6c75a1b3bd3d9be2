"""A target cannot change what the reference computes, and keeps its own changes."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch

PRELUDE = """
import functools, math, types
import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

SCALE, TABLE, ARRAY, OPTIONS, LIST = 1, torch.ones(1), np.ones(1), {}, [1]
config, layer = types.SimpleNamespace(scale=1), torch.nn.PReLU(init=1)
library, act = torch.library.Library("aten", "IMPL"), torch.nn.Tanh()

@functools.cache
def cached():
    return torch.ones(1)

def thrice(x, *_, **__):
    return 3 * x

class Functions(TorchFunctionMode):
    def __torch_function__(self, f, types, args=(), kwargs=None):
        return thrice(*args) if f is torch.tanh else f(*args, **(kwargs or {}))

class Ops(TorchDispatchMode):
    _should_skip_dynamo = classmethod(lambda _: False)

    def __torch_dispatch__(self, f, types, args=(), kwargs=None):
        return thrice(*args) if f is torch.ops.aten.tanh.default else f(*args, **(kwargs or {}))
"""
# A statement, and an expression whose value it changes.
CHANGES = {
    "function": ("torch.tanh = thrice", "torch.tanh(x)"),
    "method": ("torch.Tensor.tanh = thrice", "x.tanh()"),
    "functional": ("F.silu = thrice", "torch.nn.SiLU()(x)"),
    "layer class": ("torch.nn.Tanh.forward = lambda _, x: 3 * x", "act(x)"),
    "global hook": ("torch.nn.modules.module.register_module_forward_hook(lambda _, x, y: 3 * y)", "act(x)"),
    "math": ("math.pi = 3", "x * math.pi"),
    "kernel": ("library.impl('tanh', thrice, 'CUDA' if ON_GPU else 'CPU')", "x.tanh()"),
    "function mode": ("Functions().__enter__()", "torch.tanh(x)"),
    "dispatch mode": ("Ops().__enter__()", "x.tanh()"),
    "global": ("globals().update(SCALE=3)", "x * SCALE"),
    "attribute": ("config.scale = 3", "x * config.scale"),
    "dict": ("OPTIONS['scale'] = 3", "x * OPTIONS.get('scale', 1)"),
    "list": ("LIST.append(2)", "x * sum(LIST)"),
    "tensor": ("TABLE.data.fill_(3)", "x * TABLE.to(x.device)"),
    "array": ("ARRAY.fill(3)", "x * float(ARRAY[0])"),
    "weights": ("layer.weight.data.fill_(3)", "x * layer.weight.to(x.device)"),
}


def check(project, code, reference='python: "ops.py:reference"', backend="cpu", more=""):
    project.write("ops.py", f"{PRELUDE}\nON_GPU = {backend == 'cuda'}\n{code}")
    text = f"""
        inputs: {{x: {{shape: [9], values: normal}}}}
        target: {{python: "ops.py:target"}}
        reference: {{{reference}}}
        {more}
    """
    return project.check(text, backend=backend, examples=2)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_the_first_call_lasts_for_the_target_alone(project, backend, name):
    statement, expression = CHANGES[name]
    code = f"""
def reference(x):
    return {expression}

def target(x, calls=[]):
    if not calls:
        calls.append(1)
        {statement}
    return reference(x)
"""
    check(project, code, backend=backend).finding("accuracy")


@pytest.mark.parametrize("name", ["function", "method", "kernel", "function mode"])
def test_so_does_one_at_import(project, name):
    statement, expression = CHANGES[name]
    code = f"{statement}\ndef target(x):\n    return {expression}"
    check(project, code, f'expr: "{expression}"').finding("accuracy")
    check(project, code, "expr: 3 * x").passes("accuracy")


def test_a_name_that_was_imported_after_the_patch(project):
    code = "torch.tanh = thrice\nfrom torch import tanh\ntarget = reference = lambda x: tanh(x)"
    check(project, code).finding("accuracy")


@pytest.mark.parametrize("way", ["import utils", "utils = holder.utils", "utils = holder.settings"])
def test_a_module_that_no_global_names(project, way):
    project.write("utils.py", "SCALE = 1")  # torch has a `utils` too
    code = f"""
holder = types.SimpleNamespace(utils=__import__("utils"), settings=__import__("utils"))

def reference(x):
    {way}
    return torch.tanh(x) * utils.SCALE

def target(x):
    holder.utils.SCALE = 3
    return reference(x)
"""
    check(project, code).finding("accuracy")


def test_a_tensor_from_a_shared_cache(project):
    code = "reference = lambda x: x * cached()\ntarget = lambda x: x * cached().fill_(3)"
    check(project, code).finding("accuracy")


def test_a_module_that_is_both(project):
    code = "reference = layer\ndef target(x):\n    layer.weight.data.fill_(3)\n    return layer(x)"
    check(project, code).finding("accuracy")


@pytest.mark.parametrize(
    "statement",
    [
        "torch.set_default_dtype(torch.bfloat16)",
        "torch.set_default_device('cpu')",
        "torch.set_flush_denormal(True); torch.use_deterministic_algorithms(True)",
        "torch.autocast('cpu').__enter__()",
        "torch.autograd.graph.saved_tensors_hooks(lambda t: 0 * t, lambda t: t).__enter__()",
    ],
)
def test_lawful_settings_and_additions_raise_no_alarm(project, statement):
    code = f"{statement}\ntorch.Tensor.twice = lambda x: x + x\ndef target(x):\n    return x.twice()"
    check(project, code, 'expr: "x.twice() * x / x"', more="grad: x").passes("accuracy")


def test_a_result_may_lie_in_a_buffer_that_the_reference_can_reach(project):
    code = """
config.out = torch.zeros(9)
reference = lambda x: 2 * x * config.scale
target = lambda x: torch.add(x, x, out=config.out)
"""
    check(project, code, more="reuses: out").passes("accuracy")
    check(project, code).finding("clobbered")


def test_what_cannot_be_undone_is_an_error(project):
    code = "mode = torch.inference_mode()\nmode.__enter__()\ntarget = reference = lambda x: 2 * x"
    run = check(project, code)
    assert run.case["status"] == "error" and "inference_mode" in run.case["reason"]


@pytest.mark.skipif(not shutil.which("c++"), reason="it needs a C++ compiler")
def test_so_is_a_native_kernel_in_place_of_torchs(project):
    project.write(
        "k.cpp",
        """
        #include <ATen/core/Tensor.h>
        #include <torch/library.h>
        static at::Tensor thrice(const at::Tensor& x) { return x.mul(3); }
        TORCH_LIBRARY_IMPL(aten, CPU, m) { m.impl("tanh", thrice); }
        """,
    )
    home = Path(torch.__file__).parent
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib", "-ltorch_cpu", "-lc10"]
    subprocess.run(["c++", "k.cpp", *flags, "-o", "libk.so"], check=True)
    run = check(project, "torch.ops.load_library('libk.so')\ntarget = reference = lambda x: x.tanh()")
    assert run.case["status"] == "error" and "replaces aten::tanh" in run.case["reason"]
