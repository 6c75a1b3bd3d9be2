"""Runs a few of a case's examples again as each other of its `archs`, where that can show something."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kerncheck.checks.verdict import Verdict
from kerncheck.compile.clusters import lacks_clusters
from kerncheck.compile.limits import DEFAULT_ARCH
from kerncheck.compile.variants import Instantiation, Variant, Variants
from kerncheck.engine.tally import Key, Tally
from kerncheck.errors import KerncheckError
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements
from kerncheck.kinds import Kind
from kerncheck.results.summary import counted
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import CancelledError
from kerncheck.workers.worker import Worker

_FEWEST, _MOST = 4, 8  # examples for one architecture: more than the fewest only to reach more kernels


class _Run(NamedTuple):
    """An example as it ran in the search. `position` is counted from 1."""

    position: int
    example: Example
    verdict: Verdict

    @property
    def arch(self) -> str:
        return self.verdict.arch or DEFAULT_ARCH

    def loses_clusters_on(self, arch: str) -> bool:
        launches = self.verdict.launches if self.verdict.asks_for_clusters else ()
        return any(lacks_clusters(arch, geometry) for _, _, geometry in launches)

    @property
    def kernels(self) -> dict[Instantiation, None]:
        return dict.fromkeys((source, name) for source, name, _ in self.verdict.launches)


@dataclass
class OtherArchs:
    """What came of playing a case's other architectures."""

    examples: Counter[str] = field(default_factory=Counter)  # how many ran as each
    unchecked: dict[str, str] = field(default_factory=dict)  # for each that was not played in full, why

    def play(
        self, tally: Tally, settings: Settings, worker: Worker, seconds: float = 0.0
    ) -> dict[Key, tuple[Example, ...]]:
        """Adds what only another architecture shows to `tally`. Returns what had run before each finding.

        After its few examples, each architecture screens the others until it has had `seconds`.
        """
        case = tally.case
        runs = most_telling(tally, settings) if settings.backend == "cpu" and settings.arch is None else []
        runs = [run for run in runs if run.kernels or _is_triton(run, tally)]
        archs = [arch for arch in case.archs if any(run.arch != arch for run in runs)]
        if not archs:
            return {}
        asks = any(run.verdict.asks_about_device for run in runs)
        # Newer GPUs have another compiler, so nearly all PTX differs. That alone is worth a run only if they are named.
        launched = {kernel: run.arch for run in runs for kernel in run.kernels}
        variants = worker.variants(launched, [*archs, *(run.arch for run in runs)], of_all=asks or case.names_archs)
        seen = {(kernel, variants[kernel][run.arch].digest) for run in runs for kernel in run.kernels & variants.keys()}
        preceding: dict[Key, tuple[Example, ...]] = {}
        for arch in archs:
            there = {kernel: each[arch] for kernel, each in variants.items()}
            playable = [run for run in runs if run.arch != arch and self._can_play(run, arch, variants, tally, asks)]
            # Another architecture's run of the very same code stands for this one's.
            new = {kernel for kernel, variant in there.items() if asks or (kernel, variant.digest) not in seen}
            differing = [run for run in playable if run.kernels.keys() & new or _is_triton(run, tally)]
            chosen = _chosen(differing, new)
            if missed := new & _kernels(playable) - _kernels(chosen):
                names = sorted(name for _, name in missed)
                self.unchecked[arch] = f"its few examples leave out {counted(len(names), 'kernel')}, such as {names[0]}"
            # A launcher that asks for clusters has another way where there are none.
            chosen += [run for run in runs if run.loses_clusters_on(arch) and run not in chosen][:1]
            few, ends = {run.position for run in chosen}, time.monotonic() + seconds
            rest = sorted((run for run in differing if run.position not in few), key=lambda run: run.position)
            for run in (*chosen, *rest):
                is_screened = run.position not in few
                if is_screened and (time.monotonic() >= ends or preceding):
                    break
                if (verdict := self._examine(run, arch, tally, worker, is_screened)) is None:
                    continue
                seen |= {(kernel, there[kernel].digest) for kernel in run.kernels & there.keys()}
                preceding |= dict.fromkeys(_note_findings(tally, run, verdict), worker.preceding)
                if verdict.fatal or any(finding.kind == Kind.HANG for finding in verdict.findings):
                    break
        return preceding

    def _can_play(self, run: _Run, arch: str, variants: Variants, tally: Tally, asks: bool) -> bool:
        """Notes the reason if it cannot. A launcher that `asks` about the device may choose other kernels there."""
        for kernel in (each for each in run.kernels if each in variants):
            if why := _obstacle(variants[kernel], run.arch, arch, tally.case.names_archs, asks):
                self.unchecked.setdefault(arch, f"{kernel[1]}: {why}")
                return False
        return True

    def _examine(self, run: _Run, arch: str, tally: Tally, worker: Worker, is_screened: bool) -> Verdict | None:
        """Gives None, and notes the reason, if the example cannot run as `arch`."""
        example = replace(run.example, arch=arch)
        try:
            if is_screened:
                verdict = worker.screen(example, lambda seen: bool(tally.coverage.beyond(seen.reached)))
            else:
                verdict = worker.examine(example)
        except CancelledError:
            raise
        except KerncheckError as error:
            self.unchecked[arch] = error.cause.splitlines()[0]
            return None
        refusals = [finding for finding in verdict.findings if finding.kind in (Kind.CRASH, Kind.LAUNCH)]
        is_too_old = any(lacks_clusters(arch, geometry) for _, _, geometry in verdict.launches)
        if refusals and not tally.case.names_archs and (is_too_old or not (verdict.launches or verdict.fatal)):
            # A launcher, or the driver, may turn down a GPU that nobody said it was for.
            subject = "the target " if refusals[0].kind == Kind.CRASH else ""
            self.unchecked[arch] = subject + refusals[0].message.splitlines()[0]
            return None
        self.examples[arch] += 1
        tally.coverage.add(verdict.reached)
        return verdict


