"""embedding's gradient rounds a repeated row's sum to the half type after each few indices."""

import torch
import torch.nn.functional as F

table = torch.ones(1, 1, dtype=torch.float16, device="cuda", requires_grad=True)
upstream = table.new_full((2049, 1), 2.0**-6)
upstream[0] = 2048
(grad,) = torch.autograd.grad(F.embedding(torch.zeros(2049, dtype=torch.int64, device="cuda"), table), table, upstream)

print(f"gradient: {grad.item()}, should be 2080")
assert grad == 2080
