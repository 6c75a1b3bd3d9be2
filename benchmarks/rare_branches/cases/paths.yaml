name: row_sum
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 8192}
inputs:
  x: {shape: [rows, cols], layout: contiguous}
outputs:
  sums: {shape: [rows]}
target: {cuda: ../kernels/paths.cu, kernel: row_sum, grid: rows, block: 32, args: [sums, x, cols]}
reference: {expr: x.sum(-1)}
faults:
  one-width:
    description: The unrolled path leaves out its last turn.
    expect: accuracy
    edits: [{file: ../kernels/paths.cu, replace: "turn < 35", with: "turn < 34"}]
---
name: doubled
params:
  n: {min: 1, max: 20000}
inputs:
  x: {shape: [n], layout: contiguous}
outputs:
  y: {shape: [n]}
target: {cuda: ../kernels/paths.cu, kernel: doubled, grid: (n + 47) // 48, block: 48, args: [y, x, n]}
reference: {expr: 2 * x}
faults:
  one-remainder:
    description: The path for a nearly full tile stops one short.
    expect: unwritten
    edits: [{file: ../kernels/paths.cu, replace: "i < 46", with: "i < 45"}]
---
name: add_bias
params:
  channels: {min: 1, max: 64}
  width: {min: 1, max: 500}
  mode: [0, 1, 2, 3, 4, 5]
  split: [1, 2, 3, 4, 5, 6, 7, 8]
inputs:
  x: {shape: [channels, width], layout: contiguous}
  bias: {shape: [channels], layout: contiguous}
outputs:
  y: {shape: [channels, width]}
target:
  cuda: ../kernels/paths.cu
  kernel: add_bias
  grid: channels
  block: 32
  args: [y, x, bias, channels, width, mode, split]
reference: {expr: "x + bias[:, None]"}
faults:
  four-conditions:
    description: The innermost path subtracts.
    expect: accuracy
    edits: [{file: ../kernels/paths.cu, replace: "shift + from[i]", with: "shift - from[i]"}]
