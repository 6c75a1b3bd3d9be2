"""Adaptive pooling adds up a pixel's gradient in the half type."""

import torch
import torch.nn.functional as F

x = torch.ones(1, 1, 1, 1, dtype=torch.bfloat16, requires_grad=True)
pooled = F.adaptive_avg_pool2d(x, 32), F.adaptive_max_pool2d(x, 32)
grads = [torch.autograd.grad(each, x, torch.ones_like(each))[0].item() for each in pooled]

print(f"gradients: {grads}, each should be 1024")
assert grads == [1024, 1024]
