name: attention
params:
  n: {min: 1, max: 2}
  heads: {min: 1, max: 4}
  queries: {min: 1, max: 160}
  keys: {min: 1, max: 160}
  dim: {min: 8, max: 128, multiple_of: 8}
  causal: [false, true]
  dtype: [float32, float16, bfloat16]
inputs:
  q: {shape: [n, heads, queries, dim], dtype: dtype}
  k: {shape: [n, heads, keys, dim], dtype: dtype}
  v: {shape: [n, heads, keys, dim], dtype: dtype}
grad: [q, k, v]
deterministic: {grad_q: false, grad_k: false, grad_v: false}  # atomic additions on a GPU
target:
  expr: F.scaled_dot_product_attention(q, k, v, is_causal=causal)
reference:
  expr: F.scaled_dot_product_attention(q, k, v, is_causal=causal)
examples:  # a known finding on a GPU, which few drawn examples show
  - {n: 1, heads: 1, queries: 1, keys: 1, dim: 4, causal: false, dtype: float32, layout: {grad_out: misaligned}}
known:
  - &large-scores {kind: nonfinite, output: grad_q, backend: cpu, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
  - {<<: *large-scores, output: grad_k}
  - {<<: *large-scores, output: grad_v}
  - &unaligned {kind: misaligned, backend: cuda, layout: [misaligned, strided], when: dtype != float32,
     reason: Rows that do not start on 16 bytes are misread (bugs/cuda/attention_misaligned.py)}
  - {<<: *unaligned, kind: out-of-bounds}
  - {<<: *unaligned, kind: accuracy}
  - {<<: *unaligned, kind: nonfinite}
  - {kind: misaligned, backend: cuda, layout: strided, when: dtype == float32,
     reason: Rows of an odd pitch end in a misaligned access (bugs/cuda/attention_odd_pitch.py)}
  - {kind: misaligned, backend: cuda, layout: misaligned, when: dtype == float32,
     reason: The backward pass dies on a misaligned upstream gradient (bugs/cuda/attention_misaligned_gradient.py)}
  - {kind: race, backend: cuda, when: dtype == float32,
     reason: The memory-efficient kernels race in shared memory (bugs/cuda/attention_race.py)}
  - {kind: nonfinite, output: grad_q, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_k, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_v, backend: cuda, when: dtype == float16, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
---
name: attention_bool_mask
params:
  n: {min: 1, max: 2}
  heads: {min: 1, max: 4}
  queries: {min: 1, max: 160}
  keys: {min: 1, max: 160}
  dim: {min: 8, max: 128, multiple_of: 8}
  empty_rows: [false, true]  # whether a query may have all its keys masked
  dtype: [float32, float16, bfloat16]
inputs:
  q: {shape: [n, heads, queries, dim], dtype: dtype}
  k: {shape: [n, heads, keys, dim], dtype: dtype}
  v: {shape: [n, heads, keys, dim], dtype: dtype}
  mask: {shape: [n, 1, queries, keys], dtype: bool}
grad: [q, k, v]
deterministic: {grad_q: false, grad_k: false, grad_v: false}  # atomic additions on a GPU
target:
  expr: F.scaled_dot_product_attention(q, k, v, mask if empty_rows else mask | ~mask.any(-1, True))
reference:
  expr: F.scaled_dot_product_attention(q, k, v, mask if empty_rows else mask | ~mask.any(-1, True))
known:
  - &large-scores {kind: nonfinite, output: grad_q, backend: cpu, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
  - {<<: *large-scores, output: grad_k}
  - {<<: *large-scores, output: grad_v}
  - &unaligned {kind: misaligned, backend: cuda, layout: [misaligned, strided], when: dtype != float32,
     reason: Rows that do not start on 16 bytes are misread (bugs/cuda/attention_misaligned.py)}
  - {<<: *unaligned, kind: out-of-bounds}
  - {<<: *unaligned, kind: accuracy}
  - {<<: *unaligned, kind: nonfinite}
  - {kind: misaligned, backend: cuda, layout: strided, when: dtype == float32,
     reason: Rows of an odd pitch end in a misaligned access (bugs/cuda/attention_odd_pitch.py)}
  - {kind: misaligned, backend: cuda, layout: misaligned, when: dtype == float32,
     reason: The backward pass dies on a misaligned upstream gradient (bugs/cuda/attention_misaligned_gradient.py)}
  - &masked-row {kind: accuracy, backend: cuda, when: dtype != float32 and empty_rows,
     reason: A row that is all masked is not masked (bugs/cuda/attention_masked_row.py)}
  - {<<: *masked-row, kind: nonfinite}
  - {kind: race, backend: cuda, when: dtype == float32,
     reason: The memory-efficient kernels race in shared memory (bugs/cuda/attention_race.py)}
  - {kind: nonfinite, output: grad_q, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_k, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_v, backend: cuda, when: dtype == float16, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
---
name: attention_added_mask
params:
  n: {min: 1, max: 2}
  heads: {min: 1, max: 4}
  queries: {min: 1, max: 160}
  keys: {min: 1, max: 160}
  dim: {min: 8, max: 128, multiple_of: 8}
  dtype: [float32, float16, bfloat16]
inputs:
  q: {shape: [n, heads, queries, dim], dtype: dtype}
  k: {shape: [n, heads, keys, dim], dtype: dtype}
  v: {shape: [n, heads, keys, dim], dtype: dtype}
  mask: {shape: [queries, keys], dtype: dtype}
grad: [q, k, v]
deterministic: {grad_q: false, grad_k: false, grad_v: false}  # atomic additions on a GPU
target:
  expr: F.scaled_dot_product_attention(q, k, v, mask)
reference:
  expr: torch.softmax(q @ k.mT / math.sqrt(dim) + mask, -1) @ v
known:
  - &large-scores {kind: nonfinite, output: grad_q, backend: cpu, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
  - {<<: *large-scores, output: grad_k}
  - {<<: *large-scores, output: grad_v}
  - &unaligned {kind: misaligned, backend: cuda, layout: [misaligned, strided], when: dtype != float32,
     reason: Rows that do not start on 16 bytes are misread (bugs/cuda/attention_misaligned.py)}
  - {<<: *unaligned, kind: out-of-bounds}
  - {<<: *unaligned, kind: accuracy}
  - {<<: *unaligned, kind: nonfinite}
  - {kind: misaligned, backend: cuda, layout: strided, when: dtype == float32,
     reason: Rows of an odd pitch end in a misaligned access (bugs/cuda/attention_odd_pitch.py)}
  - {kind: misaligned, backend: cuda, layout: misaligned, when: dtype == float32,
     reason: The backward pass dies on a misaligned upstream gradient (bugs/cuda/attention_misaligned_gradient.py)}
  - {kind: race, backend: cuda, when: dtype == float32,
     reason: The memory-efficient kernels race in shared memory (bugs/cuda/attention_race.py)}
  - {kind: nonfinite, output: grad_q, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_k, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_v, backend: cuda, when: dtype == float16, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
---
name: attention_grouped
params:
  n: {min: 1, max: 2}
  heads: {min: 1, max: 4}
  queries: {min: 1, max: 160}
  keys: {min: 1, max: 160}
  dim: {min: 8, max: 128, multiple_of: 8}
  group: [2, 3]
  dtype: [float32, float16, bfloat16]
inputs:
  q: {shape: [n, heads * group, queries, dim], dtype: dtype}
  k: {shape: [n, heads, keys, dim], dtype: dtype}
  v: {shape: [n, heads, keys, dim], dtype: dtype}
grad: [q, k, v]
deterministic: {grad_q: false, grad_k: false, grad_v: false}  # atomic additions on a GPU
target:
  expr: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
reference:
  expr: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
known:
  - &large-scores {kind: nonfinite, output: grad_q, backend: cpu, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
  - {<<: *large-scores, output: grad_k}
  - {<<: *large-scores, output: grad_v}
  - &unaligned {kind: misaligned, backend: cuda, layout: [misaligned, strided], when: dtype != float32,
     reason: Rows that do not start on 16 bytes are misread (bugs/cuda/attention_misaligned.py)}
  - {<<: *unaligned, kind: out-of-bounds}
  - {<<: *unaligned, kind: accuracy}
  - {<<: *unaligned, kind: nonfinite}
  - {kind: misaligned, backend: cuda, layout: strided, when: dtype == float32,
     reason: Rows of an odd pitch end in a misaligned access (bugs/cuda/attention_odd_pitch.py)}
  - {kind: misaligned, backend: cuda, layout: misaligned, when: dtype == float32,
     reason: The backward pass dies on a misaligned upstream gradient (bugs/cuda/attention_misaligned_gradient.py)}
  - {kind: nonfinite, output: grad_q, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_k, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_v, backend: cuda, when: dtype == float16, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
---
name: flash_attention  # on a GPU that cuDNN supports, the cases above seldom reach this kernel
requires: [cuda]
params:
  n: {min: 1, max: 2}
  heads: {min: 1, max: 4}
  queries: {min: 1, max: 160}
  keys: {min: 1, max: 320}
  dim: {min: 8, max: 128, multiple_of: 8}
  dtype: [float16, bfloat16]
inputs:
  q: {shape: [n, heads, queries, dim], dtype: dtype, layout: [contiguous]}
  k: {shape: [n, heads, keys, dim], dtype: dtype, layout: [contiguous]}
  v: {shape: [n, heads, keys, dim], dtype: dtype, layout: [contiguous]}
grad: [q, k, v]
deterministic: {grad_q: false}  # atomic additions
target:
  expr: torch.ops.aten._scaled_dot_product_flash_attention(q, k, v)[0]
reference:
  expr: F.scaled_dot_product_attention(q, k, v)
known:
  - {kind: out-of-bounds, when: keys > 128,
     reason: The split-KV kernel writes past its log-sum-exp (bugs/cuda/attention_split_kv.py)}
  - {kind: misaligned, layout: misaligned,
     reason: The backward pass dies on a misaligned upstream gradient (bugs/cuda/attention_misaligned_gradient.py)}
  - {kind: nonfinite, output: grad_q, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_k, backend: cuda, when: dtype == float16, values: [large, offset, outliers],
     reason: The scores' gradient is held in float16 (bugs/cuda/attention_overflow.py)}
  - {kind: nonfinite, output: grad_v, backend: cuda, when: dtype == float16, values: [offset, large],
     reason: Large scores are rounded unlike the forward pass's (bugs/attention_backward.py)}
