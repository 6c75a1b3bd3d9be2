"""Tensors compared and digested as bits: NaN equals the same NaN, and zero differs from negative zero."""

import hashlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

import torch

from kerncheck.dtypes import DType
from kerncheck.examples.budget import Huge
from kerncheck.examples.packing import unpacked
from kerncheck.examples.pieces import Piece, anywhere, indexed, pieces
from kerncheck.oracle.figures import ErrorMap
from kerncheck.oracle.reference import Tensors
from kerncheck.oracle.scan import kernels
from kerncheck.oracle.scan.kernels import INTEGERS, MODULUS, checksum_on_host
from kerncheck.oracle.where import describe, index_of, map_of

_HUGE = Huge()

K = TypeVar("K")
Group = Sequence[torch.Tensor | None]
Checksums = Sequence[tuple[torch.Tensor, int]]


def boundaries(itemsize: int, huge: Huge) -> dict[int, str]:
    """By the element at which each lies."""
    limits = (huge.offset, 2 * huge.offset)
    return {
        limit // size: f"2**{limit.bit_length() - 1} {unit}"
        for size, unit in ((itemsize, "bytes"), (1, "elements"))
        for limit in limits
    }


def hint(name: str, position: int, itemsize: int, huge: Huge) -> str:
    """A line to add to a finding that begins at this element, if it lies at or past a boundary."""
    known = boundaries(itemsize, huge)
    passed = max((element for element in known if element <= position), default=None)
    if passed is None:
        return ""
    return f"\nThat lies past {known[passed]} of {name}, where a {huge.offset.bit_length()}-bit offset overflows."


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(INTEGERS[tensor.dtype.itemsize])


def same_form(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)


def same_bits(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    return same_form(first, second) and (
        first is None or second is None or torch.equal(as_bits(first), as_bits(second))
    )


def changed(first: Tensors, second: Tensors, names: Iterable[str]) -> list[str]:
    """The names whose tensors differ in form or bits.

    It waits for the device once: on a GPU that workers share, each wait takes milliseconds.
    """
    return _changed({name: (first.get(name), second.get(name)) for name in names})


def any_changed(sides: Iterable[tuple[Tensors, Tensors]]) -> bool:
    """Whether `changed` would give a name for one of these, with one wait for all."""
    pairs = [(first.get(name), second.get(name)) for first, second in sides for name in {**first, **second}]
    return bool(_changed({(id(one), id(other)): (one, other) for one, other in pairs}))


def _changed(pairs: Mapping[K, tuple[torch.Tensor | None, torch.Tensor | None]]) -> list[K]:
    alike = {
        key: (one, other)
        for key, (one, other) in pairs.items()
        if one is not None and other is not None and same_form(one, other)
    }
    differs = dict(zip(alike, _differ([*alike.values()]), strict=True)) if alike else {}
    return [key for key, pair in pairs.items() if differs.get(key, not same_form(*pair))]


def _differ(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> list[bool]:
    device = pairs[0][0].device
    if kernels.runs_on(device) and all(one.device == device and one.numel() <= _HUGE.whole for one, _ in pairs):
        return kernels.differ(pairs)
    return torch.stack([anywhere(differing, *pair, most=_HUGE.whole).to(device) for pair in pairs]).tolist()


def differing(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return as_bits(first) != as_bits(second)


def holds_byte(tensor: torch.Tensor, byte: int) -> torch.Tensor:
    """Which elements have `byte` in each of their bytes."""
    size = tensor.dtype.itemsize
    return as_bits(tensor) == int.from_bytes(bytes([byte] * size), "little", signed=size > 1)


def holds_half(packed: torch.Tensor, byte: int) -> torch.Tensor:
    """Which of the 4-bit values in a tensor of bytes have their half of `byte`."""
    return unpacked(as_bits(packed) ^ byte, DType.UINT4) == 0


@dataclass(frozen=True)
class Spot:
    """The first marked element of a large tensor, by flat position, and how many there are in all."""

    shape: torch.Size
    piece: Piece
    first: int
    count: int

    def describe(self) -> str:
        return f"{self.count:,} of {self.shape.numel():,} elements, first at {index_of(self.first, self.shape)}"


def first_spot(
    first: torch.Tensor,
    second: torch.Tensor,
    most: int,
    marks: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = differing,
) -> Spot | None:
    """Where two tensors of one form differ. It looks at `most` elements at a time."""
    parts = list(pieces(first.shape, most))
    counts = torch.stack([marks(first[each.index], second[each.index]).count_nonzero() for each in parts]).tolist()
    piece = next(compress(parts, counts), None)
    if piece is None:
        return None
    position = _first_marked(marks(first[piece.index], second[piece.index]))
    return Spot(first.shape, piece, piece.start + position, sum(counts))


def _first_marked(mask: torch.Tensor) -> int:
    return int(mask.flatten().to(torch.uint8).argmax())


def form_of(tensor: torch.Tensor | None) -> str:
    return "None" if tensor is None else f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def describe_difference(first: torch.Tensor | None, second: torch.Tensor | None, pair: str = "{} against {}") -> str:
    """Where two tensors differ, and the first values that do, in the words of `pair`."""
    if first is None or second is None or not same_form(first, second):
        return f"{form_of(first)} against {form_of(second)}"
    if first.numel() > _HUGE.whole and (spot := first_spot(first, second, _HUGE.piece)) is not None:
        where, position = spot.describe(), spot.first
        advice = hint("the tensor", spot.first, first.dtype.itemsize, _HUGE)
    else:
        mask = differing(first, second)
        where, position, advice = describe(mask), _first_marked(mask), ""
    one, other = (tensor.detach()[tuple(index_of(position, tensor.shape))].item() for tensor in (first, second))
    return f"{where}\nThe first: {pair.format(one, other)}.{advice}"


def map_difference(name: str, first: torch.Tensor | None, second: torch.Tensor | None) -> ErrorMap | None:
    """Where two tensors that differ do so, if they can be compared element by element."""
    if first is None or second is None or not same_form(first, second):
        return None
    if first.numel() > _HUGE.whole and (spot := first_spot(first, second, _HUGE.piece)) is not None:
        name, first, second = indexed(name, spot.piece.index), first[spot.piece.index], second[spot.piece.index]
    return map_of(name, differing(first, second))


def digests(groups: Sequence[Group], most: int = sys.maxsize, known: Checksums = ()) -> list[str]:
    """One for each group. At most `most` elements are copied at a time, which changes no digest."""
    sums = {id(tensor): checksum for tensor, checksum in known}
    wanted = {id(each): each for group in groups for each in group if each is not None and id(each) not in sums}
    sums |= _checksums(wanted, most)
    texts = (" ".join(f"{form_of(each)}:{sums.get(id(each), 0) % MODULUS}" for each in group) for group in groups)
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]


def _checksums(tensors: dict[int, torch.Tensor], most: int) -> dict[int, int]:
    by_device = defaultdict[torch.device, list[tuple[int, tuple[torch.Tensor, int]]]](list)
    for key, tensor in tensors.items():
        by_device[tensor.device] += [(key, (tensor[each.index], each.start)) for each in pieces(tensor.shape, most)]
    sums = Counter[int]()
    for device, keyed in by_device.items():
        keys, parts = zip(*keyed, strict=True)
        found = kernels.checksums(parts) if kernels.runs_on(device) else [checksum_on_host(*part) for part in parts]
        for key, checksum in zip(keys, found, strict=True):
            sums[key] += checksum
    return dict(sums)
