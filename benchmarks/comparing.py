"""Times the harness's comparison of a bfloat16 result with its float64 reference, beside `assert_close`."""

from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.agreement import DisagreementError
from benchmarks.table import print_table
from benchmarks.timing import Clock
from kerncheck.checks.bits import changed, digests
from kerncheck.dtypes import DType
from kerncheck.oracle.measures import measure_each
from kerncheck.oracle.oracle import Judgement, Oracle

ROWS, COLS = 16384, 8192
SPOILED_ROWS = 4  # a failure takes up to 32 more runs of the reference, so it is tried on a few rows


class Comparison:
    """The steps that `kerncheck.checks` takes for one output. `again` is the result under another poison."""

    def __init__(self, got: Tensor, again: Tensor, expected: Tensor) -> None:
        self._got, self._again = got, again
        self._oracle = Oracle(dict, {"out": expected}, seed=0)
        reference = self._oracle.expected["out"]  # its run is not part of the comparison
        assert reference is not None
        self._expected = reference

    def is_accurate(self) -> bool:
        return not self._judge().problems

    def _judge(self) -> Judgement:
        return self._oracle.judge("out", self._got, precision=DType.FLOAT32, tolerance=None)

    def ignores_poison(self) -> bool:
        return not changed({"out": self._got}, {"out": self._again}, ["out"])

    def digest(self) -> str:
        return digests([[self._got]])[0]

    def all_three(self) -> tuple[bool, bool, str]:
        judgement = self._judge()
        known = [] if judgement.checksum is None else [(self._got, judgement.checksum)]
        return not judgement.problems, self.ignores_poison(), digests([[self._got]], known=known)[0]

    def figures(self) -> object:
        return measure_each([(self._got, self._expected, None)])

    def is_close(self) -> bool:
        """The peer, with its default tolerances for bfloat16."""
        try:
            torch.testing.assert_close(self._got, self._expected, rtol=1.6e-2, atol=1e-5, check_dtype=False)
        except AssertionError:
            return False
        return True


def report(clock: Clock, rows: int, cols: int) -> None:
    torch.manual_seed(0)
    expected = torch.randn(rows, cols, dtype=torch.float64, device=clock.device)
    got = expected.bfloat16()
    right = Comparison(got, got.clone(), expected)
    if not (right.is_accurate() and right.ignores_poison() and right.is_close()):
        raise DisagreementError("a correctly rounded result is refused")
    _check_refusals(got[:SPOILED_ROWS], expected[:SPOILED_ROWS])

    steps: dict[str, Callable[[], object]] = {
        "`assert_close`": right.is_close,
        "**ours: error, NaN, poison and digest**": right.all_three,
        "the fused pass alone": right.is_accurate,
        "the bits under a second poison alone": right.ignores_poison,
        "digest alone": right.digest,
        "besides: the RMS and ulp figures for reports": right.figures,
    }
    times = {name: _time(clock, step) for name, step in steps.items()}
    cells = [
        [name, f"{times[name] / 1e3:.2f}", f"{times['`assert_close`'] / times[name]:.3f}×", _extra_memory(clock, step)]
        for name, step in steps.items()
    ]
    print(f"\n{rows * cols:,} bfloat16 values. Wall time, since each step waits for its answer.")
    print_table(["step"], ["ms", "speed-up over `assert_close`", "peak extra GPU memory, MiB"], cells)


def _check_refusals(got: Tensor, expected: Tensor) -> None:
    """Every step must notice one wrong element, and one NaN."""
    digest = Comparison(got, got, expected).digest()
    for value in (float(got[-1, -1]) + 1, torch.nan):
        spoiled = got.clone()
        spoiled[-1, -1] = value
        wrong = Comparison(spoiled, got, expected)
        if wrong.is_accurate() or wrong.ignores_poison() or wrong.is_close() or wrong.digest() == digest:
            raise DisagreementError(f"a step does not notice {value} in place of {float(got[-1, -1])}")


def _time(clock: Clock, step: Callable[[], object]) -> float:
    return clock.with_host(lambda _: step())


def _extra_memory(clock: Clock, step: Callable[[], object]) -> str:
    if not clock.on_gpu:
        return "no GPU"
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return f"{(torch.cuda.max_memory_allocated() - before) / 2**20:,.0f}"


def main() -> None:
    report(Clock("cuda", calls=1), ROWS, COLS)
