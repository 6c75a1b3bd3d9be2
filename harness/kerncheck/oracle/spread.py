"""Collects noisy runs of the reference: how far each element of each result has moved."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from kerncheck.errors import is_out_of_memory
from kerncheck.oracle.arithmetic import Jitter, Outside, Rounding
from kerncheck.oracle.formats import FLOAT32
from kerncheck.oracle.noise import JITTER_GAIN, Noise, rounding_gain
from kerncheck.oracle.precision import StepFormats
from kerncheck.oracle.reference import CleanRun, WideReference
from kerncheck.oracle.sums import unseen_size


def distance(a: Tensor, b: Tensor) -> Tensor:
    """|a − b| in float64: zero between like NaNs or infinities, and infinite between unlike ones."""
    if not a.is_floating_point() and not b.is_floating_point():
        apart = (a.double() - b.double()).abs_().clamp_(min=1.0)  # float64 cannot tell all integers apart
        return apart.mul_(a.long() != b.long())
    a, b = a.double(), b.double()
    apart = (a - b).abs_()
    if not apart.is_cuda and apart.sum().isfinite():  # on a GPU, asking costs more than it saves
        return apart
    return apart.nan_to_num_(math.inf, math.inf).masked_fill_((a == b) | (a.isnan() & b.isnan()), 0.0)


def _moved(result: Tensor, expected: Tensor) -> Tensor:
    """Their distance, but only a run that gives a number shows that a NaN or an infinity hangs on rounding."""
    result, expected = result.double(), expected.double()
    apart = (result - expected).abs_()
    if not apart.is_cuda and apart.sum().isfinite():
        return apart
    neither_is_finite = torch.fmin(result - result, expected - expected).isnan()
    return apart.nan_to_num_(math.inf, math.inf).masked_fill_(neither_is_finite, 0.0)


def over_rows(values: Tensor, statistic: Callable[[Tensor], Tensor]) -> Tensor:
    """A statistic of each row, shaped to broadcast. A row is the last dimension that has more than one element."""
    shape = list(values.shape)
    last = max((dim for dim, extent in enumerate(shape) if extent > 1), default=0)
    rows = values.reshape(math.prod(shape[:last]), -1)
    return statistic(rows).reshape(shape[:last] + [1] * (len(shape) - last))


def root_mean_square(rows: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(rows.nan_to_num(0.0, 0.0, 0.0), dim=1)
    return length / math.sqrt(rows.shape[1])


def _typical(rows: Tensor) -> Tensor:
    """The geometric mean of what is neither zero nor infinite. One tipped tie hardly moves it."""
    logs = rows.log().nan_to_num_(math.nan, math.nan, math.nan)
    return logs.nanmean(1).exp_().nan_to_num_(0.0)


class Spread:
    """The noisy runs in one format. Every output shares them."""

    def __init__(self, reference: WideReference, clean: CleanRun, formats: StepFormats, seed: int) -> None:
        self._reference, self._clean, self.formats, self._seed = reference, clean, formats, seed
        self.format = to = formats.narrowest
        self._narrow = to.eps > FLOAT32.eps
        self.size = to.unit * (rounding_gain(to) if self._narrow else JITTER_GAIN)  # of one step's relative error
        self.least = self.size / 2 if formats.is_uniform else 0.0  # what the last step's noise shows with no run
        self._largest: dict[str, Tensor] = {}
        self._pooled: dict[str, Tensor] = {}
        self._score_errors: list[Tensor] = []
        self.runs = 0
        self.obstacle: str | None = None  # why noise could not go inside the reference
        self.refuses_noise = False  # even on its inputs

    def largest(self, name: str) -> Tensor | None:
        """Each element's largest move so far."""
        return self._largest.get(name)

    def pooled(self, name: str) -> Tensor | None:
        """The same, but at least what is usual in its row: a few runs leave some elements in place by chance."""
        if name in self._largest and name not in self._pooled:
            largest = self._largest[name]
            usual = over_rows(largest, root_mean_square if self._narrow or self.is_opaque else _typical)
            self._pooled[name] = torch.maximum(largest, usual)
        return self._pooled.get(name)

    @property
    def is_erratic(self) -> bool:
        """Whether rounding decides which scores win a softmax. A few runs then miss what some rows can do."""
        return any(bool(error > 1) for error in self._score_errors)

    @property
    def is_opaque(self) -> bool:
        return self._clean.leaves_torch or not self._clean.traceable or self.obstacle is not None

    def sample_until(self, runs: int) -> None:
        while self.runs < runs:
            self._sample()

    def _sample(self) -> None:
        noise = Noise(f"{self._seed} {self.format.name} {self.runs}", coherent=self.runs % 2 == 1)
        self.runs += 1
        self._pooled.clear()
        if self._clean.traceable and self.obstacle is None:
            try:
                self._add(self._inside(noise))
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                self.obstacle = f"{type(error).__name__}: {error}".splitlines()[0]
        if self.is_opaque:
            self._add(self._outside(noise))

    def _inside(self, noise: Noise) -> dict[str, Tensor]:
        if self._narrow:
            rounding = Rounding(self.formats, noise, dithers=self.runs > 2 and noise.coherent, splits=self.runs > 2)
            self._score_errors = rounding.score_errors
            return self._reference.run(rounding, self._clean)
        return self._reference.run(Jitter(self.formats, noise, flushes=self.runs % 4 in (0, 3)), self._clean)

    def _outside(self, noise: Noise) -> dict[str, Tensor]:
        size = self.size
        if not self._narrow:  # the unseen steps may hold a sum along any dimension
            size *= 2 * unseen_size(self._reference.longest, self._reference.has_level_input)
        outside = Outside(self.formats, noise, size)
        try:
            results = self._reference.run(outside, self._clean)
        except Exception as error:  # it insists on something that noise spoils, such as probabilities that sum to 1
            if is_out_of_memory(error):
                raise
            self.refuses_noise = True
            results = {name: each for name, each in self._clean.watched.items() if each is not None}
        return outside.leave(results)

    def _add(self, results: dict[str, Tensor]) -> None:
        for name, expected in self._clean.watched.items():
            if expected is None or name not in results or results[name].shape != expected.shape:
                continue
            moved = (_moved if expected.is_floating_point() else distance)(results[name], expected)
            self._largest[name] = torch.maximum(self._largest[name], moved) if name in self._largest else moved
