"""Bicubic grid_sample sums the grid's gradient in the half type, so a constant image has a slope."""

import torch
import torch.nn.functional as F

image = torch.full((1, 1, 20, 20), 8.0, dtype=torch.bfloat16)
grid = torch.tensor([[[[0.1, 0.3]]]], dtype=torch.bfloat16, requires_grad=True)
(grad,) = torch.autograd.grad(F.grid_sample(image, grid, mode="bicubic", align_corners=True), grid)

print(f"the grid's gradient: {grad.flatten().tolist()}, should be zeros")
assert grad.abs().max() < 0.01
