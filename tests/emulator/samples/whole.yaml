# Right kernels whose bits on a GPU are in conformance/hopper.json.
name: mma
params: {m: [130], n: [68], k: [200]}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [n, k], dtype: float16}}
outputs: {c: {shape: [m, n], dtype: float16}}
target: {cuda: gemm.cu, options: [-DVARIANT=2], kernel: gemm, grid: [2, 3], block: 128, args: [a, b, c, m, n, k]}
reference: {expr: "a @ b.T"}
draw: false
examples: [{seed: 1}, {seed: 2, values: {a: tiny}}, {seed: 3, values: {a: outliers}}]
---
name: two_warpgroups
params: {m: [130], n: [68], k: [200]}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [n, k], dtype: float16}}
outputs: {c: {shape: [m, n], dtype: float16}}
target: {cuda: wide.cu, options: [-DVARIANT=1], kernel: wide, grid: [2, 2], block: 256, args: [a, b, c, m, n, k]}
reference: {expr: "a @ b.T"}
archs: [sm_90]
draw: false
examples: [{seed: 1}, {seed: 2, values: {a: tiny}}, {seed: 3, values: {a: outliers}}]
---
name: int8_weights
params: {m: [130], n: [68], k: [200]}
inputs: {a: {shape: [m, k], dtype: float16}, w: {shape: [n, k], dtype: int8}, scale: {shape: [n], range: [0.0001, 0.05]}}
outputs: {c: {shape: [m, n], dtype: float16}}
target: {cuda: w8.cu, options: [-DVARIANT=2], kernel: w8, grid: [2, 3], block: 128, args: [a, w, scale, c, m, n, k]}
reference: {expr: "a @ w.to(a.dtype).T * scale"}
archs: [sm_90]
draw: false
examples: [{seed: 1}, {seed: 2, values: {a: tiny}}, {seed: 3, values: {a: outliers}}]
---
name: pipeline
params: {m: [300], n: [36], k: [200]}
inputs: {a: {shape: [m, k], dtype: float16}, b: {shape: [n, k], dtype: float16}}
outputs: {c: {shape: [m, n], dtype: float32}}
target:
  cuda: pipeline.cu
  kernel: pipeline
  grid: 4
  block: 384
  shared: 63536
  args:
    - {tensor_map: a, box: [128, 64], swizzle: 128}
    - {tensor_map: b, box: [8, 64], swizzle: 128}
    - {tensor_map: c, box: [64, 16]}
    - n
    - k
    - 0
reference: {expr: "a.float() @ b.float().T"}
archs: [sm_90]
draw: false
examples: [{seed: 1}, {seed: 2, values: {a: tiny}}, {seed: 3, values: {a: outliers}}]
