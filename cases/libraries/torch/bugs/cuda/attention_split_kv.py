"""Flash attention's split-KV kernel writes past its log-sum-exp. Memory is marked, freed, and looked at afterwards."""

import torch

q, kv = (torch.ones(1, 1, length, 128, dtype=torch.bfloat16, device="cuda") for length in (65, 129))
start = torch.full((2**18,), 7.0, device="cuda").data_ptr()
address = torch.ops.aten._scaled_dot_product_flash_attention(q, kv, kv)[1].data_ptr()
memory = torch.empty(2**18, device="cuda")
if not memory.data_ptr() == start <= address < start + 2**19:
    raise SystemExit("torch's allocator did not reuse the marked memory")
beyond = memory[(address - start) // 4 :][65:128].cpu()

print(f"floats written past the 65 of the log-sum-exp: {(beyond != 7).sum()}, should be 0")
assert (beyond == 7).all()
