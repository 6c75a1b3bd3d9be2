name: avg_pool2d
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  size: [3, 2]
  stride: [2, 1]
  count_pad: [true, false]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
grad: [x]
target:
  expr: F.avg_pool2d(x, size, stride, padding=1, count_include_pad=count_pad)
reference:
  expr: F.avg_pool2d(x, size, stride, padding=1, count_include_pad=count_pad)
known:
  - {kind: accuracy, output: grad_x, backend: cuda, layout: channels_last,
     reason: The channels-last kernel is wrong with padding (bugs/cuda/avg_pool2d_backward.py)}
---
name: max_pool2d
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  size: [3, 2]
  stride: [2, 1]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
grad: [x]
target:
  expr: F.max_pool2d(x, size, stride, padding=1)
reference:
  expr: F.max_pool2d(x, size, stride, padding=1)
known:
  - {kind: nonfinite, output: grad_x, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: A pixel's gradient is summed in float16 (bugs/max_pool_backward.py)}
---
name: adaptive_avg_pool2d
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  out_h: {min: 1, max: 8}
  out_w: {min: 1, max: 8}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
grad: [x]
deterministic: {grad_x: false}  # atomic additions on a GPU
target:
  expr: F.adaptive_avg_pool2d(x, (out_h, out_w))
reference:
  expr: F.adaptive_avg_pool2d(x, (out_h, out_w))
known:
  - {kind: accuracy, output: grad_x, backend: cpu, when: dtype != float32 and (out_h > h or out_w > w),
     reason: A pixel's gradient is summed in the half type (bugs/adaptive_pool_backward.py)}
---
name: adaptive_max_pool2d
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  out_h: {min: 1, max: 8}
  out_w: {min: 1, max: 8}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
grad: [x]
deterministic: {grad_x: false}  # atomic additions on a GPU
target:
  expr: F.adaptive_max_pool2d(x, (out_h, out_w))
reference:
  expr: F.adaptive_max_pool2d(x, (out_h, out_w))
known:
  - {kind: accuracy, output: grad_x, backend: cpu, when: dtype != float32 and (out_h > h or out_w > w),
     reason: A pixel's gradient is summed in the half type (bugs/adaptive_pool_backward.py)}
