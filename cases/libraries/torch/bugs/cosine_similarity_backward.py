"""The gradients of cosine_similarity and normalize divide by a small norm in float16, so cancelling terms overflow."""

import torch
import torch.nn.functional as F

x = torch.tensor([[2.0**-12]], dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(F.cosine_similarity(x, torch.ones_like(x), eps=1e-4), x, x.new_tensor([64]))
(normalized,) = torch.autograd.grad(F.normalize(x, eps=1e-4), x, x.new_tensor([[64]]))

print(f"gradients: {grad.item()} and {normalized.item()}, both should be 0")
assert grad == normalized == 0
