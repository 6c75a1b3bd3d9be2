"""prelu holds each term of its slope's gradient in float16, so terms that cancel overflow first."""

import torch
import torch.nn.functional as F

x = torch.tensor([-300, -300], dtype=torch.float16)
slope = torch.ones(1, dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(F.prelu(x, slope), slope, x.new_tensor([300, -200]))

print(f"gradient: {grad.item()}, should be -30000")
assert grad == -30_000
