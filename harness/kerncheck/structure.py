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


def overlaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a view's dimensions run into each other in memory, other than by a stride of 0."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if stride and size > 1:
            if stride <= reach:
                return True
            reach += stride * (size - 1)
    return False


def unrepeated(strides: Sequence[int]) -> tuple[slice, ...]:
    """The index that takes one element of each dimension whose stride is 0."""
    return tuple(slice(None) if stride else slice(1) for stride in strides)
