"""Conventional tests of the fused blocks: one post-norm run on Gaussian data, comparing the output and dx."""

from collections.abc import Callable

import torch
from blocks_ref import attention_ref, feed_forward_ref
from fused_blocks import fused_attention, fused_feed_forward
from torch import Tensor

BATCH, TOKENS, HEADS, D, WIDTH, HIDDEN = 4, 64, 4, 64, 256, 1024


def _compare(
    ours: Callable[..., Tensor], plain: Callable[..., Tensor], shapes: dict[str, tuple[int, ...]], device: str
) -> None:
    generator = torch.Generator().manual_seed(0)
    shapes = shapes | dict.fromkeys(("out_bias", "ln1_weight", "ln1_bias", "ln2_weight", "ln2_bias"), (WIDTH,))
    parameters = {
        name: (torch.randn(shape, generator=generator) / WIDTH**0.5).to(device).requires_grad_()
        for name, shape in shapes.items()
    }
    x, dout = torch.randn(2, BATCH, TOKENS, WIDTH, generator=generator).to(device)
    x.requires_grad_()
    results = []
    for block in (ours, plain):
        out = block(x, **parameters, pre_norm=False)
        results.append((out, *torch.autograd.grad(out, x, dout)))
    torch.testing.assert_close(*results)


def attention(device: str) -> None:
    shapes = {"qkv_weight": (3, HEADS, D, WIDTH), "qkv_bias": (3, HEADS, D), "out_weight": (HEADS * D, WIDTH)}
    _compare(fused_attention, attention_ref, shapes, device)


def feed_forward(device: str) -> None:
    shapes = {"in_weight": (WIDTH, HIDDEN), "in_bias": (HIDDEN,), "out_weight": (HIDDEN, WIDTH)}
    _compare(fused_feed_forward, feed_forward_ref, shapes, device)


TESTS: dict[str, Callable[[str], None]] = {
    f"fused_{test.__name__}[{fault}]": test
    for test in (attention, feed_forward)
    for fault in ("unused-norm-gradients", "no-residual-in-dx")
}
