name: mm
params:
  m: {min: 1, max: 128}
  k: {min: 1, max: 1024}
  n: {min: 1, max: 128}
  dtype: [float32, float16, bfloat16]
inputs:
  a: {shape: [m, k], dtype: dtype}
  b: {shape: [k, n], dtype: dtype}
grad: [a, b]
target:
  expr: a @ b
reference:
  expr: a @ b
---
name: bmm
params:
  count: {min: 1, max: 8}
  m: {min: 1, max: 64}
  k: {min: 1, max: 256}
  n: {min: 1, max: 64}
  dtype: [float32, float16, bfloat16]
inputs:
  a: {shape: [count, m, k], dtype: dtype}
  b: {shape: [count, k, n], dtype: dtype}
grad: [a, b]
target:
  expr: torch.bmm(a, b)
reference:
  expr: torch.bmm(a, b)
---
name: linear
params:
  m: {min: 1, max: 128}
  k: {min: 1, max: 1024}
  n: {min: 1, max: 128}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [m, k], dtype: dtype}
  weight: {shape: [n, k], dtype: dtype}
  bias: {shape: [n], dtype: dtype}
grad: [x, weight, bias]
target:
  expr: F.linear(x, weight, bias)
reference:
  expr: x @ weight.T + bias
---
name: baddbmm
params:
  count: {min: 1, max: 8}
  m: {min: 1, max: 64}
  k: {min: 1, max: 256}
  n: {min: 1, max: 64}
  beta: [1.0, 0.0, -0.3]
  dtype: [float32, float16, bfloat16]
inputs:
  c: {shape: [count, m, n], dtype: dtype}
  a: {shape: [count, m, k], dtype: dtype}
  b: {shape: [count, k, n], dtype: dtype}
grad: [c, a, b]
target:
  expr: torch.baddbmm(c, a, b, beta=beta, alpha=0.125)
reference:
  expr: beta * c + 0.125 * (a @ b)
known:
  - {kind: nonfinite, output: grad_a, when: dtype == float16,
     reason: The product overflows before alpha scales it (bugs/baddbmm_backward.py)}
  - {kind: nonfinite, output: grad_b, when: dtype == float16,
     reason: The product overflows before alpha scales it (bugs/baddbmm_backward.py)}
---
name: mv
params:
  m: {min: 1, max: 1024}
  k: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  a: {shape: [m, k], dtype: dtype}
  v: {shape: [k], dtype: dtype}
grad: [a, v]
target:
  expr: torch.mv(a, v)
reference:
  expr: (a * v).sum(1)
---
name: dot
params:
  n: {min: 1, max: 65536}
  dtype: [float32, float16, bfloat16]
inputs:
  a: {shape: [n], dtype: dtype}
  b: {shape: [n], dtype: dtype}
grad: [a, b]
target:
  expr: torch.dot(a, b)
reference:
  expr: (a * b).sum()
