"""The GPU that is played for Python code: torch's ops, streams and graphs on it."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F

from kerncheck.backends.conditions import LARGE, Conditions
from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.host.played.gpu import playing
from kerncheck.host.tensors import on_host


@pytest.fixture
def trial():
    backend, had_gpu = CpuBackend(), torch.cuda.is_available()
    with playing(backend), backend.watch(Conditions(LARGE, thorough=True)) as trial:
        yield trial
    assert torch.cuda.is_available() == had_gpu


def test_tensors_say_cuda_and_lie_in_poisoned_host_memory(trial):
    x = torch.arange(6.0, device="cuda").view(2, 3)
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    assert repr(x[0] % 2) == "tensor([0., 1., 0.], device='cuda:0')" and x.cpu().is_cpu
    assert on_host(x.T).data_ptr() == x.data_ptr() and x.data_ptr() % 512 == 0
    assert torch.empty(2, dtype=torch.uint8, device="cuda").tolist() == [LARGE.scratch] * 2
    out = torch.add(x, 1, out=x.new_empty(0)).resize_(20).unsqueeze_(0)
    assert out.shape == (1, 20) and out[0, :6].tolist() == [1, 2, 3, 4, 5, 6]
    assert x.half().softmax(0, dtype=torch.float32).dtype == torch.float32
    drawn = [torch.rand(2, device="cuda", generator=torch.Generator("cuda").manual_seed(1)) for _ in range(2)]
    assert torch.equal(*drawn)
    with pytest.raises(RuntimeError, match="same device"):
        x + x.cpu()
    with pytest.raises(RuntimeError, match="single memory location"):
        x.view(-1)[1:].copy_(x.view(-1)[:-1])


def test_a_model_learns_as_on_the_cpu(trial):
    layers = torch.nn.Conv1d(4, 4, 1), torch.nn.BatchNorm1d(4), torch.nn.RMSNorm(8)
    model = torch.nn.Sequential(*layers, torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0))
    moved, x = copy.deepcopy(copy.deepcopy(model).cuda()), torch.randn(2, 4, 8)
    for each, device in ((model, "cpu"), (moved, "cuda")):
        F.cross_entropy(each(x.to(device)).flatten(1), torch.tensor([1, 2], device=device)).backward()
    torch.save([each.grad for each in moved.parameters()], file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()))
    torch.testing.assert_close(saved, [each.grad.cuda() for each in model.parameters()])
    assert not trial.observations


@pytest.mark.parametrize("order", ["none", "stream", "event", "host", "value", "halves", "backward"])
def test_work_on_two_streams_races_unless_something_orders_it(trial, order):
    x, side = torch.ones(4, 4, device="cuda", requires_grad=order == "backward"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x[:, :2].mul_(2) if order == "halves" else (2 * x).sum()
        event = side.record_event()
        if order == "value":
            y.item()
    join = {"stream": lambda: torch.cuda.current_stream().wait_stream(side), "event": event.wait}
    join |= {"host": torch.cuda.synchronize, "backward": event.synchronize}
    join.get(order, lambda: None)()
    if order == "backward":  # it runs on the side stream, and autograd orders that with this one
        y = torch.autograd.grad(y, x)[0]
    (x[:, 2:] if order == "halves" else y).add(1)
    races = [each.message.partition(",")[0] for each in trial.observations]
    assert races == ["nothing orders at::add after at::sum"] * (order == "none")


def test_memory_that_is_used_again_is_no_race(trial):
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for _ in range(600):
                torch.zeros(4, device="cuda")
    assert not trial.observations


def test_a_graph_runs_its_ops_only_when_it_is_replayed(trial):
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        y = 2 * x.add_(1)
    assert x.tolist() == [1, 1] and y.min() > 1e30
    for expected in (4, 6):
        graph.replay()
        assert y.tolist() == [expected] * 2
    for forbidden in (x.nonzero, x.cpu, torch.cuda.synchronize):
        stream = torch.cuda.Stream()
        with (
            pytest.raises(RuntimeError, match="waits for a stream that is captured"),
            torch.cuda.stream(stream),
            torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream),
        ):
            forbidden()
