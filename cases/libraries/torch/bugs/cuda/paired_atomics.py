"""scatter_add adds to two half values at once, so it adds zero to the one after a tensor of odd length."""

import torch

memory = torch.zeros(2, 4, dtype=torch.float16, device="cuda")
bits = memory.view(torch.int16)
bits[0, 3], bits[1, 3] = -(2**15), -1  # negative zero, and a NaN that might be another tensor's integer
for row in memory:
    row[:3, None].scatter_add_(1, row.new_zeros(3, 1, dtype=torch.int64), row.new_ones(3, 1))

print(f"the next two bytes, as integers: {bits[:, 3].tolist()}, should be [-32768, -1]")
assert bits[:, 3].tolist() == [-(2**15), -1]
