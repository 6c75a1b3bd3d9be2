"""Carries a job and its case's files to another machine, where they stand in a mirror of their paths here."""

import contextlib
import hashlib
import io
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kerncheck.case.model import Case
from kerncheck.compile import cache
from kerncheck.errors import SetupError, display_path

_MIRRORS_KEPT = 7 * 86400.0  # seconds since a job began in one


@dataclass(frozen=True)
class Shipment:
    """`folder` is the working directory, so that messages name the same relative paths everywhere.

    `home` is the cases' folder. Their own files stay here: a job carries its case, and so many can share a shipment.
    """

    files: dict[Path, bytes]
    folder: Path
    home: Path | None
    digest: str

    @staticmethod
    def of(paths: Iterable[Path], home: Path | None) -> "Shipment":
        files, state = {}, hashlib.sha256(repr([Path.cwd(), home]).encode())
        for file in paths:
            try:
                files[file] = file.read_bytes()
            except OSError as error:
                raise SetupError(f"cannot ship {display_path(file)}: {error.strerror}") from None
            state.update(os.fsencode(file) + hashlib.sha256(files[file]).digest())
        return Shipment(files, Path.cwd(), home, state.hexdigest()[:24])

    def pack(self, job: object, case: Case | None) -> bytes:
        """Marks each path that will be in the mirror."""
        files = [*self.files, *([case.file.resolve()] if case else [])]
        shipped = {*files, *(folder for file in files for folder in file.parents)}
        return _dumps(
            job, lambda each: each.resolve() if isinstance(each, Path) and each.resolve() in shipped else None
        )

    def unpack(self, packed: bytes) -> tuple[object, Path]:
        """On the other machine: the job and the mirror. The working directory moves into that."""
        mirror = self._mirror()
        os.chdir(_within(mirror, self.folder))
        return _loads(packed, lambda path: _within(mirror, Path(path))), mirror

    def _mirror(self) -> Path:
        """One that other jobs have made is used again, and so are the builds that are cached for its paths."""
        mirror = cache.folder().resolve() / "shipped" / self.digest
        with contextlib.suppress(OSError):
            os.utime(mirror)
        if not mirror.is_dir():
            mirror.parent.mkdir(parents=True, exist_ok=True)
            _remove_unused(mirror.parent)
            draft = Path(tempfile.mkdtemp(dir=mirror.parent))
            try:
                for folder in (self.folder, self.home or self.folder):
                    _within(draft, folder).mkdir(parents=True, exist_ok=True)
                for file, content in self.files.items():
                    _within(draft, file).parent.mkdir(parents=True, exist_ok=True)
                    _within(draft, file).write_bytes(content)
                draft.rename(mirror)
            except OSError as error:
                shutil.rmtree(draft, ignore_errors=True)
                if not mirror.is_dir():
                    raise SetupError(
                        f"a node cannot store the case's files in {mirror.parent}: {error.strerror}"
                    ) from None
        return mirror


def pack_result(result: object, mirror: Path) -> bytes:
    """Takes the mirror out of every path and message."""

    def restored(each: object) -> object:
        if (type(each) is str or isinstance(each, Path)) and str(mirror) in str(each):
            return type(each)(str(each).replace(str(mirror), "") or "/")
        return None

    return _dumps(result, restored)


def unpack_result(packed: bytes) -> object:
    return _loads(packed, lambda restored: restored)


def _remove_unused(mirrors: Path) -> None:
    for mirror in mirrors.iterdir():
        with contextlib.suppress(OSError):
            if mirror.stat().st_mtime < time.time() - _MIRRORS_KEPT:
                shutil.rmtree(mirror.rename(mirror.with_suffix(".old")))  # so that no job finds half of it


def _within(mirror: Path, path: Path) -> Path:
    return mirror / path.relative_to("/")


def _dumps(value: object, stand_in: Callable[[object], object]) -> bytes:
    """What `stand_in` does not answer None for is stored as its answer, which `_loads` hands to `replace`."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, each: object) -> bytes | None:
            answer = stand_in(each)
            return None if answer is None else pickle.dumps(answer)

    stream = io.BytesIO()
    Pickler(stream).dump(value)
    return stream.getvalue()


def _loads(packed: bytes, replace: Callable[[str | Path], object]) -> object:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, stored: bytes) -> object:
            return replace(pickle.loads(stored))

    return Unpickler(io.BytesIO(packed)).load()
