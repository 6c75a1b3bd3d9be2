"""Calls a launcher against the stand-in runtime, and says what went wrong on the host's side."""

import ctypes
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.cpu.backend import CANARY
from kerncheck.compile.arguments import Pointer
from kerncheck.compile.host.linking import link_for_stand_in
from kerncheck.compile.host.objects import Objects
from kerncheck.compile.names import demangle
from kerncheck.errors import KerncheckError, UnsupportedError, own_failure
from kerncheck.host import tensors
from kerncheck.host.api import FUNCTIONS
from kerncheck.host.api.devices import properties
from kerncheck.host.api.driver import lacking
from kerncheck.host.api.kernels import LaunchRefusedError
from kerncheck.host.api.torch_cuda import GUARD_FUNCTIONS
from kerncheck.host.library import Ended, Ending, Library, Returned, StreamHandle, Supplied
from kerncheck.host.runtime import AFTER, BEFORE, Failure, Runtime
from kerncheck.host.statuses import RefusedError, Status, name_of
from kerncheck.host.streams import Capture, Stream
from kerncheck.host.torch_device import as_torchs_device
from kerncheck.kinds import Kind
from kerncheck.launch import Footprint, KernelError, LauncherError, Observation

_Dispatch = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
_WORDS = 12
# A launcher that leaks more than this starts afresh, or each execution would be slower than the last.
_MOST_ALLOCATIONS, _MOST_BYTES, _MOST_HANDLES = 512, 2 << 30, 4096


