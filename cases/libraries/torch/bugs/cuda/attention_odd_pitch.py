"""In float32, attention dies on values whose rows lie an odd number of elements apart."""

import torch
import torch.nn.functional as F

q, k = (torch.ones(1, 1, length, 72, device="cuda", requires_grad=True) for length in (1, 2))
v = torch.ones(1, 1, 2, 73, device="cuda")[..., :72].requires_grad_()
try:
    outcome = f"{F.scaled_dot_product_attention(q, k, v, torch.zeros(1, 1, 1, 2, device='cuda')).max():.1f}"
except RuntimeError as error:
    outcome = str(error).splitlines()[0]

print(f"output: {outcome}, should be 1.0")
assert outcome == "1.0"
