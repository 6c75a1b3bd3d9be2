params:
  m: {min: 1, max: 600}
  n: {min: 4, max: 64, multiple_of: 4}
  k: {min: 8, max: 512, multiple_of: 8}
inputs:
  a: {shape: [m, k], dtype: float16}
  b: {shape: [n, k], dtype: float16}
outputs:
  c: {shape: [m, n], dtype: float32}
archs: [sm_90]
target:
  cuda: pipeline.cu
  kernel: pipeline
  grid: 2 * cdiv(m, 256)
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
