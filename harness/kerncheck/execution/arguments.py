"""Evaluates a case's `args` over the tensors of one execution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch

from kerncheck.backends import supplied
from kerncheck.backends.tensor_maps import tensor_map
from kerncheck.case.arguments import Argument, Array, Cxx, MapSpec, NamedStruct, Pointers, Size, Struct
from kerncheck.case.expressions import Expr, Offset, fill
from kerncheck.compile.arguments import ArrayValue, CxxValue, MapBytes, NamedValue, Pointer, StructValue, Typed
from kerncheck.compile.kernel import Dim3, Source
from kerncheck.errors import ArgumentError, CaseError
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.stimulus import Stimulus
from kerncheck.host.memory import imaginary_address
from kerncheck.launch import TensorMapError
from kerncheck.module import as_dim3


@dataclass(frozen=True)
class _Packed:
    """A tensor of 4-bit values as expressions see it: its sizes and strides count elements."""

    tensor: torch.Tensor  # of bytes

    def size(self, axis: int) -> int:
        return self.tensor.size(axis) * (2 if self._is_last(axis) else 1)

    def stride(self, axis: int) -> int:
        return self.tensor.stride(axis) * (1 if self._is_last(axis) else 2)

    def numel(self) -> int:
        return 2 * self.tensor.numel()

    def _is_last(self, axis: int) -> bool:
        return axis in (-1, self.tensor.ndim - 1)


def by_element(tensors: Mapping[str, torch.Tensor | None], stimulus: Stimulus) -> dict[str, object]:
    """The tensors, for the scope of a launch's expressions."""
    return {
        name: _Packed(each) if each is not None and (dtype := stimulus.dtype_of(name)) and dtype.is_packed else each
        for name, each in tensors.items()
    }


def in_bytes(expression: Expr, scope: Mapping[str, object]) -> Any:
    """The expression's value, with a tensor of 4-bit values as its bytes."""
    value = expression.evaluate(scope)
    if isinstance(value, Offset) and isinstance(value.tensor, _Packed):
        return Offset(value.tensor.tensor, _halved(value.elements, expression))
    return value.tensor if isinstance(value, _Packed) else value


def _halved(elements: int, expression: Expr) -> int:
    if elements % 2:
        cause = f"`{expression.text}` counts {elements} 4-bit values, which is no whole number of bytes"
        raise CaseError(cause, expression.where)
    return elements // 2


class Evaluator:
    """Gives the values of `compile/arguments.py`. What an argument needs in device memory goes among `buffers`.

    A size in C++ is evaluated in `source`, for the first of `archs` that it builds for.
    """

    def __init__(self, scope: Mapping[str, object], buffers: Buffers, source: Source, archs: Sequence[str]) -> None:
        self._scope, self._buffers, self._numbers = scope, buffers, count(1)
        self._source, self._archs = source, archs
        self._imagined: dict[int, tuple[torch.Tensor, int]] = {}

    def sizes(self, written: Sequence[Size]) -> Dim3:
        """A grid, block or cluster. A C++ expression that stands alone may be a `dim3`."""
        if len(written) == 1 and isinstance(written[0], Cxx):
            return self._supplied(written[0])
        return as_dim3([self.size(each) for each in written])

    def size(self, written: Size) -> int:
        if isinstance(written, Expr):
            return written.integer(self._scope)
        x, *others = self._supplied(written)
        if others != [1, 1]:
            raise CaseError(f"`{written.text}` is a dim3, but must be one number here", written.where)
        return x

    def _supplied(self, written: Cxx) -> Dim3:
        try:
            return supplied.sizes(self._source, fill(written.text, self._scope), self._archs)
        except ArgumentError as error:
            raise ArgumentError(error.cause, written.where) from None

    def value(self, argument: Argument | Array) -> Any:
        match argument:
            case Struct():
                fields = [(field.dtype, self.value(field.value)) for field in argument.fields]
                return StructValue(tuple(value if dtype is None else Typed(dtype, value) for dtype, value in fields))
            case NamedStruct():
                return NamedValue(tuple((name, self.value(member)) for name, member in argument.members.items()))
            case Array():
                return ArrayValue(tuple(map(self.value, argument.items)))
            case Cxx():
                return CxxValue(fill(argument.text, self._scope))
            case Pointers():
                return self._in_memory("pointer array", b"".join(map(self._address, argument.items)))
            case MapSpec():
                return self._tensor_map(argument)
        value = in_bytes(argument, self._scope)
        if isinstance(value, Offset):
            return Pointer((self._start(value.tensor) + value.elements * value.tensor.itemsize) % 2**64)
        return Pointer(self._start(value)) if isinstance(value, torch.Tensor) else value

    def _start(self, tensor: torch.Tensor) -> int:
        """In the audit, a launcher must be able to tell tensors from each other and from null."""
        if not tensor.is_meta:
            return tensor.data_ptr()
        self._imagined.setdefault(id(tensor), (tensor, imaginary_address(len(self._imagined))))
        return self._imagined[id(tensor)][1]

    def _address(self, item: Expr) -> bytes:
        value = self.value(item)
        if not isinstance(value, Pointer | None):
            raise CaseError(f"`{item.text}` must be a tensor or null", item.where)
        return (value.address if value else 0).to_bytes(8, "little")

    def _in_memory(self, what: str, content: bytes) -> Pointer:
        copy = self._buffers.filled(f"{what} {next(self._numbers)}", (len(content),), torch.uint8, 0)
        return Pointer(self._start(copy.copy_(torch.frombuffer(bytearray(content), dtype=torch.uint8))))

    def _tensor_map(self, spec: MapSpec) -> MapBytes | Pointer | None:
        tensor = in_bytes(spec.tensor, self._scope)
        if tensor is None:  # its `when` is false
            return None if spec.in_memory else MapBytes(128)
        if isinstance(tensor, Offset):
            start = tensor.tensor.storage_offset() + tensor.elements
            if not spec.shape or not 0 <= start * tensor.tensor.itemsize <= tensor.tensor.untyped_storage().nbytes():
                raise CaseError(f"a map of `{spec.tensor.text}` needs a `shape`, and a start in the tensor", spec.where)
            tensor = tensor.tensor.as_strided((min(tensor.tensor.numel(), 1),), (1,), start)
        box, steps, shape, strides = (
            [each.integer(self._scope) for each in sizes] or None
            for sizes in (spec.box, spec.steps, spec.shape, spec.strides)
        )
        whole = spec.tensor.evaluate(self._scope)
        if isinstance(whole.tensor if isinstance(whole, Offset) else whole, _Packed):  # the map is one of bytes
            for sizes, written in ((box, spec.box), (shape, spec.shape)):
                if sizes:
                    sizes[-1] = _halved(sizes[-1], written[-1])
            strides = strides and [*map(_halved, strides[:-1], spec.strides), strides[-1]]
        options: dict[str, Any] = {"steps": steps, "shape": shape, "strides": strides, "element": spec.element}
        try:
            made = tensor_map(tensor, box or (), swizzle=spec.swizzle.integer(self._scope), fill=spec.fill, **options)
        except ArgumentError as error:
            raise ArgumentError(error.cause, spec.where) from None
        except TensorMapError as error:
            raise TensorMapError(error.problems, f"the tensor map of {spec.tensor.text}") from None
        return self._in_memory("tensor map", made) if spec.in_memory else made
