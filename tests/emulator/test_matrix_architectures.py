"""Compares the sums of the architectures that were not recorded with those of `mmasim`, an independent model."""

import re

import numpy as np
import pytest
import torch

from kerncheck.errors import UnsupportedError
from tests.emulator.conformance.emulated import emulated_matrices
from tests.emulator.conformance.matrix_forms import BITS, FORMS, WARPS, operands

DTYPES = {
    **{"f16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "f32": torch.float32},
    **{"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2},
}
WIDE = ["m16n8k8.f16.f16.f16.f16", "m16n8k16.f16.f16.f16.f16", "m16n8k16.f32.f16.f16.f32", "m16n8k16.f32.bf16.bf16.f32"]
WIDE += ["m16n8k4.f32.tf32.tf32.f32", "m16n8k8.f32.tf32.tf32.f32"]
FLOAT8 = ["m16n8k32.f32.e4m3.e5m2.f32", "m16n8k32.f16.e4m3.e4m3.f16", "m16n8k16.f32.e5m2.e4m3.f32"]
NAMES = {"sm_80": "Ampere", "sm_89": "Ada Lovelace", "sm_100a": "Blackwell", "sm_120": "RTX Blackwell"}
PAIRS = [(arch, form) for arch in NAMES for form in WIDE + FLOAT8 * (arch in ("sm_89", "sm_120"))]


def form_of(text):
    return FORMS["mma.sync.aligned.{}.row.col.{}".format(*text.split(".", 1))]


def matrix(registers, name, lines, run=0):
    """The matrix that `registers[register][lane]` hold, as PTX lays it out. A lane has `run` neighbours in a line."""
    packed = 32 // BITS[name]
    elements = registers.astype("<u4").view(f"<u{4 // packed}").reshape(-1, 32, packed).transpose(1, 0, 2)
    tiles = elements.reshape(8, 4, -1, lines // 8, run or packed)  # line, lane in the line, tile along, tile down
    return torch.from_numpy(tiles.transpose(3, 0, 2, 1, 4).reshape(lines, -1).copy()).view(DTYPES[name])


@pytest.mark.parametrize(("arch", "text"), PAIRS)
def test_the_sums_are_those_of_mmasim(arch, text):
    model = pytest.importorskip("mmasim.nv_ptx.sim").MMA(NAMES[arch], text)
    form, (_, d, a, b, c) = form_of(text), text.split(".")
    given, results = operands(form), emulated_matrices(form, arch)
    for warp in range(0, len(given), 3):
        left, right, addend = (given[warp, slice(*re.search(f"{role}+", form.roles).span())] for role in "abc")
        theirs = model(matrix(left, a, 16), matrix(right, b, 8).T, matrix(addend, c, 16, run=2))
        ours = matrix(results[warp, : len(addend)], d, 16, run=2)
        assert torch.equal(ours.view(torch.uint8), theirs.contiguous().view(torch.uint8)), form.regimes[warp // WARPS]


def test_the_architecture_decides_the_bits():
    form = form_of("m16n8k16.f32.f16.f16.f32")
    ampere, hopper, blackwell = (emulated_matrices(form, arch) for arch in ("sm_80", "sm_90a", "sm_100"))
    assert not np.array_equal(ampere, hopper)
    assert np.array_equal(hopper, blackwell)


@pytest.mark.parametrize(("arch", "text"), [("sm_70", WIDE[0]), ("sm_130", WIDE[0]), ("sm_80", FLOAT8[0])])
def test_an_architecture_whose_sums_are_unknown_is_refused(arch, text):
    with pytest.raises(UnsupportedError, match=r"cannot run mma\.sync"):
        emulated_matrices(form_of(text), arch)
