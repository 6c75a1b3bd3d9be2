"""What became of a mutant, as it is stored, and the score of many."""

from collections.abc import Iterable
from enum import StrEnum

from pydantic import BaseModel, ConfigDict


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
        """Whether the score is about it: no case could notice the others."""
        return self not in (Fate.UNCHANGED, Fate.INVALID)


class Judgement(BaseModel):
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


def score(judgements: Iterable[Judgement]) -> tuple[int, int]:
    """How many were killed, and of how many."""
    fates = [each.verdict for each in judgements if each.verdict.counts]
    return fates.count(Fate.KILLED), len(fates)
