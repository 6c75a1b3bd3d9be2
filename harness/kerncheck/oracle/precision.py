"""How narrowly each step of the reference may round: as the case states, or else as the data's own types allow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils.weak import WeakIdKeyDictionary

from kerncheck.oracle.formats import BFLOAT16, FLOAT32, FLOAT64, Format, format_of
from kerncheck.oracle.ops import Role, is_matrix_product, role_of, written
from kerncheck.oracle.widening import Args, Kwargs, Widening
from kerncheck.structure import leaves


@dataclass(frozen=True)
class ResultType:
    """The type of one of the target's results. It is declared unless the target alone chose it."""

    dtype: torch.dtype
    is_declared: bool
    stored: Format | None = None  # if that is narrower than the dtype that holds its values


@dataclass(frozen=True)
class StepFormats:
    """The narrowest format to which each step may round."""

    everywhere: Format
    narrowest: Format  # of any step
    products: Format | None = None  # for matrix products. It is set if the steps follow the inputs' types
    feeding: tuple[tuple[Format, int], ...] = ()  # for the steps that feed a narrow result, with a bit for each

    @staticmethod
    def uniform(to: Format) -> "StepFormats":
        return StepFormats(to, to)

    @property
    def is_uniform(self) -> bool:
        return self.everywhere == self.narrowest

    @property
    def name(self) -> str:
        return self.narrowest.name if self.is_uniform else f"mixed {self.everywhere.name} and {self.narrowest.name}"


@dataclass(frozen=True)
class Lineage:
    """Sets of the reference's rounding steps, each with a bit for a step's position."""

    behind: Mapping[str, int]  # those that feed each result
    reached: Mapping[Format, int]  # those that the inputs of each format reach


def narrowest(formats: Iterable[Format | None]) -> Format:
    return max(filter(None, formats), key=lambda each: each.eps)


def computed_in(dtype: torch.dtype) -> Format:
    """The arithmetic that values of this type excuse. Nothing computes in float8, which only stores."""
    return BFLOAT16 if format_of(dtype).is_float8 else format_of(dtype)


def following_data(
    name: str, inputs: set[Format], results: Mapping[str, ResultType], lineage: Lineage | None
) -> StepFormats:
    """The default for one result: a step rounds as torch's type promotion would, or as a result that it feeds."""
    fed = {
        each: (format_of(result.dtype), result.is_declared)
        for each, result in results.items()
        if result.dtype.is_floating_point and not format_of(result.dtype).is_float8
    }
    own, is_declared = fed.get(name, (None, False))
    widest = min(inputs, key=lambda each: each.eps, default=FLOAT64 if own == FLOAT64 else FLOAT32)
    if {each for each in inputs if each.eps > FLOAT32.eps} == {format_of(torch.float16), BFLOAT16}:
        widest = min(widest, FLOAT32, key=lambda each: each.eps)  # which torch promotes that pair to
    everywhere = narrowest([widest, own if is_declared else None])
    products = narrowest([everywhere, *inputs])
    if lineage is None:  # the steps are hidden, so an input of the result's type is taken to reach them all
        everywhere = narrowest([everywhere, own if own in inputs else None])
        return StepFormats(everywhere, products, products) if products != everywhere else StepFormats.uniform(products)
    feeding: dict[Format, int] = {}
    for other, (to, is_declared) in fed.items():
        steps = lineage.behind.get(other, 0)
        # A master weight must keep its digits although a half-type copy is made of it.
        is_made_from_ours = other != name and not lineage.behind.get(name, 0) & ~steps
        if to.eps > everywhere.eps and not is_made_from_ours:
            # A type that the target chose holds only where an input of that type has been on the way.
            feeding[to] = feeding.get(to, 0) | (steps if is_declared else steps & lineage.reached.get(to, 0))
    feeding = {to: steps for to, steps in feeding.items() if steps}
    least = narrowest([products, *feeding])
    if least == everywhere:
        return StepFormats.uniform(least)
    return StepFormats(everywhere, least, products, tuple(feeding.items()))


def _tensors(*values: object) -> list[Tensor]:
    return [each for each in leaves(values) if isinstance(each, Tensor) and each.layout == torch.strided]


