"""What would explain wrong values. Each guess is tested on the reference before it is made."""

import math

import torch
from torch import Tensor

from kerncheck.oracle.bounds import Derived, Output
from kerncheck.oracle.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Format
from kerncheck.oracle.precision import StepFormats
from kerncheck.oracle.runs import Runs
from kerncheck.oracle.spread import distance
from kerncheck.oracle.stepwise import Flushing, Overflowing, Spilling

_EXPLAINING_RUNS = 2


def underflow(runs: Runs, output: Output, got: Tensor) -> Tensor:
    """Where the reference gives what the target does, but only once float32's subnormal values are zero."""
    flushed = runs.variant("without subnormal values", Flushing(FLOAT32.tiny), output)
    alike = distance(got, flushed) == 0
    return alike & (distance(got, runs.variant("step by step", Flushing(0.0), output)) > 0) if alike.any() else alike


def spilled(runs: Runs, output: Output, got: Tensor) -> Tensor:
    """Where the true result is past float16's range, and a float16 value on the way to it overflows the other way.

    Such an element has no right answer but an infinity, and honest arithmetic may make that a NaN.
    """
    suspect = ~got.isfinite() & output.expected.isfinite() & (output.magnitude > FLOAT16.largest)
    suspect &= got.double() != output.expected.sign() * math.inf
    if not suspect.any():
        return suspect
    return suspect & runs.variant("with float16's overflows on the way", Spilling(FLOAT16), output).isnan()


def overflow(runs: Runs, output: Output, got: Tensor, wrong: Tensor, claimed: Format | None) -> str | None:
    """Names a type in which the reference's own steps would overflow, if that gives the same wrong values."""
    if claimed == FLOAT64 or not wrong.any():
        return None
    to = FLOAT16 if FLOAT16 in (claimed, output.stored) else FLOAT32
    ours, right = got.double()[wrong], output.expected.double()[wrong]
    for inside_sums in (False, True):
        mode = Overflowing(to, inside_sums=inside_sums)
        theirs = runs.variant(f"with {to.name}'s overflows{' inside sums' * inside_sums}", mode, output).double()[wrong]
        alike = torch.where(ours.isfinite(), (ours - theirs).abs() < (ours - right).abs() / 2, ~theirs.isfinite())
        if alike.float().mean() > 0.5:
            return f"an intermediate value here is too large for {to.name}, and no `precision` excuses an overflow"
    return None


def narrower_arithmetic(runs: Runs, output: Output, error: Tensor, claimed: Format | None) -> str | None:
    """Names the widest arithmetic that would account for the error. `claimed` is None for `exact`."""
    if output.stored is None:
        return None
    for narrower in (each for each in (FLOAT32, FLOAT16, BFLOAT16) if claimed is None or each.eps > claimed.eps):
        spreads = runs.spreads(StepFormats.uniform(narrower))
        for spread in spreads:
            spread.sample_until(_EXPLAINING_RUNS)
        bound = Derived(output, spreads).now()
        room = 0.5 if narrower == FLOAT16 else 1.0  # one bfloat16 rounding just fits in float16's whole bound
        if bool((error <= bound * room).all()) and bool((output.magnitude > bound).any()):
            name, promise = (
                "float16 or tf32" if narrower == FLOAT16 else narrower.name,
                claimed.name if claimed else "exact",
            )
            advice = "a wrong formula can look so too, so declare that `precision` only if the target computes in it"
            return f"accurate to {name} arithmetic, not {promise}; {advice}"
    return None
