"""Liger's norms, called as `make bench` calls them, agree with ours. On the CPU, they run in the emulator."""

import importlib.util
import subprocess
import sys

import pytest

from benchmarks import ROOT
from tests.conftest import environment

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("liger_kernel"), reason="needs liger_kernel")

# Triton cannot be given its own driver again, so this runs in a process of its own.
SCRIPT = """
import sys
from kerncheck.backends.cpu.backend import CpuBackend

device = sys.argv[1]
if device == "cpu":
    CpuBackend().emulate_triton()

import torch
from benchmarks import norm_passes, norms
from benchmarks.timing import Clock

torch.manual_seed(0)
x, dout = torch.randn(2, 2, 8, 64, dtype=torch.bfloat16, device=device)
inputs = norm_passes.Inputs(x, dout, *torch.randn(2, 64, dtype=torch.bfloat16, device=device))
ours, _ = norm_passes.ours_and_torch(inputs)
before = dout.clone()
times = norms._peer_times(Clock(device, 1, 1), "Liger", norm_passes.liger, inputs, ours)
assert [type(each) for each in times.values()] == [float] * 4, times
assert torch.equal(dout, before)
"""


def test_ligers_four_passes_are_timed_and_leave_dout_alone(backend):
    subprocess.run([sys.executable, "-c", SCRIPT, backend], cwd=ROOT, env=environment(), check=True, timeout=300)
