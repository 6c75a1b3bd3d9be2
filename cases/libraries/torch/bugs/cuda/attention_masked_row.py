"""In the half types, a query whose keys are all masked attends to all of them. In float32 and on the CPU it gives 0."""

import torch
import torch.nn.functional as F

x = torch.ones(1, 1, 2, 8, dtype=torch.float16, device="cuda")
mask = torch.tensor([[[[True, True], [False, False]]]], device="cuda")
got, right = (F.scaled_dot_product_attention(each, each, each, mask)[0, 0, 1, 0] for each in (x, x.float()))

print(f"the masked row: {got}, should be {right}")
assert got == right
