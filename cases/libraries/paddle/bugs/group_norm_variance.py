"""group_norm takes the variance in one pass, and loses it under a large mean."""

import paddle
import paddle.nn.functional as F

x = paddle.to_tensor([1.0, 2.0, 3.0, 5.0]).reshape([1, 1, 2, 2])
got, right = F.group_norm(x + 1e4, 1).flatten()[0].item(), F.group_norm(x, 1).flatten()[0].item()

print(f"first element: {got:.3f}, should be {right:.3f}")
assert abs(got - right) < 0.01
