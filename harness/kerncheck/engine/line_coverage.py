"""Adds up what a case's examples reached of its emulated kernels."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kerncheck.compile.names import qualified
from kerncheck.engine.uncompiled import left_out_of
from kerncheck.launch import Reach
from kerncheck.results.model import CoveredKernel, MissedLine, StoredCoverage, StoredSpan

_LONGEST_LINE = 200
_SOURCE = re.compile(r"\.(cu|cuh|h|hh|hpp|hxx|inl|inc|cpp|cc|ptx|py)")  # PTX may name any file, and only these are read


@dataclass
class LineCoverage:
    """What was reached of each build, by its digest."""

    builds: dict[str, Reach] = field(default_factory=dict)

    def add(self, reaches: Iterable[Reach]) -> None:
        for reach in self.beyond(reaches):
            self.builds[reach.build.digest] = self.builds.get(reach.build.digest, reach) | reach

    def beyond(self, reaches: Iterable[Reach]) -> list[Reach]:
        """Those of a new build, or in which a branch went a new way."""
        return [
            reach
            for reach in reaches
            if reach.build.digest not in self.builds or reach.ways & ~self.builds[reach.build.digest].ways
        ]

    def copy(self) -> "LineCoverage":
        return LineCoverage(dict(self.builds))

    def open_constants(self) -> list[int]:
        """The numbers that decide the branches which have gone only one way."""
        return sorted({number for reach in self.builds.values() for each in reach.open_constants() for number in each})

    def stored(
        self, read: Callable[[Path], list[str]], name_of: Callable[[Path], str], unlaunched: Collection[str]
    ) -> StoredCoverage | None:
        """`read` gives a file's lines. `unlaunched` names instantiations that the case can reach."""
        if not self.builds:
            return None
        text_of = cache(lambda file: read(file) if _SOURCE.fullmatch(file.suffix) else [])
        kernels: defaultdict[tuple[str, Path | None], list[Reach]] = defaultdict(list)
        compiled: defaultdict[Path, set[int]] = defaultdict(set)
        for reach in self.builds.values():
            kernels[qualified(reach.build.name)[1], reach.build.file].append(reach)
            for file, lines in reach.build.lines.items():
                compiled[file].update(lines)
        # In other folders lie libraries, of which a kernel uses little.
        folders = {file.parent for _, file in kernels if file}
        left_out = {
            file: left_out_of(file, "\n".join(text_of(file)), lines)
            for file, lines in sorted(compiled.items())
            if file.parent in folders
        }
        return StoredCoverage(
            kernels=tuple(
                _covered(name, name_of(file) if file else "", reaches, text_of, name_of)
                for (name, file), reaches in sorted(kernels.items(), key=lambda each: each[0][0])
            ),
            uncompiled=tuple(
                StoredSpan(path=name_of(file), line=span.start, end=span.stop - 1)
                for file, each in left_out.items()
                for span in each.branches
            ),
            other_kernels={name_of(file): each.kernels for file, each in left_out.items() if each.kernels},
            unlaunched=tuple(sorted({*unlaunched} - {reach.build.name for reach in self.builds.values()})),
        )


def _covered(
    name: str, path: str, reaches: Sequence[Reach], text_of: Callable[[Path], list[str]], name_of: Callable[[Path], str]
) -> CoveredKernel:
    """A place counts if any build of the kernel reached it, and a line if all its places do."""
    lines: defaultdict[tuple[Path, int], dict[int, bool]] = defaultdict(dict)
    for (file, line, part), is_reached in _places(reaches):
        lines[file, line][part] = is_reached or lines[file, line].get(part, False)
    return CoveredKernel(
        name=name,
        path=path,
        builds=len(reaches),
        blocks=sum(reach.build.blocks for reach in reaches),
        blocks_reached=sum(reach.blocks.bit_count() for reach in reaches),
        lines=len(lines),
        missed=tuple(
            MissedLine(
                path=name_of(file),
                line=line,
                text="".join(text_of(file)[line - 1 : line]).strip()[:_LONGEST_LINE],
                in_part=any(parts.values()),
            )
            for (file, line), parts in sorted(lines.items())
            if not all(parts.values())
        ),
    )


def _places(reaches: Iterable[Reach]) -> Iterator[tuple[tuple[Path, int, int], bool]]:
    for reach in reaches:
        for index, place in enumerate(reach.build.places):
            yield place, bool(reach.places >> index & 1)
