"""What the bridge needs of a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

Array = Any
Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Recorded:
    """A forward pass. `backward` takes upstream gradients by the place of their result, and gives those by input."""

    results: Sequence[object]
    differentiable: Collection[int]
    backward: Callable[[Mapping[int, Array]], Arrays]


class Adapter(ABC):
    """Making one imports the framework, and points it at the back end's device if it can compute there."""

    title: ClassVar[str]
    is_mutable: ClassVar[bool] = True  # if not, a target returns the new values of what it updates

    names: Mapping[str, object]  # what an expression sees
    device: torch.device  # where it computes
    can_be_poisoned: bool  # whether `running` reaches the memory that it allocates

    @abstractmethod
    def dtype(self, name: str) -> object | None:
        """Its type of this name, which is torch's, or None if it has none."""

    @abstractmethod
    def is_array(self, value: object) -> bool: ...

    @abstractmethod
    def array(self, tensor: torch.Tensor) -> Array:
        """The same memory, wherever the framework can hold it."""

    @abstractmethod
    def tensor(self, array: Array) -> torch.Tensor:
        """The same memory, wherever torch can hold it."""

    @abstractmethod
    def running(self, poison: int, dtypes: Collection[torch.dtype]) -> AbstractContextManager[None]:
        """Surrounds a forward or backward pass on data of these types. Once it ends, the framework is idle."""

    @abstractmethod
    def record(
        self, forward: Callable[[Arrays], Sequence[object]], leaves: Arrays, updated: Collection[str]
    ) -> Recorded:
        """Calls `forward` on the leaves under the framework's autodiff. It may write to those that are `updated`."""

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seeds the framework's own generator, if it has one."""
