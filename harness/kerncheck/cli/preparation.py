"""What the commands that take cases share: a claimed results folder, a back end that works, and a pass over cases."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from kerncheck.cli.progress import showing_progress
from kerncheck.cli.terminal import Terminal
from kerncheck.cluster.ray_site import connected
from kerncheck.cluster.sites import ChosenBackend, choose_backend, choose_devices
from kerncheck.config import MOST_JOBS, Cases, RunConfig, cores
from kerncheck.engine.baseline import Baseline
from kerncheck.engine.run import identified, run_cases
from kerncheck.engine.search import Search
from kerncheck.errors import SetupError
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.summary import exit_status
from kerncheck.workers.stopping import stopping_on_signals
from kerncheck.workers.warm_worker import keeping_warm_worker


def check_cases(cases: Cases, config: RunConfig, baseline: Baseline | None = None, audit_only: bool = False) -> int:
    """Checks this shard's cases, writes and prints the results, and gives the exit status."""
    demands, entries = config.demands(), config.share_of(identified(cases))
    corpus = Corpus(config.corpus) if config.corpus else None
    terminal, work = Terminal(shows_kernels=audit_only), Search.audit if audit_only else Search.run
    with results_folder(cases, config) as folder, prepared(config, terminal) as choice:
        if baseline is not None:
            baseline.require_like(choice.settings.backend, choice.environment)
        with showing_progress(terminal) as listener:
            results = run_cases(
                entries, choice, folder, listener, work, demands=demands, baseline=baseline, corpus=corpus
            )
    terminal.results(results, folder.path)
    return exit_status(results)


def results_folder(cases: Cases, config: RunConfig) -> ResultsFolder:
    """A run of one of the folder's own reproducers leaves the others in place."""
    reproducers = config.results_path.resolve() / "repro"
    holds_a_case = any(case.file.resolve().is_relative_to(reproducers) for case in cases)
    return ResultsFolder(config.results_path, keep_reproducers=holds_a_case)


@contextmanager
def prepared(config: RunConfig, terminal: Terminal) -> Iterator[ChosenBackend]:
    """Chooses the back end and where jobs run. Inside, a signal stops the jobs instead of the program."""
    settings, wanted = config.settings(), config.wanted_backend
    if config.devices is not None and (config.ray is not None or wanted == "cpu"):
        raise SetupError("--devices names this machine's GPUs, so it goes with neither --ray nor --backend cpu")
    with keeping_warm_worker(), ExitStack() as stack:
        if config.ray is not None:
            cluster = stack.enter_context(connected(config.ray))
            choice = choose_backend(wanted, settings, cluster)
            cluster.environment = choice.environment
            jobs = min(cluster.cores, MOST_JOBS * cluster.gpus) if choice.settings.backend == "cuda" else cluster.cores
        elif numbers := config.device_numbers:
            choice = choose_devices(numbers, settings)
            jobs = max(len(numbers), min(cores(), MOST_JOBS * len(numbers)))
        else:
            choice, jobs = choose_backend(wanted, settings), settings.jobs
        shard = {} if config.shard is None else {"shard": "{}/{}".format(*config.shard_numbers)}
        settings = replace(choice.settings, jobs=config.jobs or jobs)
        choice = replace(choice, settings=settings, environment=choice.environment | shard)
        terminal.backend(choice)
        stack.enter_context(stopping_on_signals())
        yield choice
