import numpy as np
import pytest
import torch

from kerncheck.oracle.where import describe

at = np.s_


@pytest.mark.parametrize(
    ("shape", "index", "text"),
    [
        ((8, 33), at[:, -1], "8 of 264 elements, first at [0, 32]: only the last column"),
        ((40, 100), at[32:], "800 of 4,000 elements, first at [32, 0]: every row from 32 on"),
        ((4, 8), at[0, 2:5], "3 of 32 elements, first at [0, 2]: only the first row and only columns 2 to 4"),
        ((2, 16), at[:, 3::4], "8 of 32 elements, first at [0, 3]: only columns 3, 7, … 15 (one in 4)"),
        ((2, 16), at[:, [1, 4]], "4 of 32 elements, first at [0, 1]: only columns 1, 4"),
        ((3, 2, 2), at[1], "4 of 12 elements, first at [1, 0, 0]: only index 1 of dimension 0"),
        ((67,), at[:64], "64 of 67 elements, first at [0]: only elements 0 to 63"),
        ((1, 33), at[0, 32], "1 of 33 elements, at [0, 32]: only the last column"),
        ((99,), at[[64, 65, 70, 80, 81]], "5 of 99 elements, first at [64]: no element before 64"),
        ((99,), at[[4, 65, 70, 80, 81]], "5 of 99 elements, first at [4]"),
        ((4, 8), at[2, 3], "1 of 32 elements, at [2, 3]"),
        ((4, 8), at[:], "all 32 elements"),
        ((), at[...], "the only element"),
        ((0, 8), at[:], "no element"),
    ],
)
def test_describe(shape, index, text):
    mask = torch.zeros(shape, dtype=torch.bool)
    mask[index] = True
    assert describe(mask) == text
