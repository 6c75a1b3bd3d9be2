name: paddle_softmax
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
  axis: [-1, 0]
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: F.softmax(x, axis)
reference:
  expr: x.softmax(axis)
requires: paddle
---
name: paddle_log_softmax
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
  axis: [-1, 0]
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: F.log_softmax(x, axis)
reference:
  expr: x.log_softmax(axis)
requires: paddle
known:
  - {kind: accuracy, values: [large, offset, outliers], backend: cpu,
     reason: Scores are clamped (bugs/log_softmax_clamp.py)}
---
name: paddle_logsumexp
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: paddle.logsumexp(x, -1)
reference:
  expr: x.logsumexp(-1)
requires: paddle
---
name: paddle_logcumsumexp
params:
  rows: {min: 1, max: 16}
  cols: {min: 1, max: 256}
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: paddle.logcumsumexp(x, -1)
reference:
  expr: x.logcumsumexp(-1)
requires: paddle
---
name: paddle_cross_entropy
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
  labels: {shape: [rows], dtype: int64, range: [0, cols - 1]}
grad: [x]
target:
  framework: paddle
  expr: F.cross_entropy(x, labels)
reference:
  expr: F.cross_entropy(x, labels)
requires: paddle
known:
  - {kind: accuracy, values: [large, offset, outliers], backend: cpu,
     reason: Scores are clamped (bugs/log_softmax_clamp.py)}
---
name: paddle_binary_cross_entropy_with_logits
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
  labels: {shape: [rows, cols], range: [0, 1]}
grad: [x]
target:
  framework: paddle
  expr: F.binary_cross_entropy_with_logits(x, labels)
reference:
  expr: F.binary_cross_entropy_with_logits(x, labels)
requires: paddle
known:
  - {kind: accuracy, output: grad_x, values: [sparse, tiny, constant], backend: cpu,
     reason: The slope at zero is wrong (bugs/binary_cross_entropy_backward.py)}
---
name: paddle_softmax_mask_fuse
params:
  batch: {min: 1, max: 3}
  heads: {min: 1, max: 4}
  length: {min: 1, max: 48}
inputs:
  x: {shape: [batch, heads, length, length]}
  mask: {shape: [batch, 1, length, length]}
grad: [x]
target:
  framework: paddle
  expr: paddle.incubate.softmax_mask_fuse(x, mask)
reference:
  expr: (x + mask).softmax(-1)
requires: paddle
