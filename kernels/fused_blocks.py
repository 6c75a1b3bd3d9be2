"""Fused attention and fused feed-forward. Torch multiplies the matrices, and blocks.cuh does what lies between them.

Both are one residual block around their own branch:

    h = LN₁(x) if pre_norm else x
    s = x + dropout(branch(h) · out_weight + out_bias)
    result = s if pre_norm else LN₂(s)

Every tensor has the type of x. The norm that a mode does not use may be None, and gets no gradient.
A block's inner dropout has the key 2·seed, and its outer one 2·seed + 1. With no seed, torch's CPU generator gives one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import block_steps as steps
import torch
from block_steps import Dropout, Sequences
from launching import matching, matrix_size
from torch import Tensor
from torch.autograd.function import once_differentiable

ACTIVATIONS = ("relu", "gelu")


def fused_attention(
    x: Tensor,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    ln1_weight: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_weight: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    *,
    pre_norm: bool,
    mask: Tensor | None = None,
    inner_dropout: float = 0.0,
    outer_dropout: float = 0.0,
    seed: int | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """The block around multi-head self-attention, for x of shape [batch, tokens, width].

    `qkv_weight` is [3, heads, d, width], `qkv_bias` [3, heads, d] and `out_weight` [heads · d, width]. `mask` is added
    to the scaled scores, and broadcasts to [batch, heads, tokens, tokens].
    """
    if x.dim() != 3 or qkv_weight.dim() != 4 or not qkv_weight.numel():
        found = f"x and qkv_weight have shapes {list(x.shape)} and {list(qkv_weight.shape)}"
        raise ValueError(f"{found}; they must be [batch, tokens, width] and [3, heads, d, width], with no empty weight")
    (batch, tokens, width), (_, heads, d, _) = x.shape, qkv_weight.shape
    weights = (
        _checked("qkv_weight", qkv_weight, x, 3, heads, d, width),
        _checked("qkv_bias", qkv_bias, x, 3, heads, d),
        _checked("out_weight", out_weight, x, heads * d, width),
    )
    if mask is not None:
        if mask.requires_grad:
            raise ValueError("mask requires a gradient, which fused_attention does not compute")
        if (mask.dtype, mask.device) != (x.dtype, x.device):
            raise ValueError(f"mask is {mask.dtype} on {mask.device}; it must be {x.dtype} on {x.device}")
        if mask.shape[-1:] != (tokens,) or mask.stride(-1) != 1:
            mask = mask.expand(*mask.shape[:-1], tokens).contiguous()
        mask = mask.expand(batch, heads, tokens, tokens)
    inner, outer = _dropouts(inner_dropout, outer_dropout, seed)
    settings = _Settings(_Attention(Sequences(batch, tokens), heads, d, mask, inner), pre_norm, eps, outer)
    return _apply(settings, x, weights, out_bias, (ln1_weight, ln1_bias), (ln2_weight, ln2_bias))


def fused_feed_forward(
    x: Tensor,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    ln1_weight: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_weight: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    *,
    pre_norm: bool,
    activation: str = "relu",
    inner_dropout: float = 0.0,
    outer_dropout: float = 0.0,
    seed: int | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """The block around dropout(activation(h · in_weight + in_bias)), for x of shape [..., width].

    `in_weight` is [width, hidden] and `out_weight` [hidden, width].
    """
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; it must be one of {list(ACTIVATIONS)}")
    if x.dim() == 0 or in_weight.dim() != 2 or not in_weight.numel():
        found = f"x and in_weight have shapes {list(x.shape)} and {list(in_weight.shape)}"
        raise ValueError(f"{found}; they must be [..., width] and [width, hidden], with no empty weight")
    width, hidden = x.shape[-1], in_weight.shape[1]
    weights = (
        _checked("in_weight", in_weight, x, width, hidden),
        _checked("in_bias", in_bias, x, hidden),
        _checked("out_weight", out_weight, x, hidden, width),
    )
    inner, outer = _dropouts(inner_dropout, outer_dropout, seed)
    branch = _FeedForward(Sequences(1, x.numel() // width), activation == "gelu", inner)
    settings = _Settings(branch, pre_norm, eps, outer)
    return _apply(settings, x, weights, out_bias, (ln1_weight, ln1_bias), (ln2_weight, ln2_bias))


class _Attention(NamedTuple):
    """A branch maps y = h · matrix(weight) and a bias to token-major rows. Its forward also returns `saved` tensors."""

    sequences: Sequences
    heads: int
    d: int
    mask: Tensor | None
    dropout: Dropout

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.flatten(0, 2).t()

    def weight_gradient(self, h: Tensor, dy: Tensor) -> Tensor:
        return torch.mm(dy.t(), h).view(3, self.heads, self.d, h.shape[1])

    def forward(self, y: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        qkv = self._new_qkv(y)
        steps.split_qkv_fwd(y, bias, qkv, self.sequences)
        q, k, v = qkv.unbind()
        probs = torch.bmm(q, k.mT)
        dropped = steps.masked_softmax_fwd_(probs, self.mask, self.heads, self.d**-0.5, self.dropout)
        out = y.new_empty((self.sequences.rows, self.heads * self.d))
        torch.bmm(dropped, v, out=out.as_strided(q.shape, q.stride()))
        return out, q, k, v, probs, dropped

    def backward(self, dout: Tensor, bias: Tensor, partials: Tensor, *saved: Tensor) -> Tensor:
        q, k, v, probs, dropped = saved
        dout = dout.as_strided(q.shape, q.stride())
        dscores = steps.masked_softmax_bwd_(torch.bmm(dout, v.mT), probs, self.d**-0.5, self.dropout)
        dqkv = self._new_qkv(dout)
        dq, dk, dv = dqkv.unbind()
        torch.bmm(dscores, k, out=dq)
        torch.bmm(dscores.mT, q, out=dk)
        torch.bmm(dropped.mT, dout, out=dv)
        return steps.split_qkv_bwd(dqkv, self.heads * self.d, partials, self.sequences)

    def _new_qkv(self, like: Tensor) -> Tensor:
        """Of shape [3, batch · heads, tokens, d], and token-major in memory."""
        matrices, tokens, d = self.sequences.batch * self.heads, self.sequences.tokens, self.d
        return like.new_empty_strided((3, matrices, tokens, d), (tokens * matrices * d, d, matrices * d, 1))


class _FeedForward(NamedTuple):
    sequences: Sequences
    gelu: bool
    dropout: Dropout

    def matrix(self, weight: Tensor) -> Tensor:
        return weight

    def weight_gradient(self, h: Tensor, dy: Tensor) -> Tensor:
        return torch.mm(h.t(), dy)

    def forward(self, y: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        return steps.bias_activation_fwd(y, bias, self.gelu, self.dropout), y

    def backward(self, dout: Tensor, bias: Tensor, partials: Tensor, *saved: Tensor) -> Tensor:
        return steps.bias_activation_bwd_(dout, saved[0], bias, partials, self.gelu, self.dropout)


class _Settings(NamedTuple):
    branch: _Attention | _FeedForward
    pre_norm: bool
    eps: float
    dropout: Dropout


def _without_autocast(method: Callable[..., Any]) -> Callable[..., Any]:
    """Autocast would give the products another type than the kernels read."""

    def call(*args: Any) -> Any:
        with torch._C._DisableAutocast():
            return method(*args)

    return call


class _Block(torch.autograd.Function):
    @staticmethod
    @_without_autocast
    def forward(ctx: Any, settings: _Settings, x: Tensor, *parameters: Any) -> Tensor:
        in_weight, in_bias, out_weight, out_bias, ln1_weight, ln1_bias, ln2_weight, ln2_bias = parameters
        branch, pre_norm, eps, dropout = ctx.settings = settings
        sequences, matrix = branch.sequences, branch.matrix(in_weight)
        h = x.view(-1, x.shape[-1])
        if pre_norm:
            normed, h, statistics = steps.residual_norm_fwd(h, sequences, norm=(ln1_weight, ln1_bias, eps))
        inner, *saved = branch.forward(torch.mm(h, matrix), in_bias)
        joining = torch.mm(inner, out_weight), out_bias, dropout
        if pre_norm:
            (out,) = steps.residual_norm_fwd(x, sequences, branch=joining)
        else:
            ln2 = ln2_weight, ln2_bias, eps
            normed, out, statistics = steps.residual_norm_fwd(x, sequences, branch=joining, norm=ln2)
        ctx.save_for_backward(ln1_weight, ln2_weight, normed, statistics, h, matrix, in_bias, inner, out_weight, *saved)
        return out

    @staticmethod
    @_without_autocast
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        branch, pre_norm, _, dropout = ctx.settings
        ln1_weight, ln2_weight, normed, statistics, h, matrix, in_bias, inner, out_weight, *saved = ctx.saved_tensors
        sequences, (width, hidden) = branch.sequences, matrix.shape
        partials = steps.new_partials(h, hidden + 3 * width)

        rows = dout.contiguous().view(-1, width)
        ln2 = None if pre_norm else (normed, ln2_weight, statistics)
        ds, dy = steps.residual_norm_bwd(rows, partials, sequences, norm=ln2, dropout=dropout)
        dout_weight = torch.mm(inner.t(), dy)
        dy = branch.backward(torch.mm(dy, out_weight.t()), in_bias, partials, *saved)
        din_weight = branch.weight_gradient(h, dy)
        if pre_norm:
            ln1 = normed, ln1_weight, statistics
            (dx,) = steps.residual_norm_bwd(torch.mm(dy, matrix.t()), partials, sequences, norm=ln1, residual=ds)
        else:
            dx = ds.addmm_(dy, matrix.t())

        # Autograd may treat the pieces as tensors of their own, since nothing else holds the whole.
        sums = steps.column_sums(partials, h.dtype)
        din_bias, dout_bias, *dnorm = sums.unsafe_split_with_sizes((hidden, width, width, width))
        # The unused norm's gradients stay absent. Zeros would not do: an optimizer would still decay its parameters.
        absent = [None, None]
        dnorms = (*dnorm, *absent) if pre_norm else (*absent, *dnorm)
        return None, dx.view_as(dout), din_weight, din_bias.view_as(in_bias), dout_weight, dout_bias, *dnorms


_Norm = tuple[Tensor | None, Tensor | None]


def _apply(
    settings: _Settings, x: Tensor, weights: tuple[Tensor, ...], out_bias: Tensor, ln1: _Norm, ln2: _Norm
) -> Tensor:
    out_bias = _checked("out_bias", out_bias, x, x.shape[-1])
    matrix_size(x, x.dtype)  # refuses the types that the kernels do not take
    name, (weight, bias) = ("ln1", ln1) if settings.pre_norm else ("ln2", ln2)
    if weight is None or bias is None:
        raise ValueError(f"pre_norm={settings.pre_norm} needs {name}_weight and {name}_bias")
    used = _checked(f"{name}_weight", weight, x, x.shape[-1]), _checked(f"{name}_bias", bias, x, x.shape[-1])
    norms = (*used, *ln2) if settings.pre_norm else (*ln1, *used)
    out: Tensor = _Block.apply(settings, x.contiguous(), *weights, out_bias, *norms)
    return out


def _checked(name: str, tensor: Tensor, x: Tensor, *shape: int) -> Tensor:
    return matching(name, tensor, shape, x.dtype, x.device)


def _dropouts(inner: float, outer: float, seed: int | None) -> tuple[Dropout, Dropout]:
    if seed is None:
        seed = int(torch.randint(2**62, (), device="cpu")) if inner or outer else 0
    return Dropout(inner, 2 * seed), Dropout(outer, 2 * seed + 1)
