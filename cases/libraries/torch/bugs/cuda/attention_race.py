"""In float32, both passes of attention access shared memory from several warps with nothing to order them."""

import subprocess
import sys

STEP = """
import torch
import torch.nn.functional as F

for queries, keys, dim, causal in (33, 97, 72, False), (2, 113, 112, True):
    q, k, v = (torch.randn(1, 2, length, dim, device="cuda", requires_grad=True) for length in (queries, keys, keys))
    mask = None if causal else torch.randn(queries, keys, device="cuda")
    F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal).backward(torch.randn_like(q))
"""
tool = ["compute-sanitizer", "--tool=racecheck", "--racecheck-detect-level=error"]
log = subprocess.run([*tool, sys.executable, "-c", STEP], capture_output=True, text=True, check=True).stdout
races = [line for line in log.splitlines() if "Race reported" in line]

print(*races, f"races: {len(races)}, should be 0", sep="\n")
assert not races
