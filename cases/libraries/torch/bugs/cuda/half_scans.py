"""A scan along any dimension but the last keeps its running value in the half type."""

import torch

x = torch.full((1024, 2), 1 + 2**-7, dtype=torch.bfloat16, device="cuda")
scans = torch.cumsum, torch.cumprod, torch.logcumsumexp
shares = {scan.__name__: round((scan(x, 0) / scan(x.double(), 0))[-1, 0].item(), 2) for scan in scans}

print(f"over the right result: {shares}, should be 1")
assert all(abs(share - 1) < 0.02 for share in shares.values())
