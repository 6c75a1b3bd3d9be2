"""Where windows overlap, max_pool2d adds up a pixel's gradient in float16, so terms that cancel overflow first."""

import torch
import torch.nn.functional as F

x = torch.tensor([[[[0, 1, 0]]]], dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(F.max_pool2d(x, 3, 1, padding=1), x, x.new_tensor([[[[40_000, 40_000, -40_000]]]]))

print(f"gradient: {grad[0, 0, 0, 1]}, should be 40000")
assert grad[0, 0, 0, 1] == 40_000
