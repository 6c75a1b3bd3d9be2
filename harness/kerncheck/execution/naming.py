"""Gives names to what a Python target or a reference returns."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from kerncheck.errors import CaseError
from kerncheck.execution.stimulus import Stimulus
from kerncheck.structure import leaves

Results = dict[str, torch.Tensor | None]


class MalformedError(Exception):
    """What was returned cannot be read as the case's results."""


def gradient_name(name: str) -> str:
    return f"grad_{name}"


def snapshot(results: Results) -> Results:
    """Contiguous copies with the same bytes: a target may hand out the same memory again."""
    return {name: None if tensor is None else _copy(tensor.detach()) for name, tensor in results.items()}


def detached(results: Results) -> Results:
    return {name: None if tensor is None else tensor.detach().resolve_neg() for name, tensor in results.items()}


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype == torch.bool:  # copied as a bool, the poison would become 1
        return _copy(tensor.view(torch.uint8)).view(torch.bool)
    return tensor.clone(memory_format=torch.contiguous_format)


def name_results(
    returned: object, stimulus: Stimulus, leaving_out: Sequence[str] = (), ignoring: Sequence[str] = ()
) -> Results:
    """Maps a tuple onto the declared outputs, then the `inplace` names. Undeclared results are `out`, or `out0`, ….

    A tuple that is too short for all of them may leave out outputs whose `when` is false, and those in `leaving_out`.
    """
    if isinstance(returned, Mapping):
        return {str(name): _as_tensor(value, str(name)) for name, value in returned.items() if name not in ignoring}
    case = stimulus.case
    is_sequence = isinstance(returned, tuple | list)
    values = [] if returned is None else list(leaves([returned]))
    if case.outputs:
        names = _declared_names(stimulus, values, leaving_out)
    else:
        own = len(values) - len(case.inplace)
        lone = own == 1 and (bool(case.inplace) or not is_sequence)
        names = [*(["out"] if lone else [f"out{index}" for index in range(own)]), *case.inplace]
    if len(values) > len(names):
        raise MalformedError(f"returns {len(values)} results, but the case declares {len(names)}: {', '.join(names)}")
    for name, value in zip(names, values, strict=False):
        if name in case.unordered and isinstance(value, torch.Tensor) and value.is_complex():
            raise CaseError(f"{name} is complex, so it cannot be sorted. Use `validate`", case.locate("unordered"))
    return {name: _as_tensor(value, name) for name, value in zip(names, values, strict=False) if name not in ignoring}


def _declared_names(stimulus: Stimulus, values: Sequence[object], leaving_out: Sequence[str]) -> list[str]:
    case = stimulus.case
    absent = [name for name, buffer in case.outputs.items() if stimulus.declared(buffer) is None]
    names = [*case.outputs, *case.inplace]
    if len(values) < len(names):
        names = [name for name in names if name not in leaving_out]
    if len(values) < len(names) and not any(value is None for value in values[: len(case.outputs)]):
        names = [name for name in names if name not in absent]
    return names


def _as_tensor(value: object, name: str) -> torch.Tensor | None:
    if value is None:
        return None
    if isinstance(value, bool | int | float | np.ndarray | np.generic):
        value = torch.from_numpy(np.array(value))
    elif not isinstance(value, torch.Tensor) and hasattr(value, "__dlpack__"):
        value = from_dlpack(value)
    if not isinstance(value, torch.Tensor):
        raise MalformedError(f"returns a {type(value).__name__} for {name}, not a tensor")
    value = value if value.layout == torch.strided else value.to_dense()
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
