name: vllm_rms_norm
params: {rows: {min: 1, max: 32}, cols: {min: 1, max: 8192}, dtype: [float32, float16, bfloat16]}
inputs:
  x: {shape: [rows, cols], dtype: dtype, layout: [contiguous, strided, transposed]}
  w: {shape: [cols], dtype: dtype}
outputs: {y: {shape: [rows, cols], dtype: dtype}}
target:
  cuda: ../.sources/vllm/csrc/layernorm_kernels.cu
  options: [-I../.sources/vllm/csrc, -DUSE_CUDA, -DTORCH_TARGET_VERSION=0x020B000000000000ULL]
  call: rms_norm
  args: [y, x, w, 1e-6]
archs: [sm_90]
reference: {expr: "F.rms_norm(x, [cols], w, 1e-6)"}
known: [{kind: misaligned, layout: strided, reason: The width of a load follows the row's length and not its pitch}]
---
name: vllm_rotary_embedding
params: {tokens: {min: 1, max: 16}, kv_heads: [1, 2], group: [1, 4], half_width: {min: 1, max: 64}, dtype: [float16, bfloat16]}
inputs:
  positions: {shape: [tokens], dtype: int64, range: [0, 63]}
  q: {shape: [tokens, kv_heads * group, 2 * half_width], dtype: dtype, layout: [contiguous, permuted]}
  k: {shape: [tokens, kv_heads, 2 * half_width], dtype: dtype}
  cache: {shape: [64, 2 * half_width], dtype: dtype, range: [-1, 1]}
inplace: [q, k]
target: {cuda: ../.sources/vllm/csrc/pos_encoding_kernels.cu, call: rotary_embedding, args: [positions, q, k, 2 * half_width, cache, true, 0, false],
  options: [-I../.sources/vllm/csrc, -DUSE_CUDA, -DTORCH_TARGET_VERSION=0x020B000000000000ULL]}
archs: [sm_90]
reference: {python: "references.py:rotary"}
known:
  - &stride {kind: out-of-bounds, layout: permuted, reason: The keys are addressed with the queries' stride between heads}
  - {<<: *stride, kind: race}
  - {<<: *stride, kind: accuracy, output: k}
---
name: vllm_awq_gemm
params: {m: {min: 1, max: 40}, n: {min: 64, max: 256, multiple_of: 64}, groups: {min: 1, max: 6}, group: [32, 64], splits: [1, 8]}
inputs:
  x: {shape: [m, groups * group], dtype: float16}
  packed: {shape: [groups * group, n // 8], dtype: int32}
  scales: {shape: [groups, n], dtype: float16, range: [0.001, 0.1]}
  zeros: {shape: [groups, n // 8], dtype: int32}
outputs: {y: {shape: [m, n], dtype: float16}}
target:
  cuda: ../.sources/vllm/csrc/quantization/awq/gemm_kernels.cu
  options: [-I../.sources/vllm/csrc, -DUSE_CUDA, -DTORCH_TARGET_VERSION=0x020B000000000000ULL]
  call: awq_gemm
  args: [x, packed, scales, zeros, splits]
archs: [sm_90]
reference: {python: "references.py:awq_gemm"}
