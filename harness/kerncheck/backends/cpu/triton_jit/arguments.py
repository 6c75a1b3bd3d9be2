"""A Triton launch's arguments as the kernel's parameters, and the tensors among them."""

import math
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from triton.backends.nvidia.driver import make_tensordesc_arg

from kerncheck.compile.kernel import Kernel
from kerncheck.errors import UnsupportedError

_FLOATS = {"fp16": "<f2", "bf16": "<f4", "fp32": "<f4", "f32": "<f4", "fp64": "<f8"}


def tensors_in(arguments: Mapping[str, object]) -> Iterator[tuple[str, torch.Tensor]]:
    """With their names. A descriptor and `triton.reinterpret` hold theirs as `base`."""
    for name, value in arguments.items():
        if isinstance(value, tuple):
            yield from tensors_in({f"{name}.{index}": each for index, each in enumerate(value)})
        elif isinstance(tensor := value if torch.is_tensor(value) else getattr(value, "base", None), torch.Tensor):
            yield name, tensor


def flattened(types: Sequence[Any], values: Sequence[Any], descriptors: Sequence[Any]) -> list[tuple[str, Any]]:
    """The type and value of each parameter. `descriptors` is what the compiler chose for each tensor descriptor."""
    chosen = iter(descriptors)

    def flatten(kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(kind, tuple):
            for each in zip(kind, value, strict=False):  # a caller may leave out the constants at the end
                yield from flatten(*each)
        elif kind.startswith("tensordesc"):
            unused = [None] * (make_tensordesc_arg.__code__.co_argcount - 2)  # later releases take one more
            first, *sizes = make_tensordesc_arg(value, next(chosen, None), *unused)
            yield "*", first
            yield from (("i64", size) for size in sizes)
        elif kind != "constexpr":
            yield kind, value

    return list(flatten(tuple(types), values))


def packed(kernel: Kernel, values: Sequence[tuple[str, Any]]) -> tuple[bytes, ...]:
    if len(values) != len(kernel.parameters):
        counts = f"{kernel.name} has {len(kernel.parameters)} parameters where {len(values)} were expected"
        raise UnsupportedError(f"the CPU back end cannot launch this kernel of {kernel.compiler}: {counts}")
    return tuple(_bytes(*value, each.size) for value, each in zip(values, kernel.parameters, strict=True))


def narrowed(values: Sequence[tuple[str, Any]]) -> dict[float, float]:
    """The finite float arguments, each with what the kernel gets for it."""
    floats = [(kind, float(value)) for kind, value in values if kind in _FLOATS]
    return {value: _rounded(kind, value) for kind, value in floats if math.isfinite(value)}


def _bytes(kind: str, value: Any, size: int) -> bytes:
    if kind in _FLOATS:
        return np.array(_rounded(kind, float(value)), _FLOATS[kind]).tobytes()[-size:]
    if isinstance(value, bytes):  # a tensor map
        return value
    if kind.startswith("*") and not isinstance(value, int):
        value = 0 if value is None else value.data_ptr()
    return (operator.index(value) % (1 << 8 * size)).to_bytes(size, "little")


def _rounded(kind: str, value: float) -> float:
    with np.errstate(over="ignore"):
        nearest = float(np.array(value, _FLOATS[kind]))
    if kind == "bf16":  # Triton's launcher cuts off the low half
        (nearest,) = struct.unpack("<f", b"\0\0" + struct.pack("<f", nearest)[2:])
    return nearest
