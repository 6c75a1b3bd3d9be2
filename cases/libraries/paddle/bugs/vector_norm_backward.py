"""The gradient of vector_norm adds 1e-12 to the norm that it divides by."""

import paddle

x = paddle.to_tensor([1e-12], stop_gradient=False)
paddle.linalg.vector_norm(x, 2, axis=-1).backward()

print(f"gradient: {x.grad.item()}, should be 1")
assert abs(x.grad.item() - 1) < 1e-3
