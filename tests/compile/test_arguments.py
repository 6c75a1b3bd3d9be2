import ctypes
import math
import struct
from pathlib import Path

import numpy as np
import pytest
import torch

from kerncheck.compile.arguments import Pointer, StructValue, Typed, narrowed, pack, plain_layout
from kerncheck.compile.kernel import Kernel, Parameter, Resources, Source
from kerncheck.dtypes import SCALARS, DType
from kerncheck.errors import ArgumentError

POINTER = Parameter("pointer", 8)
F32, I32 = DType.FLOAT32, DType.INT32


def taking(*kinds):
    parameters = tuple(Parameter("scalar", each.size, each) if isinstance(each, DType) else each for each in kinds)
    resources = Resources(8, 0, 0, None)
    return Kernel(Source(Path("k.cu")), "k<int>", "k", "sm_90", "", Path(), parameters, resources, "", frozenset())


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (POINTER, Pointer(2**47 + 1), struct.pack("<Q", 2**47 + 1)),
        (POINTER, None, bytes(8)),
        (I32, -(2**31), struct.pack("<i", -(2**31))),
        (I32, 3.0, struct.pack("<i", 3)),
        (I32, True, struct.pack("<i", 1)),
        (I32, np.int64(7), struct.pack("<i", 7)),
        (DType.UINT64, 2**64 - 1, b"\xff" * 8),
        (DType.BOOL, np.True_, b"\1"),
        (F32, 2, struct.pack("<f", 2)),
        (F32, np.float16(0.5), struct.pack("<f", 0.5)),
        (F32, -math.inf, struct.pack("<f", -math.inf)),
        (F32, Typed(F32, 0.1), struct.pack("<f", 0.1)),
        (DType.FLOAT64, 0.1, struct.pack("<d", 0.1)),
        (DType.BFLOAT16, 1 + 2**-8 + 2**-40, b"\x81\x3f"),  # through float32 it would round twice, to 1
        (DType.BFLOAT16, -math.inf, b"\x80\xff"),
        (DType.FLOAT8_E4M3, math.nan, b"\x7f"),
        (Parameter("opaque", 4), 0.5, struct.pack("<f", 0.5)),
        (Parameter("opaque", 4), -1, b"\xff" * 4),
        (Parameter("opaque", 4, I32), 2.0**32 - 1, b"\xff" * 4),
        (Parameter("opaque", 8), Pointer(16), struct.pack("<Q", 16)),
        (Parameter("struct", 3), b"abc", b"abc"),
        (Parameter("struct", 16, align=16), StructValue((Typed(I32, 1),)), b"\1" + bytes(15)),
    ],
)
def test_an_argument_takes_its_parameters_type(kind, value, expected):
    assert pack(taking(kind), [value]) == (expected,)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (POINTER, 0.5, "a pointer, but the float 0.5 is not a tensor or null"),
        (POINTER, 0, "a pointer, but the int 0 is not"),
        (DType.INT64, Pointer(8), "int64, but a tensor is a pointer"),
        (DType.INT64, None, "int64, but null is a pointer"),
        (I32, 1.5, "int32, but the float 1.5 is not a whole number"),
        (I32, math.inf, "not a whole number"),
        (I32, 2**31, "outside -2,147,483,648 to 2,147,483,647"),
        (DType.UINT32, -1, "outside 0 to"),
        (DType.BOOL, 2, "outside 0 to 1"),
        (F32, 1e39, "too large"),
        (DType.FLOAT16, 65520, "too large"),
        (DType.FLOAT8_E4M3, 465.0, "too large"),
        (F32, "1.0", "the str 1.0 is not a number"),
        (F32, Typed(I32, 1), "the int32 1 has another type"),
        (Parameter("opaque", 4), Pointer(8), "a value of 4 bytes, but a tensor has 8 bytes"),
        (Parameter("opaque", 2), 0.5, "needs a stated type"),
        (Parameter("struct", 4), 1, "is not a struct"),
        (Parameter("struct", 8), StructValue((Typed(I32, 1),)), "a struct of 8 bytes, but the struct has 4 bytes"),
        (Parameter("struct", 4), StructValue((Typed(I32, 0.5),)), "field 1 the int32 0.5, which is not a whole"),
    ],
)
def test_a_misfit_names_kernel_position_and_types(kind, value, message):
    with pytest.raises(ArgumentError, match=f"k<int>: argument 2 must be .*{message}"):
        pack(taking(POINTER, kind), [None, value])


