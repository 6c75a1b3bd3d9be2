"""cross_entropy holds each row's loss in float16, so one large loss makes a mean that fits infinite."""

import torch
import torch.nn.functional as F

logits = torch.tensor([[40_000, -40_000], [0, 20]], dtype=torch.float16)
loss = F.cross_entropy(logits, torch.tensor([1, 1]))

print(f"loss: {loss}, should be 40000")
assert loss == 40_000
