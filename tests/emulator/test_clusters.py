"""Clusters: their numbering, their barrier, and each other's shared memory."""

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings
from kerncheck.kinds import Kind
from tests.emulator.conftest import SAMPLES, found, switch

KERNEL = r"""
#include <cooperative_groups.h>
#include "hopper.cuh"
extern "C" __global__ void k(int* y, int which, int right) {
  __shared__ __align__(16) int s[64], other[64];
  __shared__ u64 bar;
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, rank = cluster.block_rank(), next = (rank + 1) % cluster.num_blocks();
  int& out = y[(blockIdx.y * gridDim.x + blockIdx.x) * 64 + t];
  int* theirs = cluster.map_shared_rank(s, next);
  s[t] = 100 * rank + t;
  if (!t) init(&bar, 1), expect(&bar, 256);
CASES
}"""
SIGNAL = ".shared::cluster{}.mbarrier::complete_tx::bytes"
CASES = {
    "numbers": "out = rank + 10 * cluster.block_index().y + 100 * __clusterIdx().x + 1000 * __clusterGridDimInClusters().y"
    " + 10000 * cluster.query_shared_rank(theirs) + 100000 * __clusterDimIsSpecified();",
    "read": "cluster.sync(); out = theirs[t]; if (right) cluster.sync();",
    "one reads": 'cluster.sync(); out = rank ? 0 : theirs[t]; if (right) PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");',
    "early": "if (right) cluster.sync(); else __syncthreads(); out = theirs[t]; cluster.sync();",
    "written": "cluster.sync(); s[t] += 0 * right + 1; if (right) cluster.sync(); else __syncthreads(); out = theirs[t] - 1; cluster.sync();",
    "overwritten": "cluster.sync(); out = theirs[t]; if (right) cluster.sync(); else __syncthreads(); s[t] = 0; cluster.sync();",
    "relaxed": 'if (right) PTX("fence.acq_rel.cluster;"); else __threadfence_block();'
    ' PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;"); out = theirs[t]; cluster.sync();',
    "atomic": "cluster.sync(); int* sum = cluster.map_shared_rank(s, 0); right ? atomicAdd(sum, 1) : atomicAdd_block(sum, 1);"
    " cluster.sync(); out = theirs[t] - 64 * cluster.num_blocks() * (!next && !t); cluster.sync();",
    "sent": f'cluster.sync(); int to = (rank + cluster.num_blocks() - 1) % cluster.num_blocks(); PTX("st.async.weak{SIGNAL.format("")}.b32'
    ' [%0], %1, [%2];", "r"(in_rank(other + t, to)), "r"(s[t]), "r"(in_rank(&bar, to))); if (right) wait(&bar, 0); out = other[t]; cluster.sync();',
    "copied": "proxy_fence(); cluster.sync(); int to = (rank + cluster.num_blocks() - 1) % cluster.num_blocks(); if (!t)"
    f' PTX("cp.async.bulk{SIGNAL.format(".shared::cta")} [%0], [%1], 256, [%2];", "r"(in_rank(other, to)), "r"(at(s)),'
    ' "r"(in_rank(&bar, right ? to : rank))); wait(&bar, 0); out = other[t]; cluster.sync();',
    "no such rank": "cluster.sync(); out = cluster.map_shared_rank(s, right ? next : rank + 1)[t]; cluster.sync();",
    "own instruction": 'cluster.sync(); if (right) out = theirs[t]; else asm("ld.shared.b32 %0, [%1];" : "=r"(out) : "r"(in_rank(s, next))); cluster.sync();',
    "twice": 'if (!right) PTX("barrier.cluster.arrive;"); cluster.sync(); out = theirs[t]; cluster.sync();',
    "left out": "if (right || t < 32) cluster.sync(); __syncthreads(); out = theirs[t]; cluster.sync();",
}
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
    kernel = cuda(switch(KERNEL, CASES), f"-I{SAMPLES}", arch="sm_90a")

    def launch(case, right, schedule=0, grid=(6, 1), cluster=3):
        y, settings = np.zeros((*grid[::-1], 64), np.int32), EmulatorSettings(schedule=schedule)
        return found(
            kernel, grid, 64, cluster=cluster, settings=settings, y=y, which=list(CASES).index(case), right=right
        ), y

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
