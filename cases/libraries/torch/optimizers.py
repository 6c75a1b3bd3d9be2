"""One step of each of torch's fused optimizers, and its formula. The fused ones update their tensors in place."""

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.sgd import sgd

BETA1, EPS, MOMENTUM = 0.9, 1e-8, 0.9


def fused_adam(
    p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float, beta2: float, decay: float, step: int, decoupled: bool
) -> None:
    done = torch.tensor(step - 1.0, device=p.device)
    adam(
        [p], [g], [m], [v], [], [done], fused=True, decoupled_weight_decay=decoupled,
        lr=lr, weight_decay=decay, beta1=BETA1, beta2=beta2, eps=EPS, amsgrad=False, maximize=False,
    )  # fmt: skip


def plain_adam(
    p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float, beta2: float, decay: float, step: int, decoupled: bool
) -> tuple[Tensor, ...]:
    if decoupled:
        p = p * (1 - lr * decay)
    else:
        g = g + decay * p
    m = BETA1 * m + (1 - BETA1) * g
    v = beta2 * v + (1 - beta2) * g * g
    return p - lr / (1 - BETA1**step) * m / ((v / (1 - beta2**step)).sqrt() + EPS), m, v


def fused_sgd(p: Tensor, g: Tensor, m: Tensor, lr: float, decay: float, nesterov: bool) -> None:
    sgd(
        [p], [g], [m], fused=True,
        lr=lr, weight_decay=decay, momentum=MOMENTUM, dampening=0.0, nesterov=nesterov, maximize=False,
    )  # fmt: skip


def plain_sgd(p: Tensor, g: Tensor, m: Tensor, lr: float, decay: float, nesterov: bool) -> tuple[Tensor, ...]:
    g = g + decay * p
    m = MOMENTUM * m + g
    return p - lr * (g + MOMENTUM * m if nesterov else m), m


def fused_adagrad(p: Tensor, g: Tensor, total: Tensor, lr: float, decay: float) -> None:
    done = torch.tensor(0.0, device=p.device)
    adagrad([p], [g], [total], [done], fused=True, lr=lr, weight_decay=decay, lr_decay=0.0, eps=EPS, maximize=False)


def plain_adagrad(p: Tensor, g: Tensor, total: Tensor, lr: float, decay: float) -> tuple[Tensor, ...]:
    g = g + decay * p
    total = total + g * g
    return p - lr * g / (total.sqrt() + EPS), total
