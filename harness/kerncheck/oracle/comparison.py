"""Holds one output against the reference, with as few noisy runs as a pass needs and many before a failure."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor

from kerncheck.case.model import Tolerance
from kerncheck.kinds import Kind
from kerncheck.oracle import messages
from kerncheck.oracle.bounds import Derived, Expected, Terms, declared, error_of, rounded_once
from kerncheck.oracle.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Format
from kerncheck.oracle.precision import StepFormats
from kerncheck.oracle.runs import Runs
from kerncheck.oracle.scan import kernels
from kerncheck.oracle.spread import Spread, distance, over_rows
from kerncheck.oracle.stepwise import Casting, Flushing, Overflowing, Spilling

_EXPLAINING_RUNS = 2

_RUNS = (1, 2, 4, 8, 16, 32)  # how many noisy runs stand behind each successive look
_HOPELESS = 16.0  # a multiple of the bound that more runs will not cover, unless they tip a tie
_FEW_RUNS = 4
_MANY_ROWS = 32
_FAR = 2.0**30  # no bound reaches this multiple of a result's largest value


def underflow(runs: Runs, output: Expected, got: Tensor) -> Tensor:
    """Where the reference gives what the target does, but only once float32's subnormal values are zero."""
    flushed = runs.variant("without subnormal values", Flushing(FLOAT32.tiny), output)
    alike = distance(got, flushed) == 0
    return alike & (distance(got, runs.variant("step by step", Flushing(0.0), output)) > 0) if alike.any() else alike


def spilled(runs: Runs, output: Expected, got: Tensor) -> Tensor:
    """Where the true result is past float16's range, and a float16 value on the way to it overflows the other way.

    Such an element has no right answer but an infinity, and honest arithmetic may make that a NaN.
    """
    suspect = ~got.isfinite() & output.expected.isfinite() & (output.magnitude > FLOAT16.largest)
    suspect &= got.double() != output.expected.sign() * math.inf
    if not suspect.any():
        return suspect
    return suspect & runs.variant("with float16's overflows on the way", Spilling(FLOAT16), output).isnan()


def overflow(runs: Runs, output: Expected, got: Tensor, wrong: Tensor, claimed: Format | None) -> str | None:
    """Names a type in which the reference's own steps would overflow, if that gives the same wrong values."""
    if claimed == FLOAT64 or not wrong.any():
        return None
    to = FLOAT16 if FLOAT16 in (claimed, output.stored) else FLOAT32
    ours, right = got.double()[wrong], output.expected.double()[wrong]
    for inside_sums in (False, True):
        mode = Overflowing(to, inside_sums=inside_sums)
        theirs = runs.variant(f"with {to.name}'s overflows{' inside sums' * inside_sums}", mode, output).double()[wrong]
        alike = torch.where(ours.isfinite(), (ours - theirs).abs() < (ours - right).abs() / 2, ~theirs.isfinite())
        if alike.float().mean() > 0.5:
            return f"an intermediate value here is too large for {to.name}, and no `precision` excuses an overflow"
    return None


def narrower_arithmetic(runs: Runs, output: Expected, error: Tensor, claimed: Format | None) -> str | None:
    """Names the widest arithmetic that would account for the error. `claimed` is None for `exact`."""
    if output.stored is None:
        return None
    for narrower in (each for each in (FLOAT32, FLOAT16, BFLOAT16) if claimed is None or each.eps > claimed.eps):
        spreads = runs.spreads(StepFormats.uniform(narrower))
        for spread in spreads:
            spread.sample_until(_EXPLAINING_RUNS)
        bound = Derived(output, spreads).now()
        room = 0.5 if narrower == FLOAT16 else 1.0  # one bfloat16 rounding just fits in float16's whole bound
        if bool((error <= bound * room).all()) and bool((output.magnitude > bound).any()):
            name, promise = (
                "float16 or tf32" if narrower == FLOAT16 else narrower.name,
                claimed.name if claimed else "exact",
            )
            advice = "a wrong formula can look so too, so declare that `precision` only if the target computes in it"
            return f"accurate to {name} arithmetic, not {promise}; {advice}"
    return None


@dataclass(frozen=True)
class Judgement:
    problems: tuple[tuple[Kind, str], ...]
    ratio: float  # the largest error over the bound that was used; errors that are `nonfinite` are left out
    conclusive: bool  # False if no significant digits are left
    rules_out_zeros: bool  # this example could tell the reference from all zeros
    wrong: Mapping[Kind, Tensor] = field(default_factory=dict, compare=False)  # the elements behind each problem
    notes: tuple[str, ...] = ()  # what was left unjudged
    checksum: int | None = field(default=None, kw_only=True)  # of the result, if it came at no cost
    only_nan: bool = field(default=False, kw_only=True)  # the reference holds NaN, and no finite value that tells


def _ratios(error: Tensor, bound: Tensor) -> Tensor:
    """0/0 and inf/inf are no error."""
    return (error / bound).nan_to_num_(0.0, math.inf)


