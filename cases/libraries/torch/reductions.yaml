name: sum
params:
  rows: {min: 1, max: 4096}
  cols: {min: 1, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: x.sum(dim)
reference:
  expr: x.sum(dim)
---
name: mean
params:
  rows: {min: 1, max: 4096}
  cols: {min: 1, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: x.mean(dim)
reference:
  expr: x.mean(dim)
---
name: amax
params:
  rows: {min: 1, max: 4096}
  cols: {min: 1, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: x.amax(dim)
reference:
  expr: x.amax(dim)
---
name: var
params:
  rows: {min: 2, max: 4096}
  cols: {min: 2, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: x.var(dim)
reference:
  expr: x.var(dim)
---
name: std
params:
  rows: {min: 2, max: 4096}
  cols: {min: 2, max: 4096}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: x.std(dim)
reference:
  expr: x.std(dim)
known:
  - {kind: nonfinite, output: grad_x, when: dtype == float16,
     reason: The gradient is divided by the deviation in float16 (bugs/std_backward.py)}
---
name: vector_norm
params:
  rows: {min: 1, max: 4096}
  cols: {min: 1, max: 4096}
  dim: [1, 0]
  order: [2, 1, 3]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target:
  expr: torch.linalg.vector_norm(x, order, dim)
reference:
  expr: torch.linalg.vector_norm(x, order, dim)
known:
  - {kind: nonfinite, output: grad_x, when: dtype == float16 and order == 3,
     reason: The powers are taken in float16 (bugs/vector_norm_backward.py)}
  - {kind: accuracy, output: grad_x, when: dtype == float16 and order == 3,
     reason: The powers are taken in float16 (bugs/vector_norm_backward.py)}
  - {kind: accuracy, output: grad_x, values: [large, offset], when: dtype == float16 and order == 2,
     reason: The norm overflows (bugs/norm_overflow.py)}
---
name: prod
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 64}
  dim: [1, 0]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype, range: [0.9, 1.1]}
grad: [x]
target:
  expr: x.prod(dim)
reference:
  expr: x.prod(dim)
known:
  - {kind: accuracy, backend: cpu, when: dtype != float32,
     reason: The product is kept in the half type (bugs/prod.py)}
---
name: cosine_similarity
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  y: {shape: [rows, cols], dtype: dtype}
grad: [x, y]
target:
  expr: F.cosine_similarity(x, y, eps=1e-4)
reference:
  expr: F.cosine_similarity(x, y, eps=1e-4)
known:
  - {kind: accuracy, values: [large, offset], when: dtype == float16,
     reason: The norm overflows (bugs/norm_overflow.py)}
  - {kind: nonfinite, output: grad_x, when: dtype == float16, values: [tiny, large, offset, outliers],
     reason: Terms that cancel overflow first (bugs/cosine_similarity_backward.py)}
  - {kind: nonfinite, output: grad_y, when: dtype == float16, values: [tiny, large, offset, outliers],
     reason: Terms that cancel overflow first (bugs/cosine_similarity_backward.py)}
