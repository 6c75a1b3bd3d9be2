"""The stored format: `results.json`."""

import hashlib
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kerncheck.kinds import Kind

FORMAT = 1
DRAWS = 1  # goes up whenever a case and a seed come to give other examples
REPRODUCER = re.compile(r"repro/\w[\w.-]{0,254}\.yaml")  # the names that a finding's `reproducer` may have
ULP_BINS = 13  # up to 1/2 ulp, up to 1, 2, 4, … 1,024, and more
_MOST_CELLS = 64  # along each side of a map

Record = dict[str, Any]
Scalar = bool | int | float | str | None
Count = Annotated[int, Field(ge=0, lt=2**63)]
Status = Literal["passed", "failed", "skipped", "error"]
Outcome = Literal["passed", "failed", "refused", "rejected", "inconclusive"]
Skips = Literal["none", "asked", "all"]  # those that a run accepts, strictest first
Key = tuple[Kind, str | None]  # tells a case's findings apart: the kind, and the output or the buffer


def finding_id(case: str, kind: Kind, output: str | None) -> str:
    """A digest that is the same for the same case name, kind and output, in every run."""
    return hashlib.sha256(f"{case}\0{kind}\0{output or ''}".encode(errors="replace")).hexdigest()[:12]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class CheckStatus(Stored):
    """How far a case looked for one kind of finding. `baseline` and `digests`: it compared only those bits."""

    extent: Literal["full", "partial", "baseline", "digests", "none"]
    why: str = ""  # for `partial` and `none`
    is_expected: bool = True  # False if nobody would expect this check of this case: "Not checked" leaves it out

    @property
    def ran(self) -> bool:
        return self.extent != "none"

    def __str__(self) -> str:
        return {
            "full": "ran",
            "partial": f"ran, but {self.why}",
            "baseline": "ran, against the baseline only",
            "digests": "ran, against `digests` only",
            "none": f"not run: {self.why}",
        }[self.extent]


def check_fields(statuses: Mapping[Kind, CheckStatus]) -> dict[str, Any]:
    """A case's `statuses`, and its `checks`, which say the same in words."""
    return {"statuses": dict(statuses), "checks": {kind: str(status) for kind, status in statuses.items()}}


class StoredExample(Stored):
    """An example that ran, with digests of its inputs and of each output."""

    params: dict[str, Scalar]
    seed: int
    values: dict[str, str]
    layout: dict[str, str]
    outcome: Outcome
    inputs: str = ""
    outputs: dict[str, str] = {}
    error_ratio: dict[str, float] = {}  # by output: the largest error over the bound that it was held to
    rms_error: dict[str, float] = {}  # by output: the RMS of its error over the RMS of the reference
    found: tuple[Key, ...] = ()  # its findings, known ones included
    arch: str | None = None  # the GPU that it asks the CPU back end to play


class StoredMap(Stored):
    """Where in a tensor the wrong elements lie, in the example that shows it best."""

    tensor: str
    shape: tuple[Count, ...] = Field(max_length=64)
    where: str  # in words
    params: dict[str, Scalar] = {}
    row_edges: tuple[Count, ...] = Field(min_length=2, max_length=_MOST_CELLS + 1)  # each cell's start, then the end
    column_edges: tuple[Count, ...] = Field(min_length=2, max_length=_MOST_CELLS + 1)
    # Each row's string says how many of a cell's elements are wrong: `.` none, `-` under a tenth, `+` more, `#` all.
    cells: tuple[Annotated[str, Field(pattern=r"^[.+#-]+$")], ...]

    @model_validator(mode="after")
    def _cells_fit(self) -> Self:
        if any(start >= end for edges in (self.row_edges, self.column_edges) for start, end in pairwise(edges)):
            raise ValueError("the edges must increase")
        if list(map(len, self.cells)) != [len(self.column_edges) - 1] * (len(self.row_edges) - 1):
            raise ValueError("the cells do not fit the edges")
        return self


