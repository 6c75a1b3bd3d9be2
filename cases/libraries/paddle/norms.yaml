name: paddle_layer_norm
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
  weight: {shape: [cols]}
  bias: {shape: [cols]}
grad: [x, weight, bias]
target:
  framework: paddle
  expr: F.layer_norm(x, [cols], weight, bias)
reference:
  expr: F.layer_norm(x, [cols], weight, bias)
requires: paddle
---
name: paddle_group_norm
params:
  n: {min: 1, max: 4}
  groups: {min: 1, max: 4}
  per_group: {min: 1, max: 4}
  h: {min: 2, max: 24}
  w: {min: 2, max: 24}
let:
  c: groups * per_group
inputs:
  x: {shape: [n, c, h, w]}
  weight: {shape: [c]}
  bias: {shape: [c]}
grad: [x, weight, bias]
target:
  framework: paddle
  expr: F.group_norm(x, groups, weight=weight, bias=bias)
reference:
  expr: F.group_norm(x, groups, weight, bias)
requires: paddle
known:
  - {kind: accuracy, values: [offset, constant], backend: cpu,
     reason: The variance is taken in one pass (bugs/group_norm_variance.py)}
  - {kind: nonfinite, values: [offset, constant], backend: cpu,
     reason: The variance is taken in one pass (bugs/group_norm_variance.py)}
  - {kind: accuracy, output: grad_x, values: [sparse, tiny, large, outliers], backend: cpu,
     reason: The gradients are made from the output (bugs/group_norm_backward.py)}
  - {kind: accuracy, output: grad_weight, values: [sparse, tiny, large, outliers], backend: cpu,
     reason: The gradients are made from the output (bugs/group_norm_backward.py)}
---
name: paddle_instance_norm
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 16}
  h: {min: 2, max: 24}
  w: {min: 2, max: 24}
inputs:
  x: {shape: [n, c, h, w]}
  weight: {shape: [c]}
  bias: {shape: [c]}
grad: [x, weight, bias]
target:
  framework: paddle
  expr: F.instance_norm(x, weight=weight, bias=bias)
reference:
  expr: F.instance_norm(x, weight=weight, bias=bias)
requires: paddle
---
name: paddle_batch_norm
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 16}
  h: {min: 2, max: 24}
  w: {min: 2, max: 24}
inputs:
  x: {shape: [n, c, h, w]}
  weight: {shape: [c]}
  bias: {shape: [c]}
grad: [x, weight, bias]
target:
  framework: paddle
  expr: F.batch_norm(x, paddle.zeros([c]), paddle.ones([c]), weight, bias, training=True)
reference:
  expr: F.batch_norm(x, None, None, weight, bias, training=True)
requires: paddle
---
name: paddle_local_response_norm
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 16}
  h: {min: 2, max: 24}
  w: {min: 2, max: 24}
inputs:
  x: {shape: [n, c, h, w]}
grad: [x]
target:
  framework: paddle
  expr: F.local_response_norm(x, 5)
reference:
  expr: F.local_response_norm(x, 5)
requires: paddle
---
name: paddle_normalize
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: F.normalize(x, axis=-1)
reference:
  expr: F.normalize(x, dim=-1)
requires: paddle
---
name: paddle_vector_norm
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
  order: [1, 2, 3]
inputs:
  x: {shape: [rows, cols]}
grad: [x]
target:
  framework: paddle
  expr: paddle.linalg.vector_norm(x, order, axis=-1)
reference:
  expr: torch.linalg.vector_norm(x, order, dim=-1)
requires: paddle
known:
  - {kind: accuracy, output: grad_x, values: tiny, backend: cpu,
     reason: The norm gets an epsilon (bugs/vector_norm_backward.py)}
---
name: paddle_fused_layer_norm
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
  residual: {shape: [rows, cols]}
  weight: {shape: [cols]}
  bias: {shape: [cols]}
target:
  framework: paddle
  expr: paddle.incubate.nn.functional.fused_layer_norm(x, weight, bias, 1e-5, residual=residual)[:2]
reference:
  expr: F.layer_norm(x + residual, [cols], weight, bias), x + residual
requires: paddle
known:
  - {kind: accuracy, output: out0, values: [offset, constant], backend: cpu,
     reason: The variance is taken in one pass (bugs/fused_layer_norm_variance.py)}
  - {kind: nonfinite, output: out0, values: [offset, constant], backend: cpu,
     reason: The variance is taken in one pass (bugs/fused_layer_norm_variance.py)}
---
name: paddle_fused_rms_norm
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 1024}
inputs:
  x: {shape: [rows, cols]}
  weight: {shape: [cols]}
target:
  framework: paddle
  expr: paddle.incubate.nn.functional.fused_rms_norm(x, weight, None, 1e-6)[0]
reference:
  expr: F.rms_norm(x, [cols], weight, 1e-6)
requires: paddle
