import torch


def by_cumsum(v, g):
    """h[t] = exp(g[t]) * h[t-1] + v[t], in the parallel form that chunked kernels use."""
    c = g.cumsum(0)
    lower = torch.ones(len(g), len(g), dtype=torch.bool, device=g.device).tril()
    w = (c[:, None] - c[None, :]).masked_fill(~lower[..., None], -torch.inf).exp()
    return (w * v[None]).sum(1)


def by_steps(v, g):
    h, out = torch.zeros_like(v[0]), []
    for t in range(len(v)):
        h = g[t].exp() * h + v[t]
        out.append(h)
    return torch.stack(out)