class StandIn:
    """One launcher's process, as it were. After an error that would end a real one, the next call starts another."""

    def __init__(self, objects: Objects, backend: Backend) -> None:
        self._objects, self._backend = objects, backend
        self._file = link_for_stand_in(
            objects, [*filter(str.isidentifier, FUNCTIONS), "cuGetProcAddress_v2"], properties(backend.arch)
        )
        self._callback = _Dispatch(self._dispatch)
        self._library: Library | None = None
        self._stopped: BaseException | None = None
        self._thread = self._depth = 0
        self.runtime = self._new_runtime()

    @property
    def side_stream(self) -> StreamHandle:
        """A non-blocking stream of the caller's."""
        return StreamHandle(self.runtime.side_stream)

    def call(self, index: int, supplied: Sequence[Supplied], stream: StreamHandle, trial: Trial) -> Returned:
        """Raises KernelError for a finding that leaves no results, and LauncherError if the launcher raises."""
        with self._between_callers_work(stream, trial) as caller:
            ended = self._enter(index, supplied)
            self._judge(ended)
            on_device = [each for each in ended.tensors if each is not None and each.is_cuda]
            self.runtime.timeline.submit(caller, AFTER, lambda: Footprint(written=tensors.spans_of(on_device)))
            return self._for_the_checks(ended.tensors)

    def capture(
        self, index: int, supplied: Sequence[Supplied], stream: StreamHandle, trial: Trial
    ) -> tuple[Capture, Returned]:
        """Makes the call while its stream is captured, as `torch.cuda.graph` does."""
        with self._between_callers_work(stream, trial) as caller:
            timeline = self.runtime.timeline
            timeline.finish_all()
            timeline.begin_capture(caller, is_relaxed=False)
            ended = self._enter(index, supplied)
            if self.runtime.failures and caller.capture and caller.capture.failure:
                raise KernelError(Kind.GRAPH, f"cannot be captured: {self.runtime.failures[0]}")
            self._judge(ended)
            try:
                graph = timeline.end_capture(caller)
            except RefusedError as error:
                raise KernelError(Kind.GRAPH, f"cannot be captured: {error.why}") from None
            if graph.hazard:
                raise KernelError(Kind.GRAPH, f"cannot be replayed: {graph.hazard}")
            if graph.doubt:
                trial.unchecked[Kind.GRAPH] = graph.doubt
            return graph, self._for_the_checks(ended.tensors)

    def replay(self, graph: Capture, stream: StreamHandle, trial: Trial) -> None:
        with self._between_callers_work(stream, trial) as caller:
            try:
                self.runtime.timeline.replay(graph, caller)
            except RefusedError as error:
                raise KernelError(Kind.GRAPH, f"cannot be replayed: {error.why}") from None
        self.runtime.timeline.finish_all()

    def destroy(self, graph: Capture) -> None:
        memory = self.runtime.memory
        for block in filter(None, map(memory.allocated.get, graph.allocations)):
            memory.free(block)

    @contextmanager
    def _between_callers_work(self, stream: StreamHandle, trial: Trial) -> Iterator[Stream]:
        """The caller has just written every buffer on its stream, and will use them all there straight afterwards."""
        runtime, regions = self.runtime, [] if self.runtime.is_planning else list(trial.regions.values())
        runtime.trial, runtime.failures, runtime.failed_launch, runtime.last_error = trial, [], None, None
        runtime.default_is_per_thread, runtime.current_stream = False, stream.handle
        for kind in (Kind.UNWRITTEN, Kind.UNINITIALIZED):  # the stand-in poisons memory, whatever `malloc` does
            trial.unchecked.pop(kind, None)
        runtime.memory.adopt(regions, CANARY)
        caller, timeline = runtime.stream(stream.handle), runtime.timeline
        timeline.follow(caller, runtime.caller)  # a caller that changes streams orders them
        runtime.caller = caller
        everything = Footprint(written=sorted((each.address, each.address + each.size) for each in regions))
        try:
            timeline.submit(caller, BEFORE, lambda: everything)
            yield caller
            if timeline.captures:
                raise KernelError(Kind.LAUNCH, "the launcher begins to capture a stream, and never ends that")
            timeline.submit(caller, AFTER, lambda: everything)
            trial.checked |= {Kind.LAUNCH, Kind.RACE}
        except KernelError as error:
            trial.record(error)
            self._stopped = self._stopped or error
            raise
        finally:
            trial.observations += [runtime.race(conflict) for conflict in timeline.conflicts[:1]]
            self._tidy()

    def _enter(self, index: int, supplied: Sequence[Supplied]) -> Ended:
        """Runs host code, which may first have to be loaded."""
        self._thread = threading.get_ident()
        uses_torch = self._objects.uses_torch
        supplied = [each._replace(tensor=_on_device(each) if uses_torch else None) for each in supplied]
        with self._lending_to_torch() if uses_torch else nullcontext():
            self._give_to_host()
            try:
                library = self._library or self._load()
                ended = None if self._stopped else library.call(index, supplied)
            finally:
                self._give_to_device()
        if self._stopped or ended is None:
            raise self._stopped or AssertionError
        if ended.how is Ending.EXITED:
            self._stopped = LauncherError()
        self.runtime.trial.narrowed |= ended.narrowed
        self.runtime.trial.notes += ended.notes
        return ended

    def _new_runtime(self) -> Runtime:
        runtime = Runtime(self._objects, self._backend)
        runtime.inside = self._serving_torch  # type: ignore[method-assign]
        return runtime

    @contextmanager
    def _lending_to_torch(self) -> Iterator[None]:
        """A launcher that is stopped cannot undo its own guards, so this does."""
        with (
            as_torchs_device(self.runtime),
            torch._C._PreserveDispatchKeyGuard(),
            torch.set_grad_enabled(torch.is_grad_enabled()),
        ):
            yield

    @contextmanager
    def _serving_torch(self) -> Iterator[None]:
        with self._serving():
            try:
                yield
            except (KernelError, LauncherError):
                raise
            except (RuntimeError, IndexError, ValueError) as error:  # an op's own check
                raise LauncherError(f"c10::Error: {error}") from None

    def _load(self) -> Library:
        runtime = self.runtime

        def look_up(function: str, name: str) -> int:
            if self._library is None:
                raise UnsupportedError(f"the CPU back end cannot answer {runtime.serving} in a static's constructor")
            found = self._library.symbols[function]
            found.restype = ctypes.c_uint64
            return int(found(name.encode()))

        runtime.function_address = partial(look_up, "kerncheck_function")
        runtime.property_offset = partial(look_up, "kerncheck_offset")
        self._library = Library(self._file, ctypes.cast(self._callback, ctypes.c_void_p).value or 0)
        return self._library

    def _for_the_checks(self, returned: Returned) -> Returned:
        """The same memory, as CPU tensors."""
        if self.runtime.is_planning:
            return [
                each if each is None else torch.empty(each.shape, dtype=each.dtype, device="meta") for each in returned
            ]
        for each in returned:
            if each is not None and each.is_cuda:
                tensors.require_allocated(self.runtime, each)
        return [each if each is None else tensors.on_host(each) for each in returned]

    def _dispatch(self, symbol: bytes, words: "ctypes._Pointer[ctypes.c_uint64]") -> None:
        """No exception can get out of a callback, so the shim is told to leave the launcher."""
        try:
            # Torch's guards are undone while an op's exception passes, which must not be cut short.
            is_guard = self._stopped is not None and _plain_name(symbol.decode())[0] in GUARD_FUNCTIONS
            with nullcontext() if is_guard else self._serving():
                answer = self._serve(symbol.decode(), iter(words[:_WORDS]))
            words[_WORDS + 1], words[_WORDS] = divmod(answer, 2**64)
        except Exception:
            words[_WORDS], words[_WORDS + 2] = Status.Unknown, not self._depth  # never out of Python's own frames

    @contextmanager
    def _serving(self) -> Iterator[None]:
        """Surrounds all that the launcher asks for. An exception is kept, to be raised once the launcher is left."""
        try:
            if self._stopped is not None:
                raise self._stopped
            if threading.get_ident() != self._thread:
                raise UnsupportedError("the CPU back end cannot run a launcher that uses CUDA in a second thread")
            self._depth += 1
            try:
                if self._depth == 1:  # an op of torch's may ask for more
                    self._give_to_device()
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self._give_to_host()
        except (KerncheckError, KernelError, LauncherError, MemoryError) as error:
            self._stopped = error
            raise
        except RefusedError as error:  # in one of torch's ops
            self._stopped = LauncherError(f"c10::Error: {name_of(error.status)}: {error.why}")
            raise
        except Exception:
            self._stopped = own_failure()
            raise

    def _serve(self, symbol: str, words: Iterator[int]) -> int:
        runtime = self.runtime
        name, runtime.default_is_per_thread = _plain_name(symbol)
        runtime.serving = name
        if name not in FUNCTIONS:
            raise lacking(name)
        try:
            return FUNCTIONS[name](runtime, words)
        except RefusedError as error:
            failure = Failure(name, error.status, error.why, isinstance(error, LaunchRefusedError))
            runtime.failures.append(failure)
            if name.lstrip("_").startswith("cuda"):  # the driver's functions leave no error behind
                runtime.last_error = failure
            if failure.is_launch:
                runtime.failed_launch = failure
            return error.status

    def _give_to_host(self) -> None:
        runtime = self.runtime
        for writer in runtime.memory.give_to_host(runtime.timeline.unfinished(), runtime.poison):
            hint = f"what {writer} writes to pinned or managed memory is there only once the host has waited for it"
            runtime.trial.unwritten_reads += [] if hint in runtime.trial.unwritten_reads else [hint]

    def _give_to_device(self) -> None:
        if found := self.runtime.memory.give_to_device():
            work, block = found
            message = f"the host writes {block.region.name} while {work.what} on {work.stream.name} may still use it"
            self.runtime.trial.observations.append(Observation(Kind.RACE, message))

    def _judge(self, ended: Ended) -> None:
        runtime = self.runtime
        failure = runtime.failed_launch or runtime.last_error
        if ended.how is Ending.RETURNED and not ended.status:
            if failure:
                then = f"then returns {ended.what}" if ended.what else "ignores that"
                raise KernelError(Kind.LAUNCH, f"{_with_cause(failure, runtime)}\nThe launcher {then}.")
            return
        how = {Ending.RETURNED: f"returns {name_of(ended.status)}", Ending.THREW: f"throws {ended.what}"}
        ending = how.get(ended.how, f"ends the process with {ended.what}")
        if runtime.failures:
            cause = _with_cause(failure or runtime.failures[-1], runtime)
            raise KernelError(Kind.LAUNCH, f"{cause}\nThe launcher then {ending}.")
        if ended.how is Ending.RETURNED and not runtime.is_planning:  # it may be turning down an architecture
            raise KernelError(Kind.LAUNCH, f"the launcher {ending}")
        raise LauncherError(f"it {ending}" if ended.how is Ending.RETURNED else ended.what)

    def _tidy(self) -> None:
        runtime = self.runtime
        runtime.memory.adopt((), 0)
        runtime.free_dropped()
        runtime.timeline.settle(runtime.memory.lasting)
        sizes = [block.region.size for block in runtime.memory.allocated.values()]
        leaks = len(sizes) > _MOST_ALLOCATIONS or runtime.handle_count > _MOST_HANDLES
        if self._stopped or leaks or (sum(sizes) > _MOST_BYTES and not runtime.is_planning):
            if self._library is not None and not self._objects.uses_torch:  # a tensor may have a deleter in it
                self._library.close()
            if not runtime.is_planning:
                from kerncheck.emulator.emulator import reset_variables

                for part in self._objects.parts:
                    reset_variables(part.source)
            self._library = self._stopped = None
            self.runtime = self._new_runtime()


def _on_device(supplied: Supplied) -> torch.Tensor | None:
    if supplied.tensor is None or not isinstance(supplied.value, Pointer):
        return None
    storage = tensors.storage_at(supplied.value.address, tensors.extent(supplied.tensor), tensors.CUDA, supplied.tensor)
    return tensors.over(storage, supplied.tensor, 0)


def _with_cause(failure: Failure, runtime: Runtime) -> str:
    """A launch often fails because an earlier call did."""
    return "\n".join(map(str, dict.fromkeys([failure, runtime.failures[0]])))


@cache
def _plain_name(symbol: str) -> tuple[str, bool]:
    """The function's name in the manual, and whether this form of it takes stream 0 for the thread's own."""
    name = demangle(symbol)[0] if symbol.startswith("_Z") else symbol
    return re.sub(r"(?:_v\d)?(?:_ptsz|_ptds)?$", "", name), name.endswith(("_ptsz", "_ptds"))
