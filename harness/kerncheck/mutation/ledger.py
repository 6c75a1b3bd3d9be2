"""`mutants.json` and `mutants.csv`, which are written again after each mutant."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from kerncheck.mutation.judgement import Judgement, score
from kerncheck.reporting.csv_report import as_cell
from kerncheck.results.output_lock import ClaimedFolder
from kerncheck.results.summary import printable

JSON, CSV = "mutants.json", "mutants.csv"


class _Stored(BaseModel):
    format: Literal[1]
    seed: int
    chosen: int  # more than there are `mutants`, if the run was cut short
    killed: int
    counted: int
    mutants: list[Judgement]


class Ledger(ClaimedFolder):
    reports = (JSON, CSV)
    writer = "kerncheck mutate"

    def earlier(self) -> dict[str, Judgement]:
        """What the last run left here, by id."""
        stored = self._read()
        return {each.id: each for each in stored.mutants} if stored else {}

    def write(self, judgements: Sequence[Judgement], seed: int, chosen: int) -> None:
        killed, counted = score(judgements)
        stored = _Stored(format=1, seed=seed, chosen=chosen, killed=killed, counted=counted, mutants=list(judgements))
        self._write_reports({JSON: json.dumps(stored.model_dump(), indent=1) + "\n", CSV: _table(judgements)})

    def _vouches_for_itself(self) -> bool:
        return self._read() is not None

    def _read(self) -> _Stored | None:
        try:
            return _Stored.model_validate(json.loads((self.path / JSON).read_bytes()))
        except (OSError, ValueError, RecursionError):
            return None


def _table(judgements: Sequence[Judgement]) -> str:
    table = io.StringIO()
    rows = [map(as_cell, each.model_dump().values()) for each in judgements]
    csv.writer(table, lineterminator="\n").writerows([Judgement.model_fields, *rows])
    return printable(table.getvalue())
