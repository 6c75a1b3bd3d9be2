description: LayerNorm and all its gradients.
params:
  rows: {min: 0, max: 4096}
  cols:
    min: 1
    max: 65536
    also: [768, 1024, 1536, 2048, 2304, 3072, 3840, 4096, 5120, 6144, 8192, 10240, 12288, 12800, 14336, 15360, 16384,
           18432, 20480, 24576, 25600, 30720, 32768, 40960, 49152, 65536]
  dtype: [float32, float16, bfloat16]
  wdtype: [float32, float16, bfloat16]
  eps: [0.00001, 0.000001]
where: dtype == wdtype or sizeof(dtype) == 4
inputs:
  x: {shape: [rows, cols], dtype: dtype, layout: [contiguous, misaligned, strided, transposed]}
  weight: {shape: [cols], dtype: wdtype, layout: [contiguous, misaligned]}
  bias: {shape: [cols], dtype: wdtype, layout: [contiguous, misaligned]}
outputs:
  out: {shape: [rows, cols], dtype: dtype}
grad: [x, weight, bias]
batch: rows
precision: float32
target: {python: "../kernels/layer_norm.py:layer_norm"}
reference: {expr: "F.layer_norm(x, (cols,), weight, bias, eps)"}
examples:
  - {rows: 0, cols: 768}
  - {rows: 13, cols: 47001, dtype: float32, wdtype: float32}  # a full cluster takes a second row, at an odd width
  - {rows: 65537, cols: 3}  # more rows than a grid has in y, and many for each block
