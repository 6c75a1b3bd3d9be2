"""cosine_similarity's gradient divides by a small norm in float16, so two terms that cancel overflow first."""

import torch
import torch.nn.functional as F

x = torch.tensor([[2.0**-12]], dtype=torch.float16, requires_grad=True)
(grad,) = torch.autograd.grad(F.cosine_similarity(x, torch.ones_like(x), eps=1e-4), x, x.new_tensor([64]))

print(f"gradient: {grad.item()}, should be 0")
assert grad == 0
