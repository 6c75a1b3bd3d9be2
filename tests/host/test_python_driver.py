"""A Python launcher that asks the driver for its tensor maps through ctypes."""

import pytest

from tests.emulator.conftest import SAMPLES

KERNEL = """
#include "hopper.cuh"
__global__ void k(const __grid_constant__ Map map, float* y) {
  __shared__ __align__(128) float s[32];
  __shared__ u64 bar;
  if (!threadIdx.x) init(&bar, 1), expect(&bar, 128), load(s, map, 0, 0, &bar);
  __syncwarp();
  wait(&bar, 0);
  y[threadIdx.x] = s[threadIdx.x];
}"""
LAUNCHER = """
import ctypes as C, kerncheck, torch

def run(x, pitch):
    blank, y = C.create_string_buffer(128), torch.empty(4, 8, device=x.device)
    if x.is_cuda and pitch:
        wide, narrow = C.c_uint64 * 2, C.c_uint32 * 2
        arguments = C.c_void_p(x.data_ptr()), wide(8, 4), wide(pitch), narrow(8, 4), narrow(1, 1), 0, 0, 0, 0
        assert not C.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(blank, 7, C.c_uint32(2), *arguments), "refused"
    kerncheck.Module("k.cu").launch("k", 1, 32, blank.raw, y)
    return y
"""
CASE = """
params: {{pitch: {}}}
inputs: {{x: {{shape: [4, 8], layout: contiguous}}}}
target: {{python: "ops.py:run"}}
reference: {{expr: x}}
archs: [sm_90]
"""


@pytest.mark.parametrize(
    ("pitch", "kind", "words"), [(32, None, ""), (24, "crash", "refused"), (0, "crash", "not valid")]
)
def test_it_gets_a_map_with_no_gpu(project, pitch, kind, words):
    for name, text in {"k.cu": KERNEL, "hopper.cuh": (SAMPLES / "hopper.cuh").read_text(), "ops.py": LAUNCHER}.items():
        project.write(name, text)
    run = project.check(CASE.format(pitch), examples=2)
    assert words in run.finding(kind)["message"] if kind else run.kinds == set()
