"""The slope of pow overflows float16 before the upstream gradient scales it."""

import torch

x = torch.tensor([4.0], dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(x ** torch.tensor([7.75]).half(), x, torch.tensor([0.125]).half())

print(f"gradient: {grad.item()}, should be {0.125 * 7.75 * 4**6.75:.0f}")
assert grad.isfinite().all()
