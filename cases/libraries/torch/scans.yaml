name: cumsum
params:
  rows: {min: 1, max: 512}
  cols: {min: 1, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
deterministic: false  # torch documents cumsum as nondeterministic on a GPU
target:
  expr: x.cumsum(dim)
reference:
  expr: x.cumsum(dim)
known:
  - {kind: accuracy, backend: cuda, when: dtype != float32,
     reason: A scan keeps its running value in the half type (bugs/cuda/half_scans.py)}
  - {kind: nonfinite, output: out, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The running value is held in the half type (bugs/cuda/half_scans.py)}
  - {kind: nonfinite, output: grad_x, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The running value is held in the half type (bugs/cuda/half_scans.py)}
---
name: cumprod
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 64}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype, range: [0.9, 1.1]}
grad: [x]
target:
  expr: x.cumprod(dim)
reference:
  expr: x.cumprod(dim)
known:
  - {kind: accuracy, backend: cuda, when: dtype != float32,
     reason: A scan keeps its running value in the half type (bugs/cuda/half_scans.py)}
  - {kind: nonfinite, output: grad_x, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The running value is held in the half type (bugs/cuda/half_scans.py)}
  - {kind: nonfinite, output: grad_x, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: The sum overflows before it is divided (bugs/cumprod_backward.py)}
---
name: logcumsumexp
params:
  rows: {min: 1, max: 512}
  cols: {min: 1, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: x.logcumsumexp(dim)
reference:
  expr: x.logcumsumexp(dim)
known:
  - {kind: accuracy, backend: cuda, when: dtype != float32,
     reason: A scan keeps its running value in the half type (bugs/cuda/half_scans.py)}
  - {kind: nonfinite, output: grad_x, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The running value is held in the half type (bugs/cuda/half_scans.py)}
  - {kind: nonfinite, output: grad_x, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: Two sums that cancel are held in float16 (bugs/logcumsumexp_backward.py)}
---
name: cummax
params:
  rows: {min: 1, max: 512}
  cols: {min: 1, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
deterministic: {grad_x: false}  # atomic additions on a GPU
target:
  expr: x.cummax(dim).values
reference:
  expr: x.cummax(dim).values
known:
  - &half-sums {kind: accuracy, output: grad_x, backend: cuda, when: dtype != float32,
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
  - {<<: *half-sums, kind: nondeterministic}
  - {kind: out-of-bounds, backend: cuda, when: dtype != float32 and rows * cols % 2 == 1,
     reason: Zero is added to the value after the last (bugs/cuda/paired_atomics.py)}
