"""The words of an accuracy or nonfinite finding."""

import math

import torch
from torch import Tensor

from kerncheck.oracle.formats import Format
from kerncheck.oracle.where import describe, index_of
from kerncheck.oracle.whole import Evidence


def _number(value: Tensor, digits: int = 9) -> str:
    item = value.item()
    return f"{item:.{digits}g}" if isinstance(item, float) else str(item)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _values(which: str, flat: int, got: Tensor, expected: Tensor) -> tuple[tuple[int, ...], str]:
    index = tuple(index_of(flat, got.shape))
    digits = 17 if got.dtype == torch.float64 else 9
    text = f"got {_number(got[index], digits)}, expected {_number(expected[index], digits)}"
    return index, f"{which} at {list(index)}: {text}" if got.numel() > 1 else text


def inaccurate(
    name: str, got: Tensor, expected: Tensor, wrong: Tensor, ratios: Tensor, *, claim: str, stored: Format | None
) -> str:
    """`claim` completes "y is …". The second line gives the element that is furthest past its bound."""
    index, values = _values("worst", int(ratios.masked_fill(~wrong, -1.0).argmax()), got, expected)
    sizes = []
    if stored is not None:
        right = expected[index].double()
        ulps = float((got[index].double() - right).abs() / stored.ulp(right))
        sizes += [f"{_amount(ulps)} ulps of {stored.name}"] if right != 0 and math.isfinite(ulps) else []
        sizes += [f"{_amount(float(ratios[index]))} times the bound"] if ratios[index].isfinite() else []
    detail = f" ({', '.join(sizes)})" if sizes else ""
    return f"{name} is {claim} in {describe(wrong)}\n{values}{detail}"


def rounded_one_way(name: str, direction: str) -> str:
    return f"{name} is rounded {direction} instead of to the nearest value, which biases all of it"


def wrong_throughout(name: str, evidence: Evidence, arithmetic: str) -> str:
    if evidence.is_a_factor:
        way = "large" if evidence.gain > 0 else "small"
        headline = (
            f"{name} is {abs(evidence.gain):.2%} too {way} throughout, which {arithmetic} arithmetic does not explain"
        )
    else:
        headline = f"{name} has {evidence.size:.1f} times the error that {arithmetic} arithmetic explains, throughout"
    draws = f", in this example and {evidence.draws - 1} with other seeds" if evidence.draws > 1 else ""
    return f"{headline}\nNo element alone is past its bound, but all of them together are{draws}."


def nonfinite(name: str, got: Tensor, expected: Tensor, wrong: Tensor) -> str:
    def kinds(values: Tensor) -> str:
        chosen = values.double()[wrong]
        tests = {"NaN": chosen.isnan(), "+inf": chosen.isposinf(), "-inf": chosen.isneginf()}
        return " or ".join(word for word, found in {**tests, "finite": chosen.isfinite()}.items() if found.any())

    _, values = _values("first", int(wrong.reshape(-1).to(torch.uint8).argmax()), got, expected)
    return f"{name} is {kinds(got)} where the reference is {kinds(expected)}, in {describe(wrong)}\n{values}"


def pattern(got: Tensor, expected: Tensor, wrong: Tensor) -> str | None:
    """One simple relation that accounts for all the wrong values, if there is one."""
    ours, right = got.double()[wrong], expected.double()[wrong]
    if not ours.any():
        return "every wrong value is zero"
    if len(ours) < 4 or bool((right == right[0]).all()):
        return None
    error = ours - right
    factor = float(error @ right / (right @ right))
    if (error - factor * right).norm() < 0.1 * error.norm():
        return f"the wrong values are {1 + factor:.7g} times the expected ones"
    if (error - error.mean()).norm() < 0.1 * error.norm():
        return f"the wrong values are the expected ones plus {float(error.mean()):.4g}"
    return None
