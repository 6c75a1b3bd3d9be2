"""The tests of a library that has a GPU, which `test_watch.py` watches."""

import math

import pytest
import torch
import triton
import triton.language as tl

import kerncheck

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
module = kerncheck.Module("kernels.cu")


def launch(kernel, x=None, y=None, n=64, grid=1, block=64):
    x = torch.rand(64, device="cuda") if x is None else x
    y = torch.empty_like(x) if y is None else y
    module.launch(kernel, grid, block, x, y, n)
    return y


@triton.jit
def add_one(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) + 1, at < n)


@triton.jit
def forgets_its_mask(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n, 0.0))


class AddOne(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        add_one[(1,)](x, y := torch.empty_like(x), len(x), 64)
        return y

    @staticmethod
    def backward(ctx, grad):
        forgets_its_mask[(1,)](grad.contiguous(), result := torch.empty_like(grad), len(grad), 64)
        return result


def test_backward():
    x = torch.rand(50, device="cuda", requires_grad=True)
    AddOne.apply(x).sum().backward()
    assert x.grad.tolist() == [1] * 50


@pytest.mark.parametrize("n", range(30, 40))
def test_overruns(n):
    dtype = (torch.float32, torch.float64)[n % 2]
    launch(f"overruns<{kerncheck.cuda_type(dtype)}>", torch.rand(n, device="cuda", dtype=dtype), n=n)


@pytest.mark.parametrize("kernel", ["reads_too_far", "reverses"])
def test_only_launches(kernel):
    launch(kernel)


def test_half_a_tile():
    launch("half_a_tile", n=32)


def test_accumulates():
    launch("accumulates", y=torch.empty(1, device="cuda"))


def test_stops_short():
    passed_on = launch("twice", launch("stops_short").clone() + 1)
    passed_on.sum().item()


def test_a_lone_half():
    x = torch.empty(128, device="cuda", dtype=torch.float16)
    x[:127] = 1
    launch("pairs", x).cpu().numpy()


def test_too_wide():
    with pytest.raises(RuntimeError):
        launch("too_wide", block=2048)


def test_garbage_that_nothing_uses():
    x = torch.rand(64, device="cuda")
    room = launch("twice", x, n=40)
    assert torch.equal(room[:40], 2 * x[:40])
    assert launch("selects", room, n=40).sum().item() == pytest.approx(2 * x[:40].sum().item())
    assert torch.where(torch.arange(64, device="cuda") < 40, room, 0).isfinite().all()
    assert torch.equal((3 * launch("pads", room)).cpu()[:40], (3 * (2 * x + 1)).cpu()[:40])
    half_filled = torch.empty_like(x)
    half_filled[:32] = x[:32]
    assert torch.equal(launch("pads", half_filled)[:32], x[:32] + 1)
    assert [launch("counts", room)[0].item() for _ in range(3)] == [1, 2, 3]
    room[40:] = 0
    assert room.sum().item() == pytest.approx(2 * x[:40].sum().item())


def test_in_the_emulator_streams():
    x, side = torch.rand(64, device="cuda"), torch.cuda.Stream()
    for kernel in ("twice", "copies"):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = launch(kernel, x)
        if kernel == "twice":
            torch.cuda.current_stream().wait_stream(side)
        y.sum().item()
    torch.cuda.synchronize()


@pytest.mark.parametrize("waits", [True, False])
def test_in_the_emulator_offloading(waits):
    host = torch.ones(64, device="cuda").to("cpu", non_blocking=True)
    back = host.view(8, 8).cuda(non_blocking=True).to("cpu", non_blocking=True)
    if waits:
        torch.cuda.synchronize()
    assert back.sum() == 64


def test_in_the_emulator_torch_adds_as_a_gpu_does():
    x = torch.rand(1024, 8, device="cuda", dtype=torch.bfloat16)
    norm = torch.nn.LayerNorm(8).to(x)
    norm(x).backward(torch.ones_like(x))
    assert norm.bias.grad.tolist() == [1024] * 8
    assert torch.equal(x.T @ x, (x.T.float() @ x.float()).bfloat16())
    logits = torch.full((1 << 16,), -38.0, device="cuda", dtype=torch.float64)
    logits[:64] = 0
    assert logits.softmax(0)[0].item() == pytest.approx(1 / (64 + 65472 * math.exp(-38)), rel=3e-15, abs=0)


def test_in_the_emulator_waits():
    with pytest.raises(RuntimeError):
        launch("waits")


@pytest.mark.parametrize("grid", [10**6, 1])
def test_in_the_emulator_slow(grid):
    launch("slow", n=10_000, grid=grid)


def test_in_the_emulator_memory():
    torch.ones(2**31, device="cuda")
