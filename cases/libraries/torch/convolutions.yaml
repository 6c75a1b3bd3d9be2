name: conv1d
params:
  n: {min: 1, max: 64}
  c: {min: 1, max: 16}
  filters: {min: 1, max: 16}
  length: {min: 1, max: 512}
  size: [3, 1, 7]
  dilation: [1, 2]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, length], dtype: dtype}
  weight: {shape: [filters, c, size], dtype: dtype}
  bias: {shape: [filters], dtype: dtype}
grad: [x, weight, bias]
precision: "'tf32' if dtype == float32 else dtype"  # cuDNN's default
deterministic: false  # cuDNN may choose such an algorithm
target:
  expr: F.conv1d(x, weight, bias, padding=dilation * (size // 2), dilation=dilation)
reference:
  expr: F.conv1d(x, weight, bias, padding=dilation * (size // 2), dilation=dilation)
examples:  # a batch large enough to show the known finding
  - {n: 2048, c: 1, filters: 1, length: 1, size: 1, dilation: 2, dtype: float16, seed: 0,
     values: {x: constant, grad_out: constant}}
known:
  - {kind: accuracy, output: grad_weight, backend: cpu, when: dtype != float32 and n > 4,
     reason: Images are summed in the half type (bugs/conv_backward.py)}
  - {kind: accuracy, output: grad_bias, backend: cpu, when: dtype != float32 and n > 4 and dilation > 1,
     reason: Images are summed in the half type (bugs/conv_backward.py)}
  - {kind: nonfinite, output: grad_weight, backend: cpu, when: dtype == float16 and n > 1, values: [large, offset, outliers],
     reason: Images are summed in the half type (bugs/conv_backward.py)}
  - {kind: nonfinite, output: grad_x, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: A part of the sum is held in float16 (bugs/conv_taps.py)}
---
name: conv2d
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 16}
  filters: {min: 1, max: 16}
  h: {min: 1, max: 24}
  w: {min: 1, max: 24}
  size: [3, 1]
  stride: [1, 2]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
  weight: {shape: [filters, c, size, size], dtype: dtype}
  bias: {shape: [filters], dtype: dtype}
grad: [x, weight, bias]
precision: "'tf32' if dtype == float32 else dtype"  # cuDNN's default
deterministic: false  # cuDNN may choose such an algorithm
target:
  expr: F.conv2d(x, weight, bias, stride, padding=size // 2)
reference:
  expr: F.conv2d(x, weight, bias, stride, padding=size // 2)
known:
  - {kind: nonfinite, output: grad_weight, backend: cpu, when: dtype == float16 and n > 1, values: [large, offset, outliers],
     reason: Images are summed in the half type (bugs/conv_backward.py)}
  - {kind: nonfinite, output: grad_x, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: A part of the sum is held in float16 (bugs/conv_taps.py)}
---
name: depthwise_conv2d
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
  weight: {shape: [c, 1, 3, 3], dtype: dtype}
grad: [x, weight]
precision: "'tf32' if dtype == float32 else dtype"  # cuDNN's default
deterministic: false  # cuDNN may choose such an algorithm
target:
  expr: F.conv2d(x, weight, padding=1, groups=c)
reference:
  expr: F.conv2d(x, weight, padding=1, groups=c)
known:
  - {kind: nonfinite, output: grad_x, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: A part of the sum is held in float16 (bugs/conv_taps.py)}
  - {kind: nonfinite, output: grad_weight, backend: cpu, when: dtype == float16 and n > 1, values: [large, offset, outliers],
     reason: Images are summed in the half type (bugs/conv_backward.py)}
---
name: conv_transpose2d
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 16}
  filters: {min: 1, max: 16}
  h: {min: 1, max: 24}
  w: {min: 1, max: 24}
  stride: [1, 2]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
  weight: {shape: [c, filters, 3, 3], dtype: dtype}
grad: [x, weight]
precision: "'tf32' if dtype == float32 else dtype"  # cuDNN's default
deterministic: false  # cuDNN may choose such an algorithm
target:
  expr: F.conv_transpose2d(x, weight, stride=stride)
reference:
  expr: F.conv_transpose2d(x, weight, stride=stride)
examples:  # a known finding on a GPU, which few drawn examples show
  - {n: 1, c: 1, filters: 16, h: 2, w: 1, stride: 1, dtype: float16, values: {weight: large, grad_out: offset}}
known:
  - {kind: accuracy, output: grad_x, backend: cuda, values: [large, offset], when: dtype == float16,
     reason: A negative overflow gives zero (bugs/cuda/conv_overflow.py)}
  - {kind: nonfinite, output: out, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: Parts of the sum are held in float16 (bugs/cuda/conv_partial_sums.py)}
  - {kind: nonfinite, output: grad_weight, backend: cpu, when: dtype == float16 and n > 1, values: [large, offset, outliers],
     reason: Images are summed in the half type (bugs/conv_backward.py)}
  - {kind: nonfinite, output: out, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: A part of the sum is held in float16 (bugs/conv_taps.py)}
