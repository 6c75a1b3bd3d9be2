"""Every section of `make bench` at tiny sizes: its rows, and that it refuses to time wrong results."""

import importlib
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from benchmarks import __main__ as entry
from benchmarks import blocks, comparing, fuzzing, norm_passes, norms, optimizer
from benchmarks.agreement import DisagreementError
from benchmarks.timing import Clock, WaitsError
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.dtypes import DType
from kerncheck.kinds import Kind
from kerncheck.workers.settings import Settings

PASSES = ["LayerNorm forward", "RMSNorm forward", "LayerNorm backward", "RMSNorm backward"]
SMALL_BLOCKS = blocks.Sizes(batch=2, tokens=8, width=32, heads=2, hidden=64)


@pytest.fixture
def clock(backend, monkeypatch):
    monkeypatch.setattr(Clock, "sets_of", lambda self, size: 2)  # tiny inputs would take thousands to fill L2
    return Clock(backend, batches=1, calls=2)


@pytest.fixture
def dtype(backend):
    """On the CPU, torch keeps a half-precision norm's statistics and sums in half precision."""
    return torch.bfloat16 if backend == "cuda" else torch.float32


@pytest.fixture
def rows(capsys):
    def read():
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
        head, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
        return [dict(zip(head, cells, strict=True)) for cells in body]

    return read


@pytest.fixture(autouse=True, scope="module")
def rms_norm_backward_on_the_cpu():
    """Torch has this operator only for GPUs."""

    def backward(dout, x, shape, rstd, weight, wanted):
        y, g = x * rstd, dout * weight
        return rstd * (g - y * (g * y).mean(-1, keepdim=True)), (dout * y).sum(0)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_fused_rms_norm_backward", backward, "CPU")
        yield


def is_figure(cell):
    return cell.strip("*×%").replace(",", "").replace(".", "", 1).isdigit()


def torch_again(inputs, spoil=lambda results: results):
    """A peer that takes no time to build."""
    _, passes = norm_passes.ours_and_torch(inputs)
    return {
        name: lambda i, name=name: spoil(passes[name](i)[: 1 if name.endswith("forward") else None]) for name in passes
    }


def test_norms_have_a_column_for_each_peer(clock, dtype, rows, monkeypatch):
    compiled = partial(norm_passes.compiled, backend="inductor" if clock.on_gpu else "aot_eager")
    if_installed = norm_passes._if_installed
    monkeypatch.setattr(norm_passes, "_if_installed", lambda module: if_installed(f"absent_{module}"))
    assert norms.report(clock, [(8, 64, dtype)], {**norms.PEERS, "torch.compile": compiled})
    table = rows()
    assert [row.pop("pass") for row in table] == [each for name in PASSES for each in (name, f"**{name}**")]
    for row in table[::2]:
        assert row.pop("shape").startswith("8×64 ")
        assert row.pop("Liger, µs") == row.pop("QuACK, µs") == "not installed"
        assert "torch.compile, µs" in row
        assert all(map(is_figure, row.values())), row


def test_quack_is_called_as_its_signatures_ask(clock, dtype, rows, monkeypatch):
    """With a stand-in that has the argument and result orders of quack-kernels 0.6.5."""
    ours = norm_passes.norms

    def layernorm_fwd(x, weight, bias, eps, return_rstd, return_mean):
        assert weight.dtype == bias.dtype == torch.float32
        out, mean, rstd = ours.layer_norm_fwd(x, weight.to(x.dtype), bias.to(x.dtype), eps)
        return out, rstd, mean

    def rmsnorm_fwd(x, weight, *, eps, store_rstd):
        out, rstd = ours.rms_norm_fwd(x, weight, eps)
        return out, x, rstd

    stand_in = SimpleNamespace(
        layernorm_fwd=layernorm_fwd,
        rmsnorm_fwd=rmsnorm_fwd,
        layernorm_bwd=lambda x, weight, dout, rstd, mean: ours.layer_norm_bwd(dout, x, weight, mean, rstd),
        rmsnorm_bwd=lambda x, weight, dout, rstd: (*ours.rms_norm_bwd(dout, x, weight, rstd), None, None),
    )
    monkeypatch.setitem(sys.modules, "quack.rmsnorm", stand_in)
    assert norms.report(clock, [(8, 64, dtype)], {"QuACK": norm_passes.quack})
    assert [is_figure(row["QuACK, µs"]) for row in rows()[::2]] == [True] * 4


def test_the_lead_is_over_the_fastest_peer_that_has_a_time():
    timing = norms.Timing("pass", "shape", 10.0, 30.0, {"a": 20.0, "b": "not installed", "c": 25.0}, 9.0, 10**7)
    row, mean = norms._rows([timing])
    assert row[-4:] == ["1.00", "3.00×", "2.00×", "90%"]
    assert mean[-3:] == ["**3.00×**", "**2.00×**", "**90%**"]


def test_a_wrong_norm_is_not_timed(clock, dtype, monkeypatch):
    right = norm_passes.norms.rms_norm_bwd
    monkeypatch.setattr(norm_passes.norms, "rms_norm_bwd", lambda *args: (right(*args)[0], 1.1 * right(*args)[1]))
    with pytest.raises(DisagreementError, match=r"RMSNorm backward, .* result 1"):
        norms.report(clock, [(8, 64, dtype)], {})


def test_a_peer_that_disagrees_costs_only_its_own_cells(clock, dtype, rows):
    peers = {"wrong": partial(torch_again, spoil=lambda results: [-each for each in results]), "right": torch_again}
    assert not norms.report(clock, [(8, 64, dtype)], peers)
    assert [(row["wrong, µs"], is_figure(row["right, µs"])) for row in rows()[::2]] == [("failed", True)] * 4


