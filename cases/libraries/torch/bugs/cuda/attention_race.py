"""In float32, attention accesses shared memory from several warps with nothing to order them."""

import subprocess
import sys

STEP = """
import torch
import torch.nn.functional as F

torch.autograd.set_multithreading_enabled(False)
for queries, keys, dim, causal in (33, 97, 72, False), (2, 113, 112, True):
    q, k, v = (torch.randn(1, 2, length, dim, device="cuda", requires_grad=True) for length in (queries, keys, keys))
    mask = None if causal else torch.randn(queries, keys, device="cuda")
    F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal).backward(torch.randn_like(q))
torch.cuda.synchronize()
"""
tool = ["compute-sanitizer", "--tool=racecheck", "--racecheck-detect-level=error", "--launch-timeout=0"]
log = subprocess.check_output([*tool, sys.executable, "-c", STEP], stderr=subprocess.STDOUT, text=True)
if "RACECHECK SUMMARY" not in log:
    sys.exit(f"compute-sanitizer did not finish:\n{log}")
races = [line for line in log.splitlines() if "Race reported" in line]

print(f"{log}\nraces: {len(races)}, should be 0")
assert not races
