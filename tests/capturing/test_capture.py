import importlib
import math
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

import kerncheck
from kerncheck.capturing import judging
from kerncheck.capturing.replay import laid_out
from kerncheck.module import interceptors

HALF = torch.float16
KERNEL = """
__global__ void grow(const float* x, float* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = logf(1 + expf(x[threadIdx.x]));
}
"""

pytestmark = pytest.mark.filterwarnings("ignore::kerncheck.CaptureWarning")


@pytest.fixture(params=[0, 2**30], ids=["at-once", "deferred"])
def hold(request):
    return request.param


@pytest.fixture
def watch(project, hold):
    def run(step):
        with kerncheck.capture("nan", hold=hold) as found:
            step()
        return found

    return run


def fails(project, culprit, backend):
    return project.command("run", culprit.reproducer, "--backend", backend).finding("nonfinite")


def saved(culprit):
    return load_file(culprit.reproducer.with_name("inputs.safetensors"))


class Gate(nn.Module):
    def forward(self, x):
        return x / (1 + torch.exp(-x))


class Shrink(nn.Module):
    """Its results are small and its gradients large."""

    def forward(self, x):
        return (x * 1e-4) * 300


def model_with(layer, device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), layer, nn.Linear(16, 4)).to(device, HALF)


def test_a_forward_overflow_is_named_and_its_reproducer_fails(project, backend):
    model, x = model_with(Gate(), backend), 30 * torch.randn(5, 8, device=backend, dtype=HALF)
    with pytest.warns(kerncheck.CaptureWarning) as said, kerncheck.capture("nan") as found:
        model(x).float().square().mean().backward()
    culprit = found.culprit
    assert (culprit.op, culprit.backward, culprit.finite_inputs) == ("aten.exp", False, True)
    assert culprit.where.startswith("Gate '1', ")
    assert culprit.where.endswith(f"test_capture.py:{Gate.forward.__code__.co_firstlineno + 1}")
    assert "the overflow is the dtype's own" in culprit.message
    assert [(str(each.message), each.filename) for each in said] == [(culprit.message, __file__)]
    assert torch.equal(saved(culprit)["x0"], -model[0](x).cpu())
    fails(project, culprit, backend)

    save_file({"x0": saved(culprit)["x0"].clamp(max=1)}, culprit.reproducer.with_name("inputs.safetensors"))
    project.command("run", culprit.reproducer, "--backend", backend).passes("nonfinite")


def test_a_backward_overflow_is_named_with_its_forward_line(project, backend, watch):
    model, x = model_with(Shrink(), backend), torch.randn(5, 8, device=backend, dtype=HALF)
    culprit = watch(lambda: (model(x).float().sum() * 4096).backward()).culprit
    assert (culprit.op, culprit.backward) == ("aten.mul.Tensor", True)
    assert culprit.where.startswith("MulBackward0, Shrink '1', ")
    fails(project, culprit, backend)


def test_a_sound_step_is_silent_and_keeps_its_bits(project, backend, hold):
    def train():
        torch.manual_seed(0)
        model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, device=backend)
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        mask = nn.Transformer.generate_square_subsequent_mask(5, device=backend)
        with torch.autocast(backend, torch.bfloat16):
            loss = model(torch.randn(2, 5, 16, device=backend), mask).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        return torch.cat([each.detach().flatten() for each in model.parameters()])

    with (
        warnings.catch_warnings(action="error", category=kerncheck.CaptureWarning),
        kerncheck.capture("nan", hold=hold) as found,
    ):
        watched = train()
    assert (found.culprit, found.notes, list((project.folder / "nan").iterdir())) == (None, [], [])
    assert found.ops > 50
    assert torch.equal(watched, train())


MASKS = {
    "full": lambda keep: torch.full(keep.shape, -math.inf, device=keep.device).triu(1),
    "masked_fill": lambda keep: torch.zeros_like(keep).masked_fill_(keep == 0, -math.inf),
    "where": lambda keep: torch.where(keep > 0, 0.0, -math.inf),
    "log": lambda keep: keep.log(),
    "log of bool": lambda keep: torch.log(keep > 0),
    "cast to half": lambda keep: ((1 - keep) * torch.finfo().min).half(),
    "cast to bfloat16": lambda keep: torch.rand_like(keep).masked_fill(keep == 0, torch.finfo().min).bfloat16(),
    "cast of -1e9": lambda keep: ((1 - keep) * -1e9).half(),
    "cast of masked scores": lambda keep: torch.rand_like(keep).masked_fill(keep == 0, -1e9).half(),
    "product in half": lambda keep: (1 - keep.half()) * -1e9,
    "two masks": lambda keep: (1 - keep) * torch.finfo().min + (1 - keep) * torch.finfo().min,
    "half's least": lambda keep: (1 - keep.half()) * torch.finfo(HALF).min - 40 * torch.rand_like(keep).half() - 20,
}


