name: paddle_adamw
params:
  n: {min: 1, max: 16384}
  lr: [0.001, 0.1]
  decay: [0.0, 0.01]
  beta2: 0.999  # a param, so that the bound allows for its rounding in `1 - beta2`
  step: {min: 1, max: 10000}
inputs:
  p: {shape: [n]}
  g: {shape: [n]}
  m: {shape: [n]}
  v: {shape: [n], range: [0, 1e4]}
layout: contiguous
inplace: [p, m, v]
target:
  framework: paddle
  python: adamw.py:fused
reference:
  python: adamw.py:plain
requires: paddle
