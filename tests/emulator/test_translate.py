"""The runtime's subset of Python means in native code what it means in Python."""

import ctypes
import itertools

import pytest

from kerncheck.emulator.native import jit
from kerncheck.emulator.native.memory import each, highest, lowest, population
from kerncheck.emulator.native.translate import symbol, translate


def mixture(a: int, b: int) -> int:
    total = -a if 2 < a <= b else ~b
    for bit in each(a):
        if bit == 1 or (not b and bit > 2):
            continue
        total += bit * population(b) + min(a, b) // 3
    for index in range(a % 5, b):
        if index > 20:
            break
        total ^= index << 2 | index >> 1
    while b:
        total -= highest(b) - lowest(b)
        b &= b - 1
    return total


def with_a_list(a: int) -> int:
    return [a][0]


def test_native_code_agrees_with_python():
    jit.load({symbol(mixture): translate([mixture])}, optimize=True)
    native = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(jit.address(symbol(mixture)))
    for a, b in itertools.product(range(40), repeat=2):
        assert native(a, b) == mixture(a, b)


def test_anything_outside_the_subset_is_an_error():
    with pytest.raises(TypeError, match=r"with_a_list: cannot translate \[a\]"):
        translate([with_a_list])