@pytest.mark.parametrize("how", MASKS)
def test_a_mask_does_not_trip_it(backend, watch, how):
    keep, scores = torch.ones(6, 6, device=backend).tril(), torch.randn(6, 6, device=backend, requires_grad=True)
    assert MASKS[how](keep).isneginf().any()

    def step():
        mask = MASKS[how](keep)
        (scores + mask).softmax(-1).square().sum().backward()
        q = scores[None, None]
        F.scaled_dot_product_attention(q, q, q, mask.float()).sum().backward()

    found = watch(step)
    assert (found.culprit, found.notes) == (None, [])


TRIPS = {
    "log of a zero among others": (lambda x: (x - 1).log(), "aten.log", "no finite value there either"),
    "negative overflow in a cast": (lambda x: (x * -3e4).half(), "aten._to_copy", "reaches 90000"),
    "a count of zero": (lambda x: -x.sign() / (x > 9), "aten.div.Tensor", "no finite value there either"),
    "complex": (lambda x: (x * (50 + 1j)).conj().exp(), "aten.exp", "dtype's own"),
    "root of a negative": (lambda x: (x - 2).sqrt(), "aten.sqrt", "no finite value there either"),
    "on the way": (lambda x: (x * 1e30).norm(), "aten.linalg_vector_norm", "loses it on the way"),
    "out=": (lambda x: torch.exp(x * 50, out=torch.full_like(x, math.nan)), "aten.exp.out", "dtype's own"),
    "copy": (lambda x: torch.empty_like(x, dtype=HALF).copy_(x * 3e4), "aten.copy_", "dtype's own"),
    "list": (lambda x: torch._foreach_mul_([x.clone(), x * 1e30], 1e30), "aten._foreach_mul_.Scalar", "dtype's own"),
    "after a mask": (lambda x: (x.new_full([3], -math.inf).exp() + x * 50).exp(), "aten.exp", "dtype's own"),
    "beside a mask": (
        lambda x: torch.addmm(x.new_full([3, 3], -math.inf).triu(1), x[:, None], x[None] * 1e38).tril(),
        "aten.addmm",
        "dtype's own",
    ),
    "a masked row": (lambda x: (x - math.inf).softmax(0), "aten._softmax", "Is a whole row masked"),
}


@pytest.mark.parametrize("how", TRIPS)
def test_these_trip_it(project, backend, watch, hold, how):
    step, op, cause = TRIPS[how]
    x = torch.tensor([1.0, 1.5, 3.0], device=backend)
    culprit = watch(lambda: step(x)).culprit
    assert culprit.op == op
    assert cause in culprit.message
    assert culprit.finite_inputs == (how not in ("a masked row", "beside a mask"))
    if hold:
        fails(project, culprit, backend)


def test_in_place_ops_are_saved_with_their_inputs_from_before(backend, watch):
    x = torch.arange(12.0, device=backend).view(3, 4)

    def step():
        x.mul_(10)
        x.t()[1:].exp_()
        x.zero_()

    culprit = watch(step).culprit
    assert culprit.op == "aten.exp_"
    assert torch.equal(saved(culprit)["x0"], 10 * torch.arange(12.0).view(3, 4).t()[1:])
    assert ", [1, 4], 1)" in culprit.reproducer.with_name("captured_op.py").read_text()


def test_an_input_that_is_overwritten_later_is_saved_as_it_was(backend, watch):
    x = torch.tensor([1.0, 100.0], device=backend)
    culprit = watch(lambda: (x.exp(), x[1:].fill_(math.nan))).culprit
    assert saved(culprit)["x0"].tolist() == [1, 100]


@pytest.mark.parametrize("view", [lambda x: x.t(), lambda x: x[1:, ::2], lambda x: x[0].expand(5, 4), lambda x: x[:0]])
def test_a_replay_has_the_real_strides(view):
    real = view(torch.randn(3, 4))
    again = laid_out(real.contiguous(), real.stride(), real.storage_offset())
    assert torch.equal(again, real)
    assert (again.stride(), again.storage_offset()) == (real.stride(), real.storage_offset())


def unseen_fill(tensor, value):
    """As a Triton kernel would."""
    with torch.utils._python_dispatch._disable_current_modes():
        tensor.fill_(value)


@pytest.mark.parametrize("leftover", [math.nan, math.inf, 3e38])
def test_an_empty_buffer_does_not_trip_it(backend, watch, leftover):
    def step():
        buffer = torch.empty(8, device=backend)
        unseen_fill(buffer[1:-1], leftover)
        buffer.half()
        buffer.index_fill_(0, torch.tensor([0], device=backend), 1)
        (buffer * 2).sum()

    found = watch(step)
    assert (found.culprit, found.notes) == (None, [])


