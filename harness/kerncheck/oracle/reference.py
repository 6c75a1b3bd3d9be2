"""Calls the reference in float64, and leaves torch's global state as it was."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kerncheck.errors import is_out_of_memory
from kerncheck.oracle.choices import ChosenIndices, scores_name
from kerncheck.oracle.formats import FLOAT32, Format, format_of
from kerncheck.oracle.ops import Role
from kerncheck.oracle.precision import Lineage, Tracing
from kerncheck.oracle.widening import Watching, Widening, widen

Tensors = Mapping[str, Tensor | None]
Compute = Callable[[Tensors], Tensors]
WithNumbers = Callable[[Callable[[float], float]], Compute]  # the same, with its float params put through a function

_CPU = torch.device("cpu")
_SUMMING = (Role.ADDITION, Role.SUM, Role.CONTRACTION, Role.AVERAGE, Role.UNKNOWN)
_PRODUCTS_AND_SUMS = {"mul", "add", "sum", "addcmul", "mm", "bmm", "mv", "dot", "unfold_backward"}


@dataclass(frozen=True)
class CleanRun:
    """The reference's results, and what it did to get them."""

    results: Tensors
    final_casts: Mapping[str, Format]  # the type that it named for a result
    jumps: frozenset[Role]
    named: frozenset[torch.dtype]
    leaves_torch: bool
    is_random: bool
    device: torch.device  # where it can run
    steps: int
    traceable: bool  # whether it runs under a dispatch mode
    has_sums: bool
    only_sums_products: bool  # as a convolution does, however it is written
    choices: Mapping[str, ChosenIndices]  # behind the results that are indices
    last_casts: Mapping[str, Format]  # for each result, the narrowest that the reference itself may have given
    lineage: Lineage | None  # if the types are mixed and the steps can be seen

    @property
    def watched(self) -> Tensors:
        """What noisy runs are held against."""
        return {**self.results, **_scores(self.choices)}


