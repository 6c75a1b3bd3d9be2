"""Finds the files that a case needs, and carries them and a job to another machine.

There they stand in a *mirror*: a folder in the cache that repeats their absolute paths on this machine.
"""

import contextlib
import hashlib
import importlib.metadata
import io
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kerncheck.case.model import Case, CudaTarget, Function
from kerncheck.case.project import find_project, project_defaults, sets_compile_commands
from kerncheck.compile.cache import folder as cache_folder
from kerncheck.errors import SetupError, display_path

_MOST_BYTES = 256 * 2**20
_MOST_ENTRIES = 200_000
_MIRRORS_KEPT = 7 * 86400.0  # seconds since a job began in one
_HEADERS = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc")
_SUFFIXES = (".py", ".cu", ".c", ".cc", ".cpp", ".ptx", ".cubin", ".so", *_HEADERS)
_BUNDLED = Path(__file__).resolve().parents[1] / "bundled"


class SourceIndex:
    """Walks and reads each folder once, however many cases share it."""

    def __init__(self) -> None:
        self._sources_in = cache(_sources_in)
        self._digest_of_folder = cache(_digest_of_folder)

    def files_of(self, case: Case) -> list[Path]:
        """Lists the files that the case names, and the source files in its project and in those files' folders."""
        return sorted({*_named(case), *(file for root in _roots(case) for file in self._sources_in(root))})

    def digest(self, case: Case, environment: Mapping[str, str]) -> str:
        """Gives a hash that changes with the case, its files, any installed package's version, and the back end."""
        machine = sorted((key, value) for key, value in environment.items() if key != "shard")
        folders = [self._digest_of_folder(root) for root in _roots(case)]
        parts = [machine, _installed(), _digest_of([case.file, *_named(case)]), folders]
        if sets_compile_commands(case.file.parent):
            parts.append(_digest_of([Path(str(project_defaults(case.file.parent)["compile_commands"]))]))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _roots(case: Case) -> list[Path]:
    if case.file.resolve().is_relative_to(_BUNDLED):
        return [_BUNDLED]
    roots = {path.parent for path in (case.file.resolve(), *_named(case), find_project(case.file)) if path}
    return [root for root in sorted(roots) if not any(other in root.parents for other in roots)]


def _digest_of_folder(root: Path) -> str:
    try:
        return _digest_of(sorted(_sources_in(root)))
    except SetupError:
        return ""


def _digest_of(files: Iterable[Path]) -> str:
    state = hashlib.sha256()
    for file in files:
        with contextlib.suppress(OSError), file.open("rb") as stream:
            state.update(hashlib.file_digest(stream, "sha256").digest())
    return state.hexdigest()


def _named(case: Case) -> Iterator[Path]:
    for target in (case.target, case.same_bits_as, case.reference, case.validator):
        if isinstance(target, CudaTarget):
            yield from (file.resolve() for file in target.files)
        elif isinstance(target, Function) and isinstance(target.module, Path):
            yield target.module.resolve()
    if sets_compile_commands(case.file.parent) and (project := find_project(case.file.parent)):
        yield project  # so that a `Module` on another machine misses the database, and does not go without its options
    yield from (item.resolve() for entry in case.examples for item in entry.data.values() if isinstance(item, Path))
    yield from (edit.file.resolve() for fault in case.faults.values() for edit in fault.edits)


def _sources_in(root: Path) -> list[Path]:
    files, entries, size = [], 0, 0
    for parent, folders, names in os.walk(root):
        folder = Path(parent)
        folders[:] = [name for name in folders if _may_hold_sources(folder / name)]
        for file in (folder / name for name in names if Path(name).suffix in _SUFFIXES):
            with contextlib.suppress(OSError):  # it is out of reach, or a build has just removed it
                if file.is_file():
                    size += file.stat().st_size
                    files.append(file)
        entries += len(names) + len(folders)
        if entries > _MOST_ENTRIES or size > _MOST_BYTES:
            limit = f"{_MOST_BYTES // 2**20} MiB of source files or {_MOST_ENTRIES:,} entries"
            raise SetupError(f"{display_path(root)} has more than {limit}. Put a pyproject.toml nearer to the case")
    return files


def _may_hold_sources(folder: Path) -> bool:
    is_environment = any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (folder.name.startswith(".") or folder.name in ("node_modules", "__pycache__") or is_environment)


@cache
def _installed() -> list[str]:
    return sorted({f"{each.name}=={each.version}" for each in importlib.metadata.distributions()})


@dataclass(frozen=True)
class Shipment:
    """The files that jobs need. A case's own file is not among them: its job carries it, so many share a shipment."""

    files: dict[Path, bytes]
    folder: Path  # the working directory, so that messages name the same relative paths everywhere
    home: Path | None  # the cases' folder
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
        """Pickles the job, and marks each path in it that will be in the mirror."""
        files = [*self.files, *([case.file.resolve()] if case else [])]
        shipped = {*files, *(folder for file in files for folder in file.parents)}
        return _dumps(
            job, lambda each: each.resolve() if isinstance(each, Path) and each.resolve() in shipped else None
        )

    def unpack(self, packed: bytes) -> tuple[object, Path]:
        """On the other machine, gives the job and the mirror, and moves the working directory into the mirror."""
        mirror = self._mirror()
        os.chdir(_within(mirror, self.folder))
        return _loads(packed, lambda path: _within(mirror, Path(path))), mirror

    def _mirror(self) -> Path:
        """Makes the mirror, or reuses another job's together with the builds that are cached for its paths."""
        mirror = cache_folder().resolve() / "shipped" / self.digest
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
                    cause = f"a node cannot store the case's files in {mirror.parent}: {error.strerror}"
                    raise SetupError(cause) from None
        return mirror


def pack_result(result: object, mirror: Path) -> bytes:
    """Pickles the result, with the mirror taken out of every path and message."""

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
    """Pickles `value`. An object for which `stand_in` gives a substitute is stored as that, for `_loads` to replace."""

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
