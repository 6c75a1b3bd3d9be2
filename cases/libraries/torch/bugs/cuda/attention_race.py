"""In float32, attention accesses shared memory from several warps with nothing to order them."""

import subprocess
import sys

STEP = """
import torch
import torch.nn.functional as F

torch.autograd.set_multithreading_enabled(False)
for _ in range(20):  # the forward pass shows its race only now and then
    q, k, v = (torch.randn(1, 2, length, 72, device="cuda", requires_grad=True) for length in (33, 97, 97))
    F.scaled_dot_product_attention(q, k, v, torch.randn(33, 97, device="cuda"))
q, k, v = (torch.randn(1, 2, length, 112, device="cuda", requires_grad=True) for length in (2, 113, 113))
F.scaled_dot_product_attention(q, k, v, is_causal=True).backward(torch.randn_like(q))
torch.cuda.synchronize()
"""
tool = ["compute-sanitizer", "--tool=racecheck", "--racecheck-detect-level=error", "--launch-timeout=0"]
log = subprocess.check_output([*tool, sys.executable, "-c", STEP], stderr=subprocess.STDOUT, text=True)
if "RACECHECK SUMMARY" not in log:
    sys.exit(f"compute-sanitizer did not finish:\n{log}")
races = [line for line in log.splitlines() if "Race reported" in line]

print(f"{log}\nraces: {len(races)}, should be 0")
assert not races
