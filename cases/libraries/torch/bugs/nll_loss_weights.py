"""nll_loss adds up its losses and its classes' weights in the half type."""

import torch
import torch.nn.functional as F

x, labels = torch.full((255, 2), -1.0, dtype=torch.float16), torch.zeros(255, dtype=torch.int64)
weights = torch.linspace(1, 2, 64).half()
totals = torch.stack([F.nll_loss(x, labels, each.repeat(2), reduction="sum") for each in weights])
worst = (totals.double() / (255 * weights.double()) - 1).abs().max() / 2**-11

print(f"largest error: {worst:.1f} roundings, should be at most 1")
assert worst <= 1
