"""The slope of pow overflows float16 before the upstream gradient scales it."""

import torch

x = torch.tensor([4.0], dtype=torch.float16, requires_grad=True)
(x ** torch.tensor([7.75]).half()).backward(torch.tensor([0.125]).half())

print(f"gradient: {x.grad.item()}, should be {0.125 * 7.75 * 4**6.75:.0f}")
assert x.grad.isfinite().all()
