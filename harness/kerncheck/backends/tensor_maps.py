"""`kerncheck.tensor_map`: describes a torch tensor to the Tensor Memory Accelerator, on either back end."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch

from kerncheck.backends.base import Backend
from kerncheck.backends.select import backend_for
from kerncheck.compile.arguments import MapBytes
from kerncheck.errors import ArgumentError
from kerncheck.launch import ELEMENT_SIZES, TensorMapError, TiledTensor

_COPIED = "kerncheck_tensor_map"
_ELEMENTS = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int32: "s32",
    torch.int64: "s64",
}


class TensorMap(MapBytes):
    """The 128 bytes of a `CUtensorMap`. It keeps its `tensor` alive."""

    tensor: torch.Tensor
    options: dict[str, object]  # the other arguments of `tensor_map`, which make it again for another tensor

    def to_tensor(self) -> torch.Tensor:
        """A copy in the memory of the tensor's device, for a kernel that takes a pointer to the map."""
        copy = torch.empty(len(self), dtype=torch.uint8, device=self.tensor.device)
        vars(copy)[_COPIED] = self
        return copy.copy_(torch.frombuffer(bytearray(self), dtype=torch.uint8))


def map_in(argument: object) -> TensorMap | None:
    """The tensor map that a launch's argument is, or is a copy of."""
    if isinstance(argument, torch.Tensor):
        return getattr(argument, _COPIED, None)
    return argument if isinstance(argument, TensorMap) else None


def tensor_map(
    tensor: torch.Tensor,
    box: int | Sequence[int],
    *,
    swizzle: int = 0,
    fill: Literal["zero", "nan"] = "zero",
    steps: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    element: str | None = None,
) -> TensorMap:
    """What `cuTensorMapEncodeTiled` makes, but with dimensions in torch's order and strides in elements.

    `shape` and `strides` default to the tensor's, and a `shape` alone is contiguous. `swizzle` is 0, 32, 64 or 128
    bytes. `element` is the map's type, such as `"tf32"`, if not the tensor's. A refusal raises RuntimeError.
    """
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentError(f"a tensor map describes a tensor, not {tensor!r:.60}")
    if fill not in ("zero", "nan"):
        raise ArgumentError(f"a tensor map's `fill` is 'zero' or 'nan', not {fill!r}")
    element = element or _ELEMENTS.get(tensor.dtype, f"u{8 * tensor.itemsize}")
    if element not in ELEMENT_SIZES:
        raise ArgumentError(f"a tensor map's `element` is one of {', '.join(ELEMENT_SIZES)}, not {element!r}")
    if shape is None and ELEMENT_SIZES[element] != tensor.itemsize:
        raise ArgumentError(f"a tensor map of {element} over a {tensor.dtype} tensor needs a `shape` of its own")
    sizes = _reversed("shape", tensor.shape if shape is None else shape)
    if strides is None and shape is not None:
        pitches = [1]
        for size in sizes[:-1]:
            pitches.append(pitches[-1] * size)
    else:
        pitches = list(_reversed("strides", tensor.stride() if strides is None else strides, len(sizes)))
    tiled = TiledTensor(
        address=tensor.data_ptr(),
        element=element,
        sizes=sizes,
        strides=tuple(pitch * ELEMENT_SIZES[element] for pitch in pitches[1:]),
        box=_reversed("box", box, len(sizes)),
        steps=(1,) * len(sizes) if steps is None else _reversed("steps", steps, len(sizes)),
        swizzle=_reversed("swizzle", [swizzle])[0],
        fills_nan=fill == "nan",
    )
    backend = Backend.watching or backend_for(tensor.device)
    if backend.device.type != "meta" and sizes and sizes[0] > 1 and pitches[0] != 1:
        raise TensorMapError([f"the innermost stride is {pitches[0]:,} elements, and must be 1"])
    made = TensorMap(backend.tensor_map(tiled))
    made.tensor, made.options = tensor, {"swizzle": tiled.swizzle, "fill": fill, "element": element}
    lists = {"box": tiled.box, "steps": tiled.steps, "shape": sizes, "strides": pitches}
    made.options |= {name: list(reversed(values)) for name, values in lists.items()}
    return made


def _reversed(name: str, given: Any, rank: int | None = None) -> tuple[int, ...]:
    """The integers innermost first, as the driver takes them."""
    values = list(given) if isinstance(given, Iterable) else [given]
    if not all(hasattr(each, "__index__") for each in values):
        raise ArgumentError(f"a tensor map's `{name}` takes integers, not {given!r:.60}")
    if rank is not None and len(values) != rank:
        raise ArgumentError(f"a tensor map's `{name}` needs one number for each of {rank} dimensions, not {values}")
    return tuple(map(operator.index, reversed(values)))
