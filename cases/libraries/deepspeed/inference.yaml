name: deepspeed_rms_norm
params: {rows: {min: 1, max: 64}, cols: {min: 8, max: 32768, multiple_of: 8}, dtype: [float32, float16]}
inputs: {x: {shape: [rows, cols], dtype: dtype}, gamma: {shape: [cols], dtype: dtype}}
outputs: {y: {shape: [rows, cols], dtype: dtype}}
target:
  cuda: ../.sources/deepspeed/transformer/inference/csrc/rms_norm.cu
  options: [-I../.sources/deepspeed/includes, -I../.sources/deepspeed/transformer/inference/includes]
  call: "launch_rms_norm<{dtype}>"
  args: [y, null, x, null, gamma, 1e-5, rows, cols, stream]
archs: [sm_90]
reference: {expr: "F.rms_norm(x, [cols], gamma, 1e-5)"}
known:
  - {kind: unwritten, when: cols > 16384 or dtype == float32 and 64 < cols <= 128, reason: No branch launches a kernel}
  - {kind: uninitialized, when: cols <= 256, reason: A block of 16 threads or fewer shuffles across 32 lanes}
  - {kind: out-of-bounds, when: cols <= 128, reason: The last block's spare threads go on past the last row}
---
name: deepspeed_softmax
params: {b: {min: 1, max: 3}, heads: {min: 1, max: 4}, queries: {min: 1, max: 9}, past: {min: 0, max: 3000}, dtype: [float32, float16]}
let: {keys: past + queries}
inputs: {x: {shape: [b, heads, queries, keys], dtype: dtype}}
inplace: [x]
target:
  cuda: ../.sources/deepspeed/transformer/inference/csrc/softmax.cu
  options: [-I../.sources/deepspeed/includes, -I../.sources/deepspeed/transformer/inference/includes]
  call: "launch_attn_softmax_v2<{dtype}>"
  args: [x, null, null, 0.125, false, true, false, 1, b, heads, queries, keys, 0, 1, 1, stream]
archs: [sm_90]
reference: {expr: "torch.softmax(0.125 * x, -1)"}
---
name: deepspeed_gated_activation
params: {rows: {min: 1, max: 64}, cols: {min: 8, max: 4096, multiple_of: 8}, gelu: [false, true], dtype: [float32, float16]}
inputs: {x: {shape: [rows, 2, cols], dtype: dtype}, bias: {shape: [2, cols], dtype: dtype}}
outputs: {y: {shape: [rows, cols], dtype: dtype}}
target:
  cuda: ../.sources/deepspeed/transformer/inference/csrc/gelu.cu
  options: [-I../.sources/deepspeed/includes, -I../.sources/deepspeed/transformer/inference/includes]
  call: "launch_gated_activation<{dtype}>"
  args: [y, x, bias, rows, cols, 2 * cols, gelu, stream]
archs: [sm_90]
reference: {expr: "(x + bias)[:, 0] * (F.gelu if gelu else F.silu)((x + bias)[:, 1])"}
