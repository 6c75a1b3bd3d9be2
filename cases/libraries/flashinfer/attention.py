"""References for attention. Tensors are [tokens, heads, width], and several query heads may share a key's."""

import torch
import torch.nn.functional as F
from torch import Tensor


def causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The queries are the last of the tokens."""
    seen = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).tril(len(k) - len(q))
    q, k, v = (each.transpose(0, 1) for each in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True).transpose(0, 1)


def paged_decode(q: Tensor, k: Tensor, v: Tensor, ids: Tensor, starts: Tensor, last: Tensor, page: int) -> Tensor:
    rows = []
    for row, query in enumerate(q):
        own = ids[starts[row] : starts[row + 1]]
        length = (len(own) - 1) * page + int(last[row])
        rows.append(causal(query[None], k[own].flatten(0, 1)[:length], v[own].flatten(0, 1)[:length]))
    return torch.cat(rows)
