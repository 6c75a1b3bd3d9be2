"""The cases for Liger's kernels, which are no part of the bundled suite."""

import importlib.util
import re
from pathlib import Path

import pytest

from kerncheck.case.loader import load_paths
from kerncheck.case.model import Case

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("liger_kernel"), reason="needs liger_kernel")

CASES = Path(__file__).parents[2] / "cases" / "libraries" / "liger"


def test_every_case_loads_and_each_known_finding_has_a_script():
    cases = load_paths([CASES])
    assert cases and [case for case in cases if not isinstance(case, Case)] == []
    cited = {tuple(re.findall(r"bugs/(\w+\.py)", known.reason)) for case in cases for known in case.known}
    assert cited == {(script.name,) for script in CASES.glob("bugs/*.py")}


def test_a_case_with_gradients_runs_clean(project, backend):
    run = project.command("run", CASES, "-k", "swiglu", "--backend", backend, "--examples", 3)
    run.passes("accuracy", "out-of-bounds", "unwritten")
    assert not run.case["known"]
