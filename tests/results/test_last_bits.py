"""A change that only moves last bits passes every check of a single run. The diff is what shows it."""

import re
import shutil
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def test_one_unfused_multiply_add_in_the_layer_norm_backward(stored, project):
    shutil.copytree(ROOT / "kernels", "kernels")
    case = yaml.safe_load((ROOT / "cases/layer_norm.yaml").read_text())
    examples = [{"rows": 3, "cols": cols, "dtype": "float32", "wdtype": "float32"} for cols in (64, 768)]
    plain = {"values": {"x": "normal"}, "layout": dict.fromkeys(("x", "weight", "bias", "grad_out"), "contiguous")}
    case |= {"examples": [example | plain for example in examples], "draw": False, "archs": []}
    project.write("cases/layer_norm.yaml", yaml.safe_dump(case, sort_keys=False))

    def check():
        run = project.command("run", "--backend", "cpu")
        run.passes("accuracy", "bitwise")
        return run.out

    base = check()
    unchanged = stored.diff(base, check())
    assert (unchanged.status, unchanged.rows) == (0, [])

    source = Path("kernels/layer_norm.cuh")
    assert source.read_text().count("fmaf(b, y, a)") == 1
    source.write_text(source.read_text().replace("fmaf(b, y, a)", "(__fmul_rn(b, y) + a)"))
    head = check()
    run = stored.diff(base, head)
    assert (run.status, run.changes) == (1, {("bits", "layer_norm", "grad_x"), ("lines", "layer_norm", "")})
    assert re.search(r"layer_norm.cuh:\d+: .* `fma` became .*`mul`", run.text), run.text
    assert "example 2: rows=3, cols=768, dtype=float32" in run.text
    assert stored.diff(base, head, "--allow-bits", "layer_norm").status == 0
