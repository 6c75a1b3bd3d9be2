name: paddle_gelu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
  approximate: [false, true]
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: F.gelu(x, approximate)
reference:
  expr: F.gelu(x, approximate="tanh" if approximate else "none")
requires: paddle
---
name: paddle_silu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: F.silu(x)
reference:
  expr: F.silu(x)
requires: paddle
known:
  - {kind: nonfinite, output: grad_x, values: [large, offset, outliers], backend: cpu,
     reason: An exponential overflows (bugs/silu_backward.py)}
---
name: paddle_softplus
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: F.softplus(x)
reference:
  expr: F.softplus(x)
requires: paddle
---
name: paddle_log_sigmoid
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: F.log_sigmoid(x)
reference:
  expr: F.logsigmoid(x)
requires: paddle
---
name: paddle_swiglu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  gate: {shape: [rows, cols]}
  up: {shape: [rows, cols]}
grad: [gate, up]
target:
  framework: paddle
  expr: F.swiglu(gate, up)
reference:
  expr: F.silu(gate) * up
requires: paddle
