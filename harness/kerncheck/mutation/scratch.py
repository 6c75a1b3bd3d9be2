"""A compile cache for mutants, which starts as the user's and is thrown away."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator

from kerncheck.compile import cache

_VARIABLE = "KERNCHECK_CACHE"
_KEPT = 600.0  # seconds


@contextlib.contextmanager
def scratch_cache() -> Iterator[Callable[[], None]]:
    """Processes that start meanwhile use it. It gives a function that removes what is too old to be of use."""
    own, before = cache.folder(), os.environ.get(_VARIABLE)
    with tempfile.TemporaryDirectory(prefix="kerncheck-mutants-", ignore_cleanup_errors=True) as scratch:
        os.environ[_VARIABLE] = scratch
        try:
            folder = cache.folder()
            for entry in own.iterdir():  # the emulator's own code is there, and slow to make
                if entry.suffix in (".json", ".cubin"):
                    with contextlib.suppress(OSError):
                        (folder / entry.name).symlink_to(entry)
            yield lambda: cache.trim(0, _KEPT)
        finally:
            if before is None:
                del os.environ[_VARIABLE]
            else:
                os.environ[_VARIABLE] = before
