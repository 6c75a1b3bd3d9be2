"""What the checks say about one example. These values pass between processes, and hold no tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from kerncheck.compile.arithmetic import Arithmetic
from kerncheck.compile.audit import AuditRow
from kerncheck.compile.kernel import Geometry, Source
from kerncheck.kinds import Kind
from kerncheck.launch import Reach, Turn
from kerncheck.oracle.figures import ErrorMap, Ulps

Outcome = Literal["passed", "failed", "refused", "rejected", "inconclusive"]
LaunchRecord = tuple[Source, str, Geometry]

NOTHING_TO_COMPARE = "the target and the reference have no result in common"  # why accuracy was not checked


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    output: str | None = None
    map: ErrorMap | None = None  # where the wrong elements lie, if it is about elements
    excess: float | None = None  # for `accuracy`: the error as a multiple of what was allowed
    buffer: str | None = None  # for a stray access: the buffer that it strayed from, if that is known
    assumes: str | None = None  # the tensor whose layout it is about, which is also its `buffer`
    needs_layout_of: frozenset[str] = frozenset()  # tensors whose layouts cause it, although they may be read rightly

    @property
    def key(self) -> tuple[Kind, str | None]:
        """Findings with one key are one finding, seen again."""
        return self.kind, self.output or self.buffer


@dataclass(frozen=True)
class Refusal:
    """The target raised on layouts that the case did not name. With no layouts, a guessed example was left out."""

    layouts: Mapping[str, str]  # by tensor
    summary: str = ""  # the exception's first line
    places: tuple[str, ...] = ()  # `file:line` of each of its frames


@dataclass(frozen=True)
class Movement:
    """How one result differs between two revisions."""

    elements: int
    moved: int
    usual: float  # the distance that nine in ten of them keep to
    farthest: float  # both in ulps, if it `is_float`
    is_float: bool
    map: ErrorMap | None


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    findings: tuple[Finding, ...] = ()
    ran: frozenset[Kind] = frozenset()  # what was looked for
    unchecked: Mapping[Kind, str] = field(default_factory=dict)  # why the others were not
    limited: Mapping[Kind, str] = field(default_factory=dict)  # why some of those that ran did so only in part
    undeclared: frozenset[Kind] = frozenset()  # no check for these applies to the case
    notes: tuple[str, ...] = ()
    rules_out_zeros: Mapping[str, bool] = field(default_factory=dict)  # by output: would all zeros have failed?
    error_ratio: Mapping[str, float] = field(default_factory=dict)
    input_digest: str = ""
    output_digests: Mapping[str, str] = field(default_factory=dict)
    launches: tuple[LaunchRecord, ...] = ()
    triton_kernels: frozenset[str] = frozenset()  # the names of those that ran
    failed_launch: str = ""  # on the CPU: one of a Triton kernel, if the target caught that
    defines_kernels: bool = False  # on the CPU: the case's code has defined a Triton kernel, or made a `Module`
    may_hide_kernels: bool = False  # it has some, or may have some that it launches only on a GPU
    tensors: Literal["cpu", "cuda"] | None = None  # on the CPU: the device that a Python target's tensors said
    turns: tuple[Turn, ...] = ()
    fatal: bool = False  # the worker cannot be used again
    rms_error: Mapping[str, float] = field(default_factory=dict)  # by output, relative to the reference
    ulps: Mapping[str, Ulps] = field(default_factory=dict)  # by output
    only_nan: frozenset[str] = frozenset()  # outputs whose reference holds NaN, and no number to judge
    refusal: Refusal | None = None
    nothing_in_common: bool = False  # the target and the reference have no result to compare
    arch: str | None = None  # the GPU that the CPU back end played, unless that was the default one
    is_fallback: bool = False  # nobody asked for `arch`: the case does not build for the default one
    asks_about_device: bool = False  # the case's code has asked which GPU it runs on
    asks_for_clusters: bool = False  # it has asked whether that GPU has clusters
    arithmetic: tuple[Arithmetic, ...] = ()  # of the kernels that its process launched for the first time
    reached: tuple[Reach, ...] = ()  # by the first execution, of each kernel that was emulated
    has_second_call: bool = False  # on the same tensors, refilled
    is_screen: bool = False  # only some checks were made, and there are no digests or figures
    values: bytes = b""  # the first execution's results, if only those were asked for


@dataclass(frozen=True)
class AuditVerdict:
    findings: Mapping[int, Finding]  # by the example's position
    rows: tuple[AuditRow, ...]
    notes: tuple[str, ...]
    unplanned: str | None  # why the launches of some example could not be listed without running it
