"""Keeps what the compilers made on disk, for any number of processes at once.

An entry is `KEY.json` and a cubin named by its own digest. Both appear by rename and are checked when they are read, so
a damaged entry is only a miss. A file's modification time is that of its last use.
"""

import fcntl
import hashlib
import json
import os
import pickle
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from kerncheck import phases
from kerncheck.errors import SetupError

Record = dict[str, Any]
T = TypeVar("T")

_DEFAULT_MIB = 1024
_KEEP_SECONDS = 6 * 3600.0  # seconds after its last use, in which a process may still load a cubin that it was given
_TRIM_EVERY = 600.0
_SECONDS_AN_INSTANTIATION = 60.0

_callbacks: list[Callable[[bool], None]] = []
_compiling: set[int] = set()
_claimed: set[Path] = set()
_guard = threading.Lock()


def on_compile(callback: Callable[[bool], None]) -> None:
    """Has `callback` called with True when this process starts to compile or wait for a compile, and False after.

    Compiles that overlap in threads count as one.
    """
    _callbacks.append(callback)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:40]


def folder() -> Path:
    """KERNCHECK_CACHE, or `kerncheck` in the user's cache folder; a temporary folder if that cannot be written."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return _usable(os.environ.get("KERNCHECK_CACHE") or f"{home}/kerncheck")


def fetch(
    inputs: object,
    make: Callable[[], tuple[Record, bytes]],
    current: Callable[[Record], bool] = lambda _: True,
    instantiations: int = 0,
) -> tuple[Record, Path]:
    """The record and the cubin for `inputs`, from the cache if `current` accepts the record, else from `make`.

    A worker's time limit grows with the `instantiations` that are compiled together.
    """
    entry = _entry(inputs)
    if (found := _load(entry)) and current(found[0]):
        return found
    with _announced(instantiations), _locked(entry.with_suffix(".lock")):
        if (found := _load(entry)) and current(found[0]):
            return found
        record, cubin = make()
        binary = store(cubin)
        body = json.dumps([record, binary.name]).encode()
        _write(entry, digest(body).encode() + b"\n" + body)
        _trim_now_and_then()
    return record, binary


def kept(inputs: object, make: Callable[[], T]) -> T:
    """What `make` gives, or gave in any process for the same `inputs`. It must pickle."""
    _, file = fetch(inputs, lambda: ({}, zlib.compress(pickle.dumps(make()), 1)))
    value: T = pickle.loads(zlib.decompress(file.read_bytes()))
    return value


@contextmanager
def claim(wanted: Mapping[str, object]) -> Iterator[list[str]]:
    """The keys of `wanted` whose inputs have no entry yet, nor anyone making one. Other processes wait for those.

    Their lock files are all links to one, since a process may open only so many files.
    """
    absent = {key: entry.with_suffix(".lock") for key in wanted if not (entry := _entry(wanted[key])).exists()}
    own, mine = folder() / f"{os.urandom(8).hex()}.tmp", {}
    with _locked(own):
        try:
            for key, lock in absent.items():
                try:
                    os.link(own, lock)
                except FileExistsError:
                    continue
                except OSError:  # not every file system has links
                    pass
                mine[key] = lock
            _claimed.update(mine.values())
            yield list(mine)
        finally:
            _claimed.difference_update(mine.values())
            for lock in mine.values():
                with suppress(OSError):
                    lock.unlink()


def store(cubin: bytes) -> Path:
    """A file that holds `cubin`."""
    path = folder() / f"{digest(cubin)}.cubin"
    if not _intact(path):
        _write(path, cubin)
    return path


def trim(size: int, keep_seconds: float) -> None:
    """Removes the least recently used files until `size` bytes are left, but none used within `keep_seconds`."""
    with _flocked(folder(), fcntl.LOCK_EX), suppress(OSError):
        files = []
        for file in folder().iterdir():
            with suppress(OSError):  # a draft that has just been renamed
                if file.suffix in (".json", ".cubin", ".tmp") and not file.is_symlink():
                    status = file.stat()
                    files.append((status.st_mtime, status.st_size, file))
        excess = sum(own for _, own, _ in files) - size
        for used, own, file in sorted(files):
            if excess <= 0 or used > time.time() - keep_seconds:
                break
            file.unlink(missing_ok=True)
            excess -= own


def _trim_now_and_then() -> None:
    limit = os.environ.get("KERNCHECK_CACHE_MIB") or str(_DEFAULT_MIB)
    if not limit.isdecimal():
        raise SetupError(f"KERNCHECK_CACHE_MIB must be a whole number, not {limit!r}")
    mark = folder() / "trimmed"
    with suppress(OSError):
        if not mark.exists() or abs(time.time() - mark.stat().st_mtime) > _TRIM_EVERY:
            mark.touch()
            trim(int(limit) * 2**20, _KEEP_SECONDS)


def _entry(inputs: object) -> Path:
    return folder() / f"{digest(ascii((_own_digest(), inputs)).encode())}.json"


def _load(entry: Path) -> tuple[Record, Path] | None:
    try:
        check, _, body = _use(entry).partition(b"\n")
    except OSError:
        return None
    if check != digest(body).encode():
        return None
    record, name = json.loads(body)
    return (record, entry.with_name(name)) if _intact(entry.with_name(name)) else None


def _intact(binary: Path) -> bool:
    try:
        return digest(_use(binary)) == binary.stem
    except OSError:
        return False


def _use(file: Path) -> bytes:
    """Reads the file and marks it as used, so that no `trim` that is under way or begins soon removes it."""
    with _flocked(file.parent, fcntl.LOCK_SH), suppress(OSError):
        os.utime(file)
    return file.read_bytes()


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        cure = "Set KERNCHECK_CACHE to another folder"
        raise SetupError(f"cannot write to the compile cache {path.parent}: {error.strerror}. {cure}") from None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Holds a lock file, so that other processes wait for this compile and do not repeat it."""
    if path in _claimed:
        yield
        return
    with _flocked(path, fcntl.LOCK_EX, os.O_CREAT | os.O_RDWR):
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def _flocked(path: Path, kind: int, flags: int = os.O_RDONLY) -> Iterator[None]:
    """Locks `path` if the file system can. Locks only save work, so results are right without them."""
    descriptor = None
    try:
        with suppress(OSError):
            descriptor = os.open(path, flags, 0o666)
            fcntl.flock(descriptor, kind)
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if a forked child holds a copy
            os.close(descriptor)


@contextmanager
def _announced(instantiations: int) -> Iterator[None]:
    """Calls the `on_compile` callbacks around the outermost compile."""
    token = object()
    with _guard:
        if not _compiling:
            for callback in _callbacks:
                callback(True)
        _compiling.add(id(token))
    phases.allow_compile(_SECONDS_AN_INSTANTIATION * instantiations)
    try:
        yield
    finally:
        with _guard:
            _compiling.remove(id(token))
            if not _compiling:
                for callback in _callbacks:
                    callback(False)


@cache
def _usable(wanted: str) -> Path:
    with suppress(OSError, RuntimeError):
        path = Path(wanted).expanduser().absolute() / "compiled"
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        return path
    # A run's workers should share this one, but others can create it first.
    path = Path(tempfile.gettempdir(), f"kerncheck-cache-{os.getuid()}")
    with suppress(OSError):
        path.mkdir(mode=0o700, exist_ok=True)
        if path.lstat().st_uid == os.getuid() and path.lstat().st_mode & 0o777 == 0o700:
            return path
    return Path(tempfile.mkdtemp(prefix="kerncheck-cache-"))


@cache
def _own_digest() -> str:
    """A digest of this folder's code, which holds the prelude, the default options and the layout of a record."""
    return digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))
