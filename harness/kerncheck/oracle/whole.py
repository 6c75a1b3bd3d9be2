"""Judges a whole result in a half type. Its errors together say far more than the worst of them.

Two figures are held against those of honest runs. The *gain* is the slope of the error on the reference, which shows a
constant factor. The *size* is the root mean square of each element's error over its honest spread.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from kerncheck.oracle.bounds import Expected
from kerncheck.oracle.formats import Format
from kerncheck.oracle.honest import RANDOM_RUNS, HonestRuns, chosen, sample_of
from kerncheck.oracle.noise import Noise
from kerncheck.oracle.precision import narrowest

_LARGEST_SCORE = 12.0  # in spreads: a few tipped ties must not decide for the whole result
_ROW_SHARE = 1 / 4  # of its row's usual spread, which every element has at least
_LEAST_DIGITS = 8.0  # a row whose values are fewer spreads than this is left out
_SIZE_MARGIN = 2.0
_SUSPECT_SIZE = 1.5
_CONSTANTS_MARGIN = 1.25
_DEVIATIONS = 8.0  # of a figure among the honest runs, which come on top of its margin
_FEWER_DEVIATIONS = 5.0  # where the margin itself is four or more

_FEWEST_CUT = 64  # distinct values that show a rounding toward one side


@dataclass(frozen=True)
class Evidence:
    """Sums over a result's elements, for the target and then for each honest run. Those of several draws add up."""

    squares: Tensor  # of the scores: errors over their spreads
    slopes: Tensor  # of the scores times the reference over its spread
    weight: float  # the sum of the squares of the reference over its spread
    unit: float  # one rounding: any kernel may hold a constant that the reference lacks
    elements: int
    draws: int = 1

    def __add__(self, other: "Evidence") -> "Evidence":
        sums = ("squares", "slopes", "weight", "elements", "draws")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in sums})

    @property
    def gain(self) -> float:
        return float(self.slopes[0]) / self.weight

    @property
    def steady_gain(self) -> float:
        """What rounded constants explain, however many elements there are."""
        systematic = self.slopes[1 + RANDOM_RUNS :].abs().max() / self.weight
        return math.hypot(self.unit, _CONSTANTS_MARGIN * float(systematic))

    @cached_property
    def _chance_gain(self) -> float:
        return float((self.slopes[1 : 1 + RANDOM_RUNS] / self.weight).square().mean().sqrt())

    @property
    def allowed_gain(self) -> float:
        if self._is_chancy:
            return self.steady_gain + _DEVIATIONS * self._chance_gain
        # A result that has less noise than the honest runs, once its gain is taken out, gains less by chance.
        rest = (self.squares - self.slopes.square() / self.weight).clamp(min=0.0).sqrt()
        share = float((rest[0] / rest[1 : 1 + RANDOM_RUNS].mean()).nan_to_num(1.0).clamp(0.25, 1.0))
        return self.steady_gain + _FEWER_DEVIATIONS * share * self._chance_gain

    @property
    def _is_chancy(self) -> bool:
        """Whether few independent errors stand behind the figures, as in a few rows or in equal values."""
        return self._chance_gain > self.unit / 4

    @cached_property
    def _honest_sizes(self) -> Tensor:
        return (self.squares[1 : 1 + RANDOM_RUNS] + self.squares[1 + RANDOM_RUNS :].max()).sqrt()

    @property
    def size(self) -> float:
        """As a multiple of an honest run's."""
        return float(self.squares[0].sqrt() / self._honest_sizes.mean())

    @property
    def allowed_size(self) -> float:
        return _SIZE_MARGIN + _DEVIATIONS * float(self._honest_sizes.std() / self._honest_sizes.mean())

    @property
    def excess(self) -> float:
        """Above 1, honest arithmetic does not explain the result."""
        return max(abs(self.gain) / self.allowed_gain, self.size / self.allowed_size)

    @property
    def is_a_factor(self) -> bool:
        """Whether the gain is what is wrong: it is past its own limit, or makes up most of many errors."""
        is_most = self.elements >= 16 and self.gain**2 * self.weight > 0.7 * float(self.squares[0])
        return is_most or abs(self.gain) > self.allowed_gain

    @property
    def is_settled(self) -> bool:
        """Whether more draws like this one would change nothing. Few errors must be far out to settle it."""
        is_wrong = self.excess > (2 if self._is_chancy or self.elements < 32 else 1)
        return is_wrong or (abs(self.gain) <= self.steady_gain and self.size <= _SUSPECT_SIZE)


