"""Types for the arguments of `check`. Type checkers cannot follow `case.model`, so a test holds these to its keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NotRequired, TypedDict

if TYPE_CHECKING:
    import torch

Reference = Callable[..., object] | str | Mapping[str, object]  # a function, a torch expression, or the file's form
Target = Reference
Names = str | Sequence[str]


class Range(TypedDict):
    """Both ends are included. It is of real numbers if an end is a float."""

    min: float
    max: float
    multiple_of: NotRequired[int]
    also: NotRequired[Sequence[float]]


class Output(TypedDict, total=False):
    shape: Sequence[int | str]
    dtype: torch.dtype | str
    init: str
    when: str


Input = TypedDict(
    "Input",
    {
        "shape": Sequence[int | str],
        "dtype": "torch.dtype | str",
        "range": Sequence[float | str],
        "values": Names,
        "layout": Names,
        "when": str,
        "from": str,
        "offsets": int | str,
        "total": int | str,
        "least": int | str,
        "indices": int | str,
        "unique": bool,
        "padding": int | str,
        "unused": str,
    },
    total=False,
)


class CaseKeys(TypedDict, total=False):
    """The keys of a case that `check` takes as keyword arguments."""

    name: str
    description: str
    params: Mapping[str, Range | Sequence[object] | float | torch.dtype | None]
    let: Mapping[str, str]
    where: Names
    inputs: Mapping[str, Input]
    layout: Names
    outputs: Mapping[str, Output]
    workspace: Mapping[str, Output]
    inplace: Names
    destroys: Names
    reuses: Names
    given: Names
    grad: Names
    grad_range: Sequence[float | str]
    absent: Mapping[str, str] | Names
    unordered: Names
    validate: Reference
    same_bits_as: Target
    batch: str
    precision: torch.dtype | str | Mapping[str, torch.dtype | str]
    tolerance: Mapping[str, float] | Mapping[str, Mapping[str, float]]
    deterministic: bool | Mapping[str, bool]
    graph: bool
    rejects: str
    examples: Sequence[Mapping[str, object]]
    draw: bool
    keep: Names
    guessed: bool
    archs: Names
    requires: Names
    known: Sequence[Mapping[str, Names]]
