"""One drawn input of a case."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kerncheck.case.expressions import Value
from kerncheck.case.model import Layout, Regime


@dataclass(frozen=True)
class Example:
    """Everything that decides an execution's inputs.

    `values` and `layout` are by input name. The upstream gradient of output `y` is `grad_y`; where a case declares
    no outputs, `grad_out` stands for every upstream gradient that has no entry of its own.
    """

    params: Mapping[str, Value]
    seed: int = 0
    values: Mapping[str, Regime] = field(default_factory=dict)
    layout: Mapping[str, Layout] = field(default_factory=dict)
    data: Mapping[str, object] = field(default_factory=dict)
    arch: str | None = None  # the GPU that the CPU back end plays for it, in place of the case's own

    def describe_params(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.params.items())
