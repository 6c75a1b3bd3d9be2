"""Clusters: their numbering, their barrier, and each other's shared memory."""

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings
from kerncheck.kinds import Kind
from tests.emulator.conftest import SAMPLES, found, sample

TEXT, CASES = sample("clusters.cu")
FINDINGS = {
    "read": (Kind.RACE, "may have exited"),
    "one reads": (Kind.RACE, "may have exited"),
    "early": (Kind.RACE, "may not have started"),
    "written": (Kind.RACE, "with no cluster barrier or mbarrier between"),
    "overwritten": (Kind.RACE, "with no cluster barrier or mbarrier between"),
    "relaxed": (Kind.RACE, "between blocks"),
    "atomic": (Kind.RACE, "atomically updates"),
    "sent": (Kind.RACE, "on other, in shared memory"),
    "copied": (Kind.RACE, "in another block than its destination"),
    "no such rank": (Kind.OUT_OF_BOUNDS, "no such block"),
    "own instruction": (Kind.OUT_OF_BOUNDS, "an instruction for its own block"),
    "twice": (Kind.RACE, "arrives twice"),
    "left out": (Kind.HANG, "the rest of its cluster"),
}


@pytest.fixture(scope="module")
def run(cuda):
    kernel = cuda(TEXT, f"-I{SAMPLES}", arch="sm_90a")

    def launch(case, right, schedule=0, grid=(6, 1), cluster=3):
        y, settings = np.zeros((*grid[::-1], 64), np.int32), EmulatorSettings(schedule=schedule)
        return found(kernel, grid, 64, cluster=cluster, settings=settings, y=y, which=CASES[case], right=right), y

    return launch


def test_blocks_know_their_place(run):
    seen, y = run("numbers", 1, grid=(4, 6), cluster=(2, 2))
    down, across = np.indices((6, 4))
    rank = across % 2 + down % 2 * 2
    assert not seen
    assert np.array_equal(y[..., 0], rank + down % 2 * 10 + across // 2 * 100 + 3000 + (rank + 1) % 4 * 10000 + 100000)


@pytest.mark.parametrize("schedule", [0, 1, 2])
@pytest.mark.parametrize("case", FINDINGS)
def test_a_mistake_is_found_under_any_schedule_and_its_fix_is_right(run, case, schedule):
    (first, *_), _ = run(case, 0, schedule)
    assert (first.kind, FINDINGS[case][1] in first.message) == (FINDINGS[case][0], True), first.message
    seen, y = run(case, 1, schedule)
    wanted = 100 * (np.arange(1, 7)[:, None] % 3) + np.arange(64)
    assert not seen
    assert np.array_equal(y[0, ::3], wanted[::3]) and (case == "one reads" or np.array_equal(y[0], wanted))
