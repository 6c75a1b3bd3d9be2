"""The reference as the oracle calls it: from named tensors to named results."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from kerncheck.errors import CaseError, KerncheckError
from kerncheck.examples.packing import as_complex
from kerncheck.execution.binding import Bound
from kerncheck.execution.compilers import uncompiled
from kerncheck.execution.gradients import Tape
from kerncheck.execution.naming import MalformedError, Results, detached, gradient_name, name_results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.phases import Phase, during

_UPSTREAM, _WEIGHT = "upstream:", "weight:"  # no input can have such a name


@dataclass(frozen=True)
class Reference:
    """`results` are the target's: they supply `given`, and the names of results that the case does not declare."""

    code: Bound
    stimulus: Stimulus
    results: Results
    narrowed: Mapping[float, float]
    number: Callable[[float], float] = float
    updated: set[str] = field(default_factory=set)  # the persistent buffers that its runs have clearly changed

    def with_numbers(self, number: Callable[[float], float]) -> "Reference":
        return replace(self, number=number)

    @property
    def inputs(self) -> Results:
        case = self.stimulus.case
        if missing := [name for name in case.given if name not in self.results]:
            cause = f"the target has no output {missing[0]!r}; it gives {', '.join(self.results)}"
            raise CaseError(cause, case.locate("given"))
        _ = self.stimulus.unused  # now, since the oracle must not take the masks' steps for the reference's
        upstream = {_UPSTREAM + name: tensor for name, tensor in self.stimulus.upstream.items()}
        weights = {_WEIGHT + name: tensor for name, tensor in self.code.values.items()}
        return {**self.stimulus.inputs, **{name: self.results[name] for name in case.given}, **upstream, **weights}

    def __call__(self, tensors: Mapping[str, torch.Tensor | None]) -> Results:
        case = self.stimulus.case
        params = {
            name: self.number(self.narrowed.get(value, value)) if isinstance(value, float) else value
            for name, value in self.stimulus.scope.items()
        }
        upstream, weights = _under(_UPSTREAM, tensors), _under(_WEIGHT, tensors)
        code = self.code
        with (
            during(Phase.REFERENCE),
            torch.enable_grad(),
            code.scope.for_reference(),
            code.weights.replaced(weights),
            uncompiled(),
        ):
            parameters = {gradient: weights[name] for gradient, name in code.trained.items()}
            tape = Tape(
                case,
                detached({name: each for name, each in tensors.items() if not name.startswith((_UPSTREAM, _WEIGHT))}),
                parameters,
            )
            tracked = {name: self._as_declared(name, each) for name, each in tape.tracked.items()}
            with self._noting_updates(weights):
                results = self._named(code.call({**params, **tracked}))
            # A result of another shape is the signature check's to report, not autograd's.
            fitting = {
                name: tensor.to(result.device)
                for name, tensor in upstream.items()
                if (result := results.get(name)) is not None and result.shape == tensor.shape
            }
            results |= tape.gradients(results, fitting)
            for name, mask in self.stimulus.unused.items():  # what has no effect has no gradient
                if name in case.grad and (gradient := results[gradient_name(name)]) is not None:
                    results[gradient_name(name)] = gradient.masked_fill(mask.to(gradient.device), 0.0)
        return {name: tensor if tensor is None else tensor.detach() for name, tensor in results.items()}

    @contextmanager
    def _noting_updates(self, weights: Mapping[str, torch.Tensor]) -> Iterator[None]:
        """The oracle must not take these steps for the reference's."""
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            before = {name: weights[name].clone() for name in self.code.weights.state if name in weights}
        yield
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            self.updated.update(self.code.weights.moved(before))

    def _as_declared(self, name: str, tensor: torch.Tensor | None) -> torch.Tensor | None:
        dtype = self.stimulus.dtype_of(name)
        return as_complex(tensor) if tensor is not None and dtype is not None and dtype.is_complex else tensor

    def _named(self, returned: object) -> Results:
        case = self.stimulus.case
        try:
            results = name_results(returned, self.stimulus, leaving_out=case.given)
        except MalformedError as error:
            raise self.error(f"the reference {error}") from None
        if not case.outputs and not isinstance(returned, Mapping):
            # `out` and `out0` are one result, and a tuple may leave out what is given.
            skipped = {*case.given, *case.inplace, *map(gradient_name, case.grad_inputs), *self.code.trained}
            theirs = [name for name in self.results if name not in skipped]
            ours = [name for name in results if name not in case.inplace]
            if len(ours) == len(theirs):
                renamed = dict(zip(ours, theirs, strict=True))
                results = {renamed.get(name, name): tensor for name, tensor in results.items()}
        return {name: tensor for name, tensor in results.items() if name not in case.given}

    def error(self, cause: str) -> KerncheckError:
        return CaseError(cause, self.stimulus.case.locate("reference"))


def _under(prefix: str, tensors: Mapping[str, torch.Tensor | None]) -> dict[str, torch.Tensor]:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix) and tensor is not None
    }
