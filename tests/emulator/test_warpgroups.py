"""The checks on `wgmma` and `setmaxnreg` that a whole pipeline does not reach, each with a right and a wrong kernel."""

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings, prepare
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from tests.emulator.conformance.emulated import kernel_of
from tests.emulator.conformance.warpgroup_forms import SUMS, kernel_text
from tests.emulator.conftest import SAMPLES, found, sample

TEXT, CASES = sample("warpgroups.cu")
FINDINGS = {
    "unfenced": (Kind.RACE, "in a wgmma, with no fence.proxy.async"),
    "refilled": (Kind.RACE, "before that wgmma has been waited for"),
    "other group": (Kind.RACE, "race"),
    "scaled": (Kind.RACE, "reads its accumulator"),
    "factor": (Kind.RACE, "writes one of its registers"),
    "shapes": (Kind.RACE, "another shape"),
    "second fence": (Kind.RACE, "no wgmma.fence"),
    "three warps": (Kind.HANG, "the other warps of its warpgroup"),
    "half a warp": (Kind.RACE, "16 of the 32 lanes"),
    "own descriptor": (Kind.RACE, "descriptor"),
    "past the end": (Kind.OUT_OF_BOUNDS, "reads"),
    "freed": (Kind.RACE, "between warps"),
}


@pytest.fixture(scope="module")
def run(cuda):
    kernel = cuda(TEXT, f"-I{SAMPLES}", arch="sm_90a")

    def launch(case, right, schedule):
        arrays = {"x": np.zeros((1024, 4), np.uint32), "y": np.zeros(256, np.float32)}
        settings = EmulatorSettings(schedule=schedule)
        return found(kernel, 1, 256, settings=settings, **arrays, which=CASES[case], right=right, turns=3)

    return launch


@pytest.mark.parametrize("schedule", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_a_mistake_is_found_and_its_fix_is_silent(run, case, schedule):
    first, *_ = run(case, 0, schedule)
    assert (first.kind, FINDINGS[case][1] in first.message) == (FINDINGS[case][0], True), first.message
    assert run(case, 1, schedule) == []


@pytest.mark.parametrize(("kept", "kinds"), [(24, []), (32, [Kind.HANG])])
def test_warps_cannot_take_more_registers_than_the_others_give_up(cuda, kept, kinds):
    kernel = cuda(
        f"""
extern "C" __global__ void __launch_bounds__(384, 1) k() {{
  if (threadIdx.x >= 256) asm volatile("setmaxnreg.dec.sync.aligned.u32 {kept};");
  else asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
}}""",
        arch="sm_90a",
    )
    assert [each.kind for each in found(kernel, 2, 384)] == kinds


def test_a_sparse_product_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"cannot run wgmma\.mma_async\.sp\."):
        prepare(kernel_of(kernel_text(SUMS[0]).replace("mma_async.", "mma_async.sp.")))
