"""The bits of `wgmma`, against `mmasim` (an independent model) and, where there is one, against a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.emulator.conformance.emulated import emulated_product
from tests.emulator.conformance.warpgroup_forms import LAYOUTS, SUMS, kernel_text, matrices, on_gpu
from tests.emulator.test_matrix_architectures import DTYPES


def expected(form):
    """The bits of D in each regime."""
    a, b, c = matrices(form)
    if form.d == "s32":
        a, b = (x.view(f"{name[0].replace('s', 'i')}1").astype(np.int64) for x, name in ((a, form.a), (b, form.b)))
        total = a @ b.transpose(0, 2, 1) + c.view(np.int32)
        return (total.clip(-(2**31), 2**31 - 1) if form.option else total).astype(np.uint32)
    model = pytest.importorskip("mmasim.nv_ptx.sim").WGMMA("Hopper", form.name)
    a, b = (x ^ x.dtype.type((sign < 0) << 8 * x.itemsize - 1) for x, sign in zip((a, b), form.signs, strict=True))
    typed = (torch.from_numpy(x).view(DTYPES[name]) for x, name in ((a, form.a), (b, form.b), (c * form.adds, form.d)))
    results = [model(left, right.T, addend) for left, right, addend in zip(*typed, strict=True)]
    return torch.stack(results).view(torch.uint8).numpy().view(c.dtype)


@pytest.mark.parametrize("form", SUMS, ids=lambda form: form.name)
def test_the_sums_are_those_of_the_model(form):
    assert np.array_equal(emulated_product(form), expected(form))


def test_every_layout_and_option_gives_the_same_product():
    wanted = {}
    for form in LAYOUTS:
        plain = replace(form, swizzle=0, transposed="", a_in_registers=False)
        wanted[plain] = wanted[plain] if plain in wanted else expected(plain)
        assert np.array_equal(emulated_product(form), wanted[plain]), form


def test_the_assembler_takes_the_kernels(cuda):
    forms = (SUMS[0], SUMS[4], SUMS[-1], LAYOUTS[-4], LAYOUTS[-6])
    assert all(cuda(kernel_text(form), form="ptx", arch="sm_90a").kernel.binary.exists() for form in forms)


@pytest.mark.gpu
def test_every_form_gives_the_same_bits_on_both_back_ends(cuda):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a GPU of compute capability 9.0")
    cubins = {form: cuda(kernel_text(form), form="ptx", arch="sm_90a").kernel.binary for form in SUMS + LAYOUTS}
    assert [form for form in cubins if not np.array_equal(emulated_product(form), on_gpu(form, cubins[form]))] == []
