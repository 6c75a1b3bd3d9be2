name: causal_conv1d_update
params: {b: {min: 1, max: 4}, dim: {min: 1, max: 200}, steps: {min: 1, max: 5}, width: [2, 3, 4], dtype: [float32, bfloat16]}
inputs:
  x: {shape: [b, dim, steps], dtype: dtype, layout: [contiguous, transposed]}
  state: {shape: [b, dim, width - 1], dtype: dtype}
  w: {shape: [dim, width], dtype: dtype}
  bias: {shape: [dim], dtype: dtype}
outputs: {out: {shape: [b, dim, steps], dtype: dtype}}
inplace: [state]
target:
  cuda: [../.sources/causal_conv1d/causal_conv1d.cpp, ../.sources/causal_conv1d/causal_conv1d_update.cu]
  call: causal_conv1d_update
  args: [x, state, w, bias, out, true, null, null]
archs: [sm_90]
reference:
  expr: F.silu(F.conv1d(torch.cat([state, x], -1), w[:, None], bias, groups=dim)), torch.cat([state, x], -1)[..., steps:]
