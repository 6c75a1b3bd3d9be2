"""Cases from torch's OpInfo database."""

import importlib.util
import sys

import pytest
import torch

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.dtypes import DType
from kerncheck.errors import SetupError
from kerncheck.examples.example import Example
from kerncheck.opinfo.database import operators
from kerncheck.opinfo.examining import OperatorChecks
from kerncheck.opinfo.listing import list_operators
from kerncheck.opinfo.writing import Listed, write_case

CPU = torch.device("cpu")
needs_expecttest = pytest.mark.skipif(not importlib.util.find_spec("expecttest"), reason="needs expecttest")


@pytest.fixture
def verdicts(tmp_path, monkeypatch):
    """On a few float32 samples of an operator, in this process."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)

    def verdicts(name, count=2):
        listed = next(each for each in list_operators([name], [DType.FLOAT32], CPU, 0) if each.name == name)
        (case,) = load_file(write_case(listed, tmp_path, count, 0))
        checks = OperatorChecks(case, CpuBackend())
        return [checks.examine(Example(each.params), True) for each in case.examples]

    return verdicts


def found(verdicts):
    return {finding.key for verdict in verdicts for finding in verdict.findings}


@needs_expecttest
@pytest.mark.parametrize(
    ("name", "results", "note"),
    [
        ("cat", {"out", "grad_input_0"}, ""),
        ("as_strided.partial_views", {"out", "grad_input"}, ""),
        ("nn.functional.batch_norm", {"out", "arg1", "arg2", "grad_input"}, ""),
        ("linalg.eigh", {"out0", "out1", "grad_input"}, "through the function that OpInfo gives"),
        ("zeros", {"out", "shapes"}, ""),
        ("empty_like", {"layout"}, "uninitialised by design"),
        ("uniform", set(), "it draws random numbers"),
    ],
)
def test_a_right_operator_passes_and_the_verdict_says_what_was_judged(verdicts, name, results, note):
    seen = verdicts(name, None if name.endswith("norm") else 4)  # which samples are in training varies by release
    assert found(seen) == set()
    judged = {result for verdict in seen for result in verdict.error_ratio}
    assert judged >= results and bool(judged) == bool(results)
    assert note in " ".join(each for verdict in seen for each in verdict.notes)


def only_in_float32(fault):
    return lambda x: fault(x) if x.dtype == torch.float32 else x.sin()


@needs_expecttest
@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (only_in_float32(lambda x: x.sin() + 0.001), ("accuracy", "out")),
        (only_in_float32(lambda x: x.sin() + 0.01 * (x - x.detach())), ("accuracy", "grad_input")),
        (only_in_float32(torch.empty_like), ("unwritten", "out")),
        (lambda x: (x.sin() * 1, x.data.numpy().fill(0))[0], ("clobbered", "input")),
    ],
)
def test_a_faulty_operator_is_found(verdicts, monkeypatch, op, expected):
    monkeypatch.setattr(operators()["sin"], "op", op)
    seen = verdicts("sin", 1)
    assert expected in found(seen)
    assert "sin(float32[" in seen[0].findings[0].message


@needs_expecttest
def test_names_and_what_is_left_out():
    listed = {each.name: each for each in list_operators(["div", "sparse.sampled_*", "bitwise_not"], (), CPU, 0)}
    assert {"div.floor_rounding", "div.trunc_rounding"} <= listed.keys()
    assert list(listed["bitwise_not"].samples) == ["int64"]
    assert listed["sparse.sampled_addmm"] == Listed("sparse.sampled_addmm", {}, ["sparse inputs"])
    with pytest.raises(SetupError, match=r"no OpInfo named 'gelu'. Did you mean 'nn.functional.gelu'"):
        list_operators(["gelu"], (), CPU, 0)


def test_a_missing_expecttest_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "expecttest", None)
    with pytest.raises(SetupError, match="pip install expecttest"):
        operators.__wrapped__()


def test_a_file_spreads_its_samples_and_is_kept_once_it_is_taken_over(tmp_path):
    listed = Listed("float", {DType.FLOAT32: range(10), DType.FLOAT16: range(10)}, [])
    (case,) = load_file(path := write_case(listed, tmp_path, 4, 0))
    assert (case.name, [each.params["sample"] for each in case.examples]) == ("float", [1, 6, 3, 8])
    assert len(load_file(write_case(listed, tmp_path, None, 0))[0].examples) == 20
    path.write_text(own := path.read_text().partition("\n")[2])
    assert write_case(listed, tmp_path, 4, 0).read_text() == own


@needs_expecttest
@pytest.mark.skipif(torch.__version__ >= "2.14", reason="the overflow is in torch 2.11 and 2.13")
def test_the_command_finds_a_real_overflow_and_its_reproducer_runs_alone(project, backend):
    run = project.command("opinfo", "nn.functional.soft_margin_loss", "--dtype", "half", "--backend", backend)
    assert run.status == 1 and "nonfinite" in run.kinds, run.text
    finding = next(each for each in run.case["findings"] if each["kind"] == "nonfinite")
    (project.folder / "reports/opinfo/nn.functional.soft_margin_loss.yaml").unlink()
    assert "nonfinite" in project.reproduce(run, finding, backend=backend).kinds
