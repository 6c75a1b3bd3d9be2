"""The scope in which a case's Python files are imported and its targets run.

What the code changes in it is undone on the way out, and done again on the way in. So a library that patches torch
works as it does in a real program, while the reference and the checks get torch as it was.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType

import torch

from kerncheck.execution.isolation.kernels import Overrides
from kerncheck.execution.isolation.libraries import library_places
from kerncheck.execution.isolation.places import ABSENT, Attributes, Entries, Place, State
from kerncheck.execution.isolation.reach import Reach


class Scope:
    def __init__(self) -> None:
        self._places = list(library_places())
        self._tensors: dict[Place, State] = {}  # with their values as the reference last left them
        self._overrides = Overrides()
        self._changes: dict[Place, State] = {}

    def protect(self, reference: object, leaving_out: Iterable[object] = ()) -> None:
        """From now on, what the target changes of the state that this function or module reads is undone too."""
        if isinstance(reference, FunctionType):
            self._unpatch(reference.__globals__)
        reach = Reach(reference, leaving_out)
        self._places += reach.places
        self._tensors = {place: place.read() for place in reach.tensors}

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self._overrides:
            before = [place.read() for place in self._places]
            while self._changes:
                place, changes = self._changes.popitem()
                place.write(changes)
            try:
                yield
            finally:
                for place, old in zip(self._places, before, strict=True):
                    if changes := place.changes_since(old):
                        self._changes[place] = changes
                        place.write({key: old.get(key, ABSENT) for key in changes})

    @contextmanager
    def for_reference(self) -> Iterator[None]:
        """Gives the tensors that the reference reads its own values. Elsewhere, a result may be a view of one."""
        self._overrides.require_undone()
        with _unobserved():
            theirs = {place: changes for place, own in self._tensors.items() if (changes := place.changes_since(own))}
            for place in theirs:
                place.write(self._tensors[place])
        try:
            yield
        finally:
            with _unobserved():
                self._tensors = {place: place.read() for place in self._tensors}
                for place, changes in theirs.items():
                    place.write(changes)

    def _unpatch(self, names: dict[str, object]) -> None:
        """After a patch, `from torch import softmax` binds the patch. Outside the scope it becomes the original."""
        patched = {
            name: vars(place.owner).get(name, value)
            for place, changes in self._changes.items()
            if isinstance(place, Attributes)
            for name, value in changes.items()
            if names.get(name) is value
        }
        place = Entries(names, patched.keys())
        self._places.append(place)
        self._changes[place] = place.read()
        place.write(patched)


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hides tensor ops from the oracle's modes."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield
