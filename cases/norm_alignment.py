"""The second target of norm_alignment.yaml."""

import torch
from norm_modes import layer_norm_mode
from torch import Tensor


def elsewhere(x: Tensor, weight: Tensor, dout: Tensor, eps: float) -> tuple[Tensor, ...]:
    """The output and dx of the same rows, each one row later, and the weight's gradient from aligned copies."""
    later_x, later_dout = (torch.cat([each[-1:], each]) for each in (x, dout))
    out, dx, _ = layer_norm_mode(later_x, weight, later_dout, eps)
    return out[1:], dx[1:], layer_norm_mode(x.clone(), weight.clone(), dout.clone(), eps)[2]
