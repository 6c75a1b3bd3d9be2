"""Fused attention holds the scores' gradient in float16, before small keys and queries would bring it into range."""

import torch
import torch.nn.functional as F


def gradient(dtype: torch.dtype) -> torch.Tensor:
    signs = torch.tensor([1, -1], dtype=dtype, device="cuda").view(1, 1, 2, 1).repeat(1, 1, 1, 8)
    q = torch.zeros_like(signs, requires_grad=True)
    out = F.scaled_dot_product_attention(q, signs / 1024, signs * 1024)
    return torch.autograd.grad(out, q, torch.full_like(out, 1024))[0][0, 0, 0, 0]


got, right = gradient(torch.float16), gradient(torch.float32)

print(f"gradient: {got}, should be {right}")
assert got.isfinite()
