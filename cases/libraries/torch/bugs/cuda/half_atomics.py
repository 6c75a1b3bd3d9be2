"""Atomic additions round each partial sum to the half type."""

import torch
import torch.nn.functional as F

x = torch.zeros(1, 1, dtype=torch.bfloat16, device="cuda", requires_grad=True)
index = torch.zeros(1024, 1, dtype=torch.int64, device="cuda")
ones = x.new_ones(1024, 1)
falling = x - ones.cumsum(0).sub(1).sign()
enlarged = F.interpolate(x[None, None], (32, 32), mode="bilinear", align_corners=True)
sums = {
    "index_add": x.index_add(0, index[:, 0], ones),
    "scatter_add": x.scatter_add(0, index, ones),
    "scatter_reduce": x.scatter_reduce(0, index, ones, "sum"),
    "index_select's gradient": torch.autograd.grad(x.index_select(0, index[:, 0]), x, ones)[0],
    "cummax's gradient": torch.autograd.grad(falling.cummax(0).values, falling, ones)[0][0],
    "interpolate's gradient": torch.autograd.grad(enlarged.sum(), x)[0],
    "the count of a mean": 1 / x.scatter_reduce(0, index, ones * (falling == 0), "mean", include_self=False),
    "gather's gradient": torch.autograd.grad(x.gather(0, index), x, ones)[0],
}

print({name: each.item() for name, each in sums.items()}, "should be 1024")
assert all(each == 1024 for each in sums.values())
