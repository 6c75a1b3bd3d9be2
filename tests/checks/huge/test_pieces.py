"""Work that is done piece by piece gives what it gives at once."""

import pytest
import torch

from kerncheck.checks import bits
from kerncheck.checks.bits import digests
from kerncheck.dtypes import DType
from kerncheck.examples import formats
from kerncheck.examples.budget import Huge
from kerncheck.examples.generator import Stream
from kerncheck.examples.pieces import pieces
from kerncheck.execution import buffers


@pytest.mark.parametrize("shape", [(), (0, 9), (23,), (5, 4), (2, 23), (3, 1, 4, 5)])
@pytest.mark.parametrize("most", [1, 7, 20])
def test_pieces_cover_a_tensor_in_order(shape, most):
    places = torch.arange(torch.Size(shape).numel()).view(shape)
    parts = [(piece.start, places[piece.index].flatten().tolist()) for piece in pieces(shape, most)]
    assert [place for _, part in parts for place in part] == places.flatten().tolist()
    assert all(len(part) <= most and part[:1] in ([], [start]) for start, part in parts)


def test_digests_and_differences_do_not_depend_on_pieces(monkeypatch):
    one = torch.arange(600.0).view(20, 30).T
    other = one.clone()
    other[20, 3] = other[29, 19] = -1
    assert digests([[one, None], [other]], 7) == digests([[one.contiguous(), None], [other]])
    monkeypatch.setattr(bits, "_HUGE", Huge(offset=2**8, whole=100, piece=50))
    assert bits.changed({"a": one, "b": one}, {"a": one.clone(), "b": other}, "ab") == ["b"]
    assert bits.describe_difference(one, other).splitlines() == [
        "2 of 600 elements, first at [20, 3]",
        "The first: 110.0 against -1.0.",
        "That lies past 2**8 elements of the tensor, where a 9-bit offset overflows.",
    ]
    assert bits.map_difference("y", one, other).tensor == "y[20:22]"


def test_rounding_and_canaries_do_not_depend_on_pieces(monkeypatch):
    values = torch.linspace(-3, 3, 77, dtype=torch.float64).view(7, 11)
    at_once = formats.convert(values, DType.BFLOAT16)
    monkeypatch.setattr(formats, "_NARROWED_AT_ONCE", 5)
    assert bits.same_bits(formats.convert(values, DType.BFLOAT16), at_once)
    monkeypatch.setattr(buffers, "_BYTES_AT_ONCE", 5)
    gap = torch.full((7, 3), 9, dtype=torch.uint8)
    assert not buffers._holds_other_than(gap, 9)
    gap[6, 2] = 0
    assert buffers._holds_other_than(gap, 9)


def test_the_generator_does_not_wrap_at_32_bits():
    starts = (0, 2**31, 2**32)
    words = [Stream(0, "x").words(start, start + 64, torch.device("cpu")).bits.tolist() for start in starts]
    assert len({word for some in words for word in some}) == 3 * 64
