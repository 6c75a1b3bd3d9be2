"""cumprod's gradient is a sum in float16 over each element, so the sum overflows where the quotient fits."""

import torch

x = torch.tensor([2, 1], dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(x.cumprod(0), x, x.new_tensor([20_000, 20_000]))

print(f"gradient: {grad[0]}, should be 40000")
assert grad[0] == 40_000
