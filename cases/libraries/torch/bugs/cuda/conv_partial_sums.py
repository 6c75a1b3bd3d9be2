"""conv_transpose2d holds parts of its sums in float16, so they overflow where the whole sum fits."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
lost = 0
for _ in range(20):
    x = (torch.randn(3, 2, 6, 23, device="cuda") * 1e4).half()
    weight = torch.randn(2, 2, 3, 3, device="cuda").half()
    fits = F.conv_transpose2d(x.double(), weight.double()).abs() < 64_000
    lost += int((fits & ~F.conv_transpose2d(x, weight).isfinite()).sum())

print(f"results that fit but are not finite: {lost}, should be 0")
assert lost == 0
