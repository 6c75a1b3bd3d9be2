name: liger_swiglu
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  gate: {shape: [rows, cols], dtype: dtype}
  up: {shape: [rows, cols], dtype: dtype}
grad: [gate, up]
destroys: [gate, up]  # the backward pass writes the gradients over them
target: {python: "liger.py:swiglu"}
reference: {expr: F.silu(gate) * up}
---
name: liger_geglu
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  gate: {shape: [rows, cols], dtype: dtype}
  up: {shape: [rows, cols], dtype: dtype}
grad: [gate, up]
destroys: [gate, up]
target: {python: "liger.py:geglu"}
reference: {expr: "F.gelu(gate, approximate='tanh') * up"}
known:
  - {kind: nonfinite, output: grad_gate, when: dtype == float16, values: [large, offset, outliers],
     reason: The upstream gradient is multiplied by up in float16 (bugs/geglu_overflow.py)}
---
name: liger_dyt
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: [33, 4096]  # Triton has 18 configs to compile for each width
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  alpha: {shape: [1], dtype: dtype, range: [0.1, 2]}
  w: {shape: [cols], dtype: dtype, range: [-2, 2]}
  b: {shape: [cols], dtype: dtype, range: [-2, 2]}
target: {python: "liger.py:dyt"}
reference: {expr: torch.tanh(alpha * x) * w + b}
---
name: liger_dyt_backward
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: [33, 4096]  # Triton has 18 configs to compile for each width
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  alpha: {shape: [1], dtype: dtype, range: [0.1, 2]}
  w: {shape: [cols], dtype: dtype, range: [-2, 2]}
  b: {shape: [cols], dtype: dtype, range: [-2, 2]}
grad: [x, alpha, w, b]
target: {python: "liger.py:dyt"}
reference: {expr: torch.tanh(alpha * x) * w + b}
---
name: liger_softmax
requires: [liger_kernel, triton]
params:
  rows: {min: 1, max: 32}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
grad: [x]
target: {python: "liger.py:softmax"}
reference: {expr: "torch.softmax(x, -1)"}
---
name: liger_rope
requires: [liger_kernel, triton]
params:
  sequences: {min: 1, max: 3}
  tokens: {min: 1, max: 12}
  heads: {min: 1, max: 8}
  key_heads: {min: 1, max: 8}
  width: {min: 2, max: 128, multiple_of: 2}
  dtype: [float32, float16, bfloat16]
let: {h: width // 2}
inputs:
  q: {shape: [sequences, heads, tokens, width], dtype: dtype}
  k: {shape: [sequences, key_heads, tokens, width], dtype: dtype}
  angle: {shape: [1, tokens, h], range: [-4, 4]}
  cos: {from: "angle.cos().repeat(1, 1, 2)", dtype: dtype}
  sin: {from: "angle.sin().repeat(1, 1, 2)", dtype: dtype}
grad: [q, k]
destroys: [q, k, grad_out]  # it rotates them in place where their layout allows
target: {python: "liger.py:rope"}
reference: {expr: "tuple(t * cos + torch.cat((-t[..., h:], t[..., :h]), -1) * sin for t in (q, k))"}
