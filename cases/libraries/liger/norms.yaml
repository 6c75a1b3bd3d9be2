name: liger_rms_norm
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
  casting: [llama, gemma]
  offset: [0.0, 1.0]
  eps: 1e-6
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  w: {shape: [cols], dtype: dtype, range: [-2, 2]}
grad: [x, w]
destroys: [grad_out]  # by default the backward pass writes the gradient over it
target: {python: "liger.py:rms_norm"}
reference: {expr: "F.rms_norm(x, (cols,), w + offset, eps)"}
known:
  - {kind: nonfinite, output: grad_w, when: dtype == float16, values: [large, offset, outliers],
     reason: Each row's share is held in float16 (bugs/rms_norm_overflow.py)}
---
name: liger_add_rms_norm
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
  eps: 1e-6
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  residual: {shape: [rows, cols], dtype: dtype}
  w: {shape: [cols], dtype: dtype, range: [-2, 2]}
grad: [x, residual, w]
target: {python: "liger.py:add_rms_norm"}
reference: {expr: "F.rms_norm(x + residual, (cols,), w, eps), x + residual"}
known:
  - {kind: nonfinite, output: grad_w, when: dtype == float16, values: [large, offset, outliers],
     reason: Each row's share is held in float16 (bugs/rms_norm_overflow.py)}
---
name: liger_layer_norm
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
  eps: 1e-5
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  w: {shape: [cols], dtype: dtype, range: [-2, 2]}
  b: {shape: [cols], dtype: dtype, range: [-2, 2]}
grad: [x, w, b]
target: {python: "liger.py:layer_norm"}
reference: {expr: "F.layer_norm(x, (cols,), w, b, eps)"}
---
name: liger_group_norm
requires: [liger_kernel, triton]
params:
  images: {min: 1, max: 4}
  groups: {min: 1, max: 4}
  per_group: {min: 1, max: 4}
  pixels: {min: 2, max: 1024}
  dtype: [float32, float16, bfloat16]
  eps: 1e-5
inputs:
  x: {shape: [images, groups * per_group, pixels], dtype: dtype}
  w: {shape: [groups * per_group], dtype: dtype, range: [-2, 2]}
  b: {shape: [groups * per_group], dtype: dtype, range: [-2, 2]}
grad: [x, w, b]
target: {python: "liger.py:group_norm"}
reference: {expr: "F.group_norm(x, groups, w, b, eps)"}
deterministic: {grad_w: false, grad_b: false}  # images are summed with atomics
known:
  - {kind: accuracy, output: grad_b, when: dtype == float16,
     reason: It is rounded to bfloat16 on the way (bugs/group_norm_bfloat16.py)}
  - {kind: accuracy, output: grad_b, when: dtype == bfloat16,
     reason: The backward pass sums in the half type (bugs/group_norm_half_sums.py)}
  - {kind: nonfinite, output: grad_w, when: dtype == float16, values: [large, offset, outliers],
     reason: The backward pass sums in the half type (bugs/group_norm_half_sums.py)}
  - {kind: nonfinite, output: grad_b, when: dtype == float16, values: [large, offset, outliers],
     reason: The backward pass sums in the half type (bugs/group_norm_half_sums.py)}
  - {kind: nonfinite, output: grad_x, when: dtype == float16, values: [large, offset, outliers],
     reason: The backward pass sums in the half type (bugs/group_norm_half_sums.py)}
  - {kind: accuracy, output: grad_x, when: dtype == float16, values: tiny,
     reason: The weight is multiplied by the upstream gradient in float16 (bugs/group_norm_underflow.py)}
  - {kind: accuracy, when: dtype == float32, values: [offset, constant],
     reason: The variance is taken in one pass (bugs/group_norm_variance.py)}
  - {kind: nonfinite, when: dtype == float32, values: [offset, constant],
     reason: The variance is taken in one pass (bugs/group_norm_variance.py)}
  - {kind: accuracy, output: grad_w, when: dtype == float16,
     reason: It is rounded to bfloat16 on the way (bugs/group_norm_bfloat16.py)}
  - {kind: accuracy, output: grad_w, when: dtype == bfloat16,
     reason: The backward pass sums in the half type (bugs/group_norm_half_sums.py)}
