"""log_softmax and cross_entropy take a score that is over 64 below the largest as 64 below it."""

import paddle
import paddle.nn.functional as F

x = paddle.to_tensor([[0.0, -100.0]])
log_probability, loss = F.log_softmax(x)[0, 1].item(), F.cross_entropy(x, paddle.to_tensor([1])).item()

print(f"log-probability and loss: {log_probability} and {loss}, should be -100 and 100")
assert abs(log_probability + 100) < 0.01 and abs(loss - 100) < 0.01
