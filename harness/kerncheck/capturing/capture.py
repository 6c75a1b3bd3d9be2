"""`kerncheck.capture`."""

import shlex
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from kerncheck.capturing.diagnosis import describe
from kerncheck.capturing.launches import showing_launches, unobserved
from kerncheck.capturing.saving import save
from kerncheck.capturing.steps import Charge
from kerncheck.capturing.watching import Watcher
from kerncheck.errors import SetupError, display_path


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
    path, found, watcher = _writable(Path(folder).absolute()), Capture(), Watcher(hold)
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


def _writable(folder: Path) -> Path:
    """Found out now, not at the step that matters."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SetupError(f"cannot save a capture in {display_path(folder)}: {error.strerror}") from None
    return folder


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
    headline, *details = describe(charge, names)
    try:
        reproducer = save(charge, names, [headline, *details], folder)
        details.append(f"Reproduce: kerncheck run {shlex.quote(display_path(reproducer))}")
    except Exception as error:  # a full disk must cost neither the op's name nor the training run
        reproducer = None
        details.append(f"No reproducer was saved: {error}")
    message = "\n".join([headline, textwrap.indent("\n".join(details), "  ")])
    return Culprit(step.name, step.place.node is not None, not charge.had, str(step.place), message, reproducer)
