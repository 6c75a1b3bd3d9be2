"""Past 1,024 indices, embedding's backward pass overwrites shared memory that other warps may still be reading."""

import subprocess
import sys

STEP = """
import torch
import torch.nn.functional as F

weight = torch.ones(256, 32, device="cuda", requires_grad=True)
F.embedding(torch.arange(2048, device="cuda") % 256, weight).sum().backward()
"""
tool = ["compute-sanitizer", "--tool=racecheck", "--racecheck-detect-level=error"]
log = subprocess.run([*tool, sys.executable, "-c", STEP], capture_output=True, text=True, check=True).stdout
races = [line for line in log.splitlines() if "Race reported" in line]

print(*races, f"races: {len(races)}, should be 0", sep="\n")
assert not races
