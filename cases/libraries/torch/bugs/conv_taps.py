"""A transposed convolution, like a convolution's gradient, holds each tap's share in float16, where it overflows."""

import torch
import torch.nn.functional as F

torch.backends.mkldnn.set_flags(False)  # as on processors where oneDNN does not take float16
x = torch.tensor([[[[300, 300]]]], dtype=torch.float16)
out = F.conv_transpose2d(x, x.new_tensor([[[[300, -200]]]]))[0, 0, 0, 1]

print(f"result: {out}, should be 30000")
assert out == 30_000
