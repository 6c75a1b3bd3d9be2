"""Triton kernels that reach memory through a tensor descriptor."""

import importlib.util

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")

KERNEL = """
import torch, triton, triton.language as tl
@triton.jit
def kernel(x, y, rows):
    source = tl.make_tensor_descriptor(x, [rows + EXTRA, 8], [8, 1], [4, 8])
    result = tl.make_tensor_descriptor(y, [rows, 8], [8, 1], [4, 8])
    result.store([4 * tl.program_id(0), 0], 2 * source.load([4 * tl.program_id(0), 0]))
def twice(x):
    y = torch.empty_like(x)
    kernel[(triton.cdiv(len(x), 4),)](x, y, len(x))
    return y
"""
CASE = """
params: {rows: {min: 1, max: 9}}
inputs: {x: {shape: [rows, 8], layout: contiguous}}
target: {python: "ops.py:twice"}
reference: {expr: 2 * x}
"""


def test_its_bounds_are_kept_and_checked(project):
    project.write("ops.py", KERNEL.replace("EXTRA", "0"))
    project.check(CASE).passes("accuracy", "out-of-bounds", "race")
    project.write("ops.py", KERNEL.replace("EXTRA", "1"))
    assert "reads past the end of x" in project.check(CASE).finding("out-of-bounds")["message"]
