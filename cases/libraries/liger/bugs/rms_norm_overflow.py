"""RMSNorm holds each row's share of the weight's gradient in float16, so shares that cancel overflow first."""

import torch
import triton.language as tl
from liger_kernel.ops import rms_norm

device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":  # run with TRITON_INTERPRET=1, which has no libdevice
    rms_norm.rsqrt = lambda x: tl.rsqrt(x)

x = torch.tensor([[1, 0, 0, 0]] * 2, dtype=torch.float16, device=device, requires_grad=True)
w = torch.ones(4, dtype=torch.float16, device=device, requires_grad=True)
upstream = x.new_tensor([[40_000, 0, 0, 0], [-20_000, 0, 0, 0]])
(got,) = torch.autograd.grad(rms_norm.LigerRMSNormFunction.apply(x, w, 1e-6), w, upstream)

print(f"gradient: {got[0].item()}, should be 40000")
assert got[0] == 40_000
