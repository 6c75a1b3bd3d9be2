"""Makes a function of another framework's arrays into one of torch's tensors, with that framework's gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from kerncheck.backends.base import Backend
from kerncheck.backends.conditions import NAN
from kerncheck.backends.cpu.backend import poisoned
from kerncheck.case.model import Case
from kerncheck.errors import CaseError, Location
from kerncheck.frameworks.base import Adapter, Array, Arrays, Recorded
from kerncheck.kinds import Kind

Values = Mapping[str, object]


@dataclass(frozen=True)
class Bridge:
    """`call` takes the example's inputs and params by name, as this does."""

    call: Callable[[Values], object]
    adapter: Adapter
    case: Case
    where: Location

    def __call__(self, values: Values) -> object:
        self._say_what_is_unseen()
        self.adapter.seed(torch.initial_seed())  # which is the example's
        crossing = _Crossing(self, values)
        if crossing.tracked:
            results = _Differentiable.apply(crossing, *(crossing.tensors[name] for name in crossing.tracked))
        else:
            results = crossing.forward()
        return crossing.finish(results)

    @property
    def device(self) -> torch.device:
        """The back end's."""
        return Backend.watching.device if Backend.watching else self.adapter.device

    @property
    def is_on_host(self) -> bool:
        """Whether the framework cannot use the back end's GPU."""
        return self.adapter.device.type != self.device.type

    def _say_what_is_unseen(self) -> None:
        if Backend.watching is None or (trial := Backend.watching.trial) is None:
            return
        title, trial.follows_stream = self.adapter.title, False
        if not self.adapter.can_be_poisoned:
            reason = f"what {title} allocates cannot be poisoned here"
            trial.unchecked |= {Kind.UNWRITTEN: reason, Kind.UNINITIALIZED: reason}
        if self.is_on_host:
            trial.notes.append(f"This {title} cannot use the GPU, so the target ran on the host.")
            trial.unchecked[Kind.OUT_OF_BOUNDS] = f"{title} got copies on the host, with no guard: use --backend cpu"
        elif self.device.type == "cuda":
            trial.notes.append(f"What {title} allocates has no guard: stray accesses were looked for around inputs.")


