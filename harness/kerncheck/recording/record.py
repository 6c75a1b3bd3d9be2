"""`kerncheck.record`, and the same for a whole program under `watch --record`."""

import atexit
import fcntl
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import torch

from kerncheck.capturing.watching import unobserved
from kerncheck.errors import KerncheckError, SetupError, display_path, writable_folder
from kerncheck.recording.calls import Call
from kerncheck.recording.drafts import draft
from kerncheck.recording.files import OperatorFile
from kerncheck.recording.launches import listening
from kerncheck.recording.observing import Observer
from kerncheck.recording.shaping import groups_of

_MOST_FORMS = 12  # of one operator in one recording
_lasting = ExitStack()  # it is never closed


class RecordWarning(RuntimeWarning):
    """Some calls are in no case."""


@dataclass
class Recording:
    """Filled in when the block ends."""

    files: list[Path] = field(default_factory=list)  # one for each operator
    changed: list[Path] = field(default_factory=list)  # those that are new, or have new calls
    left_out: dict[str, str] = field(default_factory=dict)  # why an operator, or some calls of it, are in no case

    @property
    def notes(self) -> list[str]:
        return [f"Not recorded: {name}: {why}." for name, why in self.left_out.items()]


@contextmanager
def record(folder: str | PathLike[str], *, weights: bool = False) -> Iterator[Recording]:
    """Writes a case file into `folder` for each operator that runs in the block. Files that exist only gain calls.

    Of the tensors' values only small index data and masks are stored, or with `weights` all. Nothing is written if the
    block raises.
    """
    path, recording = writable_folder(Path(folder).absolute(), "write cases"), Recording()
    observer = Observer(weights=weights, stamps=True)
    with listening(observer.on_launch):
        with observer:
            yield recording
        _write(observer, path, recording)
    if recording.notes:
        warnings.warn("\n".join(recording.notes), RecordWarning, stacklevel=3)


def record_until_exit(folder: Path) -> None:
    """Records this process from now on, and tells the standard error what it wrote."""
    observer, owner = Observer(weights=False, stamps=False), os.getpid()
    _lasting.enter_context(listening(observer.on_launch))
    _lasting.enter_context(observer)

    @atexit.register
    def finish() -> None:
        if os.getpid() == owner and (observer.calls or observer.left_out):
            _write(observer, folder, recording := Recording())
            counts = (
                f"{len(recording.files)} operators in {display_path(folder)}; {len(recording.changed)} files changed"
            )
            print(f"Recorded {counts}.", *recording.notes, sep="\n", file=sys.stderr)


def _write(observer: Observer, folder: Path, recording: Recording) -> None:
    recording.left_out |= observer.left_out
    everything = [call for calls in observer.calls.values() for call in calls]
    with (
        _locked(folder),
        unobserved(),
        observer.inside(),
        torch.device("cpu"),
        warnings.catch_warnings(action="ignore"),
    ):
        for name, calls in observer.calls.items():
            try:
                _write_operator(observer, calls, everything, folder, recording)
            except KerncheckError as error:
                recording.left_out[name] = str(error)
            except OSError as error:
                raise SetupError(f"cannot write cases in {display_path(folder)}: {error.strerror}") from None


def _write_operator(
    observer: Observer, calls: list[Call], everything: list[Call], folder: Path, recording: Recording
) -> None:
    name = calls[0].callee.name
    file, groups = OperatorFile(folder, name), groups_of(calls)
    if groups[_MOST_FORMS:]:
        recording.left_out[name] = f"only {_MOST_FORMS} of the {len(groups)} forms of its call have a case"
    for group in groups[:_MOST_FORMS]:
        own = group[0].callee
        others = [call for call in everything if (call.callee.function, call.callee.home) == (own.function, own.home)]
        file.add(draft(group, others, folder, observer.inside))
    recording.changed += [file.path] if file.save() else []
    recording.files.append(file.path)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The processes of one program take turns, and each adds what the others lack."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
