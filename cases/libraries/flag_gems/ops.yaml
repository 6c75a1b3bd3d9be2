name: gems_softmax
requires: [flag_gems, triton]
params: {outer: {min: 1, max: 5}, size: {min: 1, max: 5000}, inner: [1, 7], dtype: [float32, bfloat16]}
inputs: {x: {shape: [outer, size, inner], dtype: dtype}}
target: {python: "gems.py:softmax"}
reference: {expr: "torch.softmax(x, 1)"}
---
name: gems_rms_norm
requires: [flag_gems, triton]
params: {rows: {min: 1, max: 40}, cols: {min: 1, max: 6000}, dtype: [float32, bfloat16]}
inputs: {x: {shape: [rows, cols], dtype: dtype}, w: {shape: [cols], dtype: dtype}}
grad: [x, w]
target: {python: "gems.py:rms_norm"}
reference: {expr: "F.rms_norm(x, [cols], w, 1e-5)"}
---
name: gems_cumsum
requires: [flag_gems, triton]
params: {outer: {min: 1, max: 3}, size: {min: 1, max: 20000}, inner: [1, 3], dtype: [float32, float16]}
inputs: {inp: {shape: [outer, size, inner], dtype: dtype}}
target: {python: "flag_gems:cumsum"}
reference: {expr: inp.cumsum(1)}
---
name: gems_topk
requires: [flag_gems, triton]
params: {rows: {min: 1, max: 4}, cols: [9, 300, 1500], k: [1, 5]}
inputs: {x: {shape: [rows, cols]}}
target: {python: "gems.py:topk"}
reference: {expr: "(x.topk(k).values,) * 2"}
known:
  - &strides {kind: accuracy, layout: [strided, transposed], reason: The kernel takes every input for contiguous}
  - {<<: *strides, kind: out-of-bounds}
  - {<<: *strides, kind: nonfinite}
---
name: gems_rotary
requires: [flag_gems, triton]
params: {tokens: {min: 1, max: 12}, heads: [1, 3], h: [5, 32], dtype: [float32, bfloat16]}
inputs:
  q: {shape: [tokens, heads, 2 * h], dtype: dtype}
  k: {shape: [tokens, 2, 2 * h], dtype: dtype}
  cos: &table {shape: [64, h], dtype: dtype, range: [-1, 1]}
  sin: *table
  position_ids: {shape: [tokens], dtype: int64, range: [0, 63]}
target: {python: "flag_gems:apply_rotary_pos_emb"}
reference: {python: "gems.py:rotated"}
---
name: gems_mm
requires: [flag_gems, triton]
params: {m: {min: 1, max: 200}, n: {min: 1, max: 200}, k: {min: 1, max: 300}}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [k, n], dtype: float16}}
target: {python: "flag_gems:mm"}
reference: {expr: a @ b}