class _Crossing:
    """One call, and its backward pass."""

    def __init__(self, bridge: Bridge, values: Values) -> None:
        self._bridge, self._adapter, self._case = bridge, bridge.adapter, bridge.case
        self.tensors = {name: each for name, each in values.items() if isinstance(each, Tensor)}
        self.tracked = [name for name, each in self.tensors.items() if each.requires_grad]
        named = {name: each for name, each in values.items() if isinstance(each, torch.dtype)}
        self._others = {**values, **{name: self._dtype(name, each) for name, each in named.items()}}
        self._dtypes = {*named.values(), *(each.dtype for each in self.tensors.values())}
        self._dtypes |= {each.dtype.dtype({}).as_torch for each in self._case.outputs.values() if not each.dtype.names}
        self._updated = [name for name in self._case.inplace if name in self.tensors]
        self._staged: list[tuple[Tensor, Tensor]] = []  # storages on the GPU, and their copies on the host
        self._structure: TreeSpec | None = None
        self.recorded: Recorded | None = None

    def forward(self) -> list[Any]:
        """The leaves of what the target returns. For a mutable framework, those of `_updated` follow."""
        adapter = self._adapter
        with self._running():
            # Autodiff may have saved what `finish` is about to overwrite.
            apart = [name for name in self._updated if name in self.tracked or not adapter.is_mutable]
            given = {name: each.clone() if name in apart else each for name, each in self.tensors.items()}
            arrays = {name: self._array(name, each) for name, each in given.items()}

            def call(leaves: Arrays) -> list[object]:
                passed = {**arrays, **leaves}
                flat, self._structure = tree_flatten(self._bridge.call({**self._others, **passed}))
                return [*flat, *(passed[name] for name in self._updated if adapter.is_mutable)]

            if self.tracked:
                leaves = {name: arrays[name] for name in self.tracked}
                self.recorded = adapter.record(call, leaves, (*self._updated, *self._case.destroys))
            return [self._tensor(each) for each in (self.recorded.results if self.recorded else call({}))]

    def backward(self, upstream: Sequence[Tensor | None]) -> list[object]:
        assert self.recorded is not None
        with self._running():
            seeds = {at: self._array("a gradient", each) for at, each in enumerate(upstream) if each is not None}
            gradients = self.recorded.backward(seeds)
            return [self._tensor(gradients[name]) for name in self.tracked]

    def finish(self, flat: Sequence[object]) -> object:
        """Gives the inputs under `inplace` their new values, and the results the structure that they had."""
        assert self._structure is not None
        count = self._structure.num_leaves
        returned = tree_unflatten(flat[:count], self._structure)
        if isinstance(returned, Mapping) and not self._adapter.is_mutable:
            new = {name: returned.get(name) for name in self._updated}
        else:
            names = self._updated if self._adapter.is_mutable else self._case.inplace
            new = dict(zip(reversed(names), reversed(flat), strict=False))
        for name in self._updated:
            tensor, value = self.tensors[name], new.get(name)
            if not isinstance(value, Tensor) or (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
                verb = "leave" if self._adapter.is_mutable else "return, after its outputs,"
                cause = f"a {self._adapter.title} target must {verb} the new {name} in the shape and dtype of the old"
                raise CaseError(cause, self._case.locate("inplace"))
            if (value.data_ptr(), value.stride()) != (tensor.data_ptr(), tensor.stride()):
                tensor.copy_(value.clone())  # it may be another view of the same memory
        return returned

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The framework has streams of its own, so each side is idle before the other begins."""
        trial = Backend.watching.trial if Backend.watching else None
        byte = (trial.conditions.poison if trial else NAN).scratch
        if self._bridge.device.type == "cuda":
            torch.cuda.current_stream().synchronize()
        with poisoned(byte) if self._bridge.is_on_host else nullcontext(), self._adapter.running(byte, self._dtypes):
            yield
        for original, copy in self._staged:
            original.copy_(copy)

    def _dtype(self, name: str, dtype: torch.dtype) -> object:
        spelled = str(dtype).removeprefix("torch.")
        if (found := self._adapter.dtype(spelled)) is None:
            advice = ". NumPy gets further types from `pip install ml_dtypes`" * ("np" in self._adapter.names)
            raise CaseError(f"{self._adapter.title} has no {spelled}, the type of {name}{advice}", self._bridge.where)
        return found

    def _array(self, name: str, tensor: Tensor) -> Array:
        self._dtype(name, tensor.dtype)
        tensor = tensor.detach().resolve_conj()
        if tensor.device.type != self._adapter.device.type:  # the whole storage goes, so that its layout stays
            original = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
            self._staged.append((original, copy := original.cpu()))
            place = (tensor.storage_offset(), tensor.shape, tensor.stride())
            tensor = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(copy.untyped_storage(), *place)
        elif tensor.is_cuda:
            torch.cuda.current_stream().synchronize()
        return self._adapter.array(tensor)

    def _tensor(self, value: object) -> object:
        return self._adapter.tensor(value).to(self._bridge.device) if self._adapter.is_array(value) else value


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, crossing: _Crossing, *_tracked: Tensor) -> tuple[object, ...]:
        context.set_materialize_grads(False)
        context.crossing, results = crossing, crossing.forward()
        assert crossing.recorded is not None
        constant = (each for place, each in enumerate(results) if place not in crossing.recorded.differentiable)
        context.mark_non_differentiable(*(each for each in constant if isinstance(each, Tensor)))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *upstream: Tensor | None) -> tuple[object, ...]:
        return None, *context.crossing.backward(upstream)
