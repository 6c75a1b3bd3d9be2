"""Problems that are not findings: they say that something could not be checked."""

import difflib
import errno
import re
import tempfile
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# How the driver and libraries that have no exception type for it say that memory ran out.
_NO_MEMORY = re.compile(r"out.of.memory|ALLOC_FAILED|bad_alloc|MemoryAllocation|can't allocate memory", re.IGNORECASE)


def display_path(path: Path) -> str:
    """The path as a user would type it: relative, if it is under the working directory."""
    try:
        return str(path.absolute().relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """` Did you mean 'x'?` for the nearest choice, or nothing if none is near."""
    near = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


@dataclass(frozen=True)
class Location:
    """A place in a case file. `key` is a dotted path such as `inputs.q.shape`."""

    file: Path
    line: int
    key: str = ""

    def __str__(self) -> str:
        place = f"{display_path(self.file)}:{self.line}"
        return f"{place}: {self.key}" if self.key else place


class KerncheckError(Exception):
    """Shown to the user as it is, with no traceback. The exit status is 2."""

    def __init__(self, cause: str, where: Location | None = None) -> None:
        super().__init__(cause, where)
        self.cause = cause
        self.where = where

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}" if self.where else self.cause


class CaseError(KerncheckError):
    """The case file, or something that it names, is wrong."""


class CompileError(KerncheckError):
    """A kernel does not compile, or is not in its file."""


class ArgumentError(KerncheckError):
    """A launch's arguments do not fit the kernel's signature."""


class SetupError(KerncheckError):
    """The machine or the command line does not allow the run."""


class IncompleteInstallError(SetupError):
    """There is a GPU, but a package that it needs is missing. Running on the CPU instead would hide that."""


class CheckoutError(SetupError):
    """A revision's run would take code from outside its checkout, and so might pass for unchanged."""


class MemoryLimitError(SetupError):
    """An example does not fit in the memory that its worker has left."""


class UnsupportedError(KerncheckError):
    """The case is sound but cannot run here. It is skipped, with this as the reason."""


class UnmetRequirementError(UnsupportedError):
    """The machine lacks something that the case `requires`, so the case asked for this skip."""


class NoGpuError(UnsupportedError):
    """The case's Python code stopped for want of a GPU."""


class TooLargeError(UnsupportedError):
    """One example is too large to run here. It is left out, and a note says so."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out, in this error or behind one of ours. Call it only in a worker: it imports torch."""
    import torch

    if isinstance(error, MemoryLimitError | MemoryError | torch.OutOfMemoryError):
        return True
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    if isinstance(error, KerncheckError):
        return error.__context__ is not None and is_out_of_memory(error.__context__)
    return bool(_NO_MEMORY.search(str(error)))


def own_failure() -> SetupError:
    """The exception being handled, which nobody foresaw, as an error: it must not pass for a finding."""
    return SetupError(f"kerncheck itself failed; please report this:\n{traceback.format_exc()}")


def writable_folder(folder: Path, purpose: str) -> Path:
    """Makes sure now that the folder can be written, and not once the work is done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SetupError(f"cannot {purpose} in {display_path(folder)}: {error.strerror}") from None
    return folder
