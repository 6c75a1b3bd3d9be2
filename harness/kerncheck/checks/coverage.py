"""How far a case's examples, taken together, were checked for each kind of finding. It needs no torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from kerncheck.case.model import Case
from kerncheck.checks.verdict import Verdict
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind

Runs = Sequence[tuple[Example, Verdict]]


@dataclass(frozen=True)
class Coverage:
    extent: Literal["full", "partial", "none"]
    why: str = ""  # why the check did not run, or ran only in part
    is_expected: bool = True  # whether a user would expect this check of this case


_UNDECLARED = Coverage("none", "nothing declared", is_expected=False)


def coverage_of(case: Case, backend: str, runs: Runs, found: Collection[Kind], no_digests: str) -> dict[Kind, Coverage]:
    """A kind was looked for if any example did so, or if it was `found`. `no_digests` is why no bits were compared."""
    verdicts = [verdict for _, verdict in runs]
    ran = {*found, *(kind for verdict in verdicts for kind in verdict.ran)}
    has_kernels = Kind.RACE in ran or _launches(case, runs)
    gaps = {kind: Coverage("none", why) for verdict in reversed(verdicts) for kind, why in verdict.unchecked.items()}
    gaps |= {kind: _UNDECLARED for verdict in verdicts for kind in verdict.undeclared}
    # On a GPU, kerncheck cannot tell a target with no kernel from one whose kernels it does not see.
    gaps |= _of_the_whole_case(case, runs, has_kernels or backend != "cpu", no_digests) if runs else {}
    limits = {kind: why for verdict in verdicts for kind, why in verdict.limited.items()}
    if backend == "cpu" and not has_kernels:
        limits[Kind.OUT_OF_BOUNDS] = "only around inputs: on the CPU, what the target allocates has no guard"
    unreached = Coverage("none", "no example got that far" if runs else "no example ran")
    done = {kind: Coverage("partial", limits[kind]) if kind in limits else Coverage("full") for kind in ran}
    return dict.fromkeys(Kind, unreached) | gaps | done


def _of_the_whole_case(case: Case, runs: Runs, may_have_kernels: bool, no_digests: str) -> dict[Kind, Coverage]:
    """Reasons that outweigh any one example's. They hold even if every worker died before it could give one."""
    gaps: dict[Kind, Coverage] = {}
    if case.reference is None:
        kinds = (Kind.NONFINITE,) if case.validator else (Kind.ACCURACY, Kind.NONFINITE)
        gaps |= dict.fromkeys(kinds, Coverage("none", "the case has no reference"))
        if not case.outputs:
            gaps[Kind.SIGNATURE] = Coverage("none", "the case has neither `outputs` nor a reference", is_expected=False)
    if case.batch is not None:
        if not any(isinstance(rows := example.params[case.batch], int) and rows > 1 for example, _ in runs):
            gaps[Kind.BITWISE] = Coverage("none", f"no example had `{case.batch}` above 1")
    elif case.same_bits_as is None:
        is_listed = any(entry.digests for entry in case.examples)
        why = no_digests or ("no example was held to its `digests`" if is_listed else "")
        gaps[Kind.BITWISE] = Coverage("none", why) if why else _UNDECLARED
    died_first = any(each.fatal for _, each in runs) and not any(each.outcome == "passed" for _, each in runs)
    if not (died_first or _launches(case, runs)):
        no_source = Coverage("none", "the target launches no CUDA source through kerncheck", may_have_kernels)
        gaps |= dict.fromkeys((Kind.RACE, Kind.LAUNCH, Kind.MISALIGNED), no_source)
    return gaps


def _launches(case: Case, runs: Runs) -> bool:
    """Whether the target is a launcher, or was seen to launch a kernel."""
    return bool(case.call) or any(verdict.launches or verdict.triton_kernels for _, verdict in runs)
