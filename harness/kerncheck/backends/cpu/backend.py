"""Runs torch on the CPU, CUDA kernels in the emulator, and Triton kernels in its interpreter."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import numpy as np
import numpy.typing as npt
import torch

from kerncheck.backends.base import Backend, Trial, stray_write
from kerncheck.backends.cpu import heap
from kerncheck.backends.cpu.addresses import pointed_to
from kerncheck.backends.cpu.interpreter.switch import interpret_triton
from kerncheck.backends.cpu.queries import answer_device_queries
from kerncheck.compile.limits import limits_of, violations
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, Region
from kerncheck.phases import Phase, during

ARCH = "sm_90"
_CANARY = 4096
_ALIGNMENT = 512  # as torch's allocator gives on a GPU


class CpuBackend(Backend):
    name = "cpu"
    sees_races = True

    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.arch = ARCH
        self.sm_count = limits_of(ARCH).sm_count
        self._padded: list[tuple[str, npt.NDArray[np.uint8], int, int]] = []

    def instrument(self, give_up: Callable[[str], NoReturn]) -> None:
        interpret_triton()
        answer_device_queries(ARCH)

    def describe(self) -> dict[str, str]:
        return {"device": f"{platform.machine()} CPU", "arch": ARCH, "__CUDA_ARCH__": f"{ARCH[3:]}0"}

    def allocate(self, name: str, size: int, fill: int) -> torch.UntypedStorage:
        assert self.trial is not None
        memory = np.full(size + 2 * _CANARY + _ALIGNMENT, self.trial.conditions.padding_of(name), np.uint8)
        start = _CANARY + -(memory.ctypes.data + _CANARY) % _ALIGNMENT
        memory[start : start + size] = fill
        self._padded.append((name, memory, start, size))
        return torch.from_numpy(memory[start : start + size]).untyped_storage()

    def _launch(self, launch: Launch, tensors: Sequence[torch.Tensor], trial: Trial | None) -> None:
        # The emulator's code generator is slow to import, and torch targets never need it.
        from kerncheck.emulator.emulator import Settings, emulate, prepare

        if problems := violations(launch.kernel, launch.geometry):
            raise KernelError(Kind.LAUNCH, f"{launch.kernel.name} cannot launch: {'; '.join(problems)}")
        regions = dict(trial.regions) if trial else {}
        for position, tensor in enumerate(tensors, 1):
            storage = tensor.untyped_storage()
            name = f"tensor argument {position}"
            regions.setdefault(storage.data_ptr(), Region(name, storage.data_ptr(), storage.nbytes()))
        for storage in pointed_to(launch, tensors, list(regions.values())):
            regions.setdefault(
                storage.data_ptr(), Region("a tensor passed by address", storage.data_ptr(), storage.nbytes())
            )
        if trial is None:
            emulate(launch, list(regions.values()), Settings(find_races=False, sm_count=self.sm_count))
            return
        with during(Phase.COMPILE):
            prepare(launch.kernel)
        conditions = trial.conditions
        settings = Settings(
            shared_poison=conditions.poison.shared,
            global_poisons=frozenset({conditions.poison.output, conditions.poison.scratch} - {0}),
            schedule=conditions.schedule or 0,
            find_races=conditions.thorough,
            sm_count=self.sm_count,
            padding=conditions.poison.padding if conditions.survive_strays else None,
        )
        outcome = emulate(launch, list(regions.values()), settings)
        trial.observations += outcome.observations
        trial.unwritten_reads += outcome.unwritten_reads

    @contextmanager
    def _watch(self, trial: Trial) -> Iterator[None]:
        if not heap.poison_reaches_torch():
            reason = "this allocator cannot poison what the target allocates"
            trial.unchecked |= {Kind.UNWRITTEN: reason, Kind.UNINITIALIZED: reason}
        try:
            with heap.poisoned(trial.conditions.poison.scratch):
                yield
        finally:
            padded, self._padded = self._padded, []
            for name, memory, start, size in padded:
                canary = trial.conditions.padding_of(name)
                after = np.flatnonzero(memory[start + size :] != canary) + size
                before = np.flatnonzero(memory[:start] != canary) - start
                if after.size or before.size:
                    trial.observations.append(stray_write(name, size, int(after[0] if after.size else before[0])))
