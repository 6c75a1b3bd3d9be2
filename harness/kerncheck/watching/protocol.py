"""What the supervisor tells a watched process, and what it hears back. Every process imports this, so it is light."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

from kerncheck.errors import display_path
from kerncheck.kinds import Kind
from kerncheck.launch import Observation, Turn

VARIABLE = "KERNCHECK_WATCH"  # holds the plan. A process in which it is empty is not meant to be watched


@dataclass(frozen=True)
class Plan:
    address: str  # of the supervisor's socket
    backend: Literal["cuda", "cpu"]
    arch: str | None
    timeout: float
    max_memory: int
    cuda_home: str | None
    record: str | None = None  # the folder for case files

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def inherited(cls) -> Self:
        return cls(**json.loads(os.environ[VARIABLE]))


@dataclass(frozen=True)
class Subject:
    """A kernel with all its instantiations, which make one case. In messages, None stands for the program itself."""

    name: str
    file: Path
    files: frozenset[Path] = field(default=frozenset(), compare=False)


@dataclass(frozen=True)
class Place:
    """Where the program is."""

    test: str | None = None
    lines: tuple[tuple[Path, int], ...] = ()  # the innermost of the user's, then that of the test or the script

    @property
    def name(self) -> str:
        """The test, or else the script's line."""
        return self.test or "".join(f"{display_path(file)}:{line}" for file, line in self.lines[-1:])

    @property
    def at(self) -> str:
        """Such as ` at ops.py:31, from train.py:88`, to go after a verb."""
        return " at " * bool(self.lines) + ", from ".join(f"{file.name}:{line}" for file, line in self.lines)


@dataclass(frozen=True)
class Hello:
    pid: int


@dataclass(frozen=True)
class Began:
    subject: Subject
    place: Place


@dataclass(frozen=True)
class Ended:
    """The process's latest launch is over. `ran` is empty if it was not checked."""

    ran: frozenset[Kind]
    limited: tuple[tuple[Kind, str], ...]
    seconds: float


@dataclass(frozen=True)
class Found:
    subject: Subject | None
    place: Place
    observation: Observation
    output: str | None = None


@dataclass(frozen=True)
class LeftOut:
    """Something could not be checked. An error is the fault of the code or the machine, and not a limit of ours."""

    subject: Subject | None
    place: Place
    reason: str
    is_error: bool = False
    topic: str = ""  # reasons with one topic are one reason, with other figures


@dataclass(frozen=True)
class Noted:
    subject: Subject | None
    text: str
    unless: Kind | None = None  # a finding of this kind says it better


@dataclass(frozen=True)
class Tuned:
    subject: Subject
    turn: Turn


@dataclass(frozen=True)
class UsesGpu:
    """The process has opened a real GPU, on which it may launch kernels that are not seen one by one."""


@dataclass(frozen=True)
class Tested:
    outcome: str  # as pytest calls it


Message = Hello | Began | Ended | Found | LeftOut | Noted | Tuned | UsesGpu | Tested
