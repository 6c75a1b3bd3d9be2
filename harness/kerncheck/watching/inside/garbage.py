"""Follows garbage through torch's ops, and reports it once the program uses it.

Garbage is what a kernel left unwritten, or computed from memory that nothing wrote. That alone is no defect: a
workspace has room to spare, and padding is cut off later. So garbage is marked by holding the poison, and so is
whatever is computed from it. It is *used* when it decides a comparison or an integer, or leaves torch.
"""

import functools
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

import kerncheck
from kerncheck.backends.base import Backend
from kerncheck.execution.op_schemas import picked, schema_of
from kerncheck.structure import leaves
from kerncheck.watching.inside.places import here
from kerncheck.watching.inside.poison import BYTE, can_be_marked, dependent, fill, poison_in
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.protocol import Found

T = TypeVar("T")

LARGEST = 64 << 20  # bytes of a tensor that is followed: each op on its garbage is made four times
_REMEMBERED = 1 << 14  # tensors
_PACKAGE = str(Path(kerncheck.__file__).parent)


@dataclass(frozen=True)
class Form:
    dtype: torch.dtype
    shape: tuple[int, ...]
    storage: Callable[[], object]  # gives None once that is freed


class _Own(threading.local):
    is_at_work = False


_own = _Own()


@contextmanager
def unseen() -> Iterator[None]:
    """For kerncheck's own work on tensors, which none of the program's modes must see or change."""
    was, _own.is_at_work = _own.is_at_work, True
    try:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
            yield
    finally:
        _own.is_at_work = was


def is_plain(value: object) -> TypeGuard[Tensor]:
    """Whether it is a tensor whose memory holds its values."""
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and isinstance(value, Tensor)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
        and value.itemsize <= 8
        and torch._C._has_storage(value)
        and not torch._is_functional_tensor(value)
    )


def address_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _near(tensor: Tensor) -> Tensor:
    """To look at a played GPU's tensor, without waiting for a stream that the program has not waited for."""
    return Backend.played.on_host(tensor) if Backend.played else tensor


def _remember(table: OrderedDict[int, T], address: int, value: T) -> None:
    table.pop(address, None)
    table[address] = value
    if len(table) > _REMEMBERED:
        table.popitem(last=False)


