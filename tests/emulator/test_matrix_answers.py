"""Holds the matrix instructions to a GPU's answers. `record_answers.py` records them."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.emulator.conformance import record
from tests.emulator.conformance.emulated import emulated_matrices
from tests.emulator.conformance.matrix_forms import FORMS, digests

RECORDED = json.loads((Path(__file__).parent / "conformance" / "matrices.json").read_text())["forms"]


def test_every_form_has_a_recorded_answer():
    assert RECORDED.keys() == FORMS.keys()


@pytest.mark.parametrize("name", ["mma", "wmma.mma", "wmma.load", "wmma.store", "ldmatrix", "stmatrix", "movmatrix"])
def test_the_forms_give_the_recorded_bits(name):
    texts = [text for text in FORMS if text.startswith(name)]
    assert texts
    assert {text: digests(FORMS[text], emulated_matrices(FORMS[text])) for text in texts} == {
        text: RECORDED[text] for text in texts
    }


@pytest.mark.gpu
def test_every_form_gives_the_same_bits_on_both_back_ends():
    import torch

    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a GPU of compute capability 9.0")
    answers = record.matrices_on_gpu()
    assert [text for text, form in FORMS.items() if not np.array_equal(emulated_matrices(form), answers[text])] == []
