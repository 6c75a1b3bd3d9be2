"""`kerncheck.Module` outside a run."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import kerncheck
from kerncheck.errors import ArgumentError

MODULE = kerncheck.Module(Path(__file__).parents[1] / "checks/kernels.cu")


def test_it_takes_its_back_end_from_the_tensors(backend):
    x = torch.arange(300.0, device=backend)
    y = torch.zeros_like(x)
    MODULE.launch("right", 3, (128, 1), x, y, 300)
    assert torch.equal(y, 2 * x)
    with pytest.raises(RuntimeError, match="cannot launch"):
        MODULE.launch("right", 1, 2048, x, y, 300)
    with pytest.raises(ArgumentError, match="integers"):
        MODULE.launch("right", 300 / 128, 128, x, y, 300)


@pytest.mark.gpu
def test_it_launches_on_the_current_stream():
    x, y = torch.ones(300, device="cuda"), torch.zeros(300, device="cuda")
    MODULE.launch("right", 3, 128, x, y, 300)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # which records only what is launched on its own stream
        MODULE.launch("right", 3, 128, x, y, 300)
    x.fill_(5)
    graph.replay()
    assert torch.equal(y, 2 * x)


@pytest.mark.gpu
def test_tensors_must_share_a_device():
    with pytest.raises(ArgumentError, match="across devices"):
        MODULE.launch("right", 1, 32, torch.ones(3), torch.ones(3, device="cuda"), 3)


@pytest.mark.gpu
def test_a_repeated_launch_takes_the_shortcut_with_its_own_arguments(monkeypatch):
    x, y = torch.arange(300.0, device="cuda"), torch.zeros(2, 300, device="cuda")
    MODULE.launch("right", 3, 128, x, y[0], 300)
    monkeypatch.delattr("kerncheck.backends.base.Backend.launch")
    MODULE.launch("right", 1, (256, 1), x[100:], y[1], 200)
    assert torch.equal(y[1], torch.where(x < 200, 2 * x + 200, 0))


@pytest.mark.gpu
def test_a_repeated_launch_is_refused_in_the_same_words():
    x, y = torch.ones(300, device="cuda"), torch.zeros(300, device="cuda")
    MODULE.launch("right", 3, 128, x, y, 300)
    with pytest.raises(ArgumentError, match="argument 3 must be int32, but the int 2147483648 is outside"):
        MODULE.launch("right", 3, 128, x, y, 2**31)
    with pytest.raises(ArgumentError, match="across devices"):
        MODULE.launch("right", 3, 128, x.cpu(), y, 300)
    for block in (2048, -1):
        with pytest.raises(RuntimeError, match="cannot launch"):
            MODULE.launch("right", 3, block, x, y, 300)


@pytest.mark.gpu
def test_new_threads_may_repeat_a_launch_at_once():
    x, y = torch.ones(300, device="cuda"), torch.zeros(200, 300, device="cuda")
    MODULE.launch("right", 3, 128, x, y[0], 300)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: MODULE.launch("right", 3, 128, x, row, 300), y.unbind()))
    assert torch.equal(y, 2 * x.expand_as(y))
