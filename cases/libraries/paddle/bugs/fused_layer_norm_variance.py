"""fused_layer_norm takes the variance in one pass, and loses it under a large mean."""

import paddle
import paddle.nn.functional as F

x, weight, bias = paddle.to_tensor([[1.0, 2.0, 3.0, 5.0]]), paddle.ones([4]), paddle.zeros([4])
got = paddle.incubate.nn.functional.fused_layer_norm(x + 1e4, weight, bias, 1e-5)[0][0, 0].item()
right = F.layer_norm(x, [4])[0, 0].item()

print(f"first element: {got:.3f}, should be {right:.3f}")
assert abs(got - right) < 0.01
