name: embedding
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 128}
  picks: {min: 1, max: 2048}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  index: {shape: [picks], dtype: int64, range: [0, rows - 1]}
grad: [x]
target:
  expr: F.embedding(index, x)
reference:
  expr: x[index]
known:
  - {kind: accuracy, output: grad_x, backend: cpu, when: dtype != float32,
     reason: Repeated rows are summed in the half type (bugs/embedding_backward.py)}
  - {kind: accuracy, output: grad_x, backend: cuda, when: dtype != float32,
     reason: Repeated rows are summed in the half type (bugs/cuda/embedding_backward.py)}
  - {kind: race, backend: cuda, when: picks > 1024,
     reason: The backward pass loads the next indices while the last are read (bugs/cuda/embedding_race.py)}
  - {kind: nonfinite, output: grad_x, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: A repeated row is summed in the half type (bugs/cuda/embedding_backward.py)}
---
name: embedding_bag
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 128}
  bags: {min: 1, max: 32}
  picks: {min: 1, max: 128}
  mode: [sum, mean]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  index: {shape: [bags, picks], dtype: int64, range: [0, rows - 1]}
grad: [x]
target:
  expr: F.embedding_bag(index, x, mode=mode)
reference:
  expr: x[index].sum(1) / (picks if mode == "mean" else 1)
known:
  - {kind: accuracy, output: grad_x, backend: cpu, when: dtype != float32,
     reason: Repeated rows are summed in the half type (bugs/embedding_backward.py)}
  - {kind: nonfinite, output: out, backend: cpu, when: dtype == float16 and mode == 'mean',
     reason: The sum overflows before it is divided (bugs/embedding_bag_mean.py)}
  - {kind: nonfinite, output: grad_x, backend: cpu, when: dtype == float16, values: [large, offset, outliers],
     reason: Repeated rows are summed in the half type (bugs/embedding_backward.py)}
---
name: index_select
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 128}
  picks: {min: 1, max: 2048}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  index: {shape: [picks], dtype: int64, range: [0, rows - 1]}
grad: [x]
deterministic: {grad_x: false}  # atomic additions on a GPU
target:
  expr: x.index_select(0, index)
reference:
  expr: x[index]
known:
  - &half-sums {kind: accuracy, output: grad_x, backend: cuda, when: dtype != float32,
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
  - {<<: *half-sums, kind: nondeterministic}
---
name: gather
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 128}
  picks: {min: 1, max: 2048}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  index: {shape: [picks, cols], dtype: int64, range: [0, rows - 1]}
grad: [x]
deterministic: {grad_x: false}  # atomic additions on a GPU
target:
  expr: x.gather(0, index)
reference:
  expr: x.gather(0, index)
known:
  - &half-sums {kind: accuracy, output: grad_x, backend: cuda, when: dtype != float32,
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
  - {<<: *half-sums, kind: nondeterministic}
  - {kind: out-of-bounds, backend: cuda, when: dtype != float32 and rows * cols % 2 == 1,
     reason: Zero is added to the value after the last (bugs/cuda/paired_atomics.py)}
---
name: index_add
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 128}
  picks: {min: 1, max: 2048}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  index: {shape: [picks], dtype: int64, range: [0, rows - 1]}
  source: {shape: [picks, cols], dtype: dtype}
grad: [x, source]
deterministic: {out: false}  # atomic additions on a GPU
target:
  expr: x.index_add(0, index, source)
reference:
  expr: x.index_add(0, index, source)
known:
  - &half-sums {kind: accuracy, output: out, backend: cuda, when: dtype != float32,
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
  - {<<: *half-sums, kind: nondeterministic}
  - {kind: nonfinite, output: out, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
---
name: scatter_add
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 128}
  picks: {min: 1, max: 2048}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  index: {shape: [picks, cols], dtype: int64, range: [0, rows - 1]}
  source: {shape: [picks, cols], dtype: dtype}
grad: [x, source]
deterministic: {out: false}  # atomic additions on a GPU
target:
  expr: x.scatter_add(0, index, source)
reference:
  expr: x.scatter_add(0, index, source)
known:
  - &half-sums {kind: accuracy, output: out, backend: cuda, when: dtype != float32,
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
  - {<<: *half-sums, kind: nondeterministic}
  - {kind: out-of-bounds, backend: cuda, when: dtype != float32 and rows * cols % 2 == 1,
     reason: Zero is added to the value after the last (bugs/cuda/paired_atomics.py)}
---
name: scatter_reduce
params:
  rows: {min: 1, max: 256}
  cols: {min: 1, max: 128}
  picks: {min: 1, max: 2048}
  reduce: [amax, mean]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  index: {shape: [picks, cols], dtype: int64, range: [0, rows - 1]}
  source: {shape: [picks, cols], dtype: dtype}
grad: [x, source]
deterministic: {out: false}  # atomic additions on a GPU
target:
  expr: x.scatter_reduce(0, index, source, reduce)
reference:
  expr: x.scatter_reduce(0, index, source, reduce)
known:
  - {kind: nonfinite, output: out, when: dtype == float16 and reduce == 'mean',
     reason: The sum overflows before it is divided (bugs/scatter_mean.py)}
  - &half-sums {kind: accuracy, backend: cuda, when: dtype != float32 and reduce == 'mean',
     reason: Atomic additions round to the half type (bugs/cuda/half_atomics.py)}
  - {<<: *half-sums, kind: nondeterministic}
  - {kind: out-of-bounds, backend: cuda, when: dtype != float32 and rows * cols % 2 == 1,
     reason: Zero is added to the value after the last (bugs/cuda/paired_atomics.py)}
