"""mse_loss holds twice the difference in float16, before a small upstream gradient would bring it into range."""

import torch
import torch.nn.functional as F

x = torch.tensor([40_000], dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(F.mse_loss(x, torch.zeros_like(x), reduction="none"), x, x.new_tensor([0.25]))

print(f"gradient: {grad.item()}, should be 20000")
assert grad == 20_000
