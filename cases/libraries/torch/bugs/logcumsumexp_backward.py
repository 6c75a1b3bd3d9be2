"""logcumsumexp's gradient is the difference of two sums in float16, which overflow where the difference fits."""

import torch

x = torch.tensor([0, -100, -100, -100], dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(x.logcumsumexp(0), x, x.new_tensor([40_000, 40_000, -40_000, -30_000]))

print(f"gradient: {grad[0]}, should be 10000")
assert grad[0].isfinite()
