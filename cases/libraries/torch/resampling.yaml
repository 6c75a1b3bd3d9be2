name: interpolate
params:
  n: {min: 1, max: 2}
  c: {min: 1, max: 16}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  out_h: {min: 1, max: 48}
  out_w: {min: 1, max: 48}
  mode: [bilinear, bicubic]
  corners: [false, true]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
grad: [x]
deterministic: {grad_x: false}  # atomic additions on a GPU
target:
  expr: F.interpolate(x, (out_h, out_w), mode=mode, align_corners=corners)
reference:
  expr: F.interpolate(x, (out_h, out_w), mode=mode, align_corners=corners)
known:
  - &half-sums {kind: accuracy, output: grad_x, backend: cuda, when: dtype != float32,
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
  - {<<: *half-sums, kind: nondeterministic}
---
name: interpolate_nearest
params:
  n: {min: 1, max: 4}
  c: {min: 1, max: 32}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  scale: [2, 3, 8]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
grad: [x]
target:
  expr: F.interpolate(x, scale_factor=scale)
reference:
  expr: x.repeat_interleave(scale, 2).repeat_interleave(scale, 3)
---
name: grid_sample
params:
  n: {min: 1, max: 2}
  c: {min: 1, max: 16}
  h: {min: 1, max: 32}
  w: {min: 1, max: 32}
  out_h: {min: 1, max: 48}
  out_w: {min: 1, max: 48}
  padding: [zeros, border, reflection]
  corners: [false, true]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [n, c, h, w], dtype: dtype}
  grid: {shape: [n, out_h, out_w, 2], dtype: dtype, range: [-1.2, 1.2]}
grad: [x, grid]
deterministic: {grad_x: false}  # atomic additions on a GPU
target:
  expr: F.grid_sample(x, grid, padding_mode=padding, align_corners=corners)
reference:
  expr: F.grid_sample(x, grid, padding_mode=padding, align_corners=corners)
known:
  - &half-sums {kind: accuracy, output: grad_x, when: dtype != float32,
     reason: Samples are summed in the half type (bugs/grid_sample_backward.py)}
  - {<<: *half-sums, kind: nonfinite, when: dtype == float16}
  - {<<: *half-sums, kind: nondeterministic, backend: cuda}
  - {kind: accuracy, output: grad_grid, values: tiny, when: dtype == float16,
     reason: Each channel's share underflows in float16 (bugs/grid_sample_underflow.py)}
  - {kind: nonfinite, output: grad_grid, when: dtype == float16 and padding != 'zeros',
     reason: A clamped coordinate's slope overflows before it is zeroed (bugs/grid_sample_overflow.py)}
  - &half-slopes {kind: accuracy, output: grad_grid, when: dtype != float32,
     reason: Corners and channels are summed in the half type (bugs/grid_sample_slopes.py)}
  - {<<: *half-slopes, kind: nonfinite, when: dtype == float16}
