"""The code for huge examples, at sizes where an offset has 16 bits and a count has 8."""

import pytest

from kerncheck.examples.budget import Budget, Huge
from kerncheck.workers import settings


@pytest.fixture
def scaled_down(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # so that tests do not wait for each other's turn

    def scale(drawn=True):
        huge = Huge(drawn=drawn, offset=2**15, count=2**8, whole=2**13, piece=2**11)
        monkeypatch.setitem(settings._BUDGETS, "cpu", Budget(elements=2**12, typical=2**10, huge=huge))

    scale()
    return scale
