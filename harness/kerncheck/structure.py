"""How values lie in nested sequences, and in strided memory."""

from collections.abc import Iterable, Iterator, Sequence


def leaves(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from leaves(value)
        else:
            yield value


def last_offset(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How far a view's last element lies from its first, in elements."""
    return sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
