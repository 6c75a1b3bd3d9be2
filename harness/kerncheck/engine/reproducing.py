"""The case file that reproduces a finding."""

from pathlib import Path

from kerncheck.case.digests import Digests
from kerncheck.case.model import Case
from kerncheck.case.reproducer import reproducer_text
from kerncheck.engine.tally import Sighting


def reproducer_of(case: Case, sighting: Sighting, folder: Path, digests: Digests | None = None) -> str:
    """The text of a file in `folder`. `digests` is for a finding that the bits are not those."""
    comment = f"{sighting.finding.kind}: {sighting.finding.message.splitlines()[0]}"
    if sighting.earlier:
        comment += "\nIt shows in the last example, after the others have run in the same process."
    return reproducer_text(case, (*sighting.earlier, sighting.example), folder=folder, comment=comment, digests=digests)
