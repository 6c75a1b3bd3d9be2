"""Turns what a search found into the stored format."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from kerncheck.case.model import BadCase, CudaTarget
from kerncheck.checks.verdict import Verdict
from kerncheck.compile.arithmetic import Arithmetic, Place
from kerncheck.compile.overlay import read_text
from kerncheck.engine.conclusions import asked_to_skip, checks_of, notes_of, status_of
from kerncheck.engine.line_coverage import LineCoverage
from kerncheck.engine.replay import drawn_fields, reproducer_of, rounded, scalars, stored_example
from kerncheck.engine.search import SearchResult
from kerncheck.engine.tally import Sighting
from kerncheck.errors import KerncheckError, display_path
from kerncheck.git import path_in
from kerncheck.kinds import Kind
from kerncheck.oracle.figures import Ulps
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.model import (
    CaseResult,
    CheckStatus,
    Clue,
    StoredArithmetic,
    StoredCode,
    StoredCoverage,
    StoredFinding,
    StoredKernel,
    StoredLine,
    StoredMap,
    StoredSteps,
    StoredUlps,
    check_fields,
    finding_id,
)

_MOST_PLACES = 6
_AROUND = 2
_LONGEST_LINE = 200


@dataclass(frozen=True)
class Sources:
    """The files that a case compiled. A message may hold any text, so no other file is ever opened."""

    files: Collection[Path] = ()
    edits: Mapping[Path, str] = field(default_factory=dict)
    root: Path | None = None  # of the working tree

    def named_in(self, message: str) -> tuple[StoredLine, ...]:
        """Each `file:line` with its neighbours, in the order of the files' names and lines."""
        places = sorted(
            (found.start(), file, int(found[1]))
            for file in self.files
            if sum(other.name == file.name for other in self.files) == 1  # a namesake's line would mislead
            for found in re.finditer(rf"(?<![^\s(]){re.escape(file.name)}:(\d{{1,9}})\b", message)
        )
        named = list(dict.fromkeys((file, number) for _, file, number in places))[:_MOST_PLACES]
        texts = {file: self._lines(file) for file in {file for file, _ in named}}
        shown = {
            (file, near)
            for file, number in named
            if 1 <= number <= len(texts[file])
            for near in range(max(1, number - _AROUND), min(len(texts[file]), number + _AROUND) + 1)
        }
        return tuple(
            StoredLine(
                file=file.name,
                line=number,
                text=_cut(texts[file][number - 1]),
                named=(file, number) in named,
                path=path_in(self.root, file),
            )
            for file, number in sorted(shown, key=lambda place: (place[0].name, place[1]))
        )

    def stored(self, kernels: Iterable[Arithmetic]) -> StoredArithmetic | None:
        """Builds that share a name, as Triton's do, are numbered in the order in which they first ran."""
        codes, names = list[StoredCode](), Counter[str]()
        steps: dict[Place, dict[str, tuple[int, ...]]] = {}
        for index, each in enumerate({(each.kernel, each.ptx): each for each in kernels}.values()):
            names[each.kernel] += 1
            name = each.kernel + (f" #{names[each.kernel]}" if names[each.kernel] > 1 else "")
            codes.append(StoredCode(name=name, ptx=each.ptx, machine_code=each.machine_code))
            for place, counts in each.lines.items():
                words = " ".join(f"{opcode}*{count}".removesuffix("*1") for opcode, count in counts.items())
                steps.setdefault(place, {})[words] = (*steps.get(place, {}).get(words, ()), index)
        texts = {file: self._lines(file) for file in {file for file, _ in steps}}
        lines = tuple(
            StoredSteps(
                path=path_in(self.root, file) or file.name,
                line=line,
                text=_cut("".join(texts[file][max(line - 1, 0) : line]).strip()),
                steps=steps[file, line],
            )
            for file, line in sorted(steps)
        )
        return StoredArithmetic(kernels=tuple(codes), lines=lines) if codes else None

    def covered(self, coverage: LineCoverage, unlaunched: Collection[str]) -> StoredCoverage | None:
        files = {file for reach in coverage.builds.values() for file in reach.build.lines}
        names = Counter(file.name for file in files)

        def name_of(file: Path) -> str:
            return path_in(self.root, file) or (
                f"{file.parent.name}/{file.name}" if names[file.name] > 1 else file.name
            )

        return coverage.stored(self._lines, name_of, unlaunched)

    def _lines(self, file: Path) -> list[str]:
        try:
            text = self.edits[file] if file in self.edits else read_text(file)
        except KerncheckError:
            return []
        return text.removesuffix("\n").split("\n")  # not `splitlines`: to a compiler a form feed ends no line


def _cut(line: str) -> str:
    line = line.rstrip()
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def bad_case_result(bad: BadCase) -> CaseResult:
    checks = check_fields(dict.fromkeys(Kind, CheckStatus(extent="none", why="the case does not load")))
    return CaseResult(name=bad.name, file=display_path(bad.file), status="error", reason=str(bad.error), **checks)


