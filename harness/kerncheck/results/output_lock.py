"""A folder that one command at a time may write, and in which it replaces only what that command wrote before."""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Self

from kerncheck.errors import SetupError, display_path
from kerncheck.results.json_file import read_results


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Locks a folder or a file that exists. Raises BlockingIOError if another holds it."""
    with contextlib.ExitStack() as held:
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY)
        held.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BlockingIOError(errno.EWOULDBLOCK, "another run is using it") from None
        except OSError:
            pass  # some network file systems have no locks
        else:
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing is not enough while a forked child lives
        yield


def replace_file(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Writes a file so that a reader sees the old one or the new one. With `durable`, also after a loss of power."""
    partial = path.with_name(f".kerncheck-partial-{digest_of(os.fsencode(path.name))}")
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class ClaimedFolder:
    """Entering claims the folder, or raises SetupError with the reason."""

    reports: ClassVar[tuple[str, ...]]
    manifest: ClassVar[str | None] = None  # the hidden file that lists what was written
    writer: ClassVar[str] = "kerncheck"

    def __init__(self, path: Path) -> None:
        self.path = Path(path).absolute()
        self._claim = contextlib.ExitStack()
        self._earlier: dict[str, str] = {}  # digests of the files that were written before, by name

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as claim:
            try:
                if os.path.lexists(self.path) and not self.path.is_dir():
                    raise self._refusal("it is not a folder")
                self.path.mkdir(parents=True, exist_ok=True)
                claim.enter_context(locked(self.path))
                self._earlier = self._read_manifest()
                self._check_ownership()
            except BlockingIOError as error:
                raise self._refusal(str(error.strerror)) from None
            except OSError as error:
                raise self._refusal(f"cannot write there: {error.strerror}") from None
            self._claim = claim.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._claim.close()

    def _vouches_for_itself(self) -> bool:
        """Whether the reports' content shows that they are ours. Copies and CI artifacts lose the hidden manifest."""
        with contextlib.suppress(SetupError):
            return bool(read_results(self.path))
        return False

    def _may_list(self, name: str) -> bool:
        return name in self.reports

    def _read_manifest(self) -> dict[str, str]:
        try:
            listed = json.loads((self.path / self.manifest).read_bytes()) if self.manifest else None
        except (FileNotFoundError, ValueError, RecursionError):
            listed = None
        if isinstance(listed, dict):
            return {name: str(digest) for name, digest in listed.items() if self._may_list(name)}
        return dict.fromkeys(self.reports, "") if self._vouches_for_itself() else {}

    def _check_ownership(self) -> None:
        for name in self.reports:
            path = self.path / name
            if os.path.lexists(path) and (name not in self._earlier or path.is_symlink() or not path.is_file()):
                raise self._refusal(f"it holds a {name} that {self.writer} did not write")
        tempfile.TemporaryFile(dir=self.path).close()

    def _write_reports(self, texts: dict[str, str]) -> None:
        files = {name: text.encode() for name, text in texts.items()}
        try:
            self._write_manifest({name: digest_of(content) for name, content in files.items()})
            for name, content in files.items():
                replace_file(self.path / name, content)
        except OSError as error:
            raise self._refusal(f"cannot write there: {error.strerror}") from None

    def _write_manifest(self, digests: dict[str, str]) -> None:
        if self.manifest:
            replace_file(self.path / self.manifest, json.dumps(digests, indent=1, sort_keys=True).encode())
        self._earlier = digests

    def _refusal(self, cause: str) -> SetupError:
        return SetupError(
            f"cannot keep results in {display_path(self.path)}: {cause}. Choose another folder with --out"
        )