class WideReference:
    def __init__(
        self,
        compute: Compute,
        inputs: Tensors,
        seed: int,
        with_numbers: WithNumbers | None = None,
        result_types: Collection[torch.dtype] = (),
        unordered: Collection[str] = (),
    ) -> None:
        self._unordered = unordered
        self._with_numbers = with_numbers or (lambda _: compute)
        self.inputs = dict(inputs)
        self._seed = seed % 2**63
        tensors = [each for each in inputs.values() if each is not None]
        self.device = next((each.device for each in tensors if each.device != _CPU), _CPU)
        self.longest = max((extent for each in tensors for extent in each.shape), default=1)
        self._input_types = {each.dtype for each in tensors if each.is_floating_point()}
        types = self._input_types | {each for each in result_types if each.is_floating_point}
        self._is_mixed = len(types) > 1
        # A cast to a type that is narrower than every input and result is the point of the operator.
        self.coarsest = max([FLOAT32.eps, *(format_of(each).eps for each in types)]) if result_types else math.inf

    @cached_property
    def has_level_input(self) -> bool:
        """Whether some input's values lie so close together that a sum's errors would all point one way."""
        tensors = [each.double() for each in self.inputs.values() if each is not None and each.is_floating_point()]
        return any(each.numel() > 1 and bool(each.mean().abs() > 2 * each.std()) for each in tensors)

    def clean(self) -> CleanRun:
        """Tries the inputs' device, then the CPU, then both with no dispatch mode. The last failure is raised."""
        devices = dict.fromkeys([self.device, _CPU])
        *earlier, last = [(device, traced) for traced in (True, False) for device in devices]
        for device, traced in earlier:
            try:
                return self._clean(device, traced)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
        return self._clean(*last)

    def _clean(self, device: torch.device, traced: bool) -> CleanRun:
        mode = Tracing() if self._is_mixed else Widening()
        raw = self._call(mode, device, traced)
        named = {name: mode.named_type(each) for name, each in raw.items() if each is not None}
        casts = {name: format_of(dtype) for name, dtype in named.items() if dtype is not None}
        last = {
            name: format_of(named[name] or mode.last_named or each.dtype)
            for name, each in raw.items()
            if each is not None and each.is_floating_point()
        }
        casts = {name: each for name, each in casts.items() if each.eps <= self.coarsest}  # the others are made
        results = {name: None if each is None else self._finish(each) for name, each in raw.items()}
        # Indices that an op chose stay in its order, so that a tie can be judged by their scores.
        choices = self._choices(mode, raw)
        choices = {name: each for name, each in choices.items() if name not in self._unordered or each.is_by_row}
        results = {name: each if each is None else self._sorted(name, each, choices) for name, each in results.items()}
        jumps, types = frozenset(mode.jumps), frozenset(mode.named)
        has_sums = any(role in _SUMMING for role in mode.rounding.values())
        is_seen = traced and not mode.leaves_torch
        return CleanRun(
            results=results,
            final_casts=casts,
            jumps=jumps,
            named=types,
            leaves_torch=mode.leaves_torch,
            is_random=mode.is_random,
            device=device,
            steps=mode.steps,
            traceable=traced,
            has_sums=has_sums or not is_seen,
            only_sums_products=is_seen and has_sums and mode.rounding.keys() <= _PRODUCTS_AND_SUMS,
            choices=choices,
            last_casts=last,
            lineage=mode.lineage(raw) if isinstance(mode, Tracing) and is_seen else None,
        )

    def run(self, mode: Widening, clean: CleanRun) -> dict[str, Tensor]:
        """A run with the mode's errors, made the way that the clean one succeeded."""
        mode.step_limit = 200 * clean.steps + 1000  # a fused op becomes dozens of steps
        raw = self._call(mode, clean.device, clean.traceable)
        results = {name: self._finish(mode.before_cast(each)) for name, each in raw.items() if each is not None}
        results = {name: self._sorted(name, each, clean.choices) for name, each in results.items()}
        return results | _scores(self._choices(mode, raw))

    def _sorted(self, name: str, result: Tensor, choices: Collection[str]) -> Tensor:
        if name not in self._unordered or name in choices:
            return result
        return (result if result.is_floating_point() else result.long()).sort().values.to(result.dtype)

    def _choices(self, mode: Widening, raw: Tensors) -> dict[str, ChosenIndices]:
        found = {name: mode.choices.of(each) for name, each in raw.items() if each is not None}
        return {name: choice.to(self.device) for name, choice in found.items() if choice is not None}

    def _finish(self, result: Tensor) -> Tensor:
        result = result.clone() if result._is_zerotensor() else result  # autograd's zero without memory
        return widen(result.detach().to_dense()).resolve_neg().to(self.device)

    def _call(self, mode: Widening, device: torch.device, traced: bool) -> Tensors:
        def fresh(tensor: Tensor) -> Tensor:
            if tensor.is_floating_point():
                wide = mode.enter(tensor.detach().to(device, torch.float64, copy=True), tensor.dtype)
                mode.note_real_type(wide, tensor.dtype)
                return wide
            return tensor.to(device, copy=True)

        mode.coarsest, mode.input_types = self.coarsest, self._input_types
        inputs = {name: None if each is None else fresh(each) for name, each in self.inputs.items()}
        with _float64_on(device, self._seed), ExitStack() as modes:
            if traced:
                watching = modes.enter_context(Watching(mode))
                modes.callback(setattr, torch, "finfo", torch.finfo)
                setattr(torch, "finfo", watching.finfo)  # noqa: B010
                modes.enter_context(mode)
            return self._with_numbers(mode.number)(inputs)


def _scores(choices: Mapping[str, ChosenIndices]) -> dict[str, Tensor]:
    return {scores_name(name): choice.scores for name, choice in choices.items()}


@contextmanager
def _float64_on(device: torch.device, seed: int) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        # A reference that draws random numbers gets the same ones in every run.
        generators = [torch.default_generator]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        if torch.get_default_device() != device:
            stack.enter_context(device)
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # the one attention whose steps can be seen
        yield
