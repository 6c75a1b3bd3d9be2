"""How far each element of one output may be from the reference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kerncheck.case.model import Tolerance
from kerncheck.oracle.choices import ChosenIndices, scores_name
from kerncheck.oracle.formats import FLOAT64, Format, format_of
from kerncheck.oracle.noise import MARGIN
from kerncheck.oracle.spread import Spread, distance, over_rows, root_mean_square

_BENEFIT_OF_DOUBT = 8.0  # with no digits left, errors no longer grow in step with the noise
_TAIL_ROUNDINGS = 4.0
_MOST_RANKED = 2**16
_LARGE = 0.9  # the quantile at which a result's large values begin
_CUT_BITS = 50
_COARSE = 0.5  # an epsilon at which half of all values are powers of two


class Cancelling(NamedTuple):
    """The size of the terms that a kernel's own formula may have and cancel, where the reference has none."""

    anywhere: float
    at_zeros: float


@dataclass(frozen=True)
class Expected:
    """One result of the reference, and the type in which the target gives it."""

    name: str
    expected: Tensor
    dtype: torch.dtype
    final_cast: Format | None
    is_index: bool  # an integer result may come from argmax or its kin
    choice: ChosenIndices | None = None  # if it is known to, unchanged
    cancelling: Callable[[], Cancelling] | None = None  # if the reference has sums
    narrower: Format | None = None  # the result's own format, if `dtype` only holds its values

    @property
    def stored(self) -> Format | None:
        return self.narrower or (format_of(self.dtype) if self.dtype.is_floating_point else None)

    @cached_property
    def magnitude(self) -> Tensor:
        return self.expected.double().abs().nan_to_num_(0.0, 0.0)

    @cached_property
    def large(self) -> Tensor:
        """Where its large values begin, cut down to three bits so that a GPU finds it by counting."""
        step, rank = ranking(self.expected.numel())
        value = self.magnitude.flatten()[::step].kthvalue(rank + 1).values
        return (value.view(torch.int64) >> _CUT_BITS << _CUT_BITS).view(torch.float64)


