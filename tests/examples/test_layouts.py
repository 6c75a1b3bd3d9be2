import itertools

import pytest
import torch

from kerncheck.case.model import Layout
from kerncheck.examples.layouts import applies, arrangement

SHAPES = [shape for rank in range(5) for shape in itertools.product((0, 1, 2, 5), repeat=rank)]
SHAPES += [(3, 64), (2, 3, 2, 2, 2)]


def positions(shape, layout):
    placed = arrangement(shape, layout)
    return torch.arange(placed.extent).as_strided(shape, placed.strides, placed.offset)


@pytest.mark.parametrize("layout", Layout)
def test_an_arrangement_describes_exactly_the_elements_of_its_view(layout):
    for shape in SHAPES:
        placed = arrangement(shape, layout)
        span = range(placed.offset, placed.extent)
        owned = [at for at in span if not placed.pitch or (at - placed.offset) % placed.pitch < placed.run]
        assert sorted(positions(shape, layout).flatten().tolist()) == owned, shape
        assert bool(placed.pitch) == (len(owned) < len(span)), shape


@pytest.mark.parametrize("layout", list(Layout)[1:])
def test_a_layout_applies_exactly_where_it_is_not_the_contiguous_one(layout):
    for shape in SHAPES:
        view = positions(shape, layout)
        assert applies(layout, shape) == (not view.is_contiguous() or view.storage_offset() > 0), shape
        if not applies(layout, shape):
            assert arrangement(shape, layout).strides == torch.empty(shape).stride()


def test_each_layout_is_what_its_name_says():
    assert positions((2, 3, 4), Layout.TRANSPOSED).mT.is_contiguous()
    assert positions((2, 3, 4, 5), Layout.CHANNELS_LAST).is_contiguous(memory_format=torch.channels_last)
    assert positions((2, 3, 4, 5, 2), Layout.CHANNELS_LAST).is_contiguous(memory_format=torch.channels_last_3d)
    assert all(arrangement((n,), Layout.MISALIGNED).offset % 2 for n in range(1, 20))
    assert all(arrangement((n,), Layout.STRIDED).strides[0] > 1 for n in range(2, 20))
    assert {arrangement((rows, 64), Layout.STRIDED).strides for rows in range(2, 20)} == {(65, 1), (80, 1)}


def test_permuted_swaps_any_two_outer_dimensions_and_keeps_rows_whole():
    assert positions((2, 3, 4), Layout.PERMUTED).transpose(0, 1).is_contiguous()
    assert not applies(Layout.PERMUTED, (1, 3, 4))
    orders = {positions((2, 3, 4, width), Layout.PERMUTED).dim_order() for width in range(2, 30)}
    assert orders == {(1, 0, 2, 3), (0, 2, 1, 3), (2, 1, 0, 3)}