class StoredLine(Stored):
    """A line of source that a message names, or a neighbour of one."""

    file: str
    line: Count
    text: str
    named: bool = True
    path: str | None = None  # from the root of the repository, if the file lies in it


class StoredSteps(Stored):
    """The floating-point instructions of one line. `steps` lists, for a text such as `fma.rn.f32*2`, its kernels."""

    path: str
    line: Count
    text: str
    steps: dict[str, tuple[Count, ...]]


class StoredCode(Stored):
    """A kernel that the target launched, with digests of its instructions."""

    name: str
    ptx: str
    machine_code: str = ""


class StoredArithmetic(Stored):
    kernels: tuple[StoredCode, ...]
    lines: tuple[StoredSteps, ...]


class MissedLine(Stored):
    path: str  # from the root of the repository, or else the file's name
    line: Count
    text: str
    in_part: bool = False  # some of its code did run


class CoveredKernel(Stored):
    """What the examples reached of a kernel, over all its builds that ran."""

    name: str
    path: str
    builds: Count
    blocks: Count
    blocks_reached: Count
    lines: Count  # that have code, with those of the user's functions that it calls
    missed: tuple[MissedLine, ...] = ()


class StoredSpan(Stored):
    path: str
    line: Count
    end: Count  # its last line


class StoredCoverage(Stored):
    """What the examples reached on the CPU back end. All but `kernels` is code that no build which ran contains."""

    kernels: tuple[CoveredKernel, ...] = Field(min_length=1)
    uncompiled: tuple[StoredSpan, ...] = ()  # branches that the compiler decides
    other_kernels: dict[str, tuple[str, ...]] = {}  # by the path of a file that has code in `kernels`
    unlaunched: tuple[str, ...] = ()  # instantiations that the launch audit met


class StoredUlps(Stored):
    """The elements of one output in one dtype, over all of a case's examples, by their error in ulps."""

    output: str
    dtype: str
    counts: tuple[Count, ...] = Field(max_length=ULP_BINS)  # without the empty bins at the end
    near_zero: tuple[Count, ...] = Field((), max_length=ULP_BINS)  # those that are small beside the rest of their row
    left_out: Count = 0  # not finite, or explained by another finding
    largest: float = 0.0  # among `counts`


class Clue(Stored):
    """An example that says more about a finding than the shrunk one can."""

    params: dict[str, Scalar]
    seed: int = 0
    values: dict[str, str] = {}
    layout: dict[str, str] = {}
    elements: int | None = None  # of all its tensors
    excess: float | None = None  # its error, as a multiple of the bound


class StoredFinding(Stored):
    id: str
    kind: Kind
    output: str | None = None
    message: str
    params: dict[str, Scalar]  # the shrunk example
    values: dict[str, str] = {}
    layout: dict[str, str] = {}
    first_params: dict[str, Scalar] = {}  # the example in which it was first seen
    first_example: Count | None = None  # counted from 1; None for the launch audit
    occurrences: Count = 1
    reproducer: str | None = None  # relative to the results folder
    reason: str | None = None  # why a known finding is accepted
    source: tuple[StoredLine, ...] = ()
    map: StoredMap | None = None
    buffer: str | None = None  # for a stray access: the buffer that it strayed from
    worst: Clue | None = None  # the example with the largest error, if the finding has one
    largest: Clue | None = None  # the example with the most elements
    against_baseline: bool = False  # only `run --baseline` makes it a finding
    arch: str | None = None  # the GPU that the CPU back end played, unless that was the default one

    @property
    def key(self) -> Key:
        return self.kind, self.output or self.buffer


class StoredKernel(Stored):
    """One instantiation on one architecture, as the launch audit saw it."""

    name: str
    arch: str
    compiler: str
    options: tuple[str, ...]
    registers: Count
    register_limit: int  # for its largest block
    spilled: int
    shared: int  # static and dynamic, in its largest launch
    threads: int  # its largest block