def ranking(count: int) -> tuple[int, int]:
    """The step between the elements that are ranked, and how many of those lie below the large ones."""
    step = count // _MOST_RANKED | 1
    return step, int(_LARGE * ((count - 1) // step))


def _quantile(values: Tensor, share: float) -> Tensor:
    """Of those that are finite."""
    some = values.flatten()[:: ranking(values.numel())[0]]
    return some.nan_to_num(math.nan, math.nan).nanquantile(share, interpolation="higher").nan_to_num_(0.0)


def rounded_once(output: Expected, values: Tensor) -> Tensor:
    """The values in the output's type, as float64 or as integers."""
    stored = output.stored
    if stored is None:
        return values.round() if values.is_floating_point() else values
    return stored.store(values.double())


def error_of(output: Expected, got: Tensor, expected: Tensor) -> Tensor:
    """The distance from the reference. An overflow is as far off as the smallest value that would cause it."""
    error, stored = distance(got, expected), output.stored
    if stored is None or stored == FLOAT64:
        return error
    got, expected = got.double(), expected.double()
    overflowed, side = got.isinf(), got.sign()
    if stored.is_float8:  # conversions to these saturate, or give NaN where there is no infinity
        overflowed |= got.abs() == stored.largest
        if stored.name.endswith("fn"):
            overflowed |= got.isnan() & (expected.abs() > stored.largest)
            side = torch.where(got.isnan(), expected.sign(), side)
    shortfall = (stored.largest - side * expected).clamp_(min=0.0).nan_to_num_(math.inf, math.inf)
    return torch.where(overflowed, shortfall, error)


def declared(output: Expected, tolerance: Tolerance) -> Tensor:
    magnitude, stored = output.magnitude, output.stored
    bound = tolerance.atol + tolerance.rtol * magnitude
    if tolerance.ulps is not None:
        bound += tolerance.ulps * (stored.ulp(magnitude) if stored else 1.0)
    return bound


@dataclass(frozen=True)
class Terms:
    """What the bound of a floating result is made of, as the spreads stand now."""

    stored: Format
    cast: Format | None  # one more rounding
    floor: float
    noise: tuple[tuple[float, Tensor | None], ...]  # each spread's least relative size, and its pooled moves
    tail: float = 0.0  # the share of the result's large values by which any element may be off

    @staticmethod
    def of(output: Expected, spreads: Sequence[Spread]) -> "Terms":
        stored, cast = output.stored, output.final_cast
        assert stored is not None
        noise = tuple((spread.least, spread.pooled(output.name)) for spread in spreads)
        tail = _TAIL_ROUNDINGS * spreads[-1].formats.everywhere.unit
        return Terms(stored, cast if cast != stored else None, 2 * spreads[-1].format.tiny, noise, tail)


class Derived:
    """The bound that the reference's own conditioning gives. It only grows as the spreads gain runs."""

    def __init__(self, output: Expected, spreads: Sequence[Spread], got: Tensor | None = None) -> None:
        """With `got`, a tie excuses only an index that could have won it."""
        self._output, self._spreads = output, spreads
        self._picked: tuple[Tensor, Tensor] | None = None  # what no noisy run changes about the indices in `got`
        if got is not None and (choice := output.choice) is not None:
            self._picked = choice.is_possible(got), distance(choice.scores_at(got), choice.scores_at(output.expected))
        magnitude, stored, cast = output.magnitude, output.stored, output.final_cast
        self._is_whole = stored is None or not output.expected.is_floating_point()
        self._storage = torch.full_like(magnitude, 0.5) if stored is None else stored.ulp(magnitude).div_(2)
        if stored is not None and stored.eps >= _COARSE:  # half a step up from a power of two is a whole step down
            self._storage = (stored.round(magnitude) - magnitude).abs_()
        if stored is not None and cast is not None and cast != stored:
            self._storage += cast.ulp(magnitude).div_(2)

    def now(self) -> Tensor:
        """It holds the least that `lenient` gives a tail, so that most results pass with no noisy run."""
        noise = self._arithmetic()
        if not self._is_whole:
            noise.clamp_(min=self._output.large * Terms.of(self._output, self._spreads).tail)
        return noise.add_(self._storage)

    def lenient(self) -> Tensor:
        """The bound before a failure is reported: wider in rows with no significant digits left, and in tails."""
        noise = self._arithmetic()
        if not self._is_whole:
            if any(spread.is_erratic for spread in self._spreads):
                noise = noise.maximum(over_rows(noise, root_mean_square).max())
            lost = over_rows(noise, root_mean_square) > over_rows(self._output.magnitude, root_mean_square)
            noise = torch.where(lost, noise * _BENEFIT_OF_DOUBT, noise)
            noise = noise.maximum(self._residue(noise))
        return noise.add_(self._storage)

    def _residue(self, noise: Tensor) -> Tensor:
        """What a kernel's own cancellation may leave where the reference has next to nothing.

        Any element may be off by a few float32 roundings of the result's large values, or of such terms. A zero that no
        rounding moves may have the others' bound, and the whole float32 error of such terms.
        """
        output, widest = self._output, self._spreads[-1]
        scale, share = _quantile(output.magnitude, _LARGE), Terms.of(output, self._spreads).tail
        if output.cancelling is None or (moved := widest.largest(output.name)) is None:
            return scale * share
        terms, zeros = output.cancelling(), (output.expected == 0) & (moved == 0)
        usual = _quantile(noise.masked_fill(zeros, math.nan), 0.5)
        return scale.clamp(min=terms.anywhere) * share + zeros * (usual + MARGIN * widest.size * terms.at_zeros)

    def _arithmetic(self) -> Tensor:
        output = self._output
        if self._is_whole:
            moved = self._largest_moves(output.name, self._storage)
            if not output.is_index:
                return moved
            return torch.zeros_like(moved).masked_fill_((moved > 0) & self._could_win(), math.inf)
        terms = Terms.of(output, self._spreads)
        total = torch.full_like(self._storage, terms.floor)
        for least, pooled in terms.noise:
            if pooled is None:
                total.add_(output.magnitude, alpha=MARGIN * least)
            else:
                total.add_(torch.maximum(pooled, output.magnitude * least), alpha=MARGIN)
        return total

    def _could_win(self) -> Tensor | bool:
        """Where the chosen score is the right one's, give or take the errors of the two worst scores in its row."""
        choice = self._output.choice
        if choice is None or self._picked is None:
            return True
        error = self._largest_moves(scores_name(self._output.name), choice.scores).amax(1)
        is_possible, apart = self._picked
        return is_possible & (apart <= 2 * MARGIN * error[choice.rows])

    def _largest_moves(self, name: str, like: Tensor) -> Tensor:
        """Each element's, over all the spreads."""
        moved = torch.zeros_like(like, dtype=torch.float64)
        for each in (spread.largest(name) for spread in self._spreads):
            moved = moved if each is None else torch.maximum(moved, each)
        return moved
