"""Tells data from flags by where a tensor came from: a saturated softmax has the same values as a mask."""

import weakref
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch._ops import OpOverload

from kerncheck.capturing.schemas import Gives, picked, schema_of
from kerncheck.capturing.steps import Launch
from kerncheck.capturing.values import can_be_bad
from kerncheck.structure import leaves


class Origins:
    """Data is what requires grad, a gradient, the result of an op that rounds, and whatever is made of those.

    It looks at no values, so it never waits for a device.
    """

    def __init__(self) -> None:
        self.fresh = weakref.WeakSet[torch.UntypedStorage]()  # memory that came from `empty`
        self._data = weakref.WeakSet[torch.UntypedStorage]()

    def follow(
        self, op: OpOverload | Launch, args: Sequence[object], kwargs: Mapping[str, object], results: Sequence[Tensor]
    ) -> bool:
        """Notes what the results of a call are, and says whether it worked on data."""
        if isinstance(op, Launch):  # a signature does not say what a kernel writes: take it to be the new buffers
            results = unread = [each for each in results if each.untyped_storage() in self.fresh]
            gives = Gives.DATA
        else:
            schema = schema_of(op)
            unread = [each for each in leaves(picked(schema.unread, args, kwargs)) if isinstance(each, Tensor)]
            gives = schema.gives
        read = [each for each in leaves((*args, *kwargs.values())) if isinstance(each, Tensor)]
        for tensor in unread:  # once only: exp(x, out=x) does read x
            del read[[id(each) for each in read].index(id(tensor))]
        read = list(filter(can_be_bad, read))
        on_data = _is_a_formula() or any(each.requires_grad or each.untyped_storage() in self._data for each in read)
        is_data = gives is not Gives.FLAGS and (on_data or (gives is Gives.DATA and bool(read)))
        for result in results:
            storage = result.untyped_storage()
            if is_data:
                self._data.add(storage)
            elif result.nbytes >= storage.nbytes():
                self._data.discard(storage)
        return on_data


def _is_a_formula() -> bool:
    """A checkpoint also runs forward ops within a node, but with grad enabled."""
    return not torch.is_grad_enabled() and torch._C._current_autograd_node() is not None
