"""The configuration of a run, which the command line, `kerncheck.check` and the pytest plugin share."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from kerncheck.case.model import BadCase, Case
from kerncheck.case.project import find_project, parse_arch, project_defaults
from kerncheck.cluster.sites import Wanted
from kerncheck.compile.limits import limits_of
from kerncheck.compile.toolkit import require_toolkit
from kerncheck.engine.baseline import Baseline
from kerncheck.engine.run import Demands
from kerncheck.errors import KerncheckError, SetupError, suggestion
from kerncheck.kinds import Kind
from kerncheck.results.json_file import read_results
from kerncheck.results.model import Skips
from kerncheck.workers.settings import Settings

Cases = Sequence[Case | BadCase]
T = TypeVar("T")

MOST_JOBS = 8  # by default, for one GPU or on the CPU

_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_SECONDS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_MOST_SECONDS = 1000 * 365 * 86400.0
_MOST_DEVICES = 256


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The options as the user wrote them, with None for one that was left out.

    The properties parse them and apply kerncheck's own defaults. So a command is not stopped by a project's bad value
    for an option that it never uses.
    """

    backend: Wanted | None = None
    arch: str | None = None
    out: Path | None = None
    examples: int | None = None
    seed: int | None = None
    time: str | None = None
    baseline: Path | None = None
    allow_bits: Sequence[str] | None = None
    corpus: Path | None = None
    require: str | Sequence[str] | None = None
    allow_skip: bool = False
    fail_on_skip: bool = False
    jobs: int | None = None
    devices: str | None = None
    shard: str | None = None
    ray: str | None = None
    timeout: float | None = None
    max_memory: str | None = None
    cuda_home: Path | None = None
    racecheck: bool = True  # False leaves compute-sanitizer's race check to `--require`
    seed_is_given: bool = False  # and so outranks a baseline's, which the project's does not

    def over_project(self, cases: Cases = ()) -> Self:
        """Fills in what was left out from `[tool.kerncheck]`."""
        if self.arch is not None and self.backend != "cpu":
            why = "--arch is the GPU that the CPU back end plays, and a real GPU can only be itself"
            if self.devices is not None:
                raise SetupError(f"--devices: {why}")
            return self.on_the_cpu(why).over_project(cases)
        left_out = {field.name for field in fields(self) if getattr(self, field.name) is None}
        if self.skips == "asked":
            left_out |= {"allow_skip", "fail_on_skip"}
        if self.backend == "cpu":  # the project's GPUs are for its other runs
            left_out.discard("devices")
        defaults = {name: value for name, value in _project_defaults(cases).items() if name in left_out}
        return replace(self, **defaults, seed_is_given=self.seed is not None)

    def on_the_cpu(self, why: str) -> Self:
        """Sets the back end, for a command that has no other."""
        if self.backend == "cuda":
            raise SetupError(f"--backend cuda: {why}")
        return replace(self, backend="cpu")

    def adopt_baseline(self) -> tuple[Self, Baseline | None]:
        """Reads the baseline, if there is one, and takes its seed."""
        if self.baseline is None:
            return self, None
        baseline = Baseline(read_results(self.baseline), self.allow_bits or ())
        return self if self.seed_is_given else replace(self, seed=baseline.results.seed), baseline

    def share_of(self, work: Sequence[T]) -> Sequence[T]:
        """Gives the items that fall to this shard."""
        index, count = self.shard_numbers
        return work[index - 1 :: count]

    def settings(self) -> Settings:
        """Gives what workers are told. Its back end is the CPU until one has been chosen."""
        timeout = Settings.timeout if self.timeout is None else self.timeout
        if not timeout > 0:
            raise SetupError(f"--timeout must be above 0, not {timeout:g}")
        if self.ray is None:  # a cluster's nodes have toolkits of their own
            require_toolkit(self.cuda_home)
        memory = None if self.max_memory is None else _size(self.max_memory)
        jobs = self.jobs or min(MOST_JOBS, cores())
        arch = None if self.arch is None else _arch(self.arch)
        settings = Settings("cpu", self.seed or 0, self.examples, timeout, jobs, self.cuda_home, memory, arch=arch)
        return replace(settings, racecheck=self.racecheck or Kind.RACE in self.demands().required)

    def demands(self) -> Demands:
        """Gives what the run must have checked to be complete."""
        words = self.require.replace(",", " ").split() if isinstance(self.require, str) else self.require or ()
        for word in words:
            if word not in list(Kind):
                raise SetupError(f"--require: there is no check {word!r}.{suggestion(word, map(str, Kind))}")
        return Demands(self.skips, tuple(map(Kind, words)))

    @property
    def wanted_backend(self) -> Wanted:
        return "auto" if self.backend is None else self.backend

    @property
    def results_path(self) -> Path:
        return self.out or Path("reports/latest")

    @property
    def skips(self) -> Skips:
        return "none" if self.fail_on_skip else "all" if self.allow_skip else "asked"

    @property
    def seconds(self) -> float:
        return _seconds("10m" if self.time is None else self.time)

    @property
    def device_numbers(self) -> list[int]:
        return [] if self.devices is None else _devices(self.devices)

    @property
    def shard_numbers(self) -> tuple[int, int]:
        return (1, 1) if self.shard is None else _shard(self.shard)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _project_defaults(cases: Cases) -> Mapping[str, Any]:
    """Gives those of the working directory's project or, if it sets none, of the one that holds all the cases."""
    if own := project_defaults(Path.cwd()):
        return own
    folders = {case.file.parent for case in cases if isinstance(case, Case) and case.project_defaults}
    return project_defaults(folders.pop()) if len(set(map(find_project, folders))) == 1 else {}


