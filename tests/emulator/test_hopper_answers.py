"""Holds `wgmma`, tensor copies and whole kernels to a GPU's answers. `record_answers.py` records them."""

import json
from pathlib import Path

import pytest
import torch

from tests.emulator.conformance import copy_forms, record, warpgroup_forms
from tests.emulator.conformance.emulated import emulated_product

RECORDED = json.loads((Path(__file__).parent / "conformance" / "hopper.json").read_text())


def test_wgmma_gives_the_recorded_bits():
    answers = {text: record.digest(emulated_product(form)) for text, form in warpgroup_forms.FORMS.items()}
    assert answers == RECORDED["wgmma"]


def test_tensor_copies_give_the_recorded_bits():
    answers = {text: record.digest(copy_forms.emulated(form)) for text, form in copy_forms.FORMS.items()}
    assert answers == RECORDED["copies"]


def test_whole_kernels_give_the_recorded_bits():
    assert record.whole_kernels("cpu") == RECORDED["whole"]


@pytest.mark.gpu
def test_this_gpu_gives_the_recorded_bits():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a GPU of compute capability 9.0")
    assert record.hopper_on_gpu() | {"device": RECORDED["device"]} == RECORDED
