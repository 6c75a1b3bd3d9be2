"""What became of each mutant, as `mutants.json` and `mutants.csv` store it, and the score of all."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

from kerncheck.results.output_lock import ClaimedFolder
from kerncheck.results.summary import as_cell, printable

JSON, CSV = "mutants.json", "mutants.csv"


class Fate(StrEnum):
    KILLED = "killed"
    SURVIVED = "survived"
    UNREACHED = "unreached"  # a survivor too
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    UNCHANGED = "unchanged"
    INVALID = "invalid"

    @property
    def counts(self) -> bool:
        """Whether it counts towards the score. No case could notice a mutant that is unchanged or invalid."""
        return self not in (Fate.UNCHANGED, Fate.INVALID)


class MutantResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    verdict: Fate
    file: str
    line: int
    operator: str
    before: str
    after: str
    examples: int = 0  # that ran on it
    case: str = ""  # that killed it, with the finding's kind and the example's params
    kind: str = ""
    params: str = ""
    message: str = ""
    seconds: float = 0.0
    source: str = ""  # a digest of the unchanged file


def score(results: Iterable[MutantResult]) -> tuple[int, int]:
    """How many were killed, and of how many."""
    fates = [each.verdict for each in results if each.verdict.counts]
    return fates.count(Fate.KILLED), len(fates)


class _Stored(BaseModel):
    format: Literal[1]
    seed: int
    chosen: int  # more than there are `mutants`, if the run was cut short
    killed: int
    counted: int
    mutants: list[MutantResult]


class Ledger(ClaimedFolder):
    reports = (JSON, CSV)
    writer = "kerncheck mutate"

    def earlier(self) -> dict[str, MutantResult]:
        """What the last run left here, by id."""
        stored = self._read()
        return {each.id: each for each in stored.mutants} if stored else {}

    def write(self, results: Sequence[MutantResult], seed: int, chosen: int) -> None:
        killed, counted = score(results)
        stored = _Stored(format=1, seed=seed, chosen=chosen, killed=killed, counted=counted, mutants=list(results))
        self._write_reports({JSON: json.dumps(stored.model_dump(), indent=1) + "\n", CSV: _table(results)})

    def _vouches_for_itself(self) -> bool:
        return self._read() is not None

    def _read(self) -> _Stored | None:
        try:
            return _Stored.model_validate(json.loads((self.path / JSON).read_bytes()))
        except (OSError, ValueError, RecursionError):
            return None


def _table(results: Sequence[MutantResult]) -> str:
    table = io.StringIO()
    rows = [map(as_cell, each.model_dump().values()) for each in results]
    csv.writer(table, lineterminator="\n").writerows([MutantResult.model_fields, *rows])
    return printable(table.getvalue())
