"""The regimes: what decides a drawn tensor's elements, for each type."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from kerncheck.case.model import Regime
from kerncheck.dtypes import DType
from kerncheck.examples.formats import CARRIERS, FORMATS, BinaryFormat, convert, integer_limits
from kerncheck.examples.generator import BELL_REACH, LOTS, Stream, Words, signed
from kerncheck.examples.packing import FLOAT4_SIZES, from_codes

# One rung is drawn for each tensor. The ends stand more than once, since faults show there first.
_TINY_SCALES = (1e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6, 1e-6)
_LARGE_SCALES = (30.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 1e4, 1e4)
_OFFSETS = (3.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 1e4, 1e4, 1e4)
_OUTLIER_SCALES = (30.0, 100.0, 300.0, 1e3)
_GROUP = 128  # elements that a quantising kernel commonly gives one scale
_HEAD = 4  # rare elements are common among the first few, so that a small tensor has some too

_SIGN = signed(1 << 63)


@dataclass(frozen=True)
class Recipe:
    """`bounds` is the tensor's `range`, either end of which may be infinite. `width` is the length of its rows."""

    stream: Stream
    dtype: DType
    regime: Regime
    bounds: tuple[float, float] | None = None
    width: int | None = None  # None for a tensor of fewer than two dimensions


