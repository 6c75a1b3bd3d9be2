"""The GPU that is played for Python code: torch's ops, streams and graphs on it."""

import copy
import ctypes
import io
import mmap
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import kerncheck
from kerncheck.backends.conditions import LARGE, Conditions
from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.errors import NoGpuError
from kerncheck.host.played.gpu import playing
from kerncheck.host.tensors import CUDA, on_host, over

KERNELS = Path(__file__).parents[1] / "checks/kernels.cu"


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


@pytest.mark.parametrize("wait", ["none", "other", "event", "value", "device", "pageable"])
def test_a_copy_reaches_pinned_memory_once_the_host_has_waited(trial, wait):
    x, host = torch.ones(4, device="cuda"), torch.zeros(4, pin_memory=wait != "pageable")
    assert host[1:].is_pinned() == (wait != "pageable") and not host.clone().is_pinned()
    host.copy_(x, non_blocking=True)
    waits = {"other": torch.cuda.Stream().synchronize, "value": x[0].item}
    waits |= {"event": torch.cuda.current_stream().record_event().synchronize}
    waits.get(wait, lambda: None)()
    seen = host.cuda(non_blocking=True) if wait == "device" else host
    assert (seen.tolist() == [1] * 4) == (wait not in ("none", "other"))
    assert not trial.observations


@pytest.mark.parametrize("waits", [False, True])
def test_the_host_may_not_refill_pinned_memory_that_is_being_copied(trial, waits):
    host = torch.ones(4).pin_memory()
    x = host.cuda(non_blocking=True)
    if waits:
        torch.cuda.synchronize()
    host.zero_()
    assert x.tolist() == [1] * 4
    assert [each.kind for each in trial.observations] == ["race"] * (not waits)


def test_a_kernel_can_reach_only_pinned_memory_of_the_hosts(trial):
    module, x = kerncheck.Module(KERNELS), torch.ones(4, device="cuda")
    module.launch("right", 1, 32, x, y := torch.zeros(4, pin_memory=True), 4)
    assert y.tolist() == [2] * 4
    with pytest.raises(ValueError, match="right gets a CPU tensor as tensor argument 2"):
        module.launch("right", 1, 32, x, torch.zeros(4), 4)


def test_a_real_gpus_tensor_is_refused(trial):
    x, closed = torch.ones(4, device="cuda"), mmap.mmap(-1, mmap.PAGESIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(closed))
    foreign = over(torch._C._construct_storage_from_data_pointer(address, CUDA, 16), x)
    assert foreign.sum().item() == 0
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, 0)  # as a GPU's addresses are to the host
    for use in (foreign.sum, lambda: kerncheck.Module(KERNELS).launch("right", 1, 32, foreign, x, 4)):
        with pytest.raises(NoGpuError, match="real GPU's memory"):
            use()


def test_the_peak_of_memory_outlasts_its_tensor(trial):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.empty(1000, device="cuda")
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4000)
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_the_default_generator_has_a_seed_and_an_offset(trial):
    torch.cuda.manual_seed(7)
    generator = torch.cuda.default_generators[0]
    generator.set_offset(8)
    state = torch.cuda.get_rng_state()
    assert state.view(torch.int64).tolist() == [7, 8]
    drawn = torch.rand(3, device="cuda")
    assert generator.get_offset() > 8
    torch.cuda.set_rng_state(state)
    assert generator.get_offset() == 8 and torch.equal(torch.rand(3, device="cuda"), drawn)
