"""In float32, attention dies on values whose rows lie an odd number of elements apart."""

import torch
import torch.nn.functional as F

q, k = (torch.ones(1, 1, length, 72, device="cuda", requires_grad=True) for length in (1, 2))
v = torch.ones(1, 1, 2, 73, device="cuda")[..., :72].requires_grad_()
try:
    out = F.scaled_dot_product_attention(q, k, v, torch.zeros(1, 1, 1, 2, device="cuda"))
    (grad,) = torch.autograd.grad(out, v, torch.ones_like(out))
    outcome = f"{grad.max():.1f}"
except RuntimeError as error:
    outcome = str(error).splitlines()[0]

print(f"gradient: {outcome}, should be 0.5")
assert outcome == "0.5"
