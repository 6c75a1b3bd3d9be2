"""Runs a target that is a C++ host function."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.case.arguments import Argument, Array, Cxx, MapSpec, NamedStruct, Pointers, Struct
from kerncheck.case.expressions import Expr
from kerncheck.case.model import Case, CudaTarget
from kerncheck.case.targets import STREAM
from kerncheck.compile.host.objects import Objects
from kerncheck.errors import CaseError
from kerncheck.examples.instantiations import Instantiations
from kerncheck.execution.arguments import Evaluator, by_element, in_bytes
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.naming import MalformedError, Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.host.library import Returned, StreamHandle, Supplied

if TYPE_CHECKING:
    from kerncheck.host.gpu import OnGpu
    from kerncheck.host.stand_in import StandIn

Inputs = Mapping[str, torch.Tensor | None]

_DEFAULT_STREAM = StreamHandle(0)


@dataclass(frozen=True)
class _Prepared:
    """A call that is ready to be made, with all its tensors."""

    caller: "StandIn | OnGpu"
    index: int
    supplied: list[Supplied]
    stream: StreamHandle
    trial: Trial
    tensors: Results
    returns: tuple[str, ...]  # the outputs that the launcher allocates

    def make(self) -> Returned:
        return self.caller.call(self.index, self.supplied, self.stream, self.trial)

    def results(self, case: Case, returned: Returned) -> Results:
        if self.returns and len(returned) > len(self.returns):  # an op may also return what it updates
            given = {tensor.data_ptr() for tensor in self.tensors.values() if tensor is not None}
            returned = [each for each in returned if each is None or each.data_ptr() not in given]
        if self.returns and len(returned) != len(self.returns):
            wanted = f"the outputs that are not among its `args` are {', '.join(self.returns)}"
            raise MalformedError(f"returns {len(returned)} tensor{'' if len(returned) == 1 else 's'}, but {wanted}")
        tensors = self.tensors | dict(zip(self.returns, returned, strict=False))
        return {name: tensors[name] for name in (*case.outputs, *case.inplace)}


class HostCall:
    """A runner. It keeps each library that it loads, so the launcher's statics last from one execution to the next."""

    def __init__(self, target: CudaTarget) -> None:
        assert target.call is not None
        self._spec, self._instantiations = target.call, Instantiations(target)
        self._callers: dict[tuple[Objects, Backend], StandIn | OnGpu] = {}
        self._follows_first = False

    def __call__(self, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Results:
        assert backend.trial is not None
        # The call that follows the first stays on its stream, where it may overtake the first's work.
        is_first = backend.trial.conditions.thorough
        on_side_stream, self._follows_first = is_first or self._follows_first, is_first
        call = self._prepare(stimulus, inputs, buffers, backend, on_side_stream)
        return call.results(stimulus.case, call.make())

    def replay(self, others: Inputs, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Results:
        """Warms up, captures a call and replays it. Gives the results of a second replay, on the `others` values."""
        call = self._prepare(stimulus, inputs, buffers, backend, on_side_stream=True)
        if not call.trial.follows_stream:
            raise CaseError(
                "only a launcher that takes `stream`, or torch's tensors, can be captured",
                stimulus.case.locate("graph"),
            )
        fresh = {name: tensor.clone() for name, tensor in call.tensors.items() if tensor is not None}

        def refill(values: Inputs) -> None:
            for name, tensor in call.tensors.items():
                if tensor is not None and (content := values.get(name, fresh[name])) is not None:
                    tensor.copy_(content)

        call.make()
        refill({})
        graph: Any  # of the caller's own kind
        graph, returned = call.caller.capture(call.index, call.supplied, call.stream, call.trial)
        for values in ({}, others):
            refill(values)
            call.caller.replay(graph, call.stream, call.trial)
        call.caller.destroy(graph)
        return call.results(stimulus.case, returned)

    def _prepare(
        self, stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend, on_side_stream: bool
    ) -> _Prepared:
        assert backend.trial is not None
        objects, index = self._instantiations.objects(stimulus.case, stimulus.scope, backend.arch)
        caller, stream, named = self._caller(objects, backend), _DEFAULT_STREAM, self._spec.names
        backend.trial.follows_stream = objects.uses_torch or STREAM in named
        if backend.trial.follows_stream and (on_side_stream or backend.device.type == "cuda"):
            stream = caller.side_stream
        returns = tuple(name for name in stimulus.case.outputs if name not in named and objects.uses_torch)
        tensors = {**inputs, **buffers.declared(stimulus, leaving_out=returns)}
        scope = {"sm_count": backend.sm_count, STREAM: stream, **stimulus.scope, **by_element(tensors, stimulus)}
        evaluator = Evaluator(scope, buffers, objects.source, ())
        leaves = (leaf for argument in self._spec.args for leaf in _leaves(argument))
        supplied = [
            Supplied(evaluator.value(leaf), _text_of(leaf), leaf.where, _tensor(leaf, scope)) for leaf in leaves
        ]
        return _Prepared(caller, index, supplied, stream, backend.trial, tensors, returns)

    def _caller(self, objects: Objects, backend: Backend) -> "StandIn | OnGpu":
        if (objects, backend) not in self._callers and backend.device.type == "cuda":
            from kerncheck.host.gpu import OnGpu  # which imports CuPy

            self._callers[objects, backend] = OnGpu(objects, backend)
        elif (objects, backend) not in self._callers:
            from kerncheck.host.stand_in import StandIn  # only a `call` needs it

            self._callers[objects, backend] = StandIn(objects, backend)
        return self._callers[objects, backend]


def _leaves(argument: Argument | Array) -> Iterator[Expr | Pointers | MapSpec]:
    """What a `Call` leaves to each execution, in the same order."""
    if isinstance(argument, NamedStruct | Array):
        for each in argument.members.values() if isinstance(argument, NamedStruct) else argument.items:
            yield from _leaves(each)
    elif not isinstance(argument, Cxx | Struct):
        yield argument


def _tensor(leaf: Expr | Pointers | MapSpec, scope: Mapping[str, object]) -> torch.Tensor | None:
    value = in_bytes(leaf, scope) if isinstance(leaf, Expr) else None
    return value if isinstance(value, torch.Tensor) else None


def _text_of(leaf: Expr | Pointers | MapSpec) -> str:
    return leaf.text if isinstance(leaf, Expr) else "pointer" if isinstance(leaf, Pointers) else "tensor_map"
