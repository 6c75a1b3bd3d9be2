"""Follows the README and each guide: saves its files, runs its commands, and expects the output that it shows."""

import importlib.util
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kerncheck.cli import app

README = Path(__file__).parents[2] / "README.md"
GUIDES = [README, *sorted((README.parent / "docs/guides").glob("*.md"))]


def python(script, *arguments):
    """Runs a script, or `-m pytest`, in this process. It then forgets the guide's modules, which may be edited."""
    try:
        if script == "-m":
            return pytest.main([*arguments[1:], "-c", os.devnull, "--rootdir=.", "--capture=no", "-pno:cacheprovider"])
        runpy.run_path(script, run_name="__main__")
        return 0
    finally:
        for file in Path().glob("*.py"):
            sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide(page, project, capsys, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.write(".home/git", "[user]\nname = a\nemail = a@example.org")))
    if "import triton" in page.read_text():
        pytest.importorskip("triton")
    if "import paddle" in page.read_text() and not importlib.util.find_spec("paddle"):
        pytest.skip("needs Paddle")
    if (page == README or "You need nvcc" in page.read_text()) and not shutil.which("nvcc"):
        pytest.skip("needs nvcc on PATH")
    if page == README:
        project.write("pyproject.toml", '[tool.kerncheck]\nbackend = "cpu"\nexamples = 8\narchs = ["sm_90"]\n')

    def run(command, status):
        if command.startswith("kerncheck "):  # in this process, which saves importing torch for each
            return app(shlex.split(command)[1:], standalone_mode=False), capsys.readouterr().out
        if command.startswith("python "):
            return python(*shlex.split(command)[1:]), capsys.readouterr().out
        done = subprocess.run(["sh", "-c", f"(exit {status}); {command}"], capture_output=True, text=True)
        return done.returncode, done.stdout

    ran, status, prose = [], 0, ""
    for token in MarkdownIt().parse(page.read_text()):
        prose = token.content if token.type == "inline" else prose
        if token.type == "fence" and token.info not in ("console", "sh"):
            verb, name = re.search(r"(Save|Add)\s\w+\s(?:as|to)\s`(.+)`:$", prose).groups()
            project.write(name, (Path(name).read_text() if verb == "Add" else "") + token.content)
        elif token.type == "fence" and token.info == "console":
            for step in re.split(r"(?m)^\$ ", token.content)[1:]:
                command, shown = step.split("\n", 1)
                assert status == 0 or command == "echo $?", f"`{ran[-1]}` exits {status}, and the page does not say so"
                status, printed = run(command, status)
                pattern = re.escape(shown).replace("…\\\n", "(?:.*\n)*").replace("…", ".*")
                assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"
                ran.append(command)
    assert status == 0
    assert "echo $?" in ran, "every guide shows a run that fails"