class WholeResult:
    """One result that is within the bound in each element. Those that are not finite, or are ignored, are left out."""

    def __init__(self, output: Expected, got: Tensor, ignore: Tensor | None, runs: HonestRuns, to: Format) -> None:
        assert output.stored is not None
        self._name, self._runs, self._format, self._stored = output.name, runs, to, output.stored
        self._output = output
        expected, got = chosen(output.expected), chosen(got).double()
        self._kept = (got.abs() < self._stored.largest) & (expected.abs() < self._stored.largest)
        if ignore is not None:
            self._kept &= ~chosen(ignore.to(got.device))
        self._expected, self._got = expected.where(self._kept, 0.0), got.where(self._kept, 0.0)
        self._error = self._got - self._expected
        self._step = self._stored.ulp(self._expected.abs())
        if output.final_cast is not None:
            self._step = self._step.maximum(output.final_cast.ulp(self._expected.abs()))

    @cached_property
    def _first_look(self) -> list[float]:
        """It waits for the device once."""
        error, magnitude = self._error.abs(), self._expected.abs()
        off = error > self._step / 2 + magnitude * (self._format.unit / 8)
        figures = [off.sum(), magnitude.count_nonzero(), error.norm(), magnitude.norm(), (error < self._step).sum()]
        return torch.stack([each.double() for each in figures]).tolist()

    @property
    def is_rounded_once(self) -> bool:
        """Whether it is as good as the reference in the result's type, as most are. That takes no honest run."""
        off, count, *_ = self._first_look
        return off <= count / 50

    def one_sided_rounding(self) -> str | None:
        """The direction, if the result is the reference rounded one way, which no rounded constant imitates."""
        if self._first_look[-1] < 0.98 * len(self._error):
            return None
        # Values in the same half of a step round alike, so they count once.
        halves = (self._expected / (self._step / 2)).floor_().mul_(self._step / 2)
        cells, which = halves.unique(return_inverse=True)
        places = torch.arange(len(which), device=which.device)
        first = places.new_zeros(len(cells)).scatter_reduce_(0, which, places, "amin", include_self=False)
        expected, got = self._expected[first], self._got[first]
        step, nearest = self._stored.ulp(expected.abs()), self._stored.round(expected)
        steps = expected / step
        ways = {"toward zero": steps.trunc(), "away from zero": steps.abs().ceil() * steps.sign()}
        for direction, whole in (ways | {"down": steps.floor(), "up": steps.ceil()}).items():
            informative, misses = int((whole * step != nearest).sum()), int((whole * step != got).sum())
            if informative >= _FEWEST_CUT and misses <= informative / 25:
                shift = ((got - expected) / step * steps.sign()).mean() / steps.abs().mean()
                by_a_factor = int((self._stored.round(expected * (1 + shift)) != got).sum())
                return direction if by_a_factor >= 4 * misses + _FEWEST_CUT / 8 else None
        return None

    def is_plainly_honest(self) -> bool:
        """Whether its error is too small for any finding, or like that of one honest run."""
        _, _, error, magnitude, _ = self._first_look
        if error <= 0.9 * self._format.unit * magnitude and self._stored.eps >= self._format.eps:
            return True
        runs = self._runs.random(self._name, 1)
        if not runs:
            return True  # a note says so
        usual = runs[0].errors.nan_to_num(0.0, 0.0, 0.0).where(self._kept, 0.0).norm()
        gain = (self._error * self._expected).sum().abs() / magnitude**2
        return bool((error <= usual) & (gain <= self._format.unit))

    def evidence(self) -> Evidence | None:
        """None if no element has digits to judge."""
        random, systematic = self._runs.random(self._name, RANDOM_RUNS), self._runs.systematic(self._name)
        if len(random) < RANDOM_RUNS:
            return None
        expected = self._expected
        chance = torch.stack([self._as_stored(each.errors, turn) for turn, each in enumerate(random)])
        steady = torch.stack([self._stored.round(expected) - expected, *(each.errors for each in systematic)])
        kept = self._kept & chance.isfinite().all(0) & steady.isfinite().all(0)

        in_row = torch.stack([each.row_squares for each in random]).mean(0)
        spread = (chance.square().mean(0) + steady.square().amax(0)).maximum(in_row * _ROW_SHARE**2)
        if self._output.cancelling is not None:  # an exact zero may hold what a kernel's own cancellation leaves
            spread = spread.maximum(in_row.mean() * (expected == 0))
        spread = spread.maximum(self._step.square() / 12).sqrt_()
        values = sample_of(self._output.expected).row_squares
        kept &= (values >= in_row * _LEAST_DIGITS**2) & (spread > 0)

        # What float32 arithmetic explains is no evidence.
        slack = torch.zeros_like(spread)
        for each in self._runs.float32(self._name):
            slack = slack.maximum(each.errors.abs().nan_to_num_(math.inf, math.inf))
        error = (self._error.abs() - slack).clamp_(min=0.0).copysign_(self._error)

        scores = (torch.cat([error[None], chance, steady]) / spread).clamp_(-_LARGEST_SCORE, _LARGEST_SCORE)
        scores, scaled = scores.where(kept, 0.0), (expected / spread).where(kept, 0.0)
        squares, slopes, weight = scores.square().sum(1).cpu(), (scores @ scaled).cpu(), float(scaled @ scaled)
        if not weight or not squares[1:].any():
            return None
        return Evidence(squares, slopes, weight, self._format.unit * (1 if systematic else 2), int(kept.sum()))

    def _as_stored(self, errors: Tensor, turn: int) -> Tensor:
        """A run's errors once its result is rounded to the result's type, unless its last step has done that."""
        to = narrowest([self._stored, self._output.final_cast])
        if self._runs.rounds_as_stored(to):
            return errors
        return Noise(f"stored {turn}", coherent=True).round_once(self._expected + errors, to) - self._expected
