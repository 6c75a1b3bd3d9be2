"""soft_margin_loss overflows float16 on the way to a small loss."""

import torch
import torch.nn.functional as F

loss = F.soft_margin_loss(torch.tensor([12.0]).half(), torch.tensor([-1.0]).half())

print(f"loss: {loss}, should be 12")
assert abs(loss - 12) < 0.1