def _arch(text: str) -> str:
    """Reads one architecture whose limits are known."""
    if (arch := parse_arch(text.strip())) is None:
        raise SetupError(f"--arch: expected one architecture, such as sm_100, not {text!r}")
    try:
        limits_of(arch)
    except KerncheckError as error:
        raise SetupError(f"--arch: {error.cause}") from None
    return arch


def _seconds(text: str) -> float:
    """Reads `90`, `10m`, `1h30m` or `2 hours`."""
    part = re.compile(rf"{_NUMBER}(?![\d.])\s*([a-z]*)\s*")
    spelled = text.strip().lower()
    parts = [(number, unit if len(unit) < 3 else unit.removesuffix("s")) for number, unit in part.findall(spelled)]
    if parts and not part.sub("", spelled) and all(unit in _SECONDS and (unit or len(parts) == 1) for _, unit in parts):
        total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if total > 0:
            return min(total, _MOST_SECONDS)
    raise SetupError(f"--time: expected a time above 0, such as 90s, 10m or 1h30m, not {text!r}")


def _size(text: str) -> int:
    """Reads `512M`, `4GB` or `1.5 GiB`. Every unit is a power of 1,024."""
    spelled = re.fullmatch(rf"{_NUMBER}\s*([kmgt]?)i?b?", text.strip().lower())
    if spelled is None or (total := int(float(spelled[1]) * 1024 ** " kmgt".index(spelled[2] or " "))) < 2**20:
        raise SetupError(f"--max-memory: expected a size of 1M or more, such as 512M or 8G, not {text!r}")
    return total


def _devices(text: str) -> list[int]:
    """Reads `0-7` or `0,2,4-5`."""
    numbers: list[int] = []
    for part in text.replace(",", " ").split() or [""]:
        spelled = re.fullmatch(r"(?:cuda:)?(\d{1,4})(?:-(\d{1,4}))?", part)
        if spelled is None or not int(spelled[1]) <= int(spelled[2] or spelled[1]) < _MOST_DEVICES:
            raise SetupError(f"--devices: expected numbers of GPUs, such as 0-7 or 0,2, not {text!r}")
        numbers += range(int(spelled[1]), int(spelled[2] or spelled[1]) + 1)
    return list(dict.fromkeys(numbers))


def _shard(text: str) -> tuple[int, int]:
    """Reads `2/4`, the second of four."""
    spelled = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if spelled is None or not 1 <= int(spelled[1]) <= int(spelled[2]):
        raise SetupError(f"--shard: expected I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(spelled[1]), int(spelled[2])
