"""The backward pass of batch_norm and instance_norm passes its products and partial sums through the half type."""

import torch
import torch.nn.functional as F

signs = torch.tensor([-1, 1], dtype=torch.float16, device="cuda").repeat(1024).view(1, 2, 32, 32)
x = (300 * signs).requires_grad_()
weight, bias = (signs.new_ones(2).requires_grad_() for _ in range(2))
(of_bias,) = torch.autograd.grad(F.batch_norm(x, None, None, weight, bias, training=True), bias, 8192 * signs)
(of_x,) = torch.autograd.grad(F.instance_norm(x), x, 300 * signs)

print(f"batch_norm's bias: {of_bias[0]}, instance_norm's x: {of_x.abs().max():.1f}, both should be 0")
assert of_bias[0] == 0 and of_x.isfinite().all()
