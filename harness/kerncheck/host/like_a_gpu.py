"""The ops whose CPU kernels do less than their CUDA ones, or round more.

A GPU adds in float32 and in trees. Some CPU kernels add in the tensor's own type, or in one long chain, so a test that
compares a kernel with one of these ops would fail only because the GPU is played.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_HALVES = (torch.float16, torch.bfloat16)


def _widened(value: Any, narrow: tuple[torch.dtype, ...], wide: torch.dtype) -> Any:
    return value.to(wide) if isinstance(value, Tensor) and value.dtype in narrow else value


def _softmax(op: Any, values: Tensor, dim: int, to_float: bool, **out: Tensor) -> Any:
    dtype = torch.float32 if to_float else values.dtype
    if out or not values.numel() or not values.is_floating_point():
        return op(values.to(dtype), dim, False, **out)
    shifted = values.double() - values.amax(dim, keepdim=True)
    total = (powers := shifted.exp()).sum(dim, keepdim=True)
    return (shifted - total.log() if op._opname == "_log_softmax" else powers / total).to(dtype).contiguous()


def _softmax_backward(op: Any, upstream: Tensor, output: Tensor, dim: int, dtype: torch.dtype, **out: Tensor) -> Any:
    if out:
        return op(upstream, output, dim, dtype, **out)
    wide, result = upstream.double(), output.double()
    if op._opname == "_log_softmax_backward_data":
        return (wide - result.exp() * wide.sum(dim, keepdim=True)).to(dtype).contiguous()
    return (result * (wide - (wide * result).sum(dim, keepdim=True))).to(dtype).contiguous()


def _norm(op: Any, first: Tensor, *args: Any, **out: Tensor) -> Any:
    """In float64. Layer norm keeps its statistics in float32 at least."""
    if out:
        return op(first, *args, **out)
    results = op(*(_widened(each, (*_HALVES, torch.float32), torch.float64) for each in (first, *args)))
    later = torch.promote_types(first.dtype, torch.float32) if op._opname == "native_layer_norm" else first.dtype
    return tuple(each if each is None else each.to(later if at else first.dtype) for at, each in enumerate(results))


def _product(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Halves in float32, which most CPUs also do many times faster."""
    dtypes = {each.dtype for each in args if isinstance(each, Tensor)}
    if "out" in kwargs or len(dtypes) > 1 or not dtypes <= set(_HALVES):
        return op(*args, **kwargs)
    asked = [each for each in args if isinstance(each, torch.dtype)]  # the form with `out_dtype`
    operands = [_widened(each, _HALVES, torch.float32) for each in args if not isinstance(each, torch.dtype)]
    return op.overloadpacket.default(*operands, **kwargs).to(*asked or dtypes)


OPS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), _softmax_backward),
    **{f"native_{name}_norm{way}": _norm for name in ("layer", "group") for way in ("", "_backward")},
    **dict.fromkeys(("mm", "bmm", "addmm", "baddbmm"), _product),
}
