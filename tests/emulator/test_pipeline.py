"""A whole Hopper GEMM, with tensor copies, a multicast and warpgroups, right and with one mistake at a time."""

import re

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings
from kerncheck.kinds import Kind
from tests.emulator.conftest import SAMPLES, Tiled, found

TEXT = (SAMPLES / "pipeline.cu").read_text()
FAULTS = re.findall(r"\w+", TEXT.partition("enum Fault {")[2].partition("}")[0])
SHARED = 3 * 144 * 128 + 2 * 64 * 16 * 4 + 48


def line_of(code):
    (number,) = [number for number, line in enumerate(TEXT.splitlines(), 1) if code in line]
    return f"k.cu:{number}"


@pytest.fixture(scope="module")
def multiply(cuda):
    kernel = cuda(TEXT, f"-I{SAMPLES}", name="pipeline", arch="sm_90a")

    def run(fault, schedule=0, m=200, n=36, k=328):
        random = np.random.default_rng(0)
        a, b = (random.integers(-8, 8, (rows, k)).astype(np.float16) for rows in (m, n))
        c = np.full((m, n), np.nan, np.float32)
        maps = {"a": Tiled(a, (128, 64), 128), "b": Tiled(b, (8, 64), 128), "c": Tiled(c, (64, 16))}
        settings = EmulatorSettings(schedule=schedule)
        seen = found(
            kernel, -(-m // 256) * 2, 384, shared=SHARED, settings=settings, **maps, n=n, k=k, fault=FAULTS.index(fault)
        )
        return seen, np.array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))

    return run


@pytest.mark.parametrize("schedule", [0, 1, 2, 3])
def test_the_usual_pipeline_is_right_and_has_no_finding(multiply, schedule):
    assert multiply("NONE", schedule, m=300) == ([], True)


@pytest.mark.parametrize("schedule", [0, 1])
@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("NO_FULL_WAIT", Kind.RACE, (line_of("load(s.a[i]"), line_of("product(sums"))),
        ("NO_EMPTY_WAIT", Kind.RACE, ("After that, pipeline does not end",)),
        ("FREED_IN_FLIGHT", Kind.RACE, ("before that wgmma has been waited for",)),
        ("FREED_BY_ONE_WARPGROUP", Kind.RACE, ("with a wgmma",)),
        ("FREED_BY_ONE_BLOCK", Kind.RACE, (line_of("multicast(s.b"),)),
        ("TOO_FEW_BYTES", Kind.RACE, ("too few bytes",)),
        (
            "TOO_MANY_BYTES",
            Kind.HANG,
            ("of memory, whose phase of parity 0 lacks 0 of 1 arrivals and 2,048 bytes", line_of("|| !group) wait")),
        ),
        ("NO_LAST_WAIT", Kind.RACE, ("reads its accumulator", line_of("= sums[i];"))),
        ("NO_COMMIT", Kind.RACE, ("reads its accumulator",)),
        ("NO_STORE_FENCE", Kind.RACE, ("no fence.proxy.async", line_of("= sums[i];"))),
        ("NO_STORE_WAIT", Kind.RACE, ("before that copy has been waited for", line_of("= sums[i];"))),
        ("NO_FIRST_SYNC", Kind.RACE, ("may not have started",)),
        ("NO_LAST_SYNC", Kind.RACE, ("may have exited",)),
        ("NO_WGMMA_FENCE", Kind.RACE, ("no wgmma.fence",)),
    ],
)
def test_each_mistake_is_found(multiply, fault, kind, words, schedule):
    seen, _ = multiply(fault, schedule)
    assert any(each.kind == kind and all(word in each.message for word in words) for each in seen), seen
