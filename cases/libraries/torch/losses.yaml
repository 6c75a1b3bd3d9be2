name: cross_entropy
params:
  rows: {min: 1, max: 4096}
  classes: {min: 2, max: 4096}
  smoothing: [0.0, 0.1]
  reduction: [mean, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, classes], dtype: dtype}
  labels: {shape: [rows], dtype: int64, range: [0, classes - 1]}
grad: [x]
target:
  expr: F.cross_entropy(x, labels, reduction=reduction, label_smoothing=smoothing)
reference:
  expr: F.cross_entropy(x, labels, reduction=reduction, label_smoothing=smoothing)
known:
  - {kind: nonfinite, output: out, backend: cpu, when: dtype == float16 and reduction == 'mean',
     reason: The sum overflows before it is divided (bugs/cross_entropy_mean.py)}
  - {kind: nonfinite, output: out, when: dtype == float16 and smoothing > 0,
     reason: The sum over the classes overflows (bugs/cross_entropy_smoothing.py)}
  - {kind: nonfinite, output: out, backend: cuda, when: dtype == float16 and reduction == 'mean', values: large,
     reason: A row's loss is held in float16 (bugs/cross_entropy_row.py)}
---
name: nll_loss
params:
  rows: {min: 1, max: 4096}
  classes: {min: 2, max: 4096}
  reduction: [mean, sum, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, classes], dtype: dtype, range: [-30, 0]}
  labels: {shape: [rows], dtype: int64, range: [0, classes - 1]}
  weight: {shape: [classes], dtype: dtype, range: [0.1, 10]}
grad: [x]
target:
  expr: F.nll_loss(x, labels, weight, reduction=reduction)
reference:
  expr: F.nll_loss(x, labels, weight, reduction=reduction)
known:
  - {kind: nonfinite, output: out, backend: cpu, when: dtype == float16 and reduction == 'mean',
     reason: The sum overflows before it is divided (bugs/cross_entropy_mean.py)}
  - {kind: accuracy, output: out, backend: cpu, when: dtype != float32 and reduction != 'none' and rows > 16,
     reason: Losses and weights are summed in the half type (bugs/nll_loss_weights.py)}
  - {kind: accuracy, output: grad_x, backend: cpu, when: dtype != float32 and reduction != 'none' and rows > 16,
     reason: Losses and weights are summed in the half type (bugs/nll_loss_weights.py)}
---
name: mse_loss
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  reduction: [mean, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  y: {shape: [rows, cols], dtype: dtype}
grad: [x, y]
target:
  expr: F.mse_loss(x, y, reduction=reduction)
reference:
  expr: F.mse_loss(x, y, reduction=reduction)
known:
  - {kind: nonfinite, output: out, when: dtype == float16 and reduction == 'mean',
     reason: Each square is held in float16 (bugs/mse_loss_mean.py)}
  - {kind: nonfinite, output: grad_x, when: dtype == float16, values: [large, offset, outliers],
     reason: Twice the difference is held in float16 (bugs/mse_loss_backward.py)}
  - {kind: nonfinite, output: grad_y, when: dtype == float16, values: [large, offset, outliers],
     reason: Twice the difference is held in float16 (bugs/mse_loss_backward.py)}
---
name: l1_loss
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  reduction: [mean, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  y: {shape: [rows, cols], dtype: dtype}
grad: [x, y]
target:
  expr: F.l1_loss(x, y, reduction=reduction)
reference:
  expr: F.l1_loss(x, y, reduction=reduction)
---
name: smooth_l1_loss
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  reduction: [mean, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  y: {shape: [rows, cols], dtype: dtype}
grad: [x, y]
target:
  expr: F.smooth_l1_loss(x, y, reduction=reduction)
reference:
  expr: F.smooth_l1_loss(x, y, reduction=reduction)
---
name: huber_loss
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  reduction: [mean, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  y: {shape: [rows, cols], dtype: dtype}
grad: [x, y]
target:
  expr: F.huber_loss(x, y, reduction=reduction)
reference:
  expr: F.huber_loss(x, y, reduction=reduction)
---
name: binary_cross_entropy
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  reduction: [mean, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype, range: [0.001, 0.99]}
  y: {shape: [rows, cols], dtype: dtype, range: [0, 1]}
grad: [x]
target:
  expr: F.binary_cross_entropy(x, y, reduction=reduction)
reference:
  expr: F.binary_cross_entropy(x, y, reduction=reduction)
known:
  - {kind: nonfinite, output: grad_x, when: dtype == float16 and reduction == 'mean',
     reason: The gradient overflows before it is divided (bugs/binary_cross_entropy_backward.py)}
---
name: binary_cross_entropy_with_logits
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  reduction: [mean, none]
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype}
  y: {shape: [rows, cols], dtype: dtype, range: [0, 1]}
grad: [x]
target:
  expr: F.binary_cross_entropy_with_logits(x, y, reduction=reduction)
reference:
  expr: F.binary_cross_entropy_with_logits(x, y, reduction=reduction)
---
name: kl_div
params:
  rows: {min: 1, max: 64}
  cols: {min: 1, max: 4096}
  dtype: [float32, float16, bfloat16]
inputs:
  x: {shape: [rows, cols], dtype: dtype, range: [-30, 0]}
  y: {shape: [rows, cols], dtype: dtype, range: [0, 1]}
grad: [x]
target:
  expr: F.kl_div(x, y, reduction="none")
reference:
  expr: F.kl_div(x, y, reduction="none")