@dataclass(frozen=True)
class Comparison:
    runs: Runs
    output: Expected
    precision: StepFormats | None  # None: exact
    tolerance: Tolerance | None
    thorough: bool

    def terms(self, got: Tensor) -> Terms | None:
        """Those of the bound as it stands, if the fused pass can hold this result to it."""
        if (
            self.tolerance
            or self.precision is None
            or self.thorough
            or not kernels.can_compare(got, self.output.expected)
        ):
            return None
        return Terms.of(self.output, self.runs.spreads(self.precision))

    def judge(self, got: Tensor, ignore: Tensor | None, scan: kernels.Scan | None = None) -> Judgement:
        """`scan` is one that was made of `got` already, perhaps before some noisy runs."""
        output = self.output
        if ignore is None and (scan := self._plain_pass(got, scan)) is not None:
            return Judgement((), scan.ratio, conclusive=True, rules_out_zeros=True, checksum=scan.checksum)
        error, all_finite = self._error(got)
        if ignore is not None:
            error.masked_fill_(ignore.to(error.device), 0.0)
        notes: tuple[str, ...] = ()
        only_nan = False
        if all_finite:
            bound, ratio = self._bound(error, got)
            significant, broken = output.magnitude > bound, None
        else:
            if (spilled := self._spilled(got)).any():
                error.masked_fill_(spilled, 0.0)
                notes = (f"Where {output.name} is too large for float16, NaN passed for its infinity.",)
            # No bound excuses a NaN where the reference is finite, and only a finite bound excuses an infinity.
            finite = output.expected.double().isfinite()
            suspect = finite & ~got.double().isfinite() & (error > 0)
            broken = suspect & (error > output.magnitude.max() * _FAR)
            bound, ratio = self._bound(error.masked_fill(broken, 0.0), got)
            broken |= suspect & bound.isinf()
            significant = ((output.magnitude > bound) | (~finite & bound.isfinite())) & ~spilled
            only_nan = bool(output.expected.double().isnan().any() & ~(significant & finite).any())

        if output.is_index and output.choice is None and bool(((error > 0) & bound.isinf()).any()):
            notes += (f"Where {output.name} hangs on a tie, any value passed: it is not one op's own indices.",)
        rules_out_zeros = bool(significant.any())
        # A result of zero has no digits to lose if its bound is next to nothing.
        nothing = (
            output.stored.ulp(bound.new_zeros(())) + 4 * FLOAT32.tiny if output.stored and not rules_out_zeros else 0.5
        )
        conclusive = rules_out_zeros or self.tolerance is not None or bool((bound <= nothing).all())
        if ratio <= 1 and (broken is None or not broken.any()):
            return Judgement((), ratio, conclusive, rules_out_zeros, notes=notes, only_nan=only_nan)
        problems, ratio, wrong = self._problems(got, error, bound, broken)
        return Judgement(problems, ratio, conclusive or bool(problems), rules_out_zeros, wrong, notes)

    def agree(self, a: Tensor, b: Tensor) -> bool:
        output, apart = self.output, distance(a, b)
        if output.stored is not None:  # one may have overflowed where the other just did not
            apart = torch.minimum(apart, error_of(output, a, output.expected) + error_of(output, b, output.expected))
            apart /= 2
            apart.masked_fill_(self._spilled(a) | self._spilled(b), 0.0)
        return self._bound(apart)[1] <= 1

    def _spilled(self, got: Tensor) -> Tensor:
        if self.tolerance is None and self.precision and self.precision.narrowest == self.output.stored == FLOAT16:
            return spilled(self.runs, self.output, got)
        return torch.zeros_like(got, dtype=torch.bool)

    def _plain_pass(self, got: Tensor, scan: kernels.Scan | None) -> kernels.Scan | None:
        """The scan, if a few runs show that all is finite and within the bound. It samples as `_bound` would."""
        if self.precision is None or (scan is None and self.terms(got) is None):
            return None
        output, spreads = self.output, self.runs.spreads(self.precision)

        def scanned() -> kernels.Scan:
            return kernels.compare([(got, output.expected, Terms.of(output, spreads))])[0]

        if scan is None or (scan.is_finite and not scan.is_within and any(spread.runs for spread in spreads)):
            scan = scanned()
        for runs, spread in itertools.product(_RUNS[:2], spreads):
            if scan.is_finite and not scan.is_within and spread.runs < runs:
                spread.sample_until(runs)
                scan = scanned()
        return scan if scan.is_finite and scan.is_within and scan.rules_out_zeros else None

    def _error(self, got: Tensor) -> tuple[Tensor, bool]:
        """Each element's error, and whether it is known that both sides are finite."""
        output, tolerance = self.output, self.tolerance
        saturates = output.stored is not None and output.stored.is_float8
        if tolerance is None and self.precision is not None:
            if output.stored is not None and not saturates:
                error = (got.double() - output.expected.double()).abs_()
                if error.sum().isfinite():
                    return error, True
            return error_of(output, got, output.expected), False
        # Neither has room for a rounding, so the reference is rounded for them: with its own casts, or without.
        candidates = [output.expected]
        if self.runs.clean.named:
            cast = self.runs.variant("with its casts made", Casting(), output)
            candidates.append(output.final_cast.round(cast) if output.final_cast else cast)
        errors = [] if tolerance is None else [error_of(output, got, output.expected)]
        for nearest in (rounded_once(output, each) for each in candidates):
            errors.append(error_of(output, got, nearest) if saturates else distance(got, nearest))
        return reduce(torch.minimum, errors), False

    def _bound(self, error: Tensor, got: Tensor | None = None) -> tuple[Tensor, float]:
        """The bound, after as many noisy runs as it takes to cover `error` or to give up, and the largest ratio."""
        if self.tolerance is not None or self.precision is None:
            bound = torch.zeros_like(error) if self.tolerance is None else declared(self.output, self.tolerance)
            return bound, float(_ratios(error, bound).max())
        spreads = self.runs.spreads(self.precision)
        derived = Derived(self.output, spreads, got)
        ratio = float(_ratios(error, bound := derived.now()).max())
        for runs in _RUNS:
            for spread in spreads:
                if ratio <= 1 and not self.thorough:
                    return bound, ratio
                if spread.runs < runs and not self._is_idle(spread, error, bound):
                    spread.sample_until(runs)
                    ratio = float(_ratios(error, bound := derived.now()).max())
            if runs >= 4 and ratio > _HOPELESS and self._is_hopeless(_ratios(error, derived.lenient()), runs):
                break
        if ratio > 1 or self.thorough:
            ratio = float(_ratios(error, bound := derived.lenient()).max())
        return bound, ratio

    def _is_idle(self, spread: Spread, error: Tensor, bound: Tensor) -> bool:
        """Whether these are the float32 runs beside a narrower precision's, and far too little to close any gap."""
        if (self.precision and spread.format == self.precision.narrowest) or spread.runs < _FEW_RUNS or self.thorough:
            return False
        pooled = spread.pooled(self.output.name)
        if pooled is None or self.runs.has_ties:  # only they part equal values
            return False
        return not bool(((error > bound) & (pooled * _HOPELESS >= error - bound)).any())

    def _is_hopeless(self, ratios: Tensor, runs: int) -> bool:
        """Each run tips about half of the ties that matter, so many wrong rows settle it sooner than one does."""
        rows = over_rows(ratios, lambda each: each.amax(1))
        wrong = int(((rows if rows.numel() > 1 else ratios) > _HOPELESS).sum())
        if wrong >= max(_MANY_ROWS, rows.numel() // 2):
            return runs >= (16 if self.runs.has_ties else 4)
        return wrong > 0 and runs >= 16 and not self.runs.has_ties

    def _problems(
        self, got: Tensor, error: Tensor, bound: Tensor, broken: Tensor | None
    ) -> tuple[tuple[tuple[Kind, str], ...], float, dict[Kind, Tensor]]:
        runs, output = self.runs, self.output
        precision, promised = (self.precision.narrowest, self.precision.everywhere) if self.precision else (None, None)
        name, expected, ratios = output.name, output.expected, _ratios(error, bound)
        finite = got.double().isfinite() & expected.double().isfinite()
        inaccurate, nonfinite = finite & (ratios > 1), ~finite & (ratios > 1)
        if broken is not None:
            nonfinite |= broken
            if self.tolerance is None and precision not in (None, FLOAT64) and nonfinite.any():
                nonfinite &= ~underflow(runs, output, got)
        found = []
        if nonfinite.any():
            cause = overflow(runs, output, got, nonfinite & expected.double().isfinite(), precision)
            found.append((Kind.NONFINITE, [messages.nonfinite(name, got, expected, nonfinite), cause]))
        if inaccurate.any():
            headline = messages.inaccurate(
                name, got, expected, inaccurate, ratios, claim=self._claim(), stored=output.stored
            )
            cause = overflow(runs, output, got, inaccurate, precision)
            if cause is None and self.tolerance is None:
                cause = narrower_arithmetic(runs, output, error.masked_fill(~finite, 0.0), promised)
            found.append((Kind.ACCURACY, [headline, messages.pattern(got, expected, inaccurate), cause]))
        ratio = min(float(ratios.masked_fill_(~finite, 0.0).max()), FLOAT64.largest)
        problems = tuple((kind, "\n".join(filter(None, lines))) for kind, lines in found)
        return problems, ratio, {Kind.NONFINITE: nonfinite, Kind.ACCURACY: inaccurate}

    def _claim(self) -> str:
        if self.tolerance is not None:
            return "outside the declared tolerance"
        if self.output.stored is None:
            return "not equal to the reference"
        if self.precision is None:
            return "not the correctly rounded reference"
        return f"further from the reference than {self.precision.name} arithmetic explains"
