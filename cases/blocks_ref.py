"""Fused attention and fused feed-forward in plain torch, with the arguments of kernels/fused_blocks.py."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def splitmix64(key: int, count: int, device: torch.device) -> Tensor:
    """The generator's first outputs, in int64, whose products wrap as unsigned ones do."""

    def signed(word: int) -> int:
        return (word + 2**63) % 2**64 - 2**63

    def fold(z: Tensor, shift: int) -> Tensor:
        return z ^ ((z >> shift) & ((1 << (64 - shift)) - 1))

    z = torch.arange(1, count + 1, device=device) * signed(0x9E3779B97F4A7C15) + signed(key)
    z = fold(z, 30) * signed(0xBF58476D1CE4E5B9)
    z = fold(z, 27) * signed(0x94D049BB133111EB)
    return fold(z, 31)


def dropout(x: Tensor, p: float, key: int) -> Tensor:
    if p == 0:
        return x
    outputs = splitmix64(key, math.ceil(x.numel() / 4), x.device)
    draws = (outputs[:, None] >> torch.arange(0, 64, 16, device=x.device)) & (2**16 - 1)
    dropped = draws.flatten()[: x.numel()] < math.ceil(p * 2**16)
    return x.masked_fill(dropped.view(x.shape), 0) * (1 / (1 - p) if p < 1 else 0)


def attention_ref(
    x: Tensor, qkv_weight: Tensor, qkv_bias: Tensor, *, mask: Tensor | None = None, **others: Any
) -> Tensor:
    def branch(h: Tensor, drop: Callable[[Tensor], Tensor]) -> Tensor:
        qkv = (h @ qkv_weight.flatten(0, 2).T).unflatten(-1, qkv_bias.shape) + qkv_bias
        v: Tensor
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        probs = torch.softmax(scores if mask is None else scores + mask, -1)
        return (drop(probs) @ v).transpose(1, 2).flatten(2)

    return _block(branch, x, **others)


def feed_forward_ref(
    x: Tensor, in_weight: Tensor, in_bias: Tensor, *, activation: str = "relu", **others: Any
) -> Tensor:
    return _block(lambda h, drop: drop(getattr(F, activation)(h @ in_weight + in_bias)), x, **others)


def _block(
    branch: Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor],
    x: Tensor,
    *,
    out_weight: Tensor,
    out_bias: Tensor,
    ln1_weight: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_weight: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    pre_norm: bool,
    inner_dropout: float = 0.0,
    outer_dropout: float = 0.0,
    seed: int = 0,
    eps: float = 1e-5,
    **_sizes: object,
) -> Tensor:
    h = F.layer_norm(x, x.shape[-1:], ln1_weight, ln1_bias, eps) if pre_norm else x
    inner = branch(h, lambda each: dropout(each, inner_dropout, 2 * seed))
    s = x + dropout(inner @ out_weight + out_bias, outer_dropout, 2 * seed + 1)
    return s if pre_norm else F.layer_norm(s, x.shape[-1:], ln2_weight, ln2_bias, eps)
