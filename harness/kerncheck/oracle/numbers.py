"""A case's float params in a noisy run, so that Python's arithmetic on them errs as a kernel's may."""

import math
import operator
from collections.abc import Callable
from typing import Any, Self

Operation = Callable[[Any, Any], Any]


def _arithmetic(operation: Operation, *, reflected: bool = False) -> Operation:
    def method(self: "Number", other: object) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented  # a tensor's own steps get their errors
        pair = (other, self) if reflected else (self, other)
        operands = [float(each) for each in pair]
        if operation in (operator.add, operator.sub, operator.pow):  # only these magnify a rounding
            operands = [self.rounded(each) for each in operands]
        value, exact = operation(*operands), operation(*map(_exact, pair))
        return Number(value, self.rounded, exact) if isinstance(value, float) and isinstance(exact, float) else exact

    return method


def _decision(operation: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Number", *others: object) -> Any:
        if not all(isinstance(each, int | float) for each in others):
            return NotImplemented
        return operation(self.exact, *map(_exact, others))

    return method


def _exact(value: Any) -> Any:
    return value.exact if isinstance(value, Number) else value


class Number(float):
    """`1 - beta` loses digits if beta is rounded first. Sizes and branches follow the exact value, as on a host."""

    rounded: Callable[[float], float]
    exact: float

    def __new__(cls, value: float, rounded: Callable[[float], float], exact: float | None = None) -> Self:
        number = super().__new__(cls, value)
        number.rounded, number.exact = rounded, value if exact is None else exact
        return number

    def __neg__(self) -> "Number":
        return Number(-float(self), self.rounded, -self.exact)

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, reflected=True)
    __pow__ = _arithmetic(operator.pow)  # type: ignore[assignment]
    __int__, __trunc__, __round__ = _decision(int), _decision(math.trunc), _decision(round)
    __floor__, __ceil__, __hash__ = _decision(math.floor), _decision(math.ceil), _decision(hash)
    __eq__, __ne__, __lt__ = map(_decision, (operator.eq, operator.ne, operator.lt))
    __le__, __gt__, __ge__ = map(_decision, (operator.le, operator.gt, operator.ge))
