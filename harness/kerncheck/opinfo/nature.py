"""What can be asked of a sample, going by the database and by the tags of the ops that it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from kerncheck.errors import is_out_of_memory
from kerncheck.opinfo.database import is_excused_from, is_seeded
from kerncheck.opinfo.samples import Sample, flat_results
from kerncheck.oracle.ops import is_norm, is_random, written
from kerncheck.oracle.widening import wide_type

_CPU = torch.device("cpu")


@dataclass
class Nature:
    no_reference: str | None = None  # why the operator in float64 does not say what is right
    is_uninitialized: bool = False
    is_zero: bool = False  # in every result, as `zeros` is
    has_gradients: bool = True
    reduce: Callable[[Any], Any] | None = None  # gives the part of the results that has one right answer
    updated: list[str] = field(default_factory=list)  # inputs
    notes: list[str] = field(default_factory=list)


class _Observer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.may_draw = self.draws = False
        self.writable: set[int] = set()  # the storages that an op may update, by their addresses

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # The schemas of the norms leave out that they update running statistics.
        updated = [each for each in args[1:] if isinstance(each, Tensor)] if is_norm(op) else written(op, args, kwargs)
        self.writable |= {each.untyped_storage().data_ptr() for each in updated if each.layout == torch.strided}
        state = torch.get_rng_state() if is_random(op) else None
        result = op(*args, **kwargs)
        if state is not None:  # attention has the tag, but draws only for dropout
            self.may_draw, self.draws = True, self.draws or not torch.equal(state, torch.get_rng_state())
        return result


def nature_of(sample: Sample, dtype: torch.dtype) -> Nature:
    """Runs the sample once in float64 on the CPU."""
    operator, nature = sample.operator, Nature()
    # Releases before 2.12 have no such flag.
    if getattr(operator, "has_nondeterministic_output", False) or "empty" in operator.name.split("_"):
        return Nature(is_uninitialized=True, has_gradients=False)
    before = {name: each.to(_CPU, wide_type(each.dtype)) for name, each in sample.inputs().items()}
    inputs = {
        name: each.clone().requires_grad_(sample.tensors[name].requires_grad).clone() for name, each in before.items()
    }
    try:
        with _Observer() as seen:
            returned = sample.call(inputs, _CPU)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return Nature(no_reference=f"in float64 on the CPU it raises {_first_line(error)}")
    nature.updated = [
        name
        for name, each in inputs.items()
        if each.untyped_storage().data_ptr() in seen.writable and not torch.equal(each, before[name])
    ]
    is_incomparable = sample.device != _CPU and is_excused_from(operator, "test_compare_cpu", sample.device, dtype)
    if seen.draws:
        nature.no_reference = "it draws random numbers"
    elif is_incomparable and not (seen.may_draw or is_seeded(operator)):  # or the mark is about other samples
        nature.no_reference = "OpInfo says that its results cannot be compared with the CPU's"
    if (reduced := sample.source.output_process_fn_grad(returned)) is not returned:
        nature.reduce, returned = sample.source.output_process_fn_grad, reduced
    results = flat_results(returned).values()
    if any(getattr(each, "dtype", None) == torch.complex32 for each in results):
        return Nature(no_reference="it casts to complex32, whose rounding the oracle does not follow")
    nature.is_zero = not any(each.to_dense().any() if isinstance(each, Tensor) else each for each in results)
    ends = [each for each in results if isinstance(each, Tensor) and each.requires_grad]
    try:
        torch.autograd.backward(ends, [torch.ones_like(each) for each in ends])
    except RuntimeError as error:
        nature.has_gradients = False
        nature.notes.append(f"Some gradients were not checked: in float64 on the CPU they raise {_first_line(error)}")
    nature.has_gradients &= bool(ends)
    return nature


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]
