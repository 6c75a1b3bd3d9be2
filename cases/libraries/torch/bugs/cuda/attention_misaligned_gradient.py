"""Attention's backward pass dies on an upstream gradient that does not start on 16 bytes."""

import torch
import torch.nn.functional as F

x = torch.ones(1, 1, 1, 4, device="cuda", requires_grad=True)
upstream = torch.ones(5, device="cuda")[1:].view_as(x)
try:
    (grad,) = torch.autograd.grad(F.scaled_dot_product_attention(x, x, x), x, upstream)
    outcome = f"{grad.max():.1f}"
except RuntimeError as error:
    outcome = str(error).splitlines()[0]

print(f"gradient: {outcome}, should be 1.0")
assert outcome == "1.0"
