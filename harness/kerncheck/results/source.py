"""Stored results as a command's input. They are untrusted, so no name in them may lead out of their folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kerncheck.errors import display_path
from kerncheck.results.json_file import read_results
from kerncheck.results.model import REPRODUCER, Results, StoredFinding


@dataclass(frozen=True)
class ResultsSource:
    name: str  # as the user gave it
    folder: Path
    results: Results

    @classmethod
    def read(cls, path: Path) -> Self:
        """`path` is a results folder, or a `results.json` under any name."""
        results = read_results(path)
        return cls(display_path(path), path if path.is_dir() else path.parent, results)

    def reproducer(self, finding: StoredFinding) -> Path | None:
        """The finding's reproducer, if it is a plain file in this folder's own `repro/`."""
        if finding.reproducer is None or not REPRODUCER.fullmatch(finding.reproducer):
            return None
        path = self.folder / finding.reproducer
        # os.path answers False where pathlib raises: for a name that is too long.
        is_plain = not os.path.islink(path.parent) and not os.path.islink(path) and os.path.isfile(path)  # noqa: PTH113, PTH114
        return path if is_plain else None
