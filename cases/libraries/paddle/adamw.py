"""One step of the kernel behind `paddle.optimizer.AdamW`, and its formula."""

import paddle
from torch import Tensor

BETA1, EPS = 0.9, 1e-8


def fused(
    p: paddle.Tensor, g: paddle.Tensor, m: paddle.Tensor, v: paddle.Tensor,
    lr: float, beta2: float, decay: float, step: int,
) -> None:  # fmt: skip
    rate, power1, power2 = (paddle.full([1], each, "float32") for each in (lr, BETA1**step, beta2**step))
    paddle._C_ops.adamw_(
        p, g, rate, m, v, None, power1, power2, None, None,
        BETA1, beta2, EPS, 1.0, decay, True, False, 1000, False, False, False,
    )  # fmt: skip


def plain(
    p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float, beta2: float, decay: float, step: int
) -> tuple[Tensor, ...]:
    m = BETA1 * m + (1 - BETA1) * g
    v = beta2 * v + (1 - beta2) * g * g
    return p * (1 - lr * decay) - lr / (1 - BETA1**step) * m / ((v / (1 - beta2**step)).sqrt() + EPS), m, v
