"""Answers a reviewer's questions about changed bits: how far they moved, and whether head is still right."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from kerncheck.results.diff.model import ChangedBits, Moved
from kerncheck.results.diff.pairing import ExamplePair
from kerncheck.results.summary import counted

_OUTLYING = 8
_HEADLINES = {
    "correct": "Bits changed, still correct",
    "less accurate": "Less accurate, but within the bound",
    "wrong": "Bits changed, and head is wrong",
    "unjudged": "Bits changed, and no reference says whether head is right",
}


def changed_bits(pairs: Sequence[ExamplePair], output: str, is_worse: bool, moved: Moved | None) -> ChangedBits:
    """`pairs` are the examples in which that output's bits changed."""
    ratios = [(pair.base.error_ratio.get(output), pair.head.error_ratio.get(output)) for pair in pairs]
    are_ratios = any(old is not None for old, _ in ratios)  # a baseline has none
    rms = [(pair.base.rms_error.get(output), pair.head.rms_error.get(output)) for pair in pairs]
    errors = ratios if are_ratios else rms
    factors = [new / old for old, new in rms if old and new and 0 < new / old < math.inf]
    judged = [pair.head for pair in pairs if output in pair.head.error_ratio or output in pair.head.rms_error]
    is_wrong = any(place in (None, output) for pair in pairs for _, place in pair.head.found)
    is_judged = any(example.outcome != "inconclusive" for example in judged)
    return ChangedBits(
        "wrong" if is_wrong else "unjudged" if not is_judged else "less accurate" if is_worse else "correct",
        tuple(pair.number for pair in pairs),
        tuple((old, new) for old, new in errors if old is not None and new is not None and not math.isnan(old + new)),
        are_ratios,
        moved,
        geometric_mean(factors) if is_worse and factors else None,
    )


def describe_bits(bits: ChangedBits, output: str, compared: int, accepting: str, *, has_values: bool) -> str:
    """The first line stands alone."""
    count, moved = f"in {len(bits.numbers):,} of {counted(compared, 'example')}", bits.moved
    what = f"{output}, {count}" if moved is None else f"{_percent(moved.share)} of {output} {_how_far(moved)}"
    if bits.growth and bits.growth > 1:  # the largest error may well have fallen
        what += f"; RMS error {bits.growth:,.1f} times larger"
        if bits.errors and bits.are_ratios:
            what += f", and error at most {max(new for _, new in bits.errors):.2g} of the bound"
    elif bits.errors:
        old, new = (max(side) for side in zip(*bits.errors, strict=True))
        what += (
            f"; error {old:.2g} → {new:.2g} of the bound" if bits.are_ratios else f"; RMS error {old:.2g} → {new:.2g}"
        )
    if moved is not None:
        rest = f"The bits changed {count}. The share and the distance are from {moved.examples:,} of those."
    elif has_values:
        rest = "The distance was not measured: those examples are too large, or do not repeat their bits alone."
    else:
        rest = "Stored results hold only digests. `kerncheck compare` says how far the values moved, and where."
    return f"{_HEADLINES[bits.standing]}: {what}. {accepting}\n{rest}"


def _how_far(moved: Moved) -> str:
    if not math.isfinite(moved.farthest):
        return "changed, some to or from an infinity or NaN"
    if not moved.farthest:
        return "in the sign of a zero or the bits of a NaN"
    if moved.farthest > _OUTLYING * max(moved.usual, 1):  # as in a row whose terms cancel
        return f"(nine in ten {_at_most(moved.usual, moved.unit)}, all {_at_most(moved.farthest, moved.unit)})"
    return _at_most(moved.farthest, moved.unit)


def _at_most(distance: float, unit: str) -> str:
    most = math.ceil(distance)
    return f"by at most {f'{most:,}' if most < 1e9 else f'{most:.1e}'}{unit and f' {unit}' + 's' * (most > 1)}"


def _percent(share: float) -> str:
    """Only all is 100%, and only nothing 0%."""
    if share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if share < 0.01 else f"{min(share, 0.99) if share < 1 else 1:.0%}"
