"""How large a drawn example may be."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Huge:
    """The sizes at which narrow integers overflow, and how examples of such sizes are handled."""

    drawn: bool = False  # entries of `examples` may be huge in any case
    offset: int = 2**31  # the first offset that a signed int does not hold. An unsigned one holds twice as many
    count: int = 2**16  # the first count that a grid's y or z does not hold
    whole: int = 2**27  # an example of so many elements is never huge
    piece: int = 2**20  # elements that are looked at together


@dataclass(frozen=True)
class Budget:
    """Sizes count the elements of all an example's tensors together: inputs, outputs and workspace.

    Most drawn examples stay under `typical`. One passes `elements` only where the case leaves no choice: its
    smallest example is larger, or the smallest that has one of its `also` values. The top of a range is tried
    up to `reach`.
    """

    elements: int
    typical: int
    huge: Huge = Huge()
    reach: int = 0

    @property
    def limit(self) -> int:
        """The size past which only huge examples are drawn, whatever the case asks for."""
        return max(2**27, 32 * self.elements)
