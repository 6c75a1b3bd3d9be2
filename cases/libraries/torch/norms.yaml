name: layer_norm
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 2048}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  weight: {shape: [cols], dtype: dtype}
  bias: {shape: [cols], dtype: dtype}
grad: [x, weight, bias]
target:
  expr: F.layer_norm(x, [cols], weight, bias)
reference:
  expr: F.layer_norm(x, [cols], weight, bias)
known:
  - {kind: accuracy, output: grad_weight, backend: cpu, when: dtype != float32 and rows > 2,
     reason: Rows are summed in the half type (bugs/layer_norm_backward.py)}
  - {kind: accuracy, output: grad_bias, backend: cpu, when: dtype != float32 and rows > 2,
     reason: Rows are summed in the half type (bugs/layer_norm_backward.py)}
  - {kind: nonfinite, output: grad_weight, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: Rows are summed in the half type (bugs/layer_norm_backward.py)}
  - {kind: nonfinite, output: grad_bias, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: Rows are summed in the half type (bugs/layer_norm_backward.py)}
---
name: rms_norm
params:
  rows: {min: 1, max: 1024}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  weight: {shape: [cols], dtype: dtype}
grad: [x, weight]
target:
  expr: F.rms_norm(x, [cols], weight, 1e-6)
reference:
  expr: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight
---
name: group_norm
params:
  n: {min: 1, max: 4}
  groups: {min: 1, max: 8}
  per_group: {min: 1, max: 8}
  h: {min: 2, max: 32}
  w: {min: 2, max: 32}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, groups * per_group, h, w], dtype: dtype}
  weight: {shape: [groups * per_group], dtype: dtype}
  bias: {shape: [groups * per_group], dtype: dtype}
grad: [x, weight, bias]
target:
  expr: F.group_norm(x, groups, weight, bias)
reference:
  expr: F.group_norm(x, groups, weight, bias)
known:
  - {kind: accuracy, backend: cpu, layout: channels_last, values: [offset, constant],
     reason: The variance is taken in one pass (bugs/group_norm_channels_last.py)}
---
name: batch_norm
params:
  n: {min: 1, max: 8}
  c: {min: 1, max: 32}
  h: {min: 2, max: 32}
  w: {min: 1, max: 32}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
  weight: {shape: [c], dtype: dtype}
  bias: {shape: [c], dtype: dtype}
grad: [x, weight, bias]
target:
  expr: F.batch_norm(x, None, None, weight, bias, training=True)
reference:
  expr: F.batch_norm(x, None, None, weight, bias, training=True)
known:
  - {kind: nonfinite, output: grad_x, backend: cpu, layout: [strided, transposed, channels_last, permuted], when: dtype == float16,
     reason: Products are held in float16 (bugs/batch_norm_backward.py)}
  - {kind: nonfinite, output: grad_weight, backend: cpu, layout: [strided, transposed, channels_last, permuted], when: dtype == float16,
     reason: Products are held in float16 (bugs/batch_norm_backward.py)}
  - {kind: accuracy, output: grad_weight, backend: cpu, layout: [strided, transposed, channels_last, permuted], when: dtype == float16,
     reason: Products are held in float16 (bugs/batch_norm_backward.py)}
  - &half-sums {kind: nonfinite, output: grad_x, backend: cuda, when: dtype == float16,
     reason: Products and partial sums pass through the half type (bugs/cuda/batch_norm_backward.py)}
  - {<<: *half-sums, output: grad_weight}
  - {<<: *half-sums, kind: accuracy, output: grad_bias, when: dtype != float32}
---
name: batch_norm_eval
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
  mean: {shape: [c], dtype: dtype}
  var: {shape: [c], dtype: dtype, range: [0, 1e4]}
  weight: {shape: [c], dtype: dtype}
  bias: {shape: [c], dtype: dtype}
grad: [x, weight, bias]
target:
  expr: F.batch_norm(x, mean, var, weight, bias)
reference:
  expr: F.batch_norm(x, mean, var, weight, bias)
known:
  - {kind: nonfinite, output: grad_weight, backend: cpu, layout: [strided, transposed, channels_last, permuted], when: dtype == float16,
     reason: Products are held in float16 (bugs/batch_norm_backward.py)}
  - {kind: nonfinite, output: grad_weight, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: Products and partial sums are held in the half type (bugs/cuda/batch_norm_backward.py)}
  - {kind: accuracy, output: grad_bias, backend: cuda, when: dtype != float32,
     reason: Products and partial sums are held in the half type (bugs/cuda/batch_norm_backward.py)}
  - {kind: nonfinite, output: grad_x, backend: cpu, layout: [strided, transposed, channels_last, permuted], when: dtype == float16,
     reason: Products are held in float16 (bugs/batch_norm_backward.py)}
---
name: instance_norm
params:
  n: {min: 1, max: 8}
  c: {min: 1, max: 32}
  h: {min: 2, max: 32}
  w: {min: 1, max: 32}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
grad: [x]
target:
  expr: F.instance_norm(x)
reference:
  expr: F.instance_norm(x)
known:
  - {kind: nonfinite, output: grad_x, backend: cpu, layout: [strided, transposed, channels_last, permuted], when: dtype == float16,
     reason: Products are held in float16 (bugs/batch_norm_backward.py)}
  - {kind: accuracy, output: grad_x, backend: cpu, layout: channels_last, when: n == 1,
     reason: A channels-last upstream gradient is misread (bugs/instance_norm_backward.py)}
  - {kind: nonfinite, output: grad_x, backend: cuda, when: dtype == float16,
     reason: Products and partial sums pass through the half type (bugs/cuda/batch_norm_backward.py)}
  - {kind: accuracy, output: grad_x, backend: cuda, when: dtype == bfloat16, values: tiny,
     reason: Products and partial sums are held in the half type (bugs/cuda/batch_norm_backward.py)}
---
name: normalize
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: F.normalize(x, eps=1e-4)
reference:
  expr: F.normalize(x, eps=1e-4)
known:
  - {kind: accuracy, output: out, values: [large, offset], when: dtype == float16,
     reason: The norm overflows (bugs/norm_overflow.py)}
  - {kind: accuracy, output: grad_x, values: [large, offset], when: dtype == float16,
     reason: The norm overflows (bugs/norm_overflow.py)}
  - {kind: nonfinite, output: grad_x, when: dtype == float16, values: [tiny, large, offset, outliers],
     reason: Terms that cancel overflow first (bugs/cosine_similarity_backward.py)}
