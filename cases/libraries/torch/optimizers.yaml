name: fused_adam
params:
  n: {min: 1, max: 65536}
  lr: [0.001, 0.1]
  decay: [0.0, 0.01]
  beta2: 0.999  # a param, so that the bound allows for its rounding in `1 - beta2`
  step: {min: 1, max: 10000}
  decoupled: false
  dtype: [float32, float16, bfloat16]
inputs:
  p: {shape: [n], dtype: dtype, layout: contiguous}
  g: {shape: [n], dtype: dtype, layout: contiguous}
  m: {shape: [n], dtype: dtype, layout: contiguous}
  v: {shape: [n], dtype: dtype, range: [0, 1e4], layout: contiguous}
inplace: [p, m, v]
target:
  python: optimizers.py:fused_adam
reference:
  python: optimizers.py:plain_adam
---
name: fused_adamw
params:
  n: {min: 1, max: 65536}
  lr: [0.001, 0.1]
  decay: [0.0, 0.01]
  beta2: 0.999  # a param, so that the bound allows for its rounding in `1 - beta2`
  step: {min: 1, max: 10000}
  decoupled: true
  dtype: [float32, float16, bfloat16]
inputs:
  p: {shape: [n], dtype: dtype, layout: contiguous}
  g: {shape: [n], dtype: dtype, layout: contiguous}
  m: {shape: [n], dtype: dtype, layout: contiguous}
  v: {shape: [n], dtype: dtype, range: [0, 1e4], layout: contiguous}
inplace: [p, m, v]
target:
  python: optimizers.py:fused_adam
reference:
  python: optimizers.py:plain_adam
---
name: fused_sgd
params:
  n: {min: 1, max: 65536}
  lr: [0.001, 0.1]
  decay: [0.0, 0.01]
  nesterov: [false, true]
  dtype: [float32, float16, bfloat16]
inputs:
  p: {shape: [n], dtype: dtype, layout: contiguous}
  g: {shape: [n], dtype: dtype, layout: contiguous}
  m: {shape: [n], dtype: dtype, layout: contiguous}
inplace: [p, m]
target:
  python: optimizers.py:fused_sgd
reference:
  python: optimizers.py:plain_sgd
known:
  - {kind: accuracy, backend: cpu, when: dtype != float32 and n >= 16,
     reason: Whole vectors get no update and a misread momentum (bugs/fused_sgd.py)}
  - {kind: nonfinite, backend: cpu, when: dtype != float32 and n >= 16,
     reason: Whole vectors get no update and a misread momentum (bugs/fused_sgd.py)}
  - {kind: out-of-bounds, backend: cpu, when: dtype != float32 and n >= 16,
     reason: Whole vectors get no update and a misread momentum (bugs/fused_sgd.py)}
---
name: fused_adagrad
params:
  n: {min: 1, max: 65536}
  lr: [0.001, 0.1]
  decay: [0.0, 0.01]
  dtype: [float32, float16, bfloat16]
inputs:
  p: {shape: [n], dtype: dtype, layout: contiguous}
  g: {shape: [n], dtype: dtype, layout: contiguous}
  total: {shape: [n], dtype: dtype, range: [0, 1e4], layout: contiguous}
inplace: [p, total]
target:
  python: optimizers.py:fused_adagrad
reference:
  python: optimizers.py:plain_adagrad
known:
  - {kind: nonfinite, output: p, backend: cpu, when: dtype == float16 and n >= 16,
     reason: eps is rounded to zero (bugs/fused_adagrad.py)}
