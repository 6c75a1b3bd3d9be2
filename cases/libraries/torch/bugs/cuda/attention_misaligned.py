"""In the half types, attention takes a view that does not start on 16 bytes, and misreads it or dies."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 2, 64, 64, dtype=torch.float16, device="cuda")
shifted = torch.cat([k.new_zeros(1), k.flatten()])[1:].view_as(k)
right = F.scaled_dot_product_attention(q, k, v)
try:
    outcome = f"{(F.scaled_dot_product_attention(q, shifted, v) - right).abs().max():.1f}"
except RuntimeError as error:
    outcome = str(error).splitlines()[0]

print(f"largest difference from an aligned copy: {outcome}, should be 0.0")
assert outcome == "0.0"
