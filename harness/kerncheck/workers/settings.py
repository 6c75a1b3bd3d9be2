"""What the jobs and workers of a run are told about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kerncheck.examples.budget import Budget, Huge
from kerncheck.trees import Trees
from kerncheck.workers import process_tree

BackendName = Literal["cuda", "cpu"]

_BUDGETS = {
    "cuda": Budget(elements=2**26, typical=2**21, huge=Huge(drawn=True), reach=2**35),  # more than any GPU has room for
    "cpu": Budget(elements=2**21, typical=2**16, reach=2**25),
}


@dataclass(frozen=True)
class Settings:
    backend: BackendName
    seed: int = 0
    examples: int | None = None
    timeout: float = 60.0
    jobs: int = 1
    cuda_home: Path | None = None
    max_memory: int | None = None  # bytes for each worker; by default half the machine's
    device: str | None = None  # the worker's GPU, as CUDA_VISIBLE_DEVICES names it
    arch: str | None = None  # the one GPU that the CPU back end plays
    trees: Trees | None = None  # under `compare` and `bisect`
    racecheck: bool = True  # whether compute-sanitizer may look for races

    @property
    def budget(self) -> Budget:
        return _BUDGETS[self.backend]

    @property
    def memory_limit(self) -> int:
        return self.max_memory or process_tree.machine_memory() // 2