def test_what_an_unseen_kernel_wrote_counts_as_data(backend, watch):
    def step(value):
        buffer = torch.empty(8, device=backend)
        unseen_fill(buffer, value)
        buffer.half()

    assert watch(lambda: step(1e6)).culprit.op == "aten._to_copy"
    with pytest.warns(kerncheck.CaptureWarning, match="was given NaN that no op seen here made"):
        assert watch(lambda: step(math.nan)).culprit is None


def test_blame_is_doubted_if_an_unseen_kernel_overwrote_the_inputs(project, backend):
    x = torch.full([3], math.nan, device=backend)
    with kerncheck.capture("nan", hold=2**30) as found:
        x.exp()
        unseen_fill(x, 1)
    assert "does not happen again" in found.culprit.message


def test_compiled_code_stays_compiled(backend, watch):
    graphs = []
    grow = torch.compile(
        lambda x: (x * 100).exp(), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert watch(lambda: grow(torch.ones(3, device=backend))).culprit.op == "aten.exp"
    assert len(graphs) == 1


def test_a_module_launch_is_named_and_its_reproducer_follows_the_source(project, backend, watch, hold):
    launch = kerncheck.Module(project.write("grow.cu", KERNEL)).launch  # taken before any capture begins

    def step(top):
        y = torch.empty(6, device=backend)
        unseen_fill(y[1:-1], math.nan)
        launch("grow", 1, 32, torch.tensor([1.0, top], device=backend), y, 2)

    assert watch(lambda: step(2)).culprit is None
    culprit = watch(lambda: step(100)).culprit
    assert culprit.op == "grow"
    assert interceptors == []
    if hold:
        fails(project, culprit, backend)
        project.write("grow.cu", KERNEL.replace("expf(x[threadIdx.x])", "expf(-x[threadIdx.x])"))
        project.command("run", culprit.reproducer, "--backend", backend).passes("nonfinite")


def test_a_custom_op_is_named_wherever_it_is_defined(project, backend, monkeypatch):
    source = f"""
        import torch
        @torch.library.custom_op("captured_{backend}::grow", mutates_args=())
        def grow(x: torch.Tensor, by: float) -> torch.Tensor:
            return (x * by).exp()
        """
    project.write("captured_ops.py", source)
    monkeypatch.syspath_prepend(project.folder)

    @torch.library.custom_op(f"captured_{backend}::local", mutates_args=["y"])
    def local(x: torch.Tensor, y: torch.Tensor) -> None:
        torch.exp(x * 100, out=y)

    x, grow = torch.ones(3, device=backend), importlib.import_module("captured_ops").grow
    for name, step in {"grow": lambda: grow(x, 100.0), "local": lambda: local(x, torch.empty_like(x))}.items():
        with kerncheck.capture("nan") as found:
            step()
        assert found.culprit.op == f"captured_{backend}.{name}"
        fails(project, found.culprit, backend)
    del sys.modules["captured_ops"]


def test_the_host_waits_once_for_a_batch_of_sound_ops(project, backend, monkeypatch):
    batches, fetched = [], judging.fetched
    monkeypatch.setattr(judging, "fetched", lambda ends: (batches.append(len(ends)), fetched(ends))[1])
    x = torch.ones(256, device=backend)
    with kerncheck.capture("nan", hold=50 * x.nbytes):
        for _ in range(80):
            x = x.sin()
    assert [size for size in batches if size] == [50, 30]


@pytest.mark.gpu
def test_recording_never_waits_for_the_gpu(project):
    model, x = model_with(Gate(), "cuda"), torch.randn(5, 8, device="cuda", dtype=HALF)
    with kerncheck.capture("nan") as found:
        torch.cuda.set_sync_debug_mode("error")
        try:
            model(x).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert (found.culprit, found.ops > 10) == (None, True)


@pytest.mark.gpu
def test_an_op_on_the_cpu_reproduces_where_there_is_a_gpu(project, watch):
    fails(project, watch(lambda: torch.tensor([100.0]).exp()).culprit, "cuda")


def test_the_program_s_own_exception_gets_through_and_nothing_is_replaced(project):
    for folder in ("aten_exp", "aten_exp-2"):
        with pytest.raises(FloatingPointError), kerncheck.capture("nan") as found:
            torch.tensor([100.0]).exp()
            raise FloatingPointError
        assert found.culprit.reproducer == project.folder / "nan" / folder / "case.yaml"


def test_a_folder_that_cannot_be_written_is_refused_before_the_step(project):
    with pytest.raises(kerncheck.KerncheckError, match="cannot save a capture in file"):
        kerncheck.capture(project.write("file", "")).__enter__()


def test_an_op_that_cannot_be_looked_at_is_said(watch):
    sparse = torch.eye(2).to_sparse()
    assert watch(lambda: sparse * 2).notes == ["These ops could not be looked at: aten.mul.Tensor."]
