"""Calls a launcher against the real CUDA runtime."""

from collections.abc import Sequence

from kerncheck.backends.base import Backend, Trial
from kerncheck.compile.host.linking import link_for_gpu
from kerncheck.compile.host.objects import Objects
from kerncheck.host.library import Ending, Library, Returned, StreamHandle, Supplied
from kerncheck.host.statuses import name_of
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, LauncherError

_NO_RACES = "on a GPU a launcher's kernels get no delays, and its streams are not followed: use --backend cpu"
_OWN_MEMORY = "On a GPU, what the launcher itself allocates is not poisoned or guarded. `--backend cpu` checks that."


class OnGpu:
    def __init__(self, objects: Objects, backend: Backend) -> None:
        self._backend, self._library = backend, Library(link_for_gpu(objects))
        self._allocates = any(
            name.startswith(("cudaMalloc", "cuMemAlloc")) for part in objects.parts for name in part.imports
        )

    def call(self, index: int, supplied: Sequence[Supplied], stream: StreamHandle, trial: Trial) -> Returned:
        trial.unchecked[Kind.RACE] = _NO_RACES
        trial.notes += [_OWN_MEMORY] if self._allocates else []
        ended = self._library.call(index, supplied)
        trial.narrowed |= ended.narrowed
        trial.notes += ended.notes
        left = int(self._library.symbols.kerncheck_last_error())
        if self._backend.is_ruined():  # a kernel has faulted, which the back end reports
            return ended.tensors
        if ended.how is not Ending.RETURNED:
            raise LauncherError(ended.what)
        if ended.status or left:
            what = f"returns {name_of(ended.status)}" if ended.status else f"ignores {name_of(left)}"
            trial.record(error := KernelError(Kind.LAUNCH, f"the launcher {what}"))
            raise error
        return ended.tensors
