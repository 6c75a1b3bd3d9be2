"""The files that a case may read. Imports and includes cannot be listed beforehand, so whole folders count."""

import contextlib
import hashlib
import importlib.metadata
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from kerncheck.case.model import Case, CudaTarget, Function
from kerncheck.case.project import find_project
from kerncheck.errors import SetupError, display_path

MOST_BYTES = 256 * 2**20
MOST_ENTRIES = 200_000

_HEADERS = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc")
_SUFFIXES = (".py", ".cu", ".c", ".cc", ".cpp", ".ptx", ".cubin", ".so", *_HEADERS)
_BUNDLED = Path(__file__).resolve().parents[1] / "bundled"


class SourceIndex:
    """Walks and reads each folder once, however many cases share it."""

    def __init__(self) -> None:
        self._sources_in = cache(_sources_in)
        self._digest_of_folder = cache(_digest_of_folder)

    def files_of(self, case: Case) -> list[Path]:
        """The files that it names, and the source files in its project, or with no project in those files' folders."""
        return sorted({*_named(case), *(file for root in _roots(case) for file in self._sources_in(root))})

    def digest(self, case: Case, environment: Mapping[str, str]) -> str:
        """It changes with the case, any of its files, any installed package's version, and the back end."""
        machine = sorted((key, value) for key, value in environment.items() if key != "shard")
        folders = [self._digest_of_folder(root) for root in _roots(case)]
        parts = [machine, _installed(), _digest_of([case.file, *_named(case)]), folders]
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
    for target in (case.target, case.same_bits_as, case.reference):
        if isinstance(target, CudaTarget):
            yield target.path.resolve()
        elif isinstance(target, Function) and isinstance(target.module, Path):
            yield target.module.resolve()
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
        if entries > MOST_ENTRIES or size > MOST_BYTES:
            limit = f"{MOST_BYTES // 2**20} MiB of source files or {MOST_ENTRIES:,} entries"
            raise SetupError(f"{display_path(root)} has more than {limit}. Put a pyproject.toml nearer to the case")
    return files


def _may_hold_sources(folder: Path) -> bool:
    is_environment = any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (folder.name.startswith(".") or folder.name in ("node_modules", "__pycache__") or is_environment)


@cache
def _installed() -> list[str]:
    return sorted({f"{each.name}=={each.version}" for each in importlib.metadata.distributions()})
