"""The conventional test of the norms that share a backward."""

from collections.abc import Callable

import torch
from layer_norm import layer_norm


def against_torch(device: str) -> None:
    x, dout = torch.randn(2, 64, 1024, device=device)
    weight, bias = torch.randn(2, 1024, device=device)
    x.requires_grad_()
    ours, theirs = layer_norm(x, weight, bias), torch.nn.functional.layer_norm(x, (1024,), weight, bias)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(out, x, dout) for out in (ours, theirs)))


TESTS: dict[str, Callable[[str], None]] = {
    "norm_alignment[sums-follow-addresses]": against_torch,
    "norm_centred_rows[flag-in-loop]": against_torch,
    "norm_shared_backward[flag-in-loop]": against_torch,
}
