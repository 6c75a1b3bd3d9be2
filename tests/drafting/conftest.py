import signal

import pytest
import yaml

from kerncheck.cli import main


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
