name: gelu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  form: [none, tanh]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.gelu(x, approximate=form)
reference:
  expr: F.gelu(x, approximate=form)
---
name: silu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.silu(x)
reference:
  expr: x * torch.sigmoid(x)
---
name: mish
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.mish(x)
reference:
  expr: F.mish(x)
---
name: elu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  alpha: [1.0, 0.3]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.elu(x, alpha)
reference:
  expr: F.elu(x, alpha)
---
name: softplus
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  beta: [1.0, 2.5]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.softplus(x, beta)
reference:
  expr: F.softplus(x, beta)
---
name: logsigmoid
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.logsigmoid(x)
reference:
  expr: F.logsigmoid(x)
---
name: sigmoid
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: torch.sigmoid(x)
reference:
  expr: torch.sigmoid(x)
---
name: tanh
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: torch.tanh(x)
reference:
  expr: torch.tanh(x)
---
name: hardswish
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.hardswish(x)
reference:
  expr: F.hardswish(x)
---
name: leaky_relu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.leaky_relu(x, 0.1)
reference:
  expr: torch.where(x > 0, x, 0.1 * x)
---
name: prelu
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
  slope: {shape: [c], dtype: dtype}
grad: [x, slope]
target:
  expr: F.prelu(x, slope)
reference:
  expr: torch.where(x > 0, x, slope.view(c, 1, 1) * x)
known:
  - {kind: nonfinite, output: grad_slope, when: dtype == float16, values: [large, offset, outliers],
     reason: Each term is held in float16 (bugs/prelu_backward.py)}
---
name: glu
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, 2 * cols], dtype: dtype}
grad: [x]
target:
  expr: F.glu(x)
reference:
  expr: x[:, :cols] * torch.sigmoid(x[:, cols:])