class CaseResult(Stored):
    name: str
    file: str
    description: str = ""
    status: Status
    reason: str = ""  # for `skipped` and `error`
    incomplete: bool = False  # it was skipped, and did not ask for that
    examples: Count = 0
    seconds: float = Field(0.0, ge=0, lt=1e12)
    checks: dict[Kind, str] = {}  # `statuses` in words
    statuses: dict[Kind, CheckStatus] = {}
    seen_by: dict[Kind, Count] = {}  # for each check, the examples that it saw
    second_calls: Count = 0  # examples that were also checked for state between calls
    screened: Count = 0  # examples that `fuzz` gave no more than a screen
    findings: tuple[StoredFinding, ...] = ()
    known: tuple[StoredFinding, ...] = ()
    notes: tuple[str, ...] = ()  # limits of what was checked, and `known` entries that no longer occur
    printed: str = ""  # unless it passed: the end of what its code printed
    nondeterministic: tuple[str, ...] = ()  # outputs whose bits the case does not promise
    kernels: tuple[StoredKernel, ...] = ()
    other_archs: dict[str, Count] = {}  # how many examples ran again as each of these
    tensors: Literal["cpu", "cuda"] | None = None  # with no GPU, the device that a Python target's tensors said
    ulps: tuple[StoredUlps, ...] = ()
    arithmetic: StoredArithmetic | None = None
    coverage: StoredCoverage | None = None  # None if no kernel was emulated, as on a GPU
    runs: tuple[StoredExample, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: object) -> object:
        return _migrated(stored) if isinstance(stored, dict) else stored

    def ran(self, kind: Kind) -> bool:
        """Whether that check ran at all."""
        return kind in self.statuses and self.statuses[kind].ran


class Results(Stored):
    format: int = FORMAT
    backend: str
    commit: str = ""  # with a `+` if tracked files differed from it
    seed: int = 0
    draws: int = 0  # `DRAWS` of the kerncheck that drew the examples
    skips: Skips = "asked"
    required: tuple[Kind, ...] = ()  # checks that must run in every case
    environment: dict[str, str] = {}
    cases: tuple[CaseResult, ...]


def _migrated(case: Record) -> Record:
    """Fills in the fields that a case without `statuses` has only as words. The model reports what is malformed.

    No other code reads a stored message. The words here are the stored files', and stay when our messages change.
    """
    checks = case.get("checks")
    if "statuses" in case or not isinstance(checks, dict):
        return case
    added: Record = {"statuses": {kind: _status_in(str(text)) for kind, text in checks.items()}}
    if case.get("status") == "skipped":
        asked = ("it requires ", "each of its examples requires ", "checked nothing: no example ran, and no launch")
        added["incomplete"] = case.get("incomplete", not str(case.get("reason")).startswith(asked))
    if findings := _records(case, "findings"):
        moved = "has other bits than in the baseline"
        added["findings"] = [{"against_baseline": moved in str(each.get("message"))} | each for each in findings]
    # These files do not say which findings an example had, so one that failed may have had any.
    seen = (*findings, *_records(case, "known"))[:100]  # a limit, since each example gets a copy
    found = [(each.get("kind"), each.get("output")) for each in seen]
    if runs := _records(case, "runs"):
        added["runs"] = [{"found": found} | run if run.get("outcome") == "failed" else run for run in runs]
    return case | added


def _status_in(text: str) -> Record:
    """The fields of a check's status, from its text in `checks`."""
    if text == "ran":
        return {"extent": "full"}
    if text.startswith("ran, against"):
        return {"extent": "baseline" if "baseline" in text else "digests"}
    if text.startswith("ran"):
        return {"extent": "partial", "why": text.removeprefix("ran, but ")}
    return {"extent": "none", "why": text.removeprefix("not run: ")}


def _records(case: Record, key: str) -> list[Record]:
    entries = case.get(key)
    return list(entries) if isinstance(entries, list | tuple) and all(type(each) is dict for each in entries) else []
