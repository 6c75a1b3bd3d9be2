"""From a command's options to its share of the cases, and a back end that works."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from kerncheck.case.model import BadCase, Case
from kerncheck.case.project import find_project, project_defaults
from kerncheck.cli import quantities
from kerncheck.cli.options import BackendChoice
from kerncheck.cli.terminal import Terminal
from kerncheck.cluster.ray_site import connected
from kerncheck.cluster.sites import ChosenBackend, choose_backend, choose_devices
from kerncheck.compile.toolkit import require_toolkit
from kerncheck.engine.baseline import Baseline
from kerncheck.engine.run import Demands
from kerncheck.errors import SetupError
from kerncheck.reporting.folder import ResultsFolder, read_results
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import stopping_on_signals
from kerncheck.workers.worker import keeping_spares

Cases = Sequence[Case | BadCase]
Options = dict[str, Any]
T = TypeVar("T")

_MOST_JOBS = 8  # for one GPU, or on the CPU


@dataclass(frozen=True)
class Given:
    """The options on the command line. None is one that was left out."""

    backend: BackendChoice | None = None
    out: Path | None = None
    examples: int | None = None
    seed: int | None = None
    jobs: int | None = None
    timeout: float | None = None
    cuda_home: Path | None = None
    require: str | None = None
    max_memory: str | None = None
    devices: str | None = None
    shard: str | None = None
    ray: str | None = None
    baseline: Path | None = None
    allow_bits: Sequence[str] | None = None
    corpus: Path | None = None
    time: str | None = None
    allow_skip: bool | None = None
    fail_on_skip: bool | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Given":
        """Those of a command's arguments for which the project may have defaults."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def over_defaults(self, cases: Cases = ()) -> Options:
        own: Options = {"backend": "auto", "out": Path("reports/latest"), "jobs": min(_MOST_JOBS, _cores())}
        chosen = {**_defaults(cases), **{key: each for key, each in asdict(self).items() if each is not None}}
        if self.backend == "cpu" and self.devices is None:  # the project's GPUs are for its other runs
            chosen.pop("devices", None)
        chosen["skips"] = quantities.skips(asdict(self), _defaults(cases)) or "asked"
        return own | chosen | {"scales_jobs": "jobs" not in chosen, "names_seed": self.seed is not None}

    def on_the_cpu(self, why: str) -> "Given":
        """For a command that has no other back end."""
        if self.backend == "cuda":
            raise SetupError(f"--backend cuda: {why}")
        return replace(self, backend=BackendChoice.CPU)


def _defaults(cases: Cases) -> Mapping[str, object]:
    """Those of the working directory's project or, if it sets none, of the one that holds all the cases."""
    if own := project_defaults(Path.cwd()):
        return own
    folders = {case.file.parent for case in cases if isinstance(case, Case) and case.project_defaults}
    return project_defaults(folders.pop()) if len(set(map(find_project, folders))) == 1 else {}


def adopt_baseline(options: Options) -> Baseline | None:
    """Reads it, and puts its seed into `options` unless one was named."""
    if "baseline" not in options:
        return None
    baseline = Baseline(read_results(options["baseline"]), options.get("allow_bits", ()))
    if not options["names_seed"]:
        options["seed"] = baseline.results.seed
    return baseline


def settings_of(options: Options) -> Settings:
    if not options.get("timeout", 1) > 0:
        raise SetupError(f"--timeout must be above 0, not {options['timeout']:g}")
    if "ray" not in options:  # whose nodes have their own
        require_toolkit(options.get("cuda_home"))
    chosen = {key: options[key] for key in ("seed", "examples", "timeout", "jobs", "cuda_home") if key in options}
    return Settings(
        "cpu", **chosen, max_memory=quantities.size(options["max_memory"]) if "max_memory" in options else None
    )


def demands_of(options: Options) -> Demands:
    return Demands(options["skips"], tuple(quantities.kinds(options.get("require", ()))))


def share_of(work: Sequence[T], options: Options) -> Sequence[T]:
    """With `--shard`, every Nth item."""
    index, count = quantities.shard(options.get("shard", "1/1"))
    return work[index - 1 :: count]


def results_folder(cases: Cases, options: Options) -> ResultsFolder:
    out = Path(options["out"]).resolve()
    holds_a_case = any(case.file.resolve().is_relative_to(out / "repro") for case in cases)
    return ResultsFolder(options["out"], keep_reproducers=holds_a_case)


@contextmanager
def prepared(options: Options, terminal: Terminal) -> Iterator[ChosenBackend]:
    """Inside, a signal stops the jobs instead of the program."""
    settings, wanted = settings_of(options), options["backend"]
    with keeping_spares(), ExitStack() as stack:
        if "devices" in options and ("ray" in options or wanted == "cpu"):
            raise SetupError("--devices names this machine's GPUs, so it goes with neither --ray nor --backend cpu")
        if "ray" in options:
            cluster = stack.enter_context(connected(options["ray"]))
            choice = choose_backend(wanted, settings, cluster)
            cluster.environment = choice.environment
            jobs = min(cluster.cores, _MOST_JOBS * cluster.gpus) if choice.settings.backend == "cuda" else cluster.cores
        elif "devices" in options:
            numbers = quantities.devices(options["devices"])
            choice = choose_devices(numbers, settings)
            jobs = max(len(numbers), min(_cores(), _MOST_JOBS * len(numbers)))
        else:
            choice, jobs = choose_backend(wanted, settings), settings.jobs
        if options["scales_jobs"]:
            choice = replace(choice, settings=replace(choice.settings, jobs=jobs))
        if "shard" in options:
            choice = replace(
                choice, environment=choice.environment | {"shard": "{}/{}".format(*quantities.shard(options["shard"]))}
            )
        terminal.backend(choice)
        stack.enter_context(stopping_on_signals())
        yield choice


def _cores() -> int:
    return len(os.sched_getaffinity(0))