def test_a_wrong_count_shows_the_signature():
    with pytest.raises(ArgumentError, match=r"k<int> takes 2 arguments \(a pointer, int32\), but the launch gives 1"):
        pack(taking(POINTER, I32), [None])


def test_structs_have_c_layout():
    class Inner(ctypes.Structure):
        _fields_ = (("a", ctypes.c_float), ("b", ctypes.c_bool))

    class Outer(ctypes.Structure):
        _fields_ = (("a", ctypes.c_int8), ("b", Inner), ("c", ctypes.c_void_p), ("d", ctypes.c_int16))

    inner = StructValue((Typed(F32, 0.1), Typed(DType.BOOL, True)))
    outer = StructValue((Typed(DType.INT8, -3), inner, Pointer(4096), Typed(DType.INT16, 9)))
    expected = bytes(Outer(-3, Inner(0.1, True), 4096, 9))
    assert pack(taking(Parameter("struct", len(expected))), [outer]) == (expected,)


@pytest.mark.parametrize("dtype", [DType.BFLOAT16, DType.FLOAT8_E4M3, DType.FLOAT8_E5M2])
def test_small_floats_round_as_torch_does(dtype):
    bits = torch.int16 if dtype.size == 2 else torch.int8
    exact = torch.arange(0, 2 ** (8 * dtype.size - 1), dtype=torch.int32).to(bits).view(dtype.as_torch).double()
    exact = exact[exact.isfinite()]
    ties = (exact[1:] + exact[:-1]) / 2
    values = torch.cat([exact, ties, -ties, ties * (1 + 2**-12)])[:: 29 if dtype.size == 2 else 1].float()
    kernel, expected = taking(*[dtype] * len(values)), values.to(dtype.as_torch)
    assert b"".join(pack(kernel, values.tolist())) == expected.view(bits).numpy().tobytes()
    received = narrowed(kernel, values.tolist())
    assert [received.get(value, value) for value in values.tolist()] == expected.double().tolist()


def test_narrowed_lists_only_floats_that_change():
    kernel = taking(POINTER, F32, F32, F32, DType.FLOAT64, I32, DType.FLOAT16, Parameter("struct", 4))
    values = [None, 0.1, 0.5, math.nan, 0.2, 3.0, 0.3, StructValue((StructValue((Typed(F32, 0.7),)),))]
    expected = {0.1: float(np.float32(0.1)), 0.3: float(np.float16(0.3)), 0.7: float(np.float32(0.7))}
    assert narrowed(kernel, values) == expected


@pytest.mark.parametrize("dtype", SCALARS)
def test_a_plain_layout_takes_and_refuses_what_pack_does(dtype):
    kernel = taking(POINTER, dtype, POINTER, Parameter("struct", 3))
    edges = [
        sign * 2**bits + step for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1) for step in (-1, 0)
    ]
    numbers = [*edges, True, False, 0.1, -0.0, 3.4028235e38, 3.4028236e38, 1e39, math.inf, math.nan]
    compared = 0
    for number in numbers:
        layout = plain_layout(kernel, [Pointer(0), type(number)(), None, b"..."])
        if layout is None:
            continue
        compared += 1
        try:
            expected = b"".join(pack(kernel, [Pointer(2**47), number, None, b"abc"]))
        except ArgumentError:
            with pytest.raises((struct.error, OverflowError)):
                layout.pack(2**47, number, None, b"abc")
        else:
            assert layout.pack(2**47, number, None, b"abc") == expected
    assert bool(compared) == (not dtype.is_floating or dtype.size >= 4)


@pytest.mark.parametrize(
    ("kind", "value"), [(I32, 3.0), (I32, np.int64(7)), (F32, Typed(F32, 0.1)), (Parameter("opaque", 4), 1)]
)
def test_an_argument_that_needs_converting_has_no_plain_layout(kind, value):
    assert plain_layout(taking(POINTER, kind), [None, value]) is None
