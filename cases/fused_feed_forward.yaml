description: Fused feed-forward and all its gradients, in both norm modes, with dropout, ReLU and GELU.
params:
  rows: {min: 0, max: 300}
  width: {min: 1, max: 770}
  hidden: {min: 1, max: 520}
  activation: [relu, gelu]
  pre_norm: [false, true]
  inner_dropout: [0.0, 0.1, 0.5]
  outer_dropout: [0.0, 0.1, 0.5]
  seed: [0, 7, 2**62 - 1]
  dtype: [float32, float16, bfloat16]
let:
  # Intermediate values are kept in `dtype`, and must fit it.
  most: 4 if dtype == float16 else 16
  most_grad: 0.125 if dtype == float16 else 100000
  # Weights are scaled as in a model. Larger values saturate the block, and leave little to compare.
  reach: 4 / sqrt(max(width, hidden))
x-weight: &weight {dtype: dtype, range: [-reach, reach], values: [normal, uniform, tiny, sparse, outliers]}
inputs:
  x: {shape: [rows, width], dtype: dtype, range: [-most, most]}
  in_weight: {shape: [width, hidden], <<: *weight}
  in_bias: {shape: [hidden], dtype: dtype, range: [-most, most]}
  out_weight: {shape: [hidden, width], <<: *weight}
  out_bias: &vector {shape: [width], dtype: dtype, range: [-most, most], layout: [contiguous, misaligned]}
  ln1_weight: *vector
  ln1_bias: *vector
  ln2_weight: *vector
  ln2_bias: *vector
outputs:
  out: {shape: [rows, width], dtype: dtype}
grad: [x, in_weight, in_bias, out_weight, out_bias, ln1_weight, ln1_bias, ln2_weight, ln2_bias]
grad_range: [-most_grad, most_grad]
absent: {grad_ln1_weight: not pre_norm, grad_ln1_bias: not pre_norm, grad_ln2_weight: pre_norm, grad_ln2_bias: pre_norm}
target: {python: "../kernels/fused_blocks.py:fused_feed_forward"}
reference: {python: "blocks_ref.py:feed_forward_ref"}
x-model: &model {rows: 1024, width: 1024, hidden: 4096, inner_dropout: 0.1, outer_dropout: 0.1, requires: cuda}
examples:
  - {<<: *model, dtype: float32, pre_norm: false, activation: gelu}
  - {<<: *model, dtype: float16, pre_norm: true, activation: gelu}
  - {<<: *model, dtype: bfloat16, pre_norm: false, activation: relu}
faults:
  unused-norm-gradients:
    description: The backward allocates the gradients of the first norm in both modes, and post-norm never writes them.
    expect: unwritten
    edits:
      - file: ../kernels/fused_blocks.py
        replace: "(*absent, *dnorm)"
        with: "(torch.empty_like(ln1_weight), torch.empty_like(ln1_weight), *dnorm)"
  no-residual-in-dx:
    description: dx holds only what came back through the branch.
    expect: accuracy
    edits:
      - {file: ../kernels/fused_blocks.py, replace: "residual=ds", with: "residual=None"}
      - {file: ../kernels/fused_blocks.py, replace: "ds.addmm_(", with: "torch.mm("}
