description: Fused attention and all its gradients, in both norm modes, with masks and dropout.
params:
  batch: {min: 0, max: 4}
  tokens: {min: 1, max: 130}
  heads: {min: 1, max: 4}
  d: {min: 1, max: 64}
  width: {min: 1, max: 260}
  masking: [causal, padding, full, unmasked]
  pre_norm: [false, true]
  inner_dropout: [0.0, 0.1, 0.5]
  outer_dropout: [0.0, 0.1, 0.5]
  seed: [0, 7, 2**62 - 1]
  dtype: [float32, float16, bfloat16]
where: batch * heads * tokens * tokens <= 2**16
let:
  # Intermediate values are kept in `dtype`, and must fit it.
  most: 4 if dtype == float16 else 16
  most_grad: 0.125 if dtype == float16 else 100000
  # Weights are scaled as in a model. Larger values saturate the block, and leave little to compare.
  reach: 4 / sqrt(max(width, heads * d))
x-weight: &weight {dtype: dtype, range: [-reach, reach], values: [normal, uniform, tiny, sparse, outliers]}
inputs:
  x: {shape: [batch, tokens, width], dtype: dtype, range: [-most, most]}
  qkv_weight: {shape: [3, heads, d, width], <<: *weight}
  qkv_bias: {shape: [3, heads, d], dtype: dtype, range: [-most, most]}
  out_weight: {shape: [heads * d, width], <<: *weight}
  out_bias: &vector {shape: [width], dtype: dtype, range: [-most, most], layout: [contiguous, misaligned]}
  ln1_weight: *vector
  ln1_bias: *vector
  ln2_weight: *vector
  ln2_bias: *vector
  mask:
    from: "{
      'causal': lambda: torch.full((tokens, tokens), -math.inf).triu(1),
      'padding': lambda: torch.where(torch.arange(tokens) > torch.randint(tokens, (batch, 1, 1, 1)), -math.inf, 0.0),
      'full': lambda: 3 * torch.randn(batch, heads, tokens, tokens),
    }[masking]()"
    dtype: dtype
    when: masking != "unmasked"
outputs:
  out: {shape: [batch, tokens, width], dtype: dtype}
grad: [x, qkv_weight, qkv_bias, out_weight, out_bias, ln1_weight, ln1_bias, ln2_weight, ln2_bias]
grad_range: [-most_grad, most_grad]
absent: {grad_ln1_weight: not pre_norm, grad_ln1_bias: not pre_norm, grad_ln2_weight: pre_norm, grad_ln2_bias: pre_norm}
target: {python: "../kernels/fused_blocks.py:fused_attention"}
reference: {python: "blocks_ref.py:attention_ref"}
x-model: &model
  {batch: 8, tokens: 128, heads: 16, d: 64, width: 1024, inner_dropout: 0.1, outer_dropout: 0.1, requires: cuda}
examples:
  - {<<: *model, dtype: float32, pre_norm: false, masking: full}
  - {<<: *model, dtype: float16, pre_norm: true, masking: causal}
  - {<<: *model, dtype: bfloat16, pre_norm: false, masking: padding}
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
