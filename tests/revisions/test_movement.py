"""How far values moved, and how a verdict says so."""

import io

import pytest
import torch

from kerncheck.checks.movement import measure
from kerncheck.results.diff.bits import describe_bits
from kerncheck.results.diff.model import ChangedBits, Moved


def packed(y):
    torch.save({"results": {"y": y}}, stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("outlier", "words"),
    [(2, "50% of y by at most 2 ulps."), (99, "50% of y (nine in ten by at most 1 ulp, all by at most 99 ulps).")],
)
def test_an_outlier_does_not_speak_for_the_rest(outlier, words):
    steps = torch.tensor([0] * 20 + [1] * 19 + [outlier])
    moved = measure(packed(torch.ones(40)), packed(1 + steps * 2.0**-23))["y"]
    summed = Moved(1, moved.moved / moved.elements, moved.usual, moved.farthest, "ulp", None)
    assert words in describe_bits(ChangedBits("correct", (1,), (), True, summed), "y", 1, "", has_values=True)
