"""Says whose fault a NaN or Inf is: the dtype's, the inputs' or the kernel's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerncheck.capturing.steps import Charge, Held, Launch
from kerncheck.capturing.values import Bad, as_real
from kerncheck.structure import leaves

_IN_THE_INPUTS = "float64 gives no finite value there either: the fault lies in the inputs, not in the kernel."
_NOT_AGAIN = (
    "On these inputs it does not happen again. Either the op is erratic,"
    " or a kernel that torch does not dispatch has overwritten them since: try hold=0."
)


def describe(charge: Charge, names: dict[Held, str]) -> list[str]:
    """The headline, each tensor that the op was given, and the cause."""
    step, result = charge.step, as_real(charge.output.held.values)
    wrong = _wrong(result, charge.made)
    inputs = f"inputs that hold {charge.had}" if charge.had else "finite inputs"
    phase = " in the backward pass" if step.place.node else ""
    lines = [
        f"{step.name} turns {inputs} into {charge.made}{phase} ({step.place})",
        f"{int(wrong.sum()):,} of the {result.numel():,} elements of its result, first at {_first(wrong)}",
    ]
    listed = [held for held in step.tensors if held not in charge.unread]
    lines += [f"{names[held]}: {_summary(held)}" for held in listed[:8]]
    lines += [f"and {len(listed) - 8} more tensors"] if listed[8:] else []
    cause = _cause(charge, wrong)
    if charge.had and cause in (None, _IN_THE_INPUTS):
        cause = "No op with finite inputs made a NaN or Inf. Is a whole row masked, or a mask multiplied by 0?"
    return [*lines, *filter(None, [cause])]


def _wrong(result: Tensor, made: Bad) -> Tensor:
    tests = {Bad.NAN: torch.isnan, Bad.PLUS: torch.isposinf, Bad.MINUS: torch.isneginf}
    return torch.stack([tests[each](result) for each in made]).any(0)


def _first(wrong: Tensor) -> list[int]:
    index = wrong.flatten().to(torch.uint8).argmax().cpu()
    return [int(each) for each in torch.unravel_index(index, wrong.shape)] if wrong.ndim else []


def _summary(held: Held) -> str:
    tensor = held.values
    text = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}, strides {list(held.strides)}"
    if not tensor.numel():
        return text
    least, greatest = torch.aminmax(
        as_real(tensor) if tensor.is_complex() or tensor.is_floating_point() else tensor.long()
    )
    return f"{text}, from {float(least):.6g} to {float(greatest):.6g}"


def _cause(charge: Charge, wrong: Tensor) -> str | None:
    """Runs one of torch's own ops again, also in float64. Another's might have effects, or misread such memory."""
    op, dtype = charge.step.op, charge.output.held.values.dtype
    if isinstance(op, Launch) or op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    try:
        if not bool(_wrong(as_real(_again(charge, op, lambda own: own)), charge.made).any()):
            return _NOT_AGAIN
        wide = as_real(_again(charge, op, _widest))
    except (RuntimeError, TypeError, IndexError):  # it has no float64 kernel, or there is no memory for one
        return None
    exact = wide[wrong]
    if charge.had and not bool(_wrong(exact, charge.made).any()) and bool(wide.isfinite().any()):
        exact = wide[wide.isfinite()]  # an overflow under the mask shows in the values beside it
    name, limit = str(dtype).removeprefix("torch."), torch.finfo(dtype).max
    if not bool(exact.isfinite().all()):
        return _IN_THE_INPUTS
    if (largest := float(exact.abs().max())) > limit:
        return (
            f"The true result reaches {largest:.6g}, and {name} ends at {limit:.6g}: the overflow is the dtype's own."
        )
    return f"The true result reaches only {largest:.6g}, which {name} holds: the kernel loses it on the way."


def _widest(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def _again(charge: Charge, op: torch._ops.OpOverload, cast: Callable[[torch.dtype], torch.dtype]) -> Tensor:
    step = charge.step
    copies = {held: held.values.to(cast(held.values.dtype), copy=True) for held in step.tensors}

    def given(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(given, value))
        if isinstance(value, torch.dtype):
            return cast(value)
        return copies[value] if isinstance(value, Held) else value

    results = op(*map(given, step.args), **{key: given(value) for key, value in step.kwargs.items()})
    key = charge.output.key
    result = copies[key] if isinstance(key, Held) else list(leaves([results]))[key]
    assert isinstance(result, Tensor)
    return result
