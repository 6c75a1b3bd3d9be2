"""The four passes of the norms, as we and each of our peers compute them."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import layer_norm as norms
import torch
import torch.nn.functional as F
from torch import Tensor

EPS = 1e-5


@dataclass(frozen=True)
class Inputs:
    """x and dout have a set of inputs at each index of their first dimension."""

    x: Tensor
    dout: Tensor
    weight: Tensor
    bias: Tensor


# By the name of the pass. Each takes the index of a set. A forward's output comes first, before any statistics.
Passes = dict[str, Callable[[int], Sequence[Tensor]]]


def ours_and_torch(inputs: Inputs) -> tuple[Passes, Passes]:
    """Torch's are the operators behind torch.nn.functional and its autograd."""
    x, dout, weight, bias, cols = inputs.x, inputs.dout, inputs.weight, inputs.bias, len(inputs.weight)
    ln = [norms.layer_norm_fwd(each, weight, bias, EPS)[1:] for each in x]
    rms = [norms.rms_norm_fwd(each, weight, EPS)[1] for each in x]
    aten = torch.ops.aten
    ours: Passes = {
        "LayerNorm forward": lambda i: norms.layer_norm_fwd(x[i], weight, bias, EPS),
        "RMSNorm forward": lambda i: norms.rms_norm_fwd(x[i], weight, EPS),
        "LayerNorm backward": lambda i: norms.layer_norm_bwd(dout[i], x[i], weight, *ln[i]),
        "RMSNorm backward": lambda i: norms.rms_norm_bwd(dout[i], x[i], weight, rms[i]),
    }
    theirs: Passes = {
        "LayerNorm forward": lambda i: aten.native_layer_norm(x[i], [cols], weight, bias, EPS),
        "RMSNorm forward": lambda i: aten._fused_rms_norm(x[i], [cols], weight, EPS),
        "LayerNorm backward": lambda i: aten.native_layer_norm_backward(
            dout[i], x[i], [cols], *(s[:, None] for s in ln[i]), weight, bias, [True] * 3
        ),
        "RMSNorm backward": lambda i: aten._fused_rms_norm_backward(
            dout[i], x[i], [cols], rms[i][:, None], weight, [True] * 2
        ),
    }
    return ours, theirs


def compiled(inputs: Inputs, backend: str = "inductor") -> Passes:
    """`torch.compile` in its default mode, for this shape alone."""

    def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, weight.shape, weight, bias, EPS)

    def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, EPS)

    torch.compiler.reset()  # or each shape would count toward the limit on recompiling
    compile_ = torch.compile(fullgraph=True, dynamic=False, backend=backend)
    return _through_autograd(inputs, compile_(layer_norm), compile_(rms_norm))


def liger(inputs: Inputs) -> Passes | None:
    """Its Triton kernels with their defaults, except that dx does not overwrite dout. None if it is not installed."""
    if (ops := _if_installed("liger_kernel.ops")) is None:
        return None
    return _through_autograd(
        inputs,
        lambda x, weight, bias: ops.LigerLayerNormFunction.apply(x, weight, bias, EPS),
        lambda x, weight: ops.LigerRMSNormFunction.apply(x, weight, EPS, 0.0, "llama", False),
    )


def quack(inputs: Inputs) -> Passes | None:
    """QuACK's four functions with their defaults. None if it is not installed."""
    if (ops := _if_installed("quack.rmsnorm")) is None:
        return None
    x, dout, weight = inputs.x, inputs.dout, inputs.weight
    wide = weight.float(), inputs.bias.float()  # its LayerNorm forward takes no other type

    def layer_norm(i: int) -> Sequence[Tensor]:
        return list(ops.layernorm_fwd(x[i], *wide, eps=EPS, return_rstd=True, return_mean=True))

    def rms_norm(i: int) -> Sequence[Tensor]:
        return list(ops.rmsnorm_fwd(x[i], weight, eps=EPS, store_rstd=True))

    ln, rms = ([norm(i)[1:] for i in range(len(x))] for norm in (layer_norm, rms_norm))
    return {
        "LayerNorm forward": lambda i: layer_norm(i)[:1],
        "RMSNorm forward": lambda i: rms_norm(i)[:1],
        "LayerNorm backward": lambda i: ops.layernorm_bwd(x[i], weight, dout[i], *ln[i]),
        "RMSNorm backward": lambda i: ops.rmsnorm_bwd(x[i], weight, dout[i], rms[i][-1])[:2],
    }


def _if_installed(module: str) -> ModuleType | None:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == module.partition(".")[0]:
            return None
        raise


def _through_autograd(inputs: Inputs, layer_norm: Callable[..., Tensor], rms_norm: Callable[..., Tensor]) -> Passes:
    def passes(name: str, norm: Callable[..., Tensor], *parameters: Tensor) -> Passes:
        leaves = [[each.detach().requires_grad_() for each in (x, *parameters)] for x in inputs.x]
        outs = [norm(*each) for each in leaves]
        return {
            f"{name} forward": lambda i: [norm(*leaves[i])],
            f"{name} backward": lambda i: torch.autograd.grad(outs[i], leaves[i], inputs.dout[i], retain_graph=True),
        }

    return passes("LayerNorm", layer_norm, inputs.weight, inputs.bias) | passes("RMSNorm", rms_norm, inputs.weight)