class Floats(Recipe):
    """Makes one floating-point tensor's elements."""

    @property
    def _format(self) -> BinaryFormat:
        return FORMATS[self.dtype]

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest finite value allowed. They cross if the range holds none."""
        low, high = self.bounds or (-math.inf, math.inf)
        if low == high:
            return self._format.rounded(low), self._format.rounded(high)
        if low > self._format.largest or high < -self._format.largest or low > high:
            return math.inf, -math.inf
        return self._format.rounded(low, math.ceil), self._format.rounded(high, math.floor)

    @property
    def _anchor(self) -> float:
        """The allowed value nearest to zero, on which most regimes centre."""
        low, high = self.ends
        return min(max(0.0, low), high)

    def bits(self, words: Words) -> torch.Tensor:
        """The elements, in the integer type of their size."""
        values = self._values(words).clamp_(*self.ends)
        if self.dtype is not DType.FLOAT64:
            values = values.float()  # spelled out, so that every device rounds in the same two steps
        bits = values.to(self.dtype.as_torch).view(CARRIERS[self.dtype.size])
        return self._with_specials(bits, words) if self.regime is Regime.SPECIAL else bits

    def _values(self, words: Words) -> torch.Tensor:
        match self.regime:
            case Regime.NORMAL | Regime.SPECIAL:
                return self._centred(words.bell(), 1.0)
            case Regime.UNIFORM:
                return self._uniform(words)
            case Regime.TINY:
                scale = self.stream.choice("tiny", _TINY_SCALES)
                return self._centred(words.bell(), max(scale, 4 * self._format.smallest))
            case Regime.LARGE:
                scale = min(self.stream.choice("large", _LARGE_SCALES), self._format.largest / BELL_REACH)
                return self._centred(words.bell(), scale, deviations=2.0)
            case Regime.OFFSET:
                mean, deviation = self._offset()
                return words.bell().mul_(deviation).add_(mean)
            case Regime.CONSTANT:
                return torch.full_like(words.bits, self._constant(), dtype=torch.float64)
            case Regime.SPARSE:
                kept = LOTS // self.stream.choice("sparse", (2, 4, 10, 10, 100))
                return self._centred(words.bell(), 1.0).masked_fill_(words.lots() >= kept, self._anchor)
            case Regime.OUTLIERS:
                bell = words.bell()
                rare = self._rare(words, self.stream.choice("outliers", (32, 128, 1024)), in_head=8)
                scale = min(self.stream.choice("outlier", _OUTLIER_SCALES), self._format.largest / BELL_REACH)
                far = self._centred(bell.clone(), scale, deviations=1.0)
                return torch.where(rare, far, self._centred(bell, 1.0, deviations=30.0))
            case Regime.EXTREME:
                return self._extreme(words)
            case Regime.TINY_ROWS:
                rows, zeros = self._rows(words)
                scales = [max(scale, 4 * self._format.smallest) for scale in _TINY_SCALES]
                shares = rows.among([scale / max(scales) for scale in scales], torch.float64)
                values = self._centred(words.bell().mul_(shares), max(scales))
                return values.masked_fill_(zeros, self._anchor)
            case Regime.SPARSE_ROWS:
                rows, _ = self._rows(words)
                empty = rows.lots() < LOTS // self.stream.choice("empty", (2, 2, 4))
                return self._centred(words.bell(), 1.0).masked_fill_(empty, self._anchor)
            case Regime.EXTREME_ROWS:
                rows, zeros = self._rows(words)
                huge, small, root = self._extreme_sizes()
                sizes = self.stream.choice("extreme", (small, small, huge, small + root, huge + small + root))
                values = self._spread_below(words.among(self._signs(), torch.float64), words)
                return values.mul_(rows.among(sizes, torch.float64)).masked_fill_(zeros, self._anchor)

    def _rows(self, words: Words) -> tuple[Words, torch.Tensor]:
        """Words that are equal throughout a row, and the elements that are to be zero, which never fill a row.

        In one dimension, and now and then in more, each group of elements counts as a row.
        """
        width = self.width or _GROUP
        length = min(width, self.stream.choice("row", (width, width, width, _GROUP)))
        flat = torch.arange(words.start, words.start + len(words.bits), device=words.bits.device)
        place = flat.remainder(width).remainder_(length)
        rows = self.stream.words_at("rows", flat.sub_(place), words.start)
        zeros = (words.lots() >= LOTS - LOTS // self.stream.choice("zeros", (2, 4, 16))) & (place > 0)
        return rows, zeros

    def _centred(self, bell: torch.Tensor, scale: float, deviations: float = 3.0) -> torch.Tensor:
        """Scales `bell` about the anchor, less on a side where the range has no room for so many deviations."""
        low, high = self.ends
        anchor = self._anchor
        below, above = min(scale, (anchor - low) / deviations), min(scale, (high - anchor) / deviations)
        if below == above:
            return bell.mul_(above) if above else bell.fill_(anchor)
        if not below or not above:
            return bell.abs_().mul_(above or -below).add_(anchor)
        return torch.where(bell < 0, bell * below, bell * above)

    def _span(self) -> tuple[float, float]:
        """What `uniform` covers: the range, with an open end put two from the other or one from zero."""
        low, high = self.ends
        open_low, open_high = (math.isinf(end) for end in self.bounds or (math.inf, math.inf))
        return (
            max(low, min(-1.0, high - 2)) if open_low else low,
            min(high, max(1.0, low + 2)) if open_high else high,
        )

    def _uniform(self, words: Words) -> torch.Tensor:
        low, high = self._span()
        values = words.unit().mul_(2.0).add_(-1.0).mul_(high / 2 - low / 2).add_(low / 2 + high / 2)
        if self.bounds is None:
            return values
        lots = words.lots()
        return values.masked_fill_(lots < LOTS // 32, low).masked_fill_(lots >= LOTS - LOTS // 32, high)

    def _offset(self) -> tuple[float, float]:
        """A mean and a deviation. Their ratio stops where the deviation is two spacings of the type, or at 3."""
        ratio = min(self.stream.choice("offset", _OFFSETS), max(3.0, float(1 << (self._format.digits - 2))))
        mean = self.stream.choice("sign", (ratio, -ratio))
        low, high = self.ends
        for candidate in (mean, -mean):
            if low <= candidate - BELL_REACH and candidate + BELL_REACH <= high:
                return candidate, 1.0
        low, high = self._span()
        share = (0.05 + 0.25 * self.stream.fraction("mean")) * 2
        inward = (high / 2 - low / 2) * share
        mean = high - inward if mean > 0 else low + inward
        return mean, min(abs(mean) / ratio, inward / 3)

    def _constant(self) -> float:
        ragged = (1 + self.stream.fraction("constant")) * self.stream.choice("sign", (1, -1))
        value = self.stream.choice("level", (0.0, 1.0, -1.0, ragged, ragged, ragged / 10, ragged * 5, ragged * 50))
        if self.ends[0] <= value <= self.ends[1]:
            return value
        low, high = self._span()
        share = self.stream.choice("place", (0.0, 1.0, self.stream.fraction("share"), self.stream.fraction("share")))
        return low * (1 - share) + high * share

    def _extreme(self, words: Words) -> torch.Tensor:
        """Values near the largest, near the smallest normal, near where a square overflows, or all of these."""
        huge, small, root = self._extreme_sizes()
        sizes = self.stream.choice("extreme", (huge, huge, small, root, huge + small + root))
        values = words.among([sign * size for size in sizes for sign in self._signs()], torch.float64)
        return self._spread_below(values, words)

    def _extreme_sizes(self) -> tuple[list[float], list[float], list[float]]:
        """Magnitudes near the largest value, near the smallest normal one, and where a square overflows."""
        top, least = max(map(abs, self.ends)), self._format.smallest_normal
        return [top, top / 2, top / 16], [2 * least, 16 * least], [min(top, 2 * math.sqrt(self._format.largest))]

    def _signs(self) -> list[int]:
        low, high = self.ends
        return [sign for sign, allowed in ((1, high > 0), (-1, low < 0)) if allowed] or [1]

    def _spread_below(self, values: torch.Tensor, words: Words) -> torch.Tensor:
        """Takes up to half off most of the values."""
        shares = words.field(32, 32).double().mul_(1 / 2**33).add_(0.5)
        return values.mul_(shares.masked_fill_(words.lots() < LOTS // 8, 1.0))

    def _rare(self, words: Words, one_in: int, in_head: int) -> torch.Tensor:
        lots = words.lots()
        rare = lots < LOTS // one_in
        if words.start < _HEAD:
            head = slice(_HEAD - words.start)
            rare[head] = lots[head] < LOTS // min(one_in, in_head)
        return rare

    def _with_specials(self, bits: torch.Tensor, words: Words) -> torch.Tensor:
        """Puts in every special value that the range allows, or only one kind, since a NaN hides all the others."""
        form = self._format
        subnormals = [sign * size for size in (form.smallest, form.smallest_normal - form.smallest) for sign in (1, -1)]
        kinds = [[-math.inf], [math.inf]] if form.has_infinity else []
        kinds += [[math.nan], [-0.0, 0.0], subnormals]
        if self.bounds is not None:
            kinds = [[value for value in kind if self.bounds[0] <= value <= self.bounds[1]] for kind in kinds]
        kinds = [kind for kind in kinds if kind]
        if not kinds:
            return bits
        mixture = [kind[turn % len(kind)] for kind in kinds for turn in range(4)]
        chosen = self.stream.choice("special", [*kinds, *[mixture] * len(kinds)])
        table = convert(torch.tensor(chosen, dtype=torch.float64, device="cpu"), self.dtype).view(bits.dtype)
        patterns = [form.nan if math.isnan(value) else code for value, code in zip(chosen, table.tolist(), strict=True)]
        rare = self._rare(words, self.stream.choice("share", (2, 2, 2, 4, 16, 512)), in_head=2)
        return torch.where(rare, words.among(patterns, bits.dtype), bits)


class Integers(Recipe):
    """Makes one tensor's elements. Most regimes span the range; the others make values repeat or keep to its ends."""

    @property
    def ends(self) -> tuple[int, int]:
        """The lowest and the highest value allowed. They cross if the range holds none."""
        least, most = integer_limits(self.dtype)
        low, high = self.bounds or (least, most)
        return math.ceil(min(max(low, least), most + 1)), math.floor(max(min(high, most), least - 1))

    def bits(self, words: Words) -> torch.Tensor:
        """The elements, in the signed type of their size."""
        return self._values(words).to(CARRIERS[self.dtype.size])

    def _values(self, words: Words) -> torch.Tensor:
        low, high = self.ends
        anchor = min(max(0, low), high)
        match self.regime.family:
            case Regime.CONSTANT:
                inside = low + self.stream.number("constant") % (high - low + 1)
                return torch.full_like(words.bits, signed(self.stream.choice("level", (low, high, anchor, inside))))
            case Regime.TINY:
                return _between(words, max(low, anchor - 3), min(high, anchor + 3))
            case Regime.SPARSE:
                kept = LOTS // self.stream.choice("sparse", (4, 10, 100))
                return _between(words, low, high).masked_fill_(words.lots() >= kept, signed(anchor))
            case Regime.EXTREME | Regime.SPECIAL:
                edges = (low, low, low + 1, high - 1, high, high, anchor, -1)
                return words.among([signed(edge) for edge in edges if low <= edge <= high], torch.int64)
            case _:
                lots = words.lots()
                values = _between(words, low, high).masked_fill_(lots < LOTS // 32, signed(low))
                return values.masked_fill_(lots >= LOTS - LOTS // 32, signed(high))


class Float4s(Recipe):
    """Makes float4 elements. They are drawn as integers are, by their rank, so that all 16 codes are common."""

    @property
    def ends(self) -> tuple[int, int]:
        """The lowest and the highest rank allowed, with zero at 0. They cross if the range holds no value."""
        low, high = self.bounds or (-math.inf, math.inf)
        ranks = [rank for rank in range(-7, 8) if low <= math.copysign(FLOAT4_SIZES[abs(rank)], rank) <= high]
        return min(ranks, default=1), max(ranks, default=0)

    def bits(self, words: Words) -> torch.Tensor:
        ranks = Integers(self.stream, DType.INT8, self.regime, self.ends).bits(words)
        has_negative_zero = self.ends[0] < 0 and self.regime is not Regime.CONSTANT
        is_negative = (ranks < 0) | ((ranks == 0) & (words.lots() % 2 == 1) & has_negative_zero)
        return from_codes((ranks.abs() + 8 * is_negative).to(torch.uint8), self.dtype).view(torch.int8)


class Scales(Recipe):
    """Makes float8_e8m0 elements: the exponents of the regime's float32 values. The type has no zero, so that is 1."""

    @property
    def ends(self) -> tuple[int, int]:
        """The lowest and the highest code allowed. They cross if the range holds no power of two."""
        low, high = self.bounds or (-math.inf, math.inf)
        codes = [code for code in range(255) if low <= 2.0 ** (code - 127) <= high]
        return min(codes, default=1), max(codes, default=0)

    def bits(self, words: Words) -> torch.Tensor:
        low, high = self.ends
        bounds = self.bounds and (2.0 ** (low - 127), min(2.0 ** (high - 126), FORMATS[DType.FLOAT32].largest))
        sizes = Floats(self.stream, DType.FLOAT32, self.regime, bounds, self.width).bits(words) & 0x7FFFFFFF
        codes = (sizes >> 23).masked_fill_(sizes == 0, 127)
        return codes.clamp_(low, high if self.bounds else 255).to(torch.uint8).view(torch.int8)


def recipe_for(
    stream: Stream, dtype: DType, regime: Regime, bounds: tuple[float, float] | None, width: int | None
) -> Floats | Integers | Float4s | Scales:
    """For a complex type, it makes the real and imaginary parts in turn."""
    if dtype.is_complex:
        return Floats(stream, dtype.held_as, regime, bounds, width and 2 * width)
    narrow: dict[DType, type[Float4s | Scales]] = {DType.FLOAT4_E2M1: Float4s, DType.FLOAT8_E8M0: Scales}
    return narrow.get(dtype, Floats if dtype.is_floating else Integers)(stream, dtype, regime, bounds, width)


def _between(words: Words, low: int, high: int) -> torch.Tensor:
    """Integers from `low` to `high`, as the low 64 bits of each."""
    span = high - low + 1
    if span <= 2**44:
        steps = words.field(12, 52).remainder_(span)
    elif span < 2**63:
        steps = words.field(1, 63).remainder_(span)
    else:  # flipping the sign bit makes the comparison unsigned
        inside = (words.bits ^ _SIGN) <= span - 1 + _SIGN
        steps = torch.where(inside, words.bits, words.bits + signed(-span))
    return steps.add_(signed(low))
