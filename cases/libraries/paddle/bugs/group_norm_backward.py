"""group_norm's gradients lose what the output has lost: a weight of zero gets none, and a large bias costs digits."""

import paddle
import paddle.nn.functional as F

x = paddle.to_tensor([1.0, 2.0, 3.0, 5.0]).reshape([1, 1, 2, 2])
x.stop_gradient = False
weight, bias = (paddle.to_tensor([0.0], stop_gradient=False) for _ in range(2))
F.group_norm(x, 1, weight=weight, bias=bias).backward(x.detach())
got, right = weight.grad.item(), (F.group_norm(x, 1) * x).sum().item()

print(f"the weight's gradient: {got}, should be {right:.3f}")
assert abs(got - right) < 0.01