def _obstacle(variants: Mapping[str, Variant], own: str, arch: str, is_named: bool, asks: bool) -> str:
    there = variants[arch]
    if there.obstacle:
        return "" if asks else there.obstacle
    is_stub = variants[own].stores and not there.stores
    return "it is a stub there, which stores nothing" if is_stub and not is_named else ""


def _is_triton(run: _Run, tally: Tally) -> bool:
    """Triton would compile each example anew, which is worth it only for GPUs that are named."""
    return bool(run.verdict.triton_kernels) and tally.case.names_archs


def most_telling(tally: Tally, settings: Settings) -> list[_Run]:
    """The examples that launched a kernel and showed nothing new, the most telling first.

    Those are the ones that could tell a result from zeros, and among them the largest that are still quick.
    """

    def rank(run: _Run) -> tuple[bool, bool, int]:
        size = elements(tally.case, run.example.params)
        is_slow = size > settings.budget.typical
        return not any(run.verdict.rules_out_zeros.values()), is_slow, size if is_slow else -size

    runs = [
        _Run(position, example, verdict)
        for position, (example, verdict) in enumerate(tally.runs, 1)
        if (verdict.launches or verdict.triton_kernels) and verdict.outcome != "rejected" and example.arch is None
        if not any(finding.key in tally.findings for finding in verdict.findings)
    ]
    return sorted(runs, key=rank)


def _kernels(runs: Sequence[_Run]) -> set[Instantiation]:
    return {kernel for run in runs for kernel in run.kernels}


def _chosen(runs: Sequence[_Run], kernels: Collection[Instantiation]) -> list[_Run]:
    """A few of the runs: those that reach the most of these kernels, and then some from all over the list."""
    chosen: list[_Run] = []
    left = _kernels(runs).intersection(kernels)
    while left and len(chosen) < _MOST:
        chosen.append(max(runs, key=lambda run: len(left.intersection(run.kernels))))
        left.difference_update(chosen[-1].kernels)
    others = [run for run in runs if all(run is not each for each in chosen)]
    return chosen + others[:: max(1, len(others) // _FEWEST)][: max(0, _FEWEST - len(chosen))]


def _note_findings(tally: Tally, run: _Run, verdict: Verdict) -> list[Key]:
    """Adds the findings that the case's own architecture did not show. Returns those that are new."""
    usual, new = {finding.key for finding in run.verdict.findings}, []
    for finding in verdict.findings:
        earlier = tally.findings.get(finding.key)
        if finding.key in usual or (earlier is not None and earlier.example.arch != verdict.arch):
            continue
        if tally.note(finding, replace(run.example, arch=verdict.arch), run.position, verdict.arch) and not earlier:
            tally.findings[finding.key].absent_as = run.arch
            new.append(finding.key)
    return new
