"""The plugin under pytest 7, which .ci/run installs apart and names in OLD_PYTEST."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HARNESS = Path(__file__).parents[2] / "harness"
SKIPS = """from kerncheck import CheckSkipped
def test_skips():
    raise CheckSkipped("no GPU")
"""


@pytest.mark.skipif("OLD_PYTEST" not in os.environ, reason="needs a folder with pytest 7 in OLD_PYTEST")
@pytest.mark.parametrize(
    ("arguments", "summary"),
    [((), "1 skipped"), ((".", "--co"), "2 tests collected"), (("--kerncheck-fail-on-skip",), "1 failed")],
)
def test_a_project_with_yaml_files(tmp_path, arguments, summary):
    (tmp_path / "settings.yaml").write_text("target: production")
    (tmp_path / "case.yaml").write_text("inputs: {x: {shape: [4]}}\ntarget: {expr: x + x}\nreference: {expr: 2 * x}")
    (tmp_path / "test_it.py").write_text(SKIPS)
    paths = os.pathsep.join([os.environ["OLD_PYTEST"], str(HARNESS)])
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "kerncheck.pytest_plugin", *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "pytest-7." in done.stdout
    assert f"= {summary} in " in done.stdout, done.stdout + done.stderr
