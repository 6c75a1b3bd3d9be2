"""grid_sample's backward pass sums the grid's gradient over corners and channels in the half type."""

import torch
import torch.nn.functional as F

image = torch.tensor([[0, 1], [0, 1]], dtype=torch.bfloat16).repeat(1, 1024, 1, 1)
grid = image.new_zeros(1, 1, 1, 2).requires_grad_()
(grad,) = torch.autograd.grad(F.grid_sample(image, grid, align_corners=True).sum(), grid)

print(f"gradient: {grad.max()}, should be 512")
assert grad.max() == 512
