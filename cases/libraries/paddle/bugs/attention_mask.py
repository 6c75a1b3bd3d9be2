"""The causal mask only subtracts 10,000, so a query whose own scores are lower attends to later keys."""

import paddle
import paddle.nn.functional as F

q = paddle.full([1, 2, 1, 8], -2000.0)
k = paddle.to_tensor([4.0, 1.0]).reshape([1, 2, 1, 1]).tile([8])
v = paddle.to_tensor([0.0, 1.0]).reshape([1, 2, 1, 1]).tile([8])
first = F.scaled_dot_product_attention(q, k, v, is_causal=True)[0, 0, 0, 0].item()

print(f"first token's output: {first}, should be its own value, 0")
assert abs(first) < 1e-6
