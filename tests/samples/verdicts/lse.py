import torch

import kerncheck

module = kerncheck.Module("small.cu")


def run(x):
    y = torch.empty(x.shape[:2], device=x.device)
    module.launch("row_lse", y.numel(), 128, x, y, x.stride(-2), x.shape[-1])
    return y


def dense(x):
    return x.clone(memory_format=torch.contiguous_format)


def run_a(x):
    return run(x if x.stride() == (x.shape[1] * x.shape[2], x.shape[2], 1) else dense(x))


def run_b(x):
    return run(x if x.stride(-1) == 1 else dense(x))


def swapped_a(x):
    return run_a(x.transpose(0, 1))


def swapped_b(x):
    return run_b(x.transpose(0, 1))
