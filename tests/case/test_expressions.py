from pathlib import Path

import pytest
import torch

from kerncheck.case.expressions import Expr, fill
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, Location

WHERE = Location(Path("a.yaml"), 3, "grid")
SCOPE = {"n": 33, "dtype": DType.BFLOAT16, "mode": "sum", "long": 5, "x": torch.zeros(2, 8)[:, :3], "mask": None}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2 * n - 1", 65),
        ("cdiv(n, 32) + cdiv(64, 32) + cdiv(0, 32)", 4),
        ("cdiv(2**70 + 1, 2)", 2**69 + 1),
        ("next_pow2(n) + next_pow2(32) + next_pow2(0)", 97),
        ("gcd(16 // sizeof(dtype), 12)", 4),
        ("min(n, 7, max(1, 2)) << 2 | 1", 9),
        ("n & ~7", 32),
        ("1 < n < 33", False),
        ("n > 40 and 1 // 0", False),
        ("mask or 7", 7),
        ("1 // 0 if not n else 2", 2),
        ("dtype in [fp16, 'bf16'] and dtype != torch.float16", True),
        ("float32 if dtype == BF16 else dtype", DType.FLOAT32),
        ("mode not in ('sum', 'mean')", False),
        ("long + 1", 6),
        ("x.stride(0) * 100 + x.numel() * 10 + x.shape[-1]", 863),
        ("x.size(0) if x else 0", 2),
        ("mask.stride(0) if mask is None and x is not null else 9", 0),
    ],
)
def test_value(text, value):
    result = Expr(text, WHERE).evaluate(SCOPE)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n // (n - 33)", r"division by zero \(n=33\)"),
        ("n / 2", "16.5, but must be a whole number"),
        ("3 - n", "not negative"),
        ("nn", "Did you mean 'n'"),
        ("cdvi(n, 2)", "Did you mean 'cdiv'"),
        ("cdiv(n)", "takes 2 arguments"),
        ("n ** n ** n", "limit"),
        ("1 << 10**12", "limit"),
        ("(-1) ** 0.5", "not a number"),
        ("mode * 10**9", "not a number"),
        ("x * 2", "a tensor is not a number"),
        ("1 - x", "a tensor is not a number"),
        ("x + 1", "is a pointer, but must be a whole number"),
        ("x + 0.5", "0.5 is not a whole number"),
        ("x.stride(5)", "out of range"),
        ("n.numel()", "not a tensor"),
        ("dtype < float32", "not a number"),
        ("n > 1 && n < 4", "Write `and`"),
        ("x.zero_()", "not allowed"),
        ("n.__class__", "not allowed"),
        ("__import__('os')", "unknown function"),
    ],
)
def test_error(text, cause):
    with pytest.raises(CaseError, match=cause) as raised:
        Expr(text, WHERE).integer(SCOPE)
    assert raised.value.where == WHERE


def test_a_whole_float_is_an_integer():
    assert repr(Expr("(n - 1) / 2", WHERE).integer(SCOPE)) == "16"


def test_names_are_neither_functions_nor_constants():
    assert Expr("cdiv(n, x.stride(i)) if dtype == half else null", WHERE).names == {"n", "x", "i", "dtype"}


def test_fill_spells_values_as_cpp():
    assert fill("k<{dtype}, { n }, {on}, {1, 2}>", SCOPE | {"on": True}) == "k<__nv_bfloat16, 33, true, {1, 2}>"
