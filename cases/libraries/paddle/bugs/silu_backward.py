"""silu's gradient is NaN below -88.7, where the exponential that it forms overflows."""

import paddle
import paddle.nn.functional as F

x = paddle.to_tensor([-89.0], stop_gradient=False)
F.silu(x).backward()

print(f"gradient: {x.grad.item()}, should be about 0")
assert abs(x.grad.item()) < 1e-30
