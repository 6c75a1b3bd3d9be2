"""The regimes and layouts that a case allows for each tensor that is drawn."""

from dataclasses import dataclass

from kerncheck.case.code import Framework
from kerncheck.case.model import Case, CudaTarget, Input, Layout, Regime

DEFAULT_REGIMES = tuple(regime for regime in Regime if regime.family not in (Regime.EXTREME, Regime.SPECIAL))
INDEX_REGIMES = (Regime.NORMAL, Regime.UNIFORM, Regime.TINY, Regime.CONSTANT, Regime.SPARSE)
ANY_UPSTREAM = "grad_out"


@dataclass(frozen=True)
class TensorOptions:
    """Both lists start with their plainest entry. An input made by `from` has no regimes."""

    regimes: tuple[Regime, ...]
    layouts: tuple[Layout, ...]


def upstream_name(output: str) -> str:
    return f"grad_{output}"


def _regimes_of(spec: Input) -> tuple[Regime, ...]:
    if spec.is_index:
        return tuple(regime for regime in Regime if regime in (spec.values or INDEX_REGIMES))
    return tuple(regime for regime in Regime if regime.is_among(spec.values or DEFAULT_REGIMES) and not spec.derived)


def options_of(case: Case) -> dict[str, TensorOptions]:
    """By name: the inputs, then the upstream gradients."""
    has_strides = not isinstance(case.target, CudaTarget) and case.framework is not Framework.JAX
    default_layouts = tuple(Layout) if has_strides else (Layout.CONTIGUOUS,)
    options = {
        name: TensorOptions(
            _regimes_of(spec),
            tuple(layout for layout in Layout if layout in (spec.layout or default_layouts)),
        )
        for name, spec in case.inputs.items()
    }
    if case.grad:
        for name in map(upstream_name, (*case.outputs, *case.inplace)) if case.outputs else [ANY_UPSTREAM]:
            options.setdefault(name, TensorOptions(DEFAULT_REGIMES, default_layouts))
    return options
