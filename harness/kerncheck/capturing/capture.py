"""`kerncheck.capture`, and the message that says which op made a NaN or Inf and why."""

import shlex
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kerncheck.capturing.replay import result_at
from kerncheck.capturing.saving import save
from kerncheck.capturing.steps import Charge, Held, ModuleLaunch, NonFinite, as_real
from kerncheck.capturing.watching import Watcher, showing_launches, unobserved
from kerncheck.errors import SetupError, display_path, writable_folder

_IN_THE_INPUTS = "float64 gives no finite value there either: the fault lies in the inputs, not in the kernel."
_NOT_AGAIN = (
    "On these inputs it does not happen again. Either the op is erratic,"
    " or a kernel that torch does not dispatch has overwritten them since: try hold=0."
)


class CaptureWarning(RuntimeWarning):
    """A capture found an op, or met a NaN or Inf that it could not trace."""


@dataclass(frozen=True)
class Culprit:
    op: str  # such as `aten.exp`, `mylib.rms_norm` or `softmax<float>`
    backward: bool
    finite_inputs: bool  # False if it made a NaN of an infinity that was meant, such as a mask's
    where: str
    message: str
    reproducer: Path | None  # None if it could not be saved; the message says why


@dataclass
class Capture:
    """Filled in when the block ends."""

    culprit: Culprit | None = None
    ops: int = 0  # how many were judged
    notes: list[str] = field(default_factory=list)  # what could not be judged


@contextmanager
def capture(folder: str | PathLike[str], *, hold: int | None = None) -> Iterator[Capture]:
    """Saves the block's first op that turns finite inputs into NaN or Inf, as a case in `folder`, and warns of it.

    The block runs to its end. Ops are judged in batches that keep up to `hold` bytes of tensors alive, and the host
    waits for the device only then: by default 1 GiB on a GPU, and after each op on the CPU.
    """
    if hold is not None and (not isinstance(hold, int | float) or not hold >= 0):
        raise SetupError(f"hold is a number of bytes, not {hold!r}")
    path, found, watcher = writable_folder(Path(folder).absolute(), "save a capture"), Capture(), Watcher(hold)
    try:
        with showing_launches(), watcher:
            yield found
    except Exception as error:  # often the program's own complaint about the NaN
        try:
            _conclude(watcher, found, path)
        except Exception as second:
            error.add_note(f"kerncheck.capture: {second}")
        raise
    _conclude(watcher, found, path)


def _conclude(watcher: Watcher, found: Capture, folder: Path) -> None:
    with unobserved():
        watcher.look()
        charge = watcher.judge.verdict()
        found.culprit = None if charge is None else _culprit(charge, folder)
    found.ops, found.notes = watcher.judged, list(dict.fromkeys(watcher.judge.notes))
    said = [*([found.culprit.message] if found.culprit else []), *found.notes]
    if watcher.unseen:
        found.notes.append(f"These ops could not be looked at: {', '.join(watcher.unseen)}.")
    if said:
        warnings.warn("\n".join(said), CaptureWarning, stacklevel=4)


def _culprit(charge: Charge, folder: Path) -> Culprit:
    step = charge.step
    names = {held: f"x{index}" for index, held in enumerate(step.tensors)}
    headline, *details = _describe(charge, names)
    try:
        reproducer = save(charge, names, [headline, *details], folder)
        details.append(f"Reproduce: kerncheck run {shlex.quote(display_path(reproducer))}")
    except Exception as error:  # a full disk must cost neither the op's name nor the training run
        reproducer = None
        details.append(f"No reproducer was saved: {error}")
    message = "\n".join([headline, textwrap.indent("\n".join(details), "  ")])
    return Culprit(step.name, step.place.node is not None, not charge.had, str(step.place), message, reproducer)


def _describe(charge: Charge, names: dict[Held, str]) -> list[str]:
    """Gives the headline, a line for each tensor that the op was given, and the cause."""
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


def _wrong(result: Tensor, made: NonFinite) -> Tensor:
    tests = {NonFinite.NAN: torch.isnan, NonFinite.PLUS: torch.isposinf, NonFinite.MINUS: torch.isneginf}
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
    """Runs one of torch's own ops again, also in float64. Other ops might have effects, or misread float64 memory."""
    op, dtype = charge.step.op, charge.output.held.values.dtype
    if isinstance(op, ModuleLaunch) or op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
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
    if (largest := float(exact.abs().max())) <= limit:
        return f"The true result reaches only {largest:.6g}, which {name} holds: the kernel loses it on the way."
    return f"The true result reaches {largest:.6g}, and {name} ends at {limit:.6g}: the overflow is the dtype's own."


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
    return copies[key] if isinstance(key, Held) else result_at(results, key)
