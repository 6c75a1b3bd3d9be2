"""At a tie an index may be any that could have won, and no other."""

import pytest
import torch
import torch.nn.functional as F

from kerncheck.dtypes import DType
from tests.oracle.conftest import judged, normal

TIED = torch.tensor([[5.0, 1.0, 5.0, 5.0], [1.0, 2.0, 3.0, 4.0]])


def top_two(x):
    return x.topk(2).indices


WAYS = {
    "as they are": top_two,
    "cast": lambda x: top_two(x).to(torch.int16),
    "a slice of a sort": lambda x: x.argsort(-1, descending=True)[:, :2].int(),
    "along the first dimension": lambda x: x.T.topk(2, dim=0).indices.T.contiguous(),
    "of probabilities": lambda x: top_two(x.softmax(-1)),
    "of integers": lambda x: top_two(x.long()),
    "of scores that then change": lambda x: (top_two(x), x.zero_())[0],
}
PICKS = {(0, 2): True, (3, 0): True, (2, 2): False, (0, 1): False, (0, -1): False, (0, 4): False, (9999, 0): False}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("picked", PICKS, ids=str)
def test_only_distinct_indices_of_the_tied_scores_pass(backend, way, picked):
    got = torch.tensor([picked, (3, 2)], device=backend)
    judgement = judged(WAYS[way], TIED.to(backend), got)
    assert (not judgement.problems, judgement.notes) == (PICKS[picked], ())


@pytest.mark.parametrize(("picked", "passes"), [(0, True), (3, True), (1, False), (4, False)])
@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x.exp().argmax(),
        lambda x: x.exp().max(-1).indices[0],
        lambda x: F.max_pool2d(x.exp()[None], (2, 4), return_indices=True)[1].squeeze(),
    ],
)
def test_a_single_winner_is_among_the_tied(reference, picked, passes):
    assert (not judged(reference, TIED, torch.tensor(picked)).problems) == passes


def test_an_expanded_index_is_no_repeat():
    got = torch.tensor([[2, 3], [3, 2]]).expand(3, 2, 2)
    assert not judged(lambda x: top_two(x).expand(3, 2, 2), TIED, got).problems


@pytest.mark.parametrize("reference", [lambda x: top_two(x) + 4, lambda x: top_two(x).add_(4)])
def test_what_is_computed_from_tied_indices_is_said_to_be_unjudged(reference):
    judgement = judged(reference, TIED, torch.tensor([[99, 99], [7, 6]]))
    assert not judgement.problems and "any value passed" in judgement.notes[0]
    assert judged(reference, TIED, torch.tensor([[4, 6], [7, 99]])).problems


def test_the_largest_of_some_integers_is_no_index():
    x = torch.tensor([25.0, 3.0])
    assert not judged(lambda x: (x * 0.1).round().long().max(), x, torch.tensor(3)).problems


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16])
@pytest.mark.parametrize("scale", [1e-3, 1.0, 30.0])
def test_a_router_that_rounds_its_scores_passes(dtype, scale):
    def route(x):
        return (x @ x.T / 8).softmax(-1).topk(8).indices

    x = (normal(48, 16) * scale).to(dtype.as_torch)
    assert not judged(route, x, route(x), dtype).problems