def case_result(search: SearchResult, identity: str, seconds: float) -> CaseResult:
    """`identity` is the case's name, with its path if another case in the run has that name too."""
    case, tally = search.case, search.tally
    status, reason = status_of(search)
    kernels = {(row.name, row.arch, row.options): row for audit in search.audits for row in audit.rows}
    # A worker that died has not said what it read, but the case names its main files.
    named = {file.resolve() for file in search.target.files} if isinstance(search.target, CudaTarget) else set()
    arithmetic = [
        each for verdict in tally.verdicts if verdict.arch == tally.verdicts[0].arch for each in verdict.arithmetic
    ]
    named |= {file for each in arithmetic for file, _ in each.lines}
    sources = Sources(search.files_read | named, search.edits, search.root)
    launched = {name for verdict in tally.verdicts for _, name, _ in verdict.launches}
    outputs = dict.fromkeys(name for verdict in tally.verdicts for name in verdict.output_digests)
    return CaseResult(
        name=case.name,
        file=display_path(case.file),
        description=case.description,
        status=status,
        reason=reason,
        incomplete=status == "skipped" and not asked_to_skip(search),
        examples=len(tally.runs),
        seconds=round(seconds, 2),
        **check_fields(checks_of(search)),
        seen_by={kind: tally.seen_by[kind] for kind in Kind if tally.seen_by[kind]},
        second_calls=tally.second_calls,
        screened=tally.screened,
        findings=tuple(
            stored_finding(identity, sighting, sources, against_baseline=key in search.digests.moved)
            for key, sighting in tally.findings.items()
        ),
        known=tuple(
            stored_finding(identity, sighting, sources, reason=case.known[entry].reason)
            for (entry, _), sighting in tally.known.items()
        ),
        notes=notes_of(search),
        printed="" if status == "passed" else search.printed,
        nondeterministic=tuple(name for name in outputs if not case.is_deterministic(name)),
        kernels=tuple(StoredKernel(**asdict(row)) for row in kernels.values()),
        other_archs=dict(search.other_archs.examples),
        tensors=next((each.tensors for each in reversed(tally.verdicts) if each.tensors), None),
        ulps=_stored_ulps(tally.verdicts),
        arithmetic=sources.stored(arithmetic),
        coverage=sources.covered(tally.coverage, {name for name, _, _ in kernels} - launched),
        runs=tuple(stored_example(example, verdict) for example, verdict in tally.runs),
    )


def with_reproducers(result: CaseResult, search: SearchResult, folder: ResultsFolder) -> CaseResult:
    """A finding that compares the whole case with a baseline has no example, and gets none."""
    sightings = search.tally.findings
    findings = tuple(
        finding.model_copy(update={"reproducer": _add_reproducer(search, sightings[finding.key], folder)})
        if finding.key in sightings
        else finding
        for finding in result.findings
    )
    return result.model_copy(update={"findings": findings})


def stored_finding(identity: str, sighting: Sighting, sources: Sources | None = None, **more: Any) -> StoredFinding:
    finding, example = sighting.finding, sighting.example
    return StoredFinding(
        id=finding_id(identity, finding.kind, finding.output or finding.assumes),
        kind=finding.kind,
        output=finding.output,
        message=finding.message + _as_which_gpu(sighting),
        arch=example.arch,
        params=scalars(example.params),
        values={name: str(regime) for name, regime in example.values.items() if regime != "normal"},
        layout={name: str(layout) for name, layout in example.layout.items() if layout != "contiguous"},
        first_params=scalars(sighting.first.params),
        first_example=sighting.position,
        occurrences=sighting.occurrences,
        source=sources.named_in(finding.message) if sources else (),
        map=_stored_map(sighting),
        buffer=finding.buffer,
        worst=_worst(sighting),
        largest=Clue(**drawn_fields(sighting.largest[0]), elements=sighting.largest[1]) if sighting.largest else None,
        **more,
    )


def _as_which_gpu(sighting: Sighting) -> str:
    arch, own = sighting.example.arch, sighting.absent_as
    return f"\nIt shows as {arch}{f', and not as {own}' if own else ''}." if arch else ""


def _worst(sighting: Sighting) -> Clue | None:
    """Shrinking may have come upon a larger error than the search did."""
    if sighting.worst is None:
        return None
    shrunk = sighting.example, sighting.finding.excess or 0.0
    example, excess = max(sighting.worst, shrunk, key=lambda each: each[1])
    return Clue(**drawn_fields(example), excess=rounded(excess))


def _stored_map(sighting: Sighting) -> StoredMap | None:
    best = replace(sighting)
    best.offer_map(sighting.example, sighting.finding.map)
    if best.mapped is None:
        return None
    example, drawn = best.mapped
    return StoredMap(**asdict(drawn), params=scalars(example.params))


def _stored_ulps(verdicts: Iterable[Verdict]) -> tuple[StoredUlps, ...]:
    totals: dict[tuple[str, str], Ulps] = {}
    for verdict in verdicts:
        for name, ulps in verdict.ulps.items():
            key = name, ulps.dtype
            totals[key] = totals[key] + ulps if key in totals else ulps
    return tuple(
        StoredUlps(
            output=name,
            dtype=dtype,
            counts=_trimmed(ulps.counts),
            near_zero=_trimmed(ulps.near_zero),
            left_out=ulps.left_out,
            largest=rounded(ulps.largest),
        )
        for (name, dtype), ulps in sorted(totals.items())
    )


def _trimmed(counts: tuple[int, ...]) -> tuple[int, ...]:
    return counts[: max((end for end, count in enumerate(counts, 1) if count), default=0)]


def _add_reproducer(search: SearchResult, sighting: Sighting, folder: ResultsFolder) -> str:
    case, finding = search.case, sighting.finding
    text = reproducer_of(case, sighting, folder.repro_folder, search.digests.broken.get(finding.key))
    return folder.add_reproducer(case.name, finding.kind, finding.output or finding.assumes, text)
