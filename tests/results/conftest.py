"""Results made by hand, for the commands that only read them."""

import csv
import json

import pytest

from kerncheck.results.json_file import render_json
from kerncheck.results.model import Results


class Stored:
    def __init__(self, project):
        self.project = project

    @staticmethod
    def example(n, **changes):
        digests = {"inputs": f"i{n}", "outputs": {"y": f"y{n}", "z": f"z{n}"}}
        drawn = {"params": {"n": n}, "seed": n, "values": {"x": "normal"}, "layout": {"x": "contiguous"}}
        return drawn | digests | {"outcome": "passed"} | changes

    @staticmethod
    def finding(kind, output=None, **changes):
        found = {"id": kind, "kind": kind, "output": output, "message": f"a {kind}", "params": {}, "first_example": 1}
        return found | changes

    @staticmethod
    def kernel(**changes):
        sizes = {"registers": 32, "register_limit": 64, "spilled": 0, "shared": 0, "threads": 1024}
        return {"name": "k", "arch": "sm_90", "compiler": "NVRTC 13.0", "options": [], **sizes} | changes

    def case(self, name="op", **changes):
        status = "failed" if changes.get("findings") else "passed"
        runs, checks = [self.example(n) for n in (1, 2, 3)], {"accuracy": "ran", "race": "ran"}
        return {"name": name, "file": f"{name}.yaml", "status": status, "checks": checks, "runs": runs} | changes

    def save(self, name, *cases, backend="cpu", seed=0, **environment):
        results = Results(backend=backend, seed=seed, environment={"arch": "sm_90"} | environment, cases=cases)
        return self.project.write(f"{name}/results.json", render_json(results)).parent

    def diff(self, base, head, *options, out=None):
        """Each side is a path, a case, or a list of cases."""
        sides = [
            self.save(name, *([side] if isinstance(side, dict) else side)) if isinstance(side, dict | list) else side
            for name, side in (("base", base), ("head", head))
        ]
        run = self.project.command("diff", *sides, *options, out=out)
        if (run.out / "diff.csv").exists():
            run.rows = list(csv.DictReader((run.out / "diff.csv").open(encoding="utf-8")))
            run.changes = {(row["change"], row["case"], row["subject"]) for row in run.rows}
        return run

    @staticmethod
    def read(folder):
        return json.loads((folder / "results.json").read_text())


@pytest.fixture
def stored(project):
    return Stored(project)
