description: LayerNorm and its gradients have the same bits wherever within 16 bytes a row starts.
params:
  rows: {min: 1, max: 8}
  cols: {min: 1, max: 65536}
  dtype: [float32, float16, bfloat16]
  eps: 0.00001
inputs:
  x: {shape: [rows, cols], dtype: dtype, values: normal, layout: misaligned}
  weight: {shape: [cols], dtype: dtype, values: normal, layout: misaligned}
  dout: {shape: [rows, cols], dtype: dtype, values: normal, layout: misaligned}
outputs:
  out: {shape: [rows, cols], dtype: dtype}
  dx: {shape: [rows, cols], dtype: dtype}
  dweight: {shape: [cols], dtype: dtype}
precision: float32
target: {python: "norm_modes.py:layer_norm_mode"}
same_bits_as: {python: "norm_alignment.py:elsewhere"}
reference: {python: "norm_modes.py:layer_norm_mode_ref"}
draw: false
examples:
  - {rows: 3, cols: 1024, dtype: float32}
  - {rows: 8, cols: 1027, dtype: bfloat16}  # a row starts at each place in a pack
  - {rows: 4, cols: 6001, dtype: float32}  # and the backward takes it in tiles
faults:
  sums-follow-addresses:
    description: >-
      A thread adds its subtotals in the order in which it loaded them. Where a row starts then decides the order of its
      sums, so its last bits change with its place in the batch.
    expect: bitwise
    edits:
      - file: ../kernels/columns.cuh
        replace: "parts[i][sum] += parts[i + half][sum];"
        with: "parts[i][sum] = parts[2 * i][sum] + parts[2 * i + 1][sum];"
