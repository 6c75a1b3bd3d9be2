"""What a supervisor and its worker say to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kerncheck.case.model import Case
from kerncheck.checks.verdict import LaunchRecord
from kerncheck.compile.variants import Instantiation
from kerncheck.dtypes import DType
from kerncheck.errors import KerncheckError
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.workers.settings import Settings


@dataclass(frozen=True)
class Assignment:
    """All that a worker is told when it starts. `edits` replace the text of files, by resolved path."""

    settings: Settings
    case: Case | None = None
    edits: Mapping[Path, str] = field(default_factory=dict)
    only_values: bool = False  # an example is executed once and not checked, and its verdict has the results
    claims_a_gpu: bool = False  # on the CPU, the case's files are told that there is one even as they are imported


@dataclass(frozen=True)
class Describe:
    """Asks for the environment. If the GPU is wanted and cannot be used, the answer is a SetupError."""


@dataclass(frozen=True)
class Assign:
    """Gives a case to a process that was started with none."""

    assignment: Assignment


@dataclass(frozen=True)
class Examine:
    example: Example
    is_listed: bool = False  # spend more executions on finding a race, and refuse no size as too slow
    stepwise: bool = False  # wait for each launch, to learn which one fails
    huge: Huge | None = None  # for an example that is judged in slices
    screen: int | None = None  # for a screen in place of the full examination: how many came before


@dataclass(frozen=True)
class AuditRequest:
    examples: Sequence[Example]
    executed: Mapping[int, Sequence[LaunchRecord]] = field(default_factory=dict)


@dataclass(frozen=True)
class VariantsRequest:
    """Asks how kernels differ on `archs`. Unless `of_all`, only for those whose files ask about the architecture."""

    kernels: Mapping[Instantiation, str]  # each with the architecture as which it ran
    archs: Sequence[str]
    of_all: bool


@dataclass(frozen=True)
class Measure:
    """Asks how far the results in one verdict's `values` are from another's."""

    before: bytes
    after: bytes


@dataclass(frozen=True)
class Objections:
    """Asks what the case's `reference` and `validate` have against the results in a verdict's `values`."""

    example: Example
    values: bytes


@dataclass(frozen=True)
class ListOperators:
    """Asks for the samples of those operators of torch's OpInfo database that match."""

    patterns: Sequence[str]
    dtypes: Sequence[DType]


SanitizerTool = Literal["racecheck", "memcheck"]


@dataclass(frozen=True)
class Sanitize:
    """Asks for the examples to be executed under compute-sanitizer, in another process."""

    program: Path
    tool: SanitizerTool
    examples: Sequence[Example]


Request = Describe | Assign | Examine | AuditRequest | VariantsRequest | Measure | Objections | ListOperators | Sanitize


@dataclass(frozen=True)
class Reply:
    value: object = None
    error: KerncheckError | None = None
    files_read: frozenset[Path] = frozenset()  # CUDA files, and Python files that have edits, since the last reply
