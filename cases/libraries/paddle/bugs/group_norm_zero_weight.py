"""group_norm gives a weight of zero no gradient, so one that starts at zero never learns."""

import paddle
import paddle.nn.functional as F

x = paddle.to_tensor([1.0, 2.0, 3.0, 5.0]).reshape([1, 1, 2, 2])
x.stop_gradient = False
weight, bias = (paddle.to_tensor([0.0], stop_gradient=False) for _ in range(2))
F.group_norm(x, 1, weight=weight, bias=bias).backward(x.detach())
got, right = weight.grad.item(), (F.group_norm(x, 1) * x).sum().item()

print(f"the weight's gradient: {got}, should be {right:.3f}")
assert abs(got - right) < 0.01
