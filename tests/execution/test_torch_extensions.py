"""Custom ops and `torch.compile`."""

import importlib.util

import pytest

CASE = """
params: {n: {min: 1, max: 99}}
inputs: {x: {shape: [n], layout: contiguous}}
target: {python: "ops.py:twice"}
reference: {expr: 2 * x}
"""
CUSTOM_OP = """
import torch
@torch.library.custom_op("shop::twice", mutates_args=())
def op(x: torch.Tensor) -> torch.Tensor:
    return 2 * x
def backward(context, upstream):
    gradient = torch.empty_like(upstream)
    gradient[:WRITTEN] = 2 * upstream[:WRITTEN]
    return gradient
op.register_autograd(backward)
def twice(x):
    return torch.ops.shop.twice(x)
"""
COMPILED = """
import time, torch
compiled = []
def compiler(graph, inputs):
    compiled.append(graph)
    time.sleep(WAIT)
    error = len(compiled) > RIGHT
    return lambda x: [graph(x)[0] + error]
@torch.compile(backend=compiler, dynamic=False)
def twice(x):
    return 2 * x
"""


def test_what_a_custom_ops_backward_allocates_is_poisoned(project, backend):
    project.write("ops.py", CUSTOM_OP.replace("WRITTEN", "64"))
    finding = project.check(CASE + "grad: [x]", backend=backend).finding("unwritten")
    assert (finding["output"], finding["params"]) == ("grad_x", {"n": 65})
    project.write("ops.py", CUSTOM_OP.replace("WRITTEN", "99"))
    project.check(CASE + "grad: [x]", backend=backend).passes("unwritten", "accuracy")


def test_compiled_code_is_still_checked_after_torchs_limit_on_variants(project):
    project.write("ops.py", COMPILED.replace("WAIT", "0").replace("RIGHT", "10"))
    listed = f"examples: {[{'n': n} for n in range(1, 13)]}\ndraw: false"
    assert project.check(CASE + listed).finding("accuracy")["params"] == {"n": 11}


@pytest.mark.parametrize("first", ["", "import torch; torch.compiler.reset()"], ids=["fresh", "reset"])
def test_compiling_is_no_hang(project, first):
    project.write("ops.py", first + COMPILED.replace("WAIT", "3").replace("RIGHT", "1"))
    project.check(CASE, "--timeout", 2, examples=1).passes("accuracy", "hang")


def test_a_hang_after_compiling_is_one(project):
    hanging = COMPILED.replace("WAIT", "0").replace("len(compiled) > RIGHT", "0").replace("+ error", "+ time.sleep(99)")
    project.write("ops.py", hanging)
    project.check(CASE + "examples: [{n: 1}]\ndraw: false", "--timeout", 1).finding("hang")


@pytest.mark.parametrize(
    ("module", "name", "arguments"),
    [("triton.compiler", "compile", "None"), ("torch.utils.cpp_extension", "_run_ninja_build", "'.', False, ''")],
)
def test_other_compilers_are_timed_apart(project, module, name, arguments):
    if not importlib.util.find_spec(module.partition(".")[0]):
        pytest.skip(f"needs {module}")
    source = f"""
        import contextlib, sys, {module} as module
        from kerncheck import phases
        def stop_on_entry(frame, event, argument):
            if frame.f_code.co_name == {name!r}:
                raise LookupError(phases._clock.cells[0])
        def twice(x):
            sys.settrace(stop_on_entry)
            try:
                module.{name}({arguments})
            except LookupError as stopped:
                assert stopped.args == (phases.Phase.COMPILE,)
                return 2 * x
    """
    project.write("ops.py", source)
    project.check(CASE, examples=1).passes("accuracy")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("x.cuda()", "passed"),
        ("assert x.is_cuda", "passed"),
        ("assert x.is_sparse", "failed"),
        ("with torch.cuda.device(x.device): torch.cuda.synchronize(x.device)", "passed"),
        ("with torch.cuda.device(x.device.index): torch.cuda.synchronize(x.get_device())", "passed"),
        ("assert torch.cuda.get_device_capability(x.device) == (9, 0)", "passed"),
        ("assert torch.cuda.get_device_properties(x.device).multi_processor_count == 132", "passed"),
        ("torch.cuda.get_device_properties(x.device).clock_rate", "skipped"),
    ],
)
def test_code_that_needs_a_real_gpu_is_skipped_and_other_failures_are_not(project, body, status):
    project.write("ops.py", f"import torch\ndef twice(x):\n    {body}\n    return 2 * x\n")
    assert project.check(CASE, examples=2).case["status"] == status
