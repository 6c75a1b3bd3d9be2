"""Indices that `argmax`, `topk` and their kin choose. In a tie an index is judged by the score that it points at."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils.weak import WeakIdKeyDictionary

from kerncheck.oracle.ops import Role, argument, name_of
from kerncheck.structure import last_offset

_COPIES = ("_to_copy", "clone")
_DISTINCT = ("sort", "topk")
_INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


@dataclass(frozen=True)
class ChosenIndices:
    """A tensor of indices, and what they were chosen from."""

    scores: Tensor  # a row for each choosing
    indices: Tensor  # what the op chose in each row
    is_distinct: bool  # whether no row can name a score twice
    places: Tensor  # for each element of the tensor, its flat place in `indices`

    def seen_as(self, view: Tensor) -> "ChosenIndices":
        return replace(self, places=self.places.as_strided(view.shape, view.stride(), view.storage_offset()))

    def to(self, device: torch.device) -> "ChosenIndices":
        return ChosenIndices(self.scores.to(device), self.indices.to(device), self.is_distinct, self.places.to(device))

    def scores_at(self, got: Tensor) -> Tensor:
        return self.scores[self.rows, got.long().clamp(0, self.scores.shape[1] - 1)]

    @property
    def rows(self) -> Tensor:
        return self.places // self.indices.shape[1]

    @property
    def is_by_row(self) -> bool:
        """Whether each row of the tensor is from one choosing."""
        rows = self.rows
        return rows.dim() > 0 and bool((rows == rows[..., :1]).all())

    def paired(self, got: Tensor, expected: Tensor) -> Tensor:
        """`got` with each row in the order of `expected`: an index that both have at its place, the others by score."""

        def order(own: Tensor, other: Tensor) -> Tensor:
            known = other.sort().values.contiguous()
            is_shared = known.gather(-1, torch.searchsorted(known, own).clamp_(max=known.shape[-1] - 1)) == own
            places = own.argsort(stable=True)
            for key in (self.scores_at(own), is_shared.long()):
                places = places.gather(-1, key.gather(-1, places).argsort(stable=True))
            return places

        ours, theirs = got.long().to(expected.device).contiguous(), expected.long().contiguous()
        moved = torch.empty_like(ours).scatter_(-1, order(theirs, ours), ours.gather(-1, order(ours, theirs)))
        return moved.to(got.device, got.dtype)

    def is_possible(self, got: Tensor) -> Tensor:
        """Where `got` is in range, and repeats no index that cannot be repeated."""
        index, extent = got.long(), self.scores.shape[1]
        in_range = (index >= 0) & (index < extent)
        if not self.is_distinct:
            return in_range
        keys = torch.where(in_range, self.rows * extent + index, -1)
        _, which = keys.unique(return_inverse=True)
        which, places = which.flatten(), self.places.flatten()  # an expanded result shows one place many times
        one_place = torch.zeros_like(places).scatter_reduce_(0, which, places, "amax")
        others = torch.zeros_like(places).index_add_(0, which, (places != one_place[which]).long())
        return in_range & (others[which] == 0).view(got.shape)


class IndexTracker:
    """Follows the indices of one run of the reference through views, copies and casts."""

    def __init__(self) -> None:
        self._by_storage = WeakIdKeyDictionary()

    def note(self, op: OpOverload, role: Role, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if role is Role.CHOICE:
            if not isinstance(result, tuple) and not name_of(op).startswith("arg"):  # as `max()` of integers
                return
            result = result[-1] if isinstance(result, tuple) else result
            choice = _made_by(op, args, kwargs, result) if _is_index(result) and args[0].dim() else None
        elif self._by_storage and name_of(op) in _COPIES and _is_index(result):
            choice = self.of(args[0])
        else:
            return
        if choice is not None:
            places = torch.empty_strided(result.shape, result.stride(), dtype=torch.int64, device=result.device)
            self._by_storage[result.untyped_storage()] = replace(choice, places=places.copy_(choice.places))

    def of(self, tensor: Tensor) -> ChosenIndices | None:
        """None unless the tensor holds an op's indices, unchanged."""
        choice: ChosenIndices | None = self._by_storage.get(tensor.untyped_storage()) if _is_index(tensor) else None
        if choice is None or choice.scores.device != tensor.device:
            return None
        if tensor.storage_offset() + last_offset(tensor.shape, tensor.stride()) >= choice.places.numel():
            return None
        choice = choice.seen_as(tensor)
        return choice if torch.equal(choice.indices.take(choice.places), tensor.long()) else None


def scores_name(name: str) -> str:
    """Under which a run gives the scores behind a result. No result can have such a name."""
    return f"scores:{name}"


def _made_by(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], index: Tensor) -> ChosenIndices:
    scores, dim, name = args[0], argument(op, args, kwargs, "dim"), name_of(op)
    if "pool" in name:  # its indices count through a whole image
        rows, order = scores.flatten(-3 if "3d" in name else -2), None
    elif isinstance(dim, int):
        rows, order = scores.movedim(dim, -1), dim if index.dim() == scores.dim() else None
    else:
        rows, order = scores.flatten(), None
    rows = rows.reshape(-1, rows.shape[-1]).clone()  # the reference may go on to change them
    ordered = index if order is None else index.movedim(order, -1)
    places = torch.arange(index.numel(), device=index.device).view(ordered.shape)
    places = places if order is None else places.movedim(-1, order)
    return ChosenIndices(rows, ordered.reshape(len(rows), -1).clone(), name in _DISTINCT, places)


def _is_index(value: object) -> bool:
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return False
    return value.dtype in _INDEX_TYPES and value.numel() > 0
