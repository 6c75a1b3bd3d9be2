"""Follows each page of docs/guides: saves its files, runs its commands, and expects the output that it shows."""

import importlib.util
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kerncheck.cli import app

GUIDES = sorted((Path(__file__).parents[2] / "docs/guides").glob("*.md"))


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide(page, project, capsys):
    if "import triton" in page.read_text():
        pytest.importorskip("triton")
    if "import paddle" in page.read_text() and not importlib.util.find_spec("paddle"):
        pytest.skip("needs Paddle")
    if "You need nvcc" in page.read_text() and not shutil.which("nvcc"):
        pytest.skip("needs nvcc on PATH")

    def run(command, status):
        if command.startswith("kerncheck "):  # in this process, which saves importing torch for each
            return app(shlex.split(command)[1:], standalone_mode=False), capsys.readouterr().out
        done = subprocess.run(["sh", "-c", f"(exit {status}); {command}"], capture_output=True, text=True)
        return done.returncode, done.stdout

    ran, status, prose = [], 0, ""
    for token in MarkdownIt().parse(page.read_text()):
        prose = token.content if token.type == "inline" else prose
        if token.type == "fence" and token.info != "console":
            verb, name = re.search(r"(Save|Add)\s\w+\s(?:as|to)\s`(.+)`:$", prose).groups()
            project.write(name, (Path(name).read_text() if verb == "Add" else "") + token.content)
        elif token.type == "fence":
            for step in re.split(r"(?m)^\$ ", token.content)[1:]:
                command, shown = step.split("\n", 1)
                assert status == 0 or command == "echo $?", f"`{ran[-1]}` exits {status}, and the page does not say so"
                status, printed = run(command, status)
                pattern = re.escape(shown).replace("…\\\n", "(?:.*\n)*").replace("…", ".*")
                assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"
                ran.append(command)
    assert status == 0
    assert "echo $?" in ran, "every guide shows a run that fails"
