"""A kernel that one process has prepared is not assembled by the next, unless a launch has something to tell."""

from dataclasses import replace

import numpy as np
import pytest

from kerncheck.emulator.emulator import reach_of
from kerncheck.emulator.program import prepared
from tests.emulator.conftest import Launcher

SHIFT = """
__global__ void k(int* x, int by) {
  const int value = x[(threadIdx.x + by) % 64];
  if (by == 7)
    x[64] = 1;
  x[threadIdx.x] = value + 1;
}
"""
COUNT = """
__device__ int calls;
__global__ void k(int* x) { *x = ++calls; }
"""


@pytest.fixture
def assembled(monkeypatch):
    """Has an entry for each time that a kernel is assembled."""
    calls, assemble = [], prepared.assemble
    monkeypatch.setattr(prepared, "assemble", lambda *arguments: calls.append(1) or assemble(*arguments))
    return calls


def in_a_new_process(launcher, **changes):
    return Launcher(replace(launcher.kernel, **changes))


def test_a_kept_kernel_gives_the_same_values_coverage_and_findings(cuda, assembled):
    def quiet(launcher):
        x = np.arange(65, dtype=np.int32)
        reached = reach_of(launcher.kernel, launcher(1, 64, x=x, by=0).ways)
        return x.tolist(), reached

    first = cuda(SHIFT)
    values, reached = quiet(first)
    races = first(1, 64, x=np.zeros(65, np.int32), by=32).observations
    assembled.clear()
    later = in_a_new_process(first)
    assert quiet(later) == (values, reached) and values == [*range(1, 65), 64]
    assert not assembled
    assert later(1, 64, x=np.zeros(65, np.int32), by=32).observations == races
    assert "k.cu:5" in races[0].message and len(assembled) == 1


def test_other_code_under_the_same_name_is_assembled(cuda):
    first, x = cuda(SHIFT), np.zeros(65, np.int32)
    first(1, 64, x=x, by=0)
    in_a_new_process(first, ptx=cuda(SHIFT.replace("+ 1", "+ 5")).kernel.ptx)(1, 64, x=x, by=0)
    assert x[0] == 6


def test_a_kernel_with_variables_gets_the_memory_of_its_own_process(cuda, tmp_path):
    first, x = cuda(COUNT), np.zeros(1, np.int32)
    for _ in range(3):
        first(1, 1, x=x)
    in_a_new_process(first, source=replace(first.kernel.source, folder=tmp_path))(1, 1, x=x)
    assert x[0] == 1
