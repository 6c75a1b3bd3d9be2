import signal

import pytest
import yaml

from kerncheck.case.loader import load_text
from kerncheck.case.model import Case
from kerncheck.cli import main
from kerncheck.drafting.draft import render
from kerncheck.drafting.from_cuda import Drafter
from kerncheck.drafting.sources import Sources


def drafts(folder, text, wanted=None, file="k.cu"):
    """The text of the drafts, made without the compiler."""
    (folder / "pyproject.toml").touch()
    (folder / file).write_text(text)
    drafter = Drafter(Sources(folder / file, folder), wanted)
    made = [drafter.draft(function) for function in drafter.chosen()]
    for index, draft in enumerate(made):
        draft.name += "+" * sum(other.name.rstrip("+") == draft.name for other in made[:index])
    return render(made)


def cases(folder, text, wanted=None, file="k.cu"):
    """By the function's name, with a `+` for each earlier overload. Each must load."""
    written = drafts(folder, text, wanted, file)
    assert [each for each in load_text(written, folder / "draft.yaml") if not isinstance(each, Case)] == []
    return {case["name"].removesuffix("-draft"): case for case in yaml.safe_load_all(written)}


def shapes(case):
    return {name: each["shape"] for key in ("inputs", "outputs") for name, each in case.get(key, {}).items()}


class Drafted:
    def __init__(self, status, text, path):
        self.status, self.text, self.path = status, text, path

    @property
    def cases(self):
        """By the kernel's name, as plain YAML reads them."""
        assert self.status == 0, self.text
        return {case["name"].removesuffix("-draft"): case for case in yaml.safe_load_all(self.path.read_text())}


@pytest.fixture
def init(project, capsys):
    def run(file, *options, out="draft.yaml"):
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stopped:
            main(["init", str(file), *options, *(["--out", out] if out else [])])
        signal.signal(signal.SIGTERM, handler)
        captured = capsys.readouterr()
        return Drafted(stopped.value.code, captured.out + captured.err, project.folder / (out or ""))

    project.write("pyproject.toml", '[tool.kerncheck]\narchs = ["sm_90"]\njobs = 1\n')
    return run
