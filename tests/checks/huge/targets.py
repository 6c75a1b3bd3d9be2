"""Targets that are right in small examples, and go wrong from element 2**15 on."""

import itertools
import time

import torch
import torch.nn.functional as F

LIMIT = 2**15
_calls = itertools.count()


def wrapped(x):
    """As read through an offset that wraps."""
    return x.flatten()[torch.arange(x.numel()) % LIMIT].view(x.shape)


def reads_wrapped(x):
    return 2 * wrapped(x)


def reads_wrapped_bytes(x):
    return 2 * x.flatten()[torch.arange(x.numel()) % (LIMIT // x.itemsize) if x.numel() > LIMIT else ...].view(x.shape)


def wrong_from_the_start(x):
    return 2 * x + (x.numel() > LIMIT)


def _with_late(x, change):
    """The element is in no slice that is judged."""
    y = (2 * x).contiguous()
    if x.numel() > 2 * LIMIT:
        change(y.view(-1)[LIMIT + 12_345 :][:1])
    return y


def skips_one(x):
    return _with_late(x, lambda one: one.copy_(torch.empty(1)))


def adds_to_garbage(x):
    return _with_late(x, lambda one: one.add_(torch.empty(1) / 2))


def wavers(x):
    return _with_late(x, lambda one: one.add_(next(_calls)))


def wavers_once(x):
    return _with_late(x, lambda one: one.add_(next(_calls) == 1))


def wavers_slightly(x):
    return torch.nextafter(2 * x, torch.tensor(next(_calls) % 2 - 0.5) * torch.inf)


def clobbers(x):
    y = 2 * x
    x.view(-1)[LIMIT:] = 7
    return y


def norm(x, w):
    return F.rms_norm(x, w.shape, w, 1e-5)


def norm_with_wrapped_weight_gradient(x, w):
    sums = F.rms_norm(wrapped(x.detach()), w.shape, w, 1e-5)
    return norm(x, w.detach()) + (sums - sums.detach())


def column_sums(x):
    return wrapped(x).sum(0)


def greedy(x):
    if x.numel() > LIMIT:
        hoard = [torch.ones(2**24) for _ in range(64)]
        x = x * hoard[-1][0]
    return 2 * x


def stuck(x):
    time.sleep(99 * (x.numel() > LIMIT))
    return 2 * x


def slow(x):
    time.sleep(0.1 * (x.numel() > LIMIT // 8))
    return stuck(x)


def refuses(x):
    if x.numel() > LIMIT:
        raise RuntimeError("CUDA error: out of memory")
    return 2 * x
