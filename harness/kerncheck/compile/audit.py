"""The launch audit: would these launches start on each architecture? It needs no GPU."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from kerncheck.compile import clusters, limits
from kerncheck.compile.build import build, build_missing
from kerncheck.compile.host.objects import HostSource
from kerncheck.compile.kernel import Geometry, Kernel, Source
from kerncheck.compile.options import parse_options, split_arch
from kerncheck.compile.output import LackingInstructionError, OtherArchError, SharedMemoryError, UnknownArchError
from kerncheck.errors import CompileError, UnsupportedError

_MOST_THREADS = 8  # each compile takes up to a few hundred megabytes


@dataclass(frozen=True)
class AuditRow:
    """One instantiation on one architecture. `threads`, `shared` and `register_limit` are for its largest launch."""

    name: str
    arch: str
    compiler: str
    options: tuple[str, ...]
    registers: int
    register_limit: int
    spilled: int
    shared: int
    threads: int


@dataclass(frozen=True)
class Violation:
    """An instantiation that cannot launch on `arch`. `index` is that of the first launch that shows it."""

    arch: str
    index: int
    message: str


@dataclass(frozen=True)
class Audit:
    """`violations` are in the order of the launches. `unaudited` says what could not be checked, and why."""

    rows: tuple[AuditRow, ...]
    violations: tuple[Violation, ...]
    unaudited: tuple[str, ...]


def audit(
    launches: Iterable[tuple[Source, str, Geometry]],
    archs: Iterable[str],
    *,
    named: bool = False,
    others: Sequence[str] = (),
) -> Audit:
    """Builds each launched instantiation for each architecture, and checks its launches against the limits there.

    A kernel that does not build for one of `archs` is a violation, unless the user has not `named` them and it is
    plainly not for that one. A kernel that compiles for none of them, nor for any of `others`, is a CompileError.
    """
    archs = tuple(dict.fromkeys(archs))
    for arch in archs:
        split_arch(arch)  # a misspelt architecture is an error, and no fault of a kernel's
    plans: dict[tuple[Source, str], dict[Geometry, int]] = defaultdict(dict)
    for index, (source, name, geometry) in enumerate(launches):
        plans[source, name].setdefault(geometry, index)
    built = build_all([(source, name, arch) for source, name in plans for arch in archs])

    rows, violations, unaudited = [], [], []
    for (source, name), plan in plans.items():
        outcomes = {arch: built[source, name, arch] for arch in archs}
        errors = [each for each in outcomes.values() if isinstance(each, CompileError)]
        oldest = _oldest_built(source, name, (*archs, *others)) if errors else 0
        if oldest is None:
            raise errors[-1]
        for arch, outcome in outcomes.items():
            if not named and any(clusters.lacks_clusters(arch, geometry) for geometry in plan):
                unaudited.append(f"{name} on {arch}: it is launched in clusters, which that architecture lacks")
            elif isinstance(outcome, Kernel):
                rows.append(_row(outcome, plan))
                violations += _first_violation(outcome, plan)
            elif isinstance(outcome, SharedMemoryError):
                violations.append(Violation(arch, min(plan.values()), outcome.cause))
            elif _is_excused(outcome, source, arch, named, oldest):
                unaudited.append(f"{name} on {arch}: {reason_of(outcome)}")
            else:
                cure = "if it is not meant for that architecture, list those that it is for in `archs`"
                violations.append(
                    Violation(arch, min(plan.values()), f"{name} on {arch}: {reason_of(outcome)}; {cure}")
                )
    return Audit(tuple(rows), tuple(sorted(violations, key=lambda each: each.index)), tuple(unaudited))


_Job = tuple[Source, str, str]
_Failure = CompileError | UnsupportedError | UnknownArchError
_Outcome = Kernel | _Failure


def build_all(jobs: list[_Job]) -> dict[_Job, _Outcome]:
    """Builds these at once. Gives each one's kernel, or why there is none."""
    unforeseen: dict[tuple[Source, str], list[str]] = defaultdict(list)  # as a `Module`'s are
    for source, name, arch in jobs:
        if source.form == "cuda" and not isinstance(source, HostSource) and name not in source.kernels:
            unforeseen[source, arch].append(name)

    def build_together(group: tuple[Source, str]) -> None:
        with suppress(CompileError, UnsupportedError, UnknownArchError):  # each kernel meets it again below
            build_missing(group[0], unforeseen[group], group[1])

    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
    try:
        list(pool.map(build_together, unforeseen))
        return dict(zip(jobs, pool.map(_build, jobs), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def _build(job: _Job) -> _Outcome:
    try:
        kernel = build(*job)
        limits.limits_of(kernel.arch)
    except (CompileError, UnsupportedError) as error:
        return error
    except UnknownArchError as error:
        try:
            limits.limits_of(job[2])
        except UnsupportedError:
            raise error from None  # nobody knows it, so it is most likely mistyped
        return error
    return kernel


def _oldest_built(source: Source, name: str, archs: Iterable[str]) -> int | None:
    """The number of the oldest of `archs` for which the kernel's code compiles."""
    for arch in sorted(set(archs), key=split_arch):
        if isinstance(_build((source, name, arch)), Kernel | SharedMemoryError):
            return split_arch(arch)[0]
    return None


def _is_excused(failure: _Failure, source: Source, arch: str, named: bool, oldest: int) -> bool:
    """Whether the failure is the tools' doing, or the kernel is plainly not for an architecture that nobody named."""
    if not isinstance(failure, CompileError | OtherArchError):
        return True
    number = split_arch(arch)[0]
    if named or any(number == built for built, _ in parse_options(source).archs):
        return False
    return isinstance(failure, LackingInstructionError | OtherArchError) or number < oldest


def _row(kernel: Kernel, plan: dict[Geometry, int]) -> AuditRow:
    threads, needs = max(math.prod(geometry.block) for geometry in plan), kernel.resources
    return AuditRow(
        name=kernel.name,
        arch=kernel.arch,
        compiler=kernel.compiler,
        options=kernel.source.options,
        registers=needs.registers,
        register_limit=limits.register_limit(kernel.arch, threads),
        spilled=needs.spilled,
        shared=needs.static_shared + max(geometry.shared for geometry in plan),
        threads=threads,
    )


def _first_violation(kernel: Kernel, plan: dict[Geometry, int]) -> list[Violation]:
    for geometry, index in plan.items():
        if found := limits.violations(kernel, geometry):
            return [Violation(kernel.arch, index, "\n".join(f"{kernel.name}: {message}" for message in found))]
    return []


def reason_of(error: _Failure) -> str:
    """The error on one line."""
    if not isinstance(error, CompileError):
        return error.cause
    first = next((line for line in error.cause.splitlines()[1:] if "error" in line), error.cause.splitlines()[-1])
    return f"it does not compile: {first.strip()}"
