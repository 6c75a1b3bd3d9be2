"""Holds the CPU back end to a GPU's answers. `record_answers.py` records them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from kerncheck.emulator.isa.builder import DEFINITIONS
from kerncheck.emulator.program.lowering import OWN_OPCODES
from kerncheck.errors import UnsupportedError
from tests.emulator.conformance import bundled, matrix_forms, record, warpgroup_forms
from tests.emulator.conformance.agreement import disagreements
from tests.emulator.conformance.emulated import emulated
from tests.emulator.conformance.forms import Form, all_forms

ANSWERS = Path(__file__).parent / "conformance" / "answers.xz"
FORMS = all_forms()
RECORD = "On a GPU, run: python tests/emulator/record_answers.py"


def failures(answers):
    found = []
    for text, theirs in answers.items():
        try:
            found += disagreements(FORMS[text], emulated(FORMS[text]), theirs)
        except UnsupportedError as error:
            found.append(str(error))
    return found


def test_every_form_gives_the_recorded_answers():
    answers = {text: theirs for text, theirs in record.load(ANSWERS).items() if text in FORMS}
    assert len(answers) > 1800
    found = failures(answers)
    assert not found, "\n".join(found)


def test_every_form_that_ptxas_takes_has_a_recorded_answer(tmp_path):
    recorded = record.load(ANSWERS)
    others = {text: form for text, form in FORMS.items() if text not in recorded}
    missing = [text for names in record.assemble_all(others, tmp_path).values() for text in names]
    for text in missing:
        emulated(FORMS[text])
    if missing:
        pytest.xfail(f"{len(missing)} forms have no recorded answer: {' | '.join(missing)}. {RECORD}")


def test_a_rounding_mode_that_ptx_does_not_define_is_refused():
    with pytest.raises(UnsupportedError, match=r"cannot run fma\.rz\.bf16"):
        emulated(Form("fma.rz.bf16 d,a,b,c", ("bf16",), ("bf16",) * 3))


@pytest.mark.parametrize("dtype", bundled.DTYPES)
def test_the_bundled_kernels_give_the_recorded_bits(dtype):
    recorded = json.loads(ANSWERS.with_name("bundled.json").read_text())
    ours = bundled.digests(bundled.results(dtype, "cpu"))
    if ours != recorded[dtype] and recorded["source"] != bundled.source_digest():
        pytest.xfail(f"The kernels and their results have changed since they were recorded. {RECORD}")
    assert ours == recorded[dtype]


def test_the_bundled_kernels_with_exponentials_come_close_to_the_recorded_values():
    recorded = json.loads(ANSWERS.with_name("bundled.json").read_text())["approximate"]
    for name, ours in bundled.approximate_results("cpu").items():
        theirs = torch.tensor(json.loads(recorded[name]))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=4 * 2**-23 * float(theirs.abs().max()), msg=name)


@pytest.mark.parametrize(("text", "allowed", "too_far"), [("add.f32 d,a,b", 0, 1), ("ex2.approx.f32 d,a", 1, 8)])
def test_a_changed_answer_is_noticed(tmp_path, text, allowed, too_far):
    for steps, count in ((allowed, 0), (too_far, 1)):
        answers = emulated(FORMS[text])
        answers[6, 0] += np.uint64(steps)
        record.save(tmp_path / "answers.xz", "none", {text: answers})
        assert len(failures(record.load(tmp_path / "answers.xz"))) == count


def test_every_opcode_that_gives_a_result_has_a_form():
    words = set(
        re.findall(
            r"\w+", " ".join([*FORMS, *matrix_forms.FORMS, warpgroup_forms.kernel_text(warpgroup_forms.SUMS[0])])
        )
    )
    need_a_cluster = {"mapa", "getctarank"}  # `test_clusters.py` has these
    assert set(DEFINITIONS) - words - set(OWN_OPCODES) == {"exit", "trap", "brkpt", *need_a_cluster}


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", bundled.DTYPES)
def test_the_bundled_kernels_give_the_same_bits_on_both_back_ends(dtype):
    on_gpu, on_cpu = bundled.results(dtype, "cuda"), bundled.results(dtype, "cpu")
    assert [name for name in on_gpu if not torch.equal(on_gpu[name], on_cpu[name])] == []
