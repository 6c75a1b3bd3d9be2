"""matrix_exp gives nonsense in the half types."""

import torch

x = torch.tensor([[0.1, 0.2], [0.0, 0.1]], dtype=torch.bfloat16)
got, right = torch.matrix_exp(x)[0, 0], torch.matrix_exp(x.double())[0, 0]

print(f"first element: {got}, should be {right:.3f}")
assert abs(got - right) < 0.05
