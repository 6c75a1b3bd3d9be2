"""With padding, avg_pool2d's gradient is wrong on channels-last data. Any type."""

import torch
import torch.nn.functional as F


def gradient(layout: torch.memory_format) -> list[float]:
    x = torch.ones(1, 2, 1, 3, device="cuda").contiguous(memory_format=layout).requires_grad_()
    (grad,) = torch.autograd.grad(F.avg_pool2d(x, 3, 2, padding=1).sum() * 9, x)
    return grad[0, 0, 0].round().tolist()


print(f"channels-last: {gradient(torch.channels_last)}, should be {gradient(torch.contiguous_format)}")
assert gradient(torch.channels_last) == gradient(torch.contiguous_format)