class Tracing(Widening):
    """The clean run, which also learns which steps feed which."""

    def __init__(self) -> None:
        super().__init__()
        self._origins = WeakIdKeyDictionary()  # by storage: the steps behind it, and the inputs' formats
        self._reached: dict[Format, int] = {}

    def enter(self, wide: Tensor, dtype: torch.dtype) -> Tensor:
        self._origins[wide.untyped_storage()] = 0, frozenset({computed_in(dtype)})
        return wide

    def apply(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        steps, formats = self._origin_of(_tensors(args, list(kwargs.values())))
        if role_of(op, args, kwargs) is not Role.EXACT:
            steps |= 1 << self.position
            for each in formats:
                self._reached[each] = self._reached.get(each, 0) | 1 << self.position
        result = op(*args, **kwargs)
        for tensor in _tensors(result, written(op, args, kwargs)):
            self._origins[tensor.untyped_storage()] = steps, formats
        return result

    def carry(self, source: Tensor, copy: Tensor) -> None:
        self._origins[copy.untyped_storage()] = self._origin_of([source])

    def lineage(self, results: Mapping[str, Tensor | None]) -> Lineage:
        return Lineage({name: self._origin_of(_tensors(each))[0] for name, each in results.items()}, self._reached)

    def _origin_of(self, tensors: Iterable[Tensor]) -> tuple[int, frozenset[Format]]:
        steps, formats = 0, frozenset[Format]()
        for tensor in tensors:
            own_steps, own_formats = self._origins.get(tensor.untyped_storage(), (0, frozenset()))
            steps, formats = steps | own_steps, formats | own_formats
        return steps, formats


class RealType(NamedTuple):
    """The type that a float64 tensor of the reference stands for. None is for what no input has reached."""

    data: Format | None  # by promotion of the inputs' types, which `.float()` does not change
    named: Format | None = None  # a half type that the reference has cast it to

    @property
    def format(self) -> Format | None:
        return narrowest(self) if any(self) else None


class RealTypes:
    """Follows type promotion through one noisy run."""

    def __init__(self, formats: StepFormats) -> None:
        self._formats = formats
        self._by_storage = WeakIdKeyDictionary()

    def of(self, tensor: Tensor) -> RealType:
        known = self._by_storage.get(tensor.untyped_storage()) if tensor.layout == torch.strided else None
        return known or RealType(None)

    def set(self, tensor: Tensor, real: RealType) -> None:
        self._by_storage[tensor.untyped_storage()] = real

    def enter(self, wide: Tensor, dtype: torch.dtype) -> None:
        self.set(wide, RealType(computed_in(dtype) if self._formats.products else self._formats.everywhere))

    def promoted(self, op: OpOverload, args: Args, kwargs: Kwargs) -> RealType:
        """The type of an op's result. An op in place keeps its tensor's, and a lone number does not widen a tensor."""
        targets = [each for each in _tensors(written(op, args, kwargs)) if self.of(each).format]
        operands = targets[:1] or [each for each in _tensors(args, list(kwargs.values())) if self.of(each).format]
        types = [self.of(each) for each in [each for each in operands if each.dim()] or operands]
        data, whole = _promote(each.data for each in types), _promote(each.format for each in types)
        return RealType(data, whole if whole != data else None)

    def format_for(self, op: OpOverload, real: RealType, position: int) -> Format:
        formats = self._formats
        fed = (to for to, steps in formats.feeding if steps >> position & 1)
        return narrowest([formats.everywhere, real.format, *fed, formats.products if is_matrix_product(op) else None])

    def note(self, op: OpOverload, args: Args, kwargs: Kwargs, result: object, real: RealType) -> None:
        """A fused op's results keep the types that its steps gave them."""
        for tensor in _tensors(result, written(op, args, kwargs)):
            if tensor.is_floating_point() and not self.of(tensor).format:
                self.set(tensor, real)


def _promote(formats: Iterable[Format | None]) -> Format | None:
    present = set(filter(None, formats))
    widest = min(present, key=lambda each: each.eps, default=None)
    return FLOAT32 if widest is not None and widest.eps > FLOAT32.eps and len(present) > 1 else widest
