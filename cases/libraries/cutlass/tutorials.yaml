name: cute_sgemm_sm80
params: {m: [128, 256], n: {min: 128, max: 256, multiple_of: 128}, k: {min: 64, max: 384, multiple_of: 64}}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [n, k], dtype: float16}, c: {shape: [n, m], dtype: float16}}
inplace: [c]
target:
  cuda: ../.sources/cutlass/examples/cute/tutorial/sgemm_sm80.cu
  options: [-I../.sources/cutlass/include, -I../.sources/cutlass/tools/util/include]
  call: gemm<cute::half_t, cute::half_t, cute::half_t, cute::half_t, cute::half_t>
  args: [{cxx: "'T'"}, {cxx: "'N'"}, m, n, k, 1, a, k, b, k, 0.5, c, m, stream]
precision: float16  # the tutorial asks the tensor cores for float16 sums
archs: [sm_90]
reference: {expr: "b @ a.T + 0.5 * c"}
known:
  - {kind: nonfinite, values: [large, offset, outliers, constant], reason: A partial sum overflows float16 where the result fits}
---
name: cute_wgmma_sm90
params: {m: [128, 256], n: {min: 128, max: 256, multiple_of: 128}, k: {min: 64, max: 384, multiple_of: 64}}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [n, k], dtype: float16}, c: {shape: [n, m], dtype: float16}}
inplace: [c]
target:
  cuda: ../.sources/cutlass/examples/cute/tutorial/hopper/wgmma_sm90.cu
  options: [-I../.sources/cutlass/include, -I../.sources/cutlass/tools/util/include, -arch=sm_90a]
  call: gemm<cute::half_t, cute::half_t, cute::half_t, cute::half_t, cute::half_t>
  args: [{cxx: "'T'"}, {cxx: "'N'"}, m, n, k, 1, a, k, b, k, 0.5, c, m, stream]
precision: float16  # the tutorial asks the tensor cores for float16 sums
archs: [sm_90]
reference: {expr: "b @ a.T + 0.5 * c"}
known:
  - {kind: race, reason: No barrier follows the wait for the copies}
  - {kind: out-of-bounds, when: k == 64, reason: Two tiles are fetched ahead where there is only one}
  - {kind: nonfinite, values: [large, offset, outliers, constant], reason: A partial sum overflows float16 where the result fits}
---
name: cute_wgmma_tma_sm90
params: {m: [256, 512], n: {min: 128, max: 256, multiple_of: 128}, k: {min: 64, max: 384, multiple_of: 64}}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [n, k], dtype: float16}, c: {shape: [n, m], dtype: float16}}
inplace: [c]
target:
  cuda: ../.sources/cutlass/examples/cute/tutorial/hopper/wgmma_tma_sm90.cu
  options: [-I../.sources/cutlass/include, -I../.sources/cutlass/tools/util/include, -arch=sm_90a]
  call: gemm<cute::half_t, cute::half_t, cute::half_t, cute::half_t, cute::half_t>
  args: [{cxx: "'T'"}, {cxx: "'N'"}, m, n, k, 1, a, k, b, k, 0.5, c, m, stream]
precision: float16  # the tutorial asks the tensor cores for float16 sums
archs: [sm_90]
reference: {expr: "b @ a.T + 0.5 * c"}
known:
  - {kind: race, reason: The launch leaves out the stream}
  - {kind: nonfinite, values: [large, offset, outliers, constant], reason: A partial sum overflows float16 where the result fits}
---
name: cute_wgmma_tma_sm90_default_stream  # the entry above would hide a race inside the kernel
params: {m: [256, 512], n: {min: 128, max: 256, multiple_of: 128}, k: {min: 64, max: 384, multiple_of: 64}}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [n, k], dtype: float16}, c: {shape: [n, m], dtype: float16}}
inplace: [c]
target:
  cuda: ../.sources/cutlass/examples/cute/tutorial/hopper/wgmma_tma_sm90.cu
  options: [-I../.sources/cutlass/include, -I../.sources/cutlass/tools/util/include, -arch=sm_90a]
  call: gemm<cute::half_t, cute::half_t, cute::half_t, cute::half_t, cute::half_t>
  args: [{cxx: "'T'"}, {cxx: "'N'"}, m, n, k, 1, a, k, b, k, 0.5, c, m, null]
precision: float16  # the tutorial asks the tensor cores for float16 sums
archs: [sm_90]
reference: {expr: "b @ a.T + 0.5 * c"}
known:
  - {kind: nonfinite, values: [large, offset, outliers, constant], reason: A partial sum overflows float16 where the result fits}
