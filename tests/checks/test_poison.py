"""Which sequences of results are blamed on memory."""

from itertools import chain, cycle, repeat
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from kerncheck.checks.stability import Likeness, blame_poison


def results(value):
    return {"y": torch.tensor([float(value)])}


@pytest.mark.parametrize(
    ("later", "blamed"),
    [(cycle([4, 0]), {"y"}), (cycle([3, 1]), {"y"}), (repeat(2), set()), (repeat(4), set()), (repeat(0), set())],
    ids=["follows", "follows with rounding", "lies between", "stays", "goes back"],
)
def test_a_result_must_follow_the_poison_both_ways(later, blamed):
    """It is 0 under the first poison and 4 under another, and rounding explains a difference of 2."""
    runs = map(results, chain([4], later))
    exam = Mock(explained={}, findings={}, run=lambda conditions: next(runs))
    exam.stimulus.case.given = ()
    trial, likeness = SimpleNamespace(unwritten_reads=[], regions={}), Likeness(exam, None)
    assert blame_poison(exam, trial, likeness, results(0), ["y"], lambda _, a, b: bool(abs(a - b) <= 2)) == blamed
