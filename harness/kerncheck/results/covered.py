"""What every report says about how much of its kernels a run covered."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import PurePosixPath

from kerncheck.results.model import CoveredKernel, Results, StoredCoverage
from kerncheck.results.summary import counted

_MOST_NAMED = 8


def headline(coverage: StoredCoverage) -> str:
    """Such as `57 of 60 lines in 2 kernels`."""
    kernels = coverage.kernels
    return f"{extent(*kernels)} in {counted(len(kernels), 'kernel') if kernels[1:] else kernels[0].name}"


def extent(*kernels: CoveredKernel) -> str:
    """In lines, unless some kernel was built with none."""
    if all(each.lines for each in kernels):
        lines = sum(each.lines for each in kernels)
        return f"{lines - sum(len(each.missed) for each in kernels):,} of {counted(lines, 'line')}"
    return blocks(*kernels)


def blocks(*kernels: CoveredKernel) -> str:
    reached, total = sum(each.blocks_reached for each in kernels), sum(each.blocks for each in kernels)
    return f"{reached:,} of {counted(total, 'basic block')}"


def missed_lines(coverage: StoredCoverage) -> list[str]:
    """A text for each kernel that has lines which no example reached."""
    texts = []
    for kernel in coverage.kernels:
        whole, partly = (
            _places((each.path, each.line, each.line) for each in kernel.missed if each.in_part == in_part)
            for in_part in (False, True)
        )
        parts = [whole and f"not reached: {whole}", partly and f"reached in part: {partly}"]
        parts += [] if kernel.lines else ["built without -lineinfo, so its lines are not known"]
        if any(parts):
            subject = f"{kernel.name}, {extent(kernel)}; " if coverage.kernels[1:] else ""
            texts.append(subject + "; ".join(filter(None, parts)))
    return texts


def uncounted(coverage: StoredCoverage) -> list[str]:
    """What the figures leave out, because no build that ran has it."""
    branches = _places((each.path, each.line, each.end) for each in coverage.uncompiled)
    texts = {"no code in the builds that ran": branches, "instantiations not launched": _few(coverage.unlaunched)}
    return [f"{label}: {text}" for label, text in texts.items() if text]


def of_the_run(results: Results) -> list[str]:
    """What holds for all cases together."""
    if results.backend == "cuda":
        return ["Which lines of the kernels ran is not measured on a GPU, only with --backend cpu."]
    measured = [case.coverage for case in results.cases if case.coverage]
    launched = {(kernel.path, kernel.name) for each in measured for kernel in each.kernels}
    others = {(path, name) for each in measured for path, names in each.other_kernels.items() for name in names}
    return [
        f"Kernels of {path} that no example ran: {_few([name for _, name in kernels])}"
        for path, kernels in groupby(sorted(others - launched), key=lambda each: each[0])
    ]


def _places(spans: Iterable[tuple[str, int, int]]) -> str:
    """Such as `a.cu:3-5, 9, b.cuh:12`."""
    joined: list[tuple[str, int, int]] = []
    for path, start, end in spans:
        if joined and joined[-1][0] == path and joined[-1][2] + 1 == start:
            start = joined.pop()[1]
        joined.append((path, start, end))
    names = {path: PurePosixPath(path).name for path, _, _ in joined}
    names = names if len(set(names.values())) == len(names) else {path: path for path in names}
    return _few(
        [
            ("" if at and joined[at - 1][0] == path else f"{names[path]}:")
            + (f"{start}-{end}" if end > start else str(start))
            for at, (path, start, end) in enumerate(joined)
        ]
    )


def _few(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
