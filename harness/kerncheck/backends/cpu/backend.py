"""Runs torch on the CPU, and the PTX of CUDA and Triton kernels in the emulator."""

import ctypes
import gc
import importlib
import os
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import UUID

import numpy as np
import numpy.typing as npt
import torch

from kerncheck.backends.base import Backend, Trial, stray_write
from kerncheck.backends.conditions import Conditions
from kerncheck.compile.limits import DEFAULT_ARCH, DEFAULT_SHARED, limits_of, violations
from kerncheck.compile.options import split_arch
from kerncheck.errors import NoGpuError
from kerncheck.imports import after_import
from kerncheck.kinds import Kind
from kerncheck.launch import Footprint, KernelError, Launch, Region, TiledTensor
from kerncheck.phases import Phase, during

if TYPE_CHECKING:
    from kerncheck.emulator.emulator import EmulatorSettings, Outcome

Emulate = Callable[[Launch, Sequence[Region], "EmulatorSettings"], "Outcome"]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
_ON = 0x100  # only the low byte is the pattern, and zero would switch it off

_mallopt = getattr(ctypes.CDLL(None), "mallopt", None)

_LARGEST_TABLE = 1 << 20  # bytes
_TABLE_TYPES = (torch.int64, torch.uint64, torch.uint8)
_LOWEST, _HIGHEST = 1 << 22, 1 << 48  # the addresses that a heap can have

_NAME = "kerncheck's CPU back end"
_ON_A_REAL_GPU = "a tensor is in a real GPU's memory, which the CPU back end cannot reach. Use `--backend cuda`"

CANARY = 4096
_ALIGNMENT = 512  # as torch's allocator gives on a GPU


@contextmanager
def poisoned(byte: int) -> Iterator[None]:
    """While this is open, `malloc` fills new memory with `byte`."""
    if _mallopt is None:
        yield
        return
    _mallopt(_M_PERTURB, _ON | (byte ^ 0xFF))
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)


def keep_freed_memory() -> None:
    """Has `malloc` hold on to some. Each tensor of a few megabytes would otherwise get new pages from the system."""
    if _mallopt is not None:
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
        _mallopt(_M_TRIM_THRESHOLD, 128 << 20)


@cache
def poison_reaches_torch() -> bool:
    """False where torch, or a preloaded library, brings another allocator."""
    with poisoned(0x5A):
        probes = [torch.empty(size, dtype=torch.uint8) for size in (4, 64, 1000, 1 << 20) for _ in range(4)]
    return all(bool((probe == 0x5A).all()) for probe in probes)


def pointed_to(launch: Launch, tensors: Sequence[torch.Tensor], known: Sequence[Region]) -> list[torch.UntypedStorage]:
    """The live storages, beyond `known`, into which a word of the arguments or of a small integer tensor points."""
    words = addresses_in(launch.arguments, tensors, known)
    return storages_holding(words) if words.size else []