class Garbage:
    """Knows tensors by the address of their storage."""

    def __init__(self, confirmations: int) -> None:
        self.confirmations = confirmations
        self.origins: OrderedDict[int, Found] = OrderedDict()  # the finding that each tensor's garbage would be
        self._forms: OrderedDict[int, Form] = OrderedDict()  # for kernels whose arguments are bare pointers

    def note_origin(self, address: int, origin: Found) -> None:
        _remember(self.origins, address, origin)

    def note_form(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        size, address = storage.nbytes(), storage.data_ptr()
        is_whole = tensor.is_contiguous() and tensor.nbytes == size
        shape = tuple(tensor.shape) if is_whole else (size // tensor.itemsize,)
        self.form_at(address)
        _remember(self._forms, address, Form(tensor.dtype, shape, weakref.ref(storage)))

    def form_at(self, address: int) -> Form | None:
        """It first forgets a tensor that was there and is gone: what a custom op allocates is not seen."""
        if (form := self._forms.get(address)) and form.storage() is None:
            self._forget(address)
        return self._forms.get(address)

    def _forget(self, address: int) -> None:
        self.origins.pop(address, None)
        self._forms.pop(address, None)

    def _note_results(self, op: OpOverload, result: object) -> None:
        """Their memory may have been another tensor's."""
        schema = schema_of(op)
        for each in () if schema.written or op.is_view else leaves([result]):
            if is_plain(each):
                self._forget(address_of(each))
                if schema.allocates:
                    self.note_form(each)

    def report(self, origin: Found, use: str) -> None:
        """Once is enough for one launch's garbage, so it is followed no further."""
        message = f"{origin.observation.message}\n{use}"
        reporter.send(replace(origin, observation=replace(origin.observation, message=message)))
        for address, each in list(self.origins.items()):
            if each is origin:
                self.origins.pop(address, None)

    def watch_exits(self) -> None:
        """These two take values out of a tensor with no op."""
        for name in ("tolist", "numpy"):
            setattr(Tensor, name, self._reporting(name, getattr(Tensor, name)))

    def _reporting(self, name: str, method: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(method)
        def look_and_call(tensor: Tensor, *args: object, **kwargs: object) -> object:
            if not torch.compiler.is_compiling() and self.origins and not _own.is_at_work:
                for origin, _ in self._spoiled([tensor]).values():
                    self._report_use(origin, name)
            return method(tensor, *args, **kwargs)

        return look_and_call

    def through(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Makes the call."""
        schema = schema_of(op)
        if op.namespace != "aten" or not schema.computes or _own.is_at_work:
            return op(*args, **kwargs)
        read = list(leaves((*args, *kwargs.values()))) if self.origins else []
        for each in leaves(picked(schema.unread, args, kwargs)) if read else ():
            del read[[id(one) for one in read].index(id(each))]
        if torch.Tag.nondeterministic_seeded not in op.tags and (spoiled := self._spoiled(read)):
            return self._follow(op, args, kwargs, spoiled)
        result = op(*args, **kwargs)
        self._note_results(op, result)
        return result

    def _spoiled(self, values: Sequence[Any]) -> dict[int, tuple[Found, Tensor]]:
        """By the tensor's id: its origin, and which of its elements are garbage."""
        suspects = [each for each in values if is_plain(each) and address_of(each) in self.origins]
        if not suspects or _is_called_by_kerncheck() or torch.cuda.is_current_stream_capturing():
            return {}
        with unseen():
            masks = [(each, poison_in(_near(each))) for each in suspects if each.nbytes <= LARGEST]
            found = [(each, self.origins.get(address_of(each)), mask) for each, mask in masks if mask.any()]
        return {id(each): (origin, mask) for each, origin, mask in found if origin}

    def _follow(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], spoiled: dict[int, tuple[Found, Tensor]]
    ) -> Any:
        origin, name = next(iter(spoiled.values()))[0], op._opname
        written = [each for each in leaves(picked(schema_of(op).written, args, kwargs)) if isinstance(each, Tensor)]
        with unseen():
            before = {id(each): each.clone() for each in written}
        try:
            result = op(*args, **kwargs)
        except IndexError:
            self._report_use(origin, name)
            raise
        self._note_results(op, result)
        real = [_near(each) for each in (*leaves([result]), *written) if is_plain(each)]

        def attempt(byte: int | None) -> list[Tensor]:
            @functools.cache
            def stand_in(tensor: Tensor) -> Tensor:
                if id(tensor) not in spoiled and id(tensor) not in before:
                    return tensor
                copy = before.get(id(tensor), tensor).clone()
                if byte is not None and id(tensor) in spoiled:
                    fill(_near(copy), spoiled[id(tensor)][1], byte)
                return copy

            other_args, other_kwargs = tree_map_only(Tensor, stand_in, (args, kwargs))
            given = [*leaves([op(*other_args, **other_kwargs)]), *map(stand_in, written)]
            results = [_near(each) for each in given if is_plain(each)]
            if [each.shape for each in results] != [each.shape for each in real]:
                raise IndexError
            return results

        # Garbage fails a comparison whichever bytes it has, so there it is enough that it takes part.
        is_flags = torch.Tag.pointwise in op.tags and all(each.dtype == torch.bool for each in real)
        if is_flags or torch.Tag.data_dependent_output in op.tags:
            self._report_use(origin, "item" if name == "_local_scalar_dense" else name)
            return result
        with unseen():
            try:
                marks = dependent(real, attempt, self.confirmations)
            except (IndexError, RuntimeError):  # the garbage decides a shape, or whether the op works
                self._report_use(origin, name)
                return result
            is_used = [self.pass_on(origin, each, mark) for each, mark in zip(real, marks, strict=True)]
        if any(is_used):
            self._report_use(origin, name)
        return result

    def pass_on(self, origin: Found, result: Tensor, marks: Tensor) -> bool:
        """Makes those elements garbage. Says whether that is a use of it: they are integers, and no mere copy."""
        if not marks.any():
            return False
        if not result.is_floating_point() and (marks & ~poison_in(result)).any():
            return True
        if can_be_marked(result):
            fill(result, marks, BYTE)
        self.note_origin(address_of(result), origin)
        return False

    def _report_use(self, origin: Found, name: str) -> None:
        self.report(origin, f"The program uses that in `{name}`{here().at}.")


def _is_called_by_kerncheck() -> bool:
    """Such as to compare two launches' bytes. Its frames in this folder are only on the way here."""
    frame: Any = sys._getframe()
    while frame is not None and (str(frame.f_globals.get("__name__")).startswith((f"{__package__}.", "torch."))):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_PACKAGE)
