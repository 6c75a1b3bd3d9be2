"""The stored format of a corpus: for each case, one file of what fuzzing has found and reached."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kerncheck.case.loader import CORPUS_MARK
from kerncheck.errors import SetupError, display_path
from kerncheck.kinds import Kind
from kerncheck.results.json_file import read_stored
from kerncheck.results.model import Scalar, Stored
from kerncheck.results.output_lock import locked, replace_file

FORMAT = 1
MAX_BYTES = 64 * 2**20


class KeptExample(Stored):
    params: dict[str, Scalar]
    seed: int
    values: dict[str, str]
    layout: dict[str, str]
    data: str = ""  # a digest of the data that an entry of the case's `examples` gives it
    backend: str = ""  # on which it ran
    arch: str | None = None  # the GPU that it asks the CPU back end to play


class Failure(Stored):
    id: str
    kind: Kind
    output: str | None = None
    message: str
    example: KeptExample  # the smallest so far
    first: KeptExample
    earlier: tuple[KeptExample, ...] = ()  # what the same process must run before `example`
    shrunk: bool = False
    steady: bool = False  # it recurred each time that it was tried, so its absence means that it is fixed
    sources: str = ""  # a digest of the code and the environment in which it was last seen

    @property
    def title(self) -> str:
        return f"{self.kind} in {self.output}" if self.output else self.kind


class NearMiss(Stored):
    ratio: float  # of the largest error to its bound
    example: KeptExample


class CaseCorpus(Stored):
    format: int = FORMAT
    case: str
    turns: int = 0  # each takes a seed of its own
    examples: int = 0
    failures: tuple[Failure, ...] = ()
    near_misses: tuple[NearMiss, ...] = ()
    pathfinders: tuple[KeptExample, ...] = ()  # at each, a branch of an emulated kernel first went some way
    reached: tuple[str, ...] = ()

    @property
    def failing(self) -> list[KeptExample]:
        """The examples of its failures, in the order in which to replay them."""
        return [each for failure in self.failures for each in (*failure.earlier, failure.example, failure.first)]


class Corpus:
    """The corpus folder. A case's `identity` is its name, with its path if the run has another of that name."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.repro_folder = self.path / "repro"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder for writing. Reading needs no lock, since files are replaced whole."""
        with contextlib.ExitStack() as claim:
            try:
                self.repro_folder.mkdir(parents=True, exist_ok=True)
                (self.path / CORPUS_MARK).touch()
                claim.enter_context(locked(self.path / CORPUS_MARK))
            except OSError as error:
                raise self._refusal(error.strerror) from None
            yield

    def read(self, identity: str) -> CaseCorpus:
        """Raises SetupError with the file and the cause."""
        file = self._file(identity, ".json")
        if not os.path.lexists(file):
            return CaseCorpus(case=identity)
        cure = "Restore the file, or delete it to start this case afresh"
        return read_stored(file, "corpus files", FORMAT, MAX_BYTES, CaseCorpus.model_validate, cure)

    def write(self, kept: CaseCorpus) -> None:
        self._replace(self._file(kept.case, ".json"), kept.model_dump_json(indent=1) + "\n")

    def reproducer(self, identity: str, failure: Failure) -> Path:
        return self.repro_folder / self._file(identity, f"-{failure.kind}-{failure.id}.yaml").name

    def write_reproducer(self, identity: str, failure: Failure, text: str) -> Path:
        file = self.reproducer(identity, failure)
        self._replace(file, text)
        return file

    def _file(self, identity: str, ending: str) -> Path:
        stem = re.sub(r"\W+", "-", identity, flags=re.ASCII)[-60:].strip("-") or "case"
        return self.path / f"{stem}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:8]}{ending}"

    def _replace(self, file: Path, text: str) -> None:
        try:
            replace_file(file, text.encode(errors="backslashreplace"), durable=True)
        except OSError as error:
            raise self._refusal(error.strerror) from None

    def _refusal(self, cause: str | None) -> SetupError:
        return SetupError(f"cannot keep a corpus in {display_path(self.path)}: {cause}. Choose another with --corpus")
