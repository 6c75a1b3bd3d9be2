"""In float16, conv_transpose2d's gradient is 0 where it should overflow to -inf, so a loss scaler would not see it."""

import torch
import torch.nn.functional as F

x = torch.ones(1, 1, 2, 1, dtype=torch.float16, device="cuda", requires_grad=True)
out = F.conv_transpose2d(x, x.new_full((1, 16, 3, 3), -1000))
(grad,) = torch.autograd.grad(out, x, torch.ones_like(out))

print(f"gradient: {grad.max()}, should be -inf")
assert grad.isneginf().all()
