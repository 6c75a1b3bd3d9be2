name: paddle_attention
params:
  batch: {min: 1, max: 3}
  heads: {min: 1, max: 4}
  length: {min: 1, max: 48}
  width: [8, 64]
  causal: [false, true]
inputs:
  q: {shape: [batch, length, heads, width]}
  k: {shape: [batch, length, heads, width]}
  v: {shape: [batch, length, heads, width]}
grad: [q, k, v]
target:
  framework: paddle
  expr: F.scaled_dot_product_attention(q, k, v, is_causal=causal)
reference:
  expr: F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, v)), is_causal=causal).transpose(1, 2)
requires: paddle
known:
  - {kind: accuracy, when: causal, values: [large, offset, outliers], backend: cpu,
     reason: The mask is finite (bugs/attention_mask.py)}
---
name: paddle_feed_forward
params:
  rows: {min: 1, max: 32}
  cols: {min: 1, max: 64}
  hidden: {min: 1, max: 128}
inputs:
  x: {shape: [rows, cols]}
  up: {shape: [cols, hidden]}
  bias: {shape: [hidden]}
  down: {shape: [hidden, cols]}
grad: [x, up, bias, down]
target:
  framework: paddle
  expr: F.linear(F.relu(F.linear(x, up, bias)), down)
reference:
  expr: F.relu(x @ up + bias) @ down
requires: paddle