def test_a_peer_that_waits_for_the_device_is_timed_with_the_host(clock, dtype, rows, monkeypatch):
    waited = []

    def wait(results):
        waited.append(float(results[0].sum()))
        return results

    def without_host(self, call, sets):
        waited.clear()
        call(0)
        if waited:
            raise WaitsError
        return 1.0

    if not clock.on_gpu:
        monkeypatch.setattr(Clock, "without_host", without_host)
    assert norms.report(clock, [(8, 64, dtype)], {"waiting": partial(torch_again, spoil=wait)})
    for row in rows()[::2]:
        assert " with the host, to our " in row["waiting, µs"]
        assert row["over the fastest peer"] == row["speed-up over torch"]


def test_adamw_has_a_row_for_each_type_of_moments(clock, rows):
    optimizer.report(clock, 5000)
    table = rows()
    assert [(row["optimizer"], row["moments"], row["of torch's"]) for row in table] == [
        ("torch, fused", "float32", "100%"),
        ("ours", "float32", "100%"),
        ("ours", "float16", "50%"),
    ]
    assert all(is_figure(row["step, µs"]) for row in table)


def test_a_wrong_adamw_is_not_timed(clock, monkeypatch):
    monkeypatch.setattr(optimizer, "AdamW", partial(optimizer.AdamW, betas=(0.89, 0.999)))
    with pytest.raises(DisagreementError, match="AdamW with float32 moments"):
        optimizer.report(clock, 5000)


def test_blocks_have_a_row_for_each_peer_and_mode(clock, dtype, rows):
    blocks.report(clock, SMALL_BLOCKS, [dtype])
    table = [list(row.values()) for row in rows()]
    names = ["feed-forward", "attention, beside SDPA", "attention, beside softmax"]
    assert [row[:2] for row in table] == [[name, norm] for norm in ("post", "pre") for name in names]
    assert all(is_figure(cell) for row in table for cell in row[3:]), table


def test_a_wrong_block_is_not_timed(clock, dtype, monkeypatch):
    right = blocks.fused_attention
    monkeypatch.setattr(blocks, "fused_attention", lambda mask, **others: right(**others))
    with pytest.raises(DisagreementError, match="attention, beside SDPA, post"):
        blocks.report(clock, SMALL_BLOCKS, [dtype])


def test_comparing_has_a_row_for_each_step(clock, rows):
    comparing.report(clock, 8, 64)
    table = rows()
    assert [row["step"] for row in table[:2]] == ["`assert_close`", "**ours: error, NaN, poison and digest**"]
    assert [is_figure(row["ms"]) for row in table] == [True] * 6
    assert {is_figure(row["peak extra GPU memory, MiB"]) for row in table} == {clock.on_gpu}


@pytest.mark.parametrize("step", ["is_accurate", "ignores_poison", "digest", "is_close"])
@pytest.mark.parametrize("answer", [False, True])
def test_a_comparison_that_does_not_look_is_not_timed(clock, step, answer, monkeypatch):
    monkeypatch.setattr(comparing.Comparison, step, lambda self: answer)
    with pytest.raises(DisagreementError):
        comparing.report(clock, 8, 64)


def test_fuzzing_makes_every_check_beside_the_plain_test(backend, capsys):
    fuzzing.report(backend, 8, 64, 4, dtype=["float32"], wdtype=["float32"])
    *_, plain, run, fuzz, _, checks, _, screens = capsys.readouterr().out.splitlines()
    assert plain.startswith("| plain Hypothesis test | ") and run.startswith("| `run` | ")
    assert fuzz.startswith("| `fuzz`") and "`nondeterministic` (" in screens and "`accuracy`" not in screens
    assert checks.startswith("In `run`, each of the 14 checks ran on every example, except `bitwise` (")
    assert checks.count("`") == 4  # one row has no batch


def test_the_plain_test_can_fail(backend, monkeypatch):
    monkeypatch.setattr(fuzzing, "layer_norm", lambda x, weight, bias, eps: x * weight + bias)
    drawn = [{"rows": 2, "cols": 8, "eps": 1e-5, "dtype": DType.FLOAT32, "wdtype": DType.FLOAT32}]
    with pytest.raises(AssertionError, match="not close"):
        fuzzing._plain_test(drawn, backend)


def test_a_finding_stops_the_fuzzing_section(tmp_path):
    verdict = Verdict("failed", (Finding(Kind.RACE, "two warps write one slot"),))
    with pytest.raises(DisagreementError, match="race: two warps"):
        fuzzing._check(fuzzing._case(tmp_path, {}), Settings("cpu"), lambda example: verdict, 1)


def test_the_run_goes_on_after_a_section_fails_and_then_fails(tmp_path, monkeypatch, capfd):
    package = tmp_path / "benchmarks"
    package.mkdir()
    for name, body in {"__init__": "pass", "bad": "1 / 0", "good": "print('| a row |')", "other": "print(1)"}.items():
        (package / f"{name}.py").write_text(f"def main():\n    {body}\n")
    monkeypatch.setattr(entry, "ROOT", tmp_path)
    monkeypatch.setattr(entry, "SECTIONS", {"other": "Not named", "bad": "First", "good": "Second"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "A device")
    monkeypatch.setattr(sys, "argv", ["benchmarks", "bad", "good"])
    with pytest.raises(SystemExit, match=r"^Failed: benchmarks\.bad$"):
        entry.main()
    out, err = capfd.readouterr()
    assert out.index("## First") < out.index("section failed") < out.index("## Second") < out.index("| a row |")
    assert "Not named" not in out
    assert "ZeroDivisionError" in err


@pytest.mark.parametrize("name", entry.SECTIONS)
def test_each_section_has_a_main(name):
    assert callable(importlib.import_module(f"benchmarks.{name}").main)
