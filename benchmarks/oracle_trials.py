"""Runs one target against one reference through the oracle, on data from the harness's own regimes."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from kerncheck.case.model import Regime
from kerncheck.dtypes import DType
from kerncheck.examples.generator import Stream
from kerncheck.examples.regimes import Floats
from kerncheck.oracle.oracle import MOST_DRAWS, Judgement, Oracle, Precision, ResultType

F64, F32, F16, BF16 = DType.FLOAT64, DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16
HALVES = (F16, BF16)
REGIMES = tuple(regime for regime in Regime if regime.family not in (Regime.EXTREME, Regime.SPECIAL))
_FAMILIES = tuple(regime for regime in REGIMES if regime is regime.family)
WIDTHS = (1, 2, 3, 7, 24, 33, 64, 100, 257, 768, 1000, 4096, 10_007, 65_536)
_ELEMENTS = 16_384  # rows × width stays near this


@dataclass(frozen=True)
class Pair:
    """`shapes` gives each parameter of the functions a shape in r (rows), n (width) and numbers: "r n, n".

    A shape that ends in `<k` is an index tensor with values below k, and one that ends in `float32` keeps that type.
    """

    name: str
    shapes: str
    reference: Callable[..., Any]
    target: Callable[..., Any] | None = None  # None: the reference, in the inputs' own type
    dtypes: tuple[DType, ...] = (F32, F16, BF16, F64)
    precision: Precision | None = None
    grad: bool = True
    widths: tuple[int, int] = (1, 65_536)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    dtype: DType
    regime: Regime  # of the first input; the others' are drawn
    width: int
    seed: int

    def __str__(self) -> str:
        return f"{self.dtype} {self.regime} n={self.width} seed={self.seed}"


def trials(pair: Pair, count: int, seed: int) -> list[Trial]:
    """Goes round the regimes and types, at widths drawn from those that the pair allows."""
    draw = random.Random(f"{pair.name} {seed}")
    widths = [width for width in WIDTHS if pair.widths[0] <= width <= pair.widths[1]]
    kinds = [(dtype, regime) for dtype in pair.dtypes for regime in REGIMES]
    draw.shuffle(kinds)
    return [Trial(*kinds[turn % len(kinds)], draw.choice(widths), draw.randrange(10**6)) for turn in range(count)]


def floats(
    shape: Sequence[int], dtype: DType, regime: Regime, stream: Stream, bounds: tuple[float, float] | None = None
) -> Tensor:
    words = stream.words(0, torch.Size(shape).numel(), torch.device("cpu"))
    return Floats(stream, dtype, regime, bounds).bits(words).view(dtype.as_torch).view(tuple(shape))


def _inputs(pair: Pair, trial: Trial, seed: int) -> dict[str, Tensor]:
    draw = random.Random(trial.seed)
    sizes = {"n": trial.width, "r": max(1, min(draw.choice((1, 3, 17, 64)), _ELEMENTS // trial.width))}
    inputs: dict[str, Tensor] = {}
    for name, text in zip(inspect.signature(pair.reference).parameters, pair.shapes.split(","), strict=False):
        extents, _, below = text.removesuffix("float32").partition("<")
        shape = [sizes.get(each) or int(each) for each in extents.split()]
        if below:
            generator = torch.Generator().manual_seed(seed)
            inputs[name] = torch.randint(sizes.get(below) or int(below), shape, generator=generator)
        else:
            regime = draw.choice((trial.regime, Regime.NORMAL, draw.choice(_FAMILIES))) if inputs else trial.regime
            dtype = F32 if text.endswith("float32") else trial.dtype
            inputs[name] = floats(shape, dtype, regime, Stream(seed, name), pair.ranges.get(name))
    return inputs


def _results(function: Callable[..., Any], inputs: Mapping[str, Any], *, grad: bool) -> dict[str, Tensor]:
    own = {name: each.clone() for name, each in inputs.items() if name != "upstream"}
    leaves = {name: each.requires_grad_() for name, each in own.items() if grad and each.is_floating_point()}
    returned = function(*own.values())
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    results = {f"out{index}": each.detach() for index, each in enumerate(outputs)}
    if leaves:
        upstream = inputs["upstream"].to(outputs[0].dtype)
        gradients = torch.autograd.grad(outputs[0], list(leaves.values()), upstream, materialize_grads=True)
        results |= {f"grad_{name}": each.detach() for name, each in zip(leaves, gradients, strict=True)}
    return results


def _drawn(pair: Pair, trial: Trial, turn: int, thorough: bool) -> tuple[Oracle, dict[str, Tensor]]:
    """The oracle and the target's results, on the trial's sizes and regimes with the values of another turn."""
    inputs, target = _inputs(pair, trial, trial.seed + turn), pair.target or pair.reference
    if pair.grad:
        first = _results(target, inputs, grad=False)["out0"]
        regime = random.Random(-trial.seed - 1).choice((Regime.NORMAL,) * 4 + _FAMILIES)
        dtype = DType.parse(first.dtype) or trial.dtype
        inputs["upstream"] = floats(first.shape, dtype, regime, Stream(trial.seed + turn, "upstream"))
    got = _results(target, inputs, grad=pair.grad)
    types = {name: ResultType(each.dtype, name.startswith("grad_")) for name, each in got.items()}
    reference = partial(_results, pair.reference, grad=pair.grad)
    return Oracle(reference, inputs, seed=trial.seed + turn, thorough=thorough, results=types), got


def judge(pair: Pair, trial: Trial, *, thorough: bool = False) -> tuple[dict[str, Judgement], Oracle]:
    """With `thorough`, every ratio is taken against the bound that a failure would meet."""
    drawn = cache(lambda turn: _drawn(pair, trial, turn, thorough))
    oracle, got = drawn(0)
    precision = pair.precision if trial.dtype is not F64 else None
    judgements = {
        name: oracle.judge(name, each, precision=precision, tolerance=None, draws=map(drawn, range(1, MOST_DRAWS)))
        for name, each in got.items()
    }
    return judgements, oracle
