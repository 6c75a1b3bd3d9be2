import math

import torch
import torch.nn.functional as F


def attn(q, k, v, shift_from=1 << 30, scale=1.0):
    n = q.shape[0]
    s = q.float() @ k.float().T * (scale / math.sqrt(q.shape[1]))
    i = torch.arange(n)[:, None]
    keep = torch.arange(n)[None] <= i + (i >= shift_from).long()
    return (s.masked_fill(~keep, -math.inf).softmax(-1) @ v.float()).to(q.dtype)


def flash(q, k, v):
    n, d = q.shape
    m = torch.full((n, 1), -math.inf)
    total = torch.zeros(n, 1)
    acc = torch.zeros(n, d)
    c = 1.4426950408889634 / math.sqrt(d)
    for j in range(0, n, 32):
        s = q.float() @ k[j : j + 32].float().T * c
        s = s.masked_fill(torch.arange(j, min(n, j + 32))[None] > torch.arange(n)[:, None], -math.inf)
        m2 = torch.maximum(m, s.amax(-1, keepdim=True))
        p = torch.exp2(s - m2)
        a = torch.exp2(m - m2)
        total = total * a + p.sum(-1, keepdim=True)
        acc = acc * a + p.to(q.dtype).float() @ v[j : j + 32].float()
        m = m2
    return (acc / total).to(q.dtype)


def fftconv(x, w):
    n = x.shape[-1]
    return torch.fft.irfft(torch.fft.rfft(x, 2 * n) * torch.fft.rfft(w, 2 * n), 2 * n)[..., :n]


def directconv(x, w):
    return F.conv1d(F.pad(x, (x.shape[-1] - 1, 0))[None], w.flip(-1)[:, None], groups=x.shape[0])[0]


def attn_scale(q, k, v):
    return attn(q, k, v, scale=1.03)


class ClobberGrad(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return g.mul_(2)


def clobber_grad(x):
    return ClobberGrad.apply(x)


class ContigGrad(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return (g.view(-1) * 2).view(g.shape)


def view_grad(x):
    return ContigGrad.apply(x)


def layout_bug(x):
    if not x.is_contiguous():
        x = x.contigous()
    return x * 2
