"""binary_cross_entropy_with_logits has the wrong gradient at a logit of zero."""

import paddle
import paddle.nn.functional as F

x = paddle.to_tensor([0.0], stop_gradient=False)
F.binary_cross_entropy_with_logits(x, paddle.to_tensor([0.25])).backward()

print(f"gradient: {x.grad.item()}, should be 0.25")
assert abs(x.grad.item() - 0.25) < 1e-3