def addresses_in(
    arguments: Sequence[bytes], tensors: Iterable[torch.Tensor], known: Sequence[Region]
) -> npt.NDArray[np.uint64]:
    """The words of the arguments and of small integer tensors that may be addresses, beyond those in `known`."""
    tables = [tensor for tensor in tensors if tensor.dtype in _TABLE_TYPES and 0 < tensor.nbytes <= _LARGEST_TABLE]
    chunks = [*arguments, *(table.flatten().contiguous().view(torch.uint8).cpu().numpy().tobytes() for table in tables)]
    words = np.frombuffer(b"".join(chunk[: len(chunk) // 8 * 8] for chunk in chunks), np.uint64)
    words = words[(words >= _LOWEST) & (words < _HIGHEST)]
    for region in known:
        words = words[~_inside(words, region.address, region.size)]
    return words


def storages_holding(words: npt.NDArray[np.uint64]) -> list[torch.UntypedStorage]:
    live = [each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter)]
    storages = [
        tensor.untyped_storage()
        for tensor in live
        if tensor.layout == torch.strided and (tensor.is_cpu or tensor.is_cuda)
    ]
    return [storage for storage in storages if _inside(words, storage.data_ptr(), storage.nbytes()).any()]


def require_in_host_memory(storage: torch.UntypedStorage) -> None:
    """A storage that says `cuda` may be a played GPU's or a real one's. The system can copy only from the first."""
    if storage.device.type == "cpu" or not storage.nbytes():
        return
    with os.fdopen(os.memfd_create("probe"), "wb", buffering=0) as probe:
        try:
            probe.write((ctypes.c_char * 1).from_address(storage.data_ptr()))
        except OSError:
            raise NoGpuError(_ON_A_REAL_GPU) from None


def _inside(words: npt.NDArray[np.uint64], address: int, size: int) -> npt.NDArray[np.bool_]:
    return (words >= address) & (words <= address + size)


class UnknownPropertyError(AttributeError):
    """A launcher asks for a property of the device that only a real one has."""


class _Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        raise UnknownPropertyError(f"a device's {name} is known only on a GPU")


def device_properties(backend: Backend) -> _Properties:
    limits, (major, minor) = limits_of(backend.arch), divmod(split_arch(backend.arch)[0], 10)
    backend.was_asked = True
    return _Properties(
        name=_NAME,
        major=major,
        minor=minor,
        multi_processor_count=limits.sm_count,
        max_threads_per_multi_processor=limits.threads_per_sm,
        max_threads_per_block=limits.threads_per_block,
        regs_per_multiprocessor=limits.registers_per_block,
        shared_memory_per_block=DEFAULT_SHARED,
        shared_memory_per_block_optin=limits.shared_per_block,
        shared_memory_per_multiprocessor=limits.shared_per_sm or limits.shared_per_block + limits.shared_reserved,
        total_memory=80 << 30,
        L2_cache_size=50 << 20,
        warp_size=32,
        uuid=UUID(int=0),
        gcnArchName=_NAME,
        **dict.fromkeys(("is_integrated", "is_multi_gpu_board", "pci_bus_id", "pci_device_id", "pci_domain_id"), 0),
    )


def answer_device_queries(backend: Backend) -> None:
    """For the rest of this process, and only where torch would raise. `is_available` keeps telling the truth."""
    # `get_device_capability` and `get_device_name` call this one.
    _answer("get_device_properties", partial(device_properties, backend))
    _answer("synchronize", lambda: None)
    index_of = torch.cuda._get_device_index  # type: ignore[attr-defined]

    def index_or_none(device: Any, *args: Any, **kwargs: Any) -> int:
        index = None if _is_cpu(device) else index_of(device, *args, **kwargs)
        return -1 if index is None else int(index)  # `torch.cuda.device(-1)` does nothing

    vars(torch.cuda)["_get_device_index"] = index_or_none


def _answer(name: str, answer: Callable[[], object]) -> None:
    ask: Callable[[Any], object] = getattr(torch.cuda, name)

    def ask_or_answer(device: Any = None) -> object:
        is_planning = Backend.is_planning()  # for any architecture
        return answer() if not is_planning and (_is_cpu(device) or not torch.cuda.is_available()) else ask(device)

    setattr(torch.cuda, name, ask_or_answer)


def _is_cpu(device: object) -> bool:
    return isinstance(device, str | torch.device) and torch.device(device).type == "cpu"


class CpuBackend(Backend):
    name = "cpu"
    sees_races = True

    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.play(DEFAULT_ARCH)
        self._padded: list[tuple[str, npt.NDArray[np.uint8], int, int]] = []

    def play(self, arch: str) -> None:
        """Chooses the GPU to stand in for. Call it before `instrument`."""
        self.arch, self.sm_count = arch, limits_of(arch).sm_count

    def instrument(self, give_up: Callable[[str], NoReturn]) -> None:
        Backend.is_cpus_process = True
        self.emulate_triton()
        answer_device_queries(self)

    def emulate_triton(self) -> None:
        """From now on, this back end runs every Triton kernel of the process, whatever TRITON_INTERPRET says."""
        driver = partial(importlib.import_module, "kerncheck.backends.cpu.triton_jit.driver")
        after_import("triton.knobs", lambda knobs: setattr(knobs.runtime, "interpret", False))
        after_import("triton", lambda _: driver().install(self))
        after_import("torch._dynamo", lambda _: after_import("triton", lambda _: driver().hide_from_dynamo()))

    def describe(self) -> dict[str, str]:
        number, _ = split_arch(self.arch)
        return {"device": f"{platform.machine()} CPU", "arch": self.arch, "__CUDA_ARCH__": f"{number}0"}

    def allocate(self, name: str, size: int, fill: int) -> torch.UntypedStorage:
        assert self.trial is not None
        memory = np.full(size + 2 * CANARY + _ALIGNMENT, self.trial.conditions.padding_of(name), np.uint8)
        start = CANARY + -(memory.ctypes.data + CANARY) % _ALIGNMENT
        memory[start : start + size] = fill
        self._padded.append((name, memory, start, size))
        return torch.from_numpy(memory[start : start + size]).untyped_storage()

    def settings_for(self, conditions: Conditions) -> "EmulatorSettings":
        from kerncheck.emulator.emulator import EmulatorSettings

        return EmulatorSettings(
            shared_poison=conditions.poison.shared,
            global_poisons=frozenset({conditions.poison.output, conditions.poison.scratch} - {0}),
            schedule=conditions.schedule or 0,
            find_races=conditions.thorough,
            probes=conditions.probes,
            sm_count=self.sm_count,
            padding=conditions.poison.padding if conditions.survive_strays else None,
        )

    def _encode(self, tensor: TiledTensor) -> bytes:
        from kerncheck.emulator.emulator import tensor_map

        return tensor_map(tensor)

    def _launch(self, launch: Launch, tensors: Sequence[torch.Tensor], trial: Trial | None) -> None:
        self.emulate(launch, {f"tensor argument {place}": tensor for place, tensor in enumerate(tensors, 1)}, trial)

    def emulate(
        self, launch: Launch, tensors: Mapping[str, torch.Tensor], trial: Trial | None, run: Emulate | None = None
    ) -> None:
        """The kernel may touch the trial's buffers and these tensors. `run` stands in for the emulator's `emulate`."""
        if problems := violations(launch.kernel, launch.geometry):
            raise KernelError(Kind.LAUNCH, f"{launch.kernel.name} cannot launch: {'; '.join(problems)}")
        if (played := self.played) is None:
            self._emulate(launch, tensors, trial, run, False)
        else:  # a graph runs it later, perhaps in another trial
            played.take_arguments(launch.kernel.name, tensors)
            on_host = {name: played.on_host(tensor) for name, tensor in tensors.items()}
            played.launch(launch.kernel.name, lambda needed: self._emulate(launch, on_host, self.trial, run, needed))

    def _emulate(
        self,
        launch: Launch,
        tensors: Mapping[str, torch.Tensor],
        trial: Trial | None,
        run: Emulate | None,
        needs_footprint: bool,
    ) -> Footprint:
        # The emulator's code generator is slow to import, and torch targets never need it.
        from kerncheck.emulator.emulator import EmulatorSettings, emulate

        regions = dict(trial.regions) if trial else {}
        for name, tensor in tensors.items():
            require_in_host_memory(storage := tensor.untyped_storage())
            regions.setdefault(storage.data_ptr(), Region(name, storage.data_ptr(), storage.nbytes()))
        for storage in pointed_to(launch, list(tensors.values()), list(regions.values())):
            require_in_host_memory(storage)
            regions.setdefault(
                storage.data_ptr(), Region("a tensor passed by address", storage.data_ptr(), storage.nbytes())
            )
        if trial is None:
            emulate(launch, list(regions.values()), EmulatorSettings(find_races=False, sm_count=self.sm_count))
            return Footprint()
        settings = self.settings_for(trial.conditions)
        if needs_footprint:
            settings = replace(settings, find_races=True, footprint=True)
        outcome = self.run(launch, list(regions.values()), settings, run)
        trial.observations += outcome.observations
        trial.unwritten_reads += outcome.unwritten_reads
        trial.origins += outcome.origins
        return outcome.footprint or Footprint()

    def run(
        self, launch: Launch, regions: Sequence[Region], settings: "EmulatorSettings", run: Emulate | None = None
    ) -> "Outcome":
        """Every launch of a trial reaches the emulator here."""
        from kerncheck.emulator.emulator import emulate, prepare

        with during(Phase.COMPILE):
            prepare(launch.kernel, settings.probes)
        outcome = (run or emulate)(launch, regions, settings)
        if self.trial is not None and not settings.probes:
            self.trial.ways[launch.kernel] = self.trial.ways.get(launch.kernel, 0) | outcome.ways
        return outcome

    @contextmanager
    def _watch(self, trial: Trial) -> Iterator[None]:
        if not poison_reaches_torch():
            reason = "this allocator cannot poison what the target allocates"
            trial.unchecked |= {Kind.UNWRITTEN: reason, Kind.UNINITIALIZED: reason}
        try:
            with poisoned(trial.conditions.poison.scratch):
                yield
        finally:
            padded, self._padded = self._padded, []
            for name, memory, start, size in padded:
                canary = trial.conditions.padding_of(name)
                after = np.flatnonzero(memory[start + size :] != canary) + size
                before = np.flatnonzero(memory[:start] != canary) - start
                if after.size or before.size:
                    trial.observations.append(stray_write(name, size, int(after[0] if after.size else before[0])))
