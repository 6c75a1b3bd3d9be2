import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml

import kerncheck
from kerncheck.case.loader import load_file
from kerncheck.case.model import Case
from tests.conftest import environment


def cases_in(file):
    return list(yaml.safe_load_all(Path(file).read_text()))


def statuses(run):
    return {case["name"]: {each["kind"] for each in case["findings"]} or case["status"] for case in run.cases}


def test_a_training_step_gives_cases_that_load_with_its_strides_and_indices_and_no_weights(tmp_path):
    table, norm = torch.nn.Embedding(50257, 16), torch.nn.LayerNorm(16)
    optimizer = torch.optim.SGD([table.weight, *norm.parameters()], lr=0.1, foreach=True)
    ids = torch.tensor([[5, 50256, 7], [0, 1, 2]])
    with kerncheck.record(tmp_path) as recording:
        x = F.dropout(norm(table(ids)), 0.1)[..., ::2].tanh().clone().view(6, 8)
        F.cross_entropy(x @ x.T, torch.tensor([0, 1, -100, 3, 4, 5])).backward()
        optimizer.step()
    names = {file.stem.removeprefix("aten.") for file in recording.files}
    assert names >= {"embedding", "native_layer_norm", "bernoulli_", "tanh", "tanh_backward", "mm", "_foreach_add_"}
    assert names.isdisjoint({"view", "clone", "slice", "t", "detach", "empty_like", "ones_like"})
    assert all(isinstance(case, Case) for file in recording.files for case in load_file(file))
    assert sorted(tmp_path.iterdir()) == sorted(recording.files)

    (embedding,) = cases_in(tmp_path / "aten.embedding.yaml")
    quick, whole = embedding["examples"]
    assert (whole["m"], whole["n"], whole["requires"], whole["indices"]) == (50257, 16, "cuda", ids.tolist())
    assert (quick["m"], quick["n"], quick["indices"]) == (50257, 4, ids.tolist())
    assert embedding["grad"] == ["weight"]
    assert "aten.embedding_dense_backward" in embedding["description"]
    assert cases_in(tmp_path / "aten.tanh.yaml")[0]["examples"][0]["strides"] == {"self": [48, 16, 2]}
    (dropout,) = cases_in(tmp_path / "aten.bernoulli_.yaml")
    assert "reference" not in dropout
    assert "no reference" in dropout["description"]

    with kerncheck.record(tmp_path / "all", weights=True):
        torch.tensor([0.5, 2.0]).exp()
    assert cases_in(tmp_path / "all/aten.exp.yaml")[0]["examples"] == [{"m": 2, "self": [0.5, 2.0]}]


def test_recording_again_keeps_edits_and_adds_only_new_calls(tmp_path):
    def record(*shapes):
        with kerncheck.record(tmp_path) as recording:
            for shape in shapes:
                torch.ones(shape).sin()
        return recording.changed

    file = tmp_path / "aten.sin.yaml"
    assert record((3, 5), (4, 9)) == [file]
    edited = file.read_text().replace("max: 18", "max: 99").replace("  - {m: 4, n: 9}\n", "  # dropped\n")
    file.write_text(edited := edited + "tolerance: {ulps: 2}  # mine\n")
    assert (record((3, 5), (4, 9)), file.read_text()) == ([], edited)
    assert record((6, 7), (11,)) == [file]
    first, second = cases_in(file)
    assert (first["params"]["n"]["max"], first["tolerance"]) == (99, {"ulps": 2})
    assert (first["examples"], second["examples"]) == ([{"m": 3, "n": 5}, {"m": 6, "n": 7}], [{"m": 11}])
    assert "# mine" in file.read_text()


def test_what_cannot_be_recorded_is_said(tmp_path):
    sparse = torch.eye(3).to_sparse()
    with pytest.warns(kerncheck.RecordWarning, match="aten.mul: no case can draw"), kerncheck.record(tmp_path):
        assert (sparse * 2).to_dense().trace() == 6
    (tmp_path / "file").touch()
    with pytest.raises(kerncheck.KerncheckError, match="cannot write cases in"), kerncheck.record(tmp_path / "file"):
        pass


PROGRAM = """
import sys, torch, kerncheck

WIDTH = 4

@torch.library.custom_op("recorded::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return x * x

def save(ctx, inputs, output):
    (ctx.x,) = inputs

square.register_autograd(lambda ctx, g: g * ctx.x, setup_context=save)

@torch.library.custom_op("recorded::halve", mutates_args=["y"])
def halve(x: torch.Tensor, y: torch.Tensor) -> None:
    whole = x.shape[1] // WIDTH * WIDTH
    y[:, :whole] = x[:, :whole] / 2

x = torch.randn(3, 8, device=DEVICE, requires_grad=True)
with kerncheck.record("cases"):
    halve(x.detach(), torch.empty_like(x))
    torch.softmax(square(x), 1).backward(x.detach())
open("runs", "a").write("once")
"""


def test_only_the_faulty_custom_ops_of_a_script_fail_and_its_current_source_is_used(project, backend):
    script = project.write("train.py", PROGRAM.replace("DEVICE", repr(backend)))
    runpy.run_path(str(script), run_name="__main__")
    found = statuses(project.command("run", "cases", "--backend", backend, "--examples", 2, "--jobs", 1))
    assert found == {
        "recorded.square": {"accuracy"},
        "recorded.halve": {"unwritten"},
        "aten._softmax": "passed",
        "aten.mul": "passed",
    }
    script.write_text(script.read_text().replace("g * ctx.x", "2 * g * ctx.x"))
    project.command("run", "cases/recorded.square.yaml", "--backend", backend, "--examples", 2).passes("accuracy")
    assert Path("runs").read_text() == "once"


KERNELS = """
import torch, triton, triton.language as tl

@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

def launch(x):
    y = torch.empty_like(x)
    double[(max(x.numel() // 32, 1),)](x, y, x.numel(), BLOCK=32)
    return y

x = torch.randn(64, device="cuda")
launch(x)
double[lambda meta: (triton.cdiv(64, meta["BLOCK"]),)](x, torch.empty_like(x), 64, BLOCK=32)
"""


def test_watch_records_a_triton_kernel_through_its_launcher_and_as_a_bare_launch(project, backend):
    pytest.importorskip("triton")
    project.write("train.py", KERNELS)
    command = [sys.executable, "-m", "kerncheck", "watch", "--backend", backend, "--record", "cases", "train.py"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.returncode, [file.name for file in Path("cases").glob("*.yaml")]) == (0, ["double.yaml"]), done.stderr
    run = project.command("run", "cases", "--backend", backend, "--examples", 3, "--jobs", 1)
    assert statuses(run) == {"double": {"unwritten"}, "double-2": "passed"}
