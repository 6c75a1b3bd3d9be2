"""Past 1,024 indices, embedding's backward pass overwrites shared memory that other warps may still be reading."""

import subprocess
import sys

STEP = """
import torch
import torch.nn.functional as F

torch.autograd.set_multithreading_enabled(False)
weight = torch.ones(255, 128, dtype=torch.bfloat16, device="cuda", requires_grad=True)
F.embedding(torch.arange(2047, device="cuda") % 255, weight).sum().backward()
torch.cuda.synchronize()
"""
tool = ["compute-sanitizer", "--tool=racecheck", "--racecheck-detect-level=error", "--launch-timeout=0"]
log = subprocess.check_output([*tool, sys.executable, "-c", STEP], stderr=subprocess.STDOUT, text=True)
if "RACECHECK SUMMARY" not in log:
    sys.exit(f"compute-sanitizer did not finish:\n{log}")
races = [line for line in log.splitlines() if "Race reported" in line]

print(f"{log}\nraces: {len(races)}, should be 0")
assert not races
