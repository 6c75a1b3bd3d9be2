"""The workflow that users copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

WORKFLOW = Path(__file__).parents[2] / "docs/github-actions.yml"
CASE = "inputs: {x: {shape: [256]}}\nreference: {expr: x / 3}\ndraw: false\nexamples: [{values: {x: normal}}]\n"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_it_passes_actionlint():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_its_steps_fail_a_change_of_bits_until_it_is_labelled(project):
    steps = {step.get("name"): step.get("run") for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["cpu"]["steps"]}
    assert not any("${{" in script for script in steps.values() if script)  # a pull request's text would become code
    project.write("bin/kerncheck", f'#!/bin/sh\nexec "{sys.executable}" -m kerncheck "$@"').chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
        "PATH": f"{project.folder / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(sys.path),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "BACKEND": "cpu",
        "GITHUB_SHA": "change",
        "GITHUB_STEP_SUMMARY": "page.md",
    }

    def status(script, **more):
        return subprocess.run(["bash", "-ec", script], env=environment | more).returncode

    for expression in ("x / 3", "x * (1 / 3)"):
        project.write("cases/third.yaml", f"{CASE}target: {{expr: {expression}}}")
        assert status("git init -qb change; git add cases; git -c user.name=a -c user.email=a commit -qm a") == 0
    assert [status(steps["Compare"], ALLOW_BITS=labelled) for labelled in ("true", "false")] == [0, 1]
    assert status(steps["Publish the summary"]) == 0
    assert all(text in Path("page.md").read_text() for text in ("Changed bits", "`third: out`"))
