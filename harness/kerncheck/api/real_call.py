"""Turns the `args` and `kwargs` of `check` into the keys of a case, whose first example is that call."""

import inspect
import keyword
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kerncheck.api.adapting import Adapted, Slot, Steps, found_in, mapped
from kerncheck.api.seen import SeenTensor, can_be_input, domain_of, stretched
from kerncheck.api.sizes import Point, Sizes, spelled_product
from kerncheck.case.model import PARAMETERS
from kerncheck.errors import CaseError
from kerncheck.execution.binding import Weights

_RESERVED = ("sm_count", "stream", "torch", "F", "math", "true", "false", "null", "inf", "nan")
_DIMENSION = re.compile(r"(dim|axis|axes)s?\d*(_\d+)?")
_STRIDE = re.compile(r"stride|pitch|^ld[a-z]$")
_MAY_BE_CHANCE = 3  # an integer argument up to this may equal a size and be something else
_LONG, _SHORT = 1100, 40  # how far a row's length, and any other size, goes at least. A block has 1,024 threads at most
_SORTED_BY_NO_CHANCE = 8


@dataclass(frozen=True)
class _Behaviour:
    """What the reference does in the given call."""

    updated: tuple[str, ...]
    is_differentiable: bool


def keys_of_call(
    code: Mapping[str, object], args: Sequence[object], kwargs: Mapping[str, object], given: Mapping[str, Any]
) -> tuple[dict[str, object], bool]:
    """`code` has the target and the reference, and `given` the other keys. Also says whether all is on the CPU."""
    if not isinstance(args, list | tuple):
        raise CaseError(f"args: expected a tuple, not a {type(args).__name__}. For one argument, write `args=(x,)`")
    if not isinstance(kwargs, Mapping):
        raise CaseError(f"kwargs: expected a mapping, not a {type(kwargs).__name__}")
    call = _Call(code, tuple(args), dict(kwargs), given)
    return call.keys(), all(each.is_cpu for each in call.tensors.values())


class _Call:
    def __init__(
        self, code: Mapping[str, Any], args: tuple[object, ...], kwargs: dict[str, object], given: Mapping[str, Any]
    ) -> None:
        self._code, self._given = code, given
        self._positions = _parameter_names([code.get("reference"), code["target"]], len(args))
        self._taken = {*_RESERVED, *given.get("outputs", ()), *given.get("workspace", ())}
        leaves = found_in((args, kwargs))
        self._with_grad = torch.is_grad_enabled()
        self._may_have_grad = any(isinstance(each, Tensor) and each.requires_grad for each in leaves.values()) or any(
            Weights(each).parameters for each in code.values()
        )
        distinct: dict[int, str] = {}  # a tensor that is passed twice is one input
        self.tensors: dict[str, Tensor] = {}
        self._slots: dict[Steps, Slot] = {}
        for steps, each in leaves.items():
            if isinstance(each, Tensor) and can_be_input(each):
                distinct[id(each)] = distinct.get(id(each)) or self._new_name(self._name_at(steps))
                self.tensors[distinct[id(each)]], self._slots[steps] = each, Slot(distinct[id(each)])
        if not self.tensors:
            raise CaseError("args: they hold no dense tensor. To draw inputs, give `params` and `inputs` instead")
        self._seen = {name: SeenTensor.of(each) for name, each in self.tensors.items()}
        shapes = {name: [each.shape] for name, each in self._seen.items()}
        self._sizes = Sizes(shapes, lambda name, axis: self._new_name(f"{name}_dim{axis}"))
        self._numbers: dict[str, object] = {}
        self._counts: dict[str, tuple[str, ...]] = {}
        for steps, each in leaves.items():
            if steps not in self._slots:
                self._take(steps, each)
        self._arguments = mapped((args, kwargs), lambda each, steps: self._slots.get(steps, each))

    def _name_at(self, steps: Steps) -> str:
        """The first step says whether it is among `args` or `kwargs`."""
        first = self._positions[int(steps[1])] if steps[0] == "0" else steps[1]
        return re.sub(r"\W+", "_", "_".join([first, *steps[2:]]))

    def _new_name(self, name: str) -> str:
        if self._may_have_grad and (name == "out" or name.startswith("grad_")):  # those name gradients
            name = f"given_{name}"
        while name in self._taken or keyword.iskeyword(name):
            name += "_"
        self._taken.add(name)
        return name

    def _take(self, steps: Steps, value: Any) -> None:
        """An integer that equals a size follows it. Other numbers become params, which the oracle knows of."""
        name, sizes = self._name_at(steps), self._sizes
        if hasattr(value, "shape") and hasattr(value, "dtype"):  # an array that no case can draw
            self._fix_sizes(lambda size: size in value.shape)
        if type(value) is float and not math.isnan(value):
            self._fix_sizes(lambda size: math.isclose(value, size**-0.5))
        elif type(value) is int and not _DIMENSION.fullmatch(name) and (factors := sizes.factors_of((value,))):
            if value > _MAY_BE_CHANCE:
                self._slots[steps] = slot = Slot(self._new_name(name))
                self._counts[slot.name] = factors
                return
            sizes.fix(factors)
        elif type(value) not in (int, bool):
            return
        if type(value) is float or not all(map(callable, self._code.values())):
            self._slots[steps] = slot = Slot(self._new_name(name))
            self._numbers[slot.name] = value

    def _fix_sizes(self, holds: Callable[[int], bool]) -> None:
        self._sizes.fix(name for name, size in self._sizes.point(0).items() if holds(size))

    def keys(self) -> dict[str, object]:
        given, sizes = self._given, self._sizes
        own = {name: dict(each) for name, each in given.get("inputs", {}).items()}
        if unknown := [name for name in own if name not in self.tensors]:
            raise CaseError(f"inputs: no tensor of this call is named {unknown[0]!r}. It has {', '.join(self.tensors)}")
        kept = [name for name in self.tensors if self._is_kept(name) and not own.get(name, {}).keys() - {"layout"}]
        kept = list(dict.fromkeys([*kept, *_listed(given.get("keep"))]))
        for name in (name for name in kept if name in self.tensors):
            total = int(self.tensors[name].long().sum()) if self._seen[name].is_integer else None
            sizes.hold(name, self._seen[name], total)
        behaviour = self._ask_reference()
        is_declared = "inplace" in given or "destroys" in given
        updated = () if behaviour is None or is_declared else behaviour.updated
        params = {
            name: sizes.range(name, self._most(name)) if name in sizes.free else size
            for name, size in sizes.point(0).items()
        }
        first = {
            "params": sizes.point(0),
            "layout": {name: str(each.layout) for name, each in self._seen.items()},
            "strides": {name: each.strides for name, each in self._seen.items() if each.strides},
            "data": self.tensors,
        }
        derived = {name: spelled_product(each) for name, each in (sizes.products | self._counts).items()}
        return {
            "guessed": True,
            "grad": self._gradients() if behaviour is None or behaviour.is_differentiable else None,
            "inplace": updated or None,
            **given,
            "params": params | self._numbers | dict(given.get("params", {})),
            "let": derived | dict(given.get("let", {})) or None,
            "inputs": {name: self._input(name, own.get(name, {}), name in kept) for name in self.tensors},
            "keep": kept or None,
            "examples": [first, *given.get("examples", ()), *({"params": each} for each in self._chosen())],
            **{
                key: Adapted(each, self._arguments, updated, with_grad=self._with_grad) if callable(each) else each
                for key, each in self._code.items()
            },
        }

    def _chosen(self) -> list[Point]:
        """Sizes that the user lists are no guess, so the target may not refuse those that the reference takes."""
        seen, reference = self._sizes.point(0), self._code.get("reference")
        if not callable(reference) or "where" in self._given:
            return []
        lists = {name: each for name, each in self._given.get("params", {}).items() if isinstance(each, list | tuple)}
        lists = {name: each for name, each in lists.items() if name in seen and {*map(type, each)} == {int}}
        start = {**seen, **{name: each[0] for name, each in lists.items()}}
        points = {repr(point): point for name, each in lists.items() for point in ({**start, name: n} for n in each)}
        return [each for each in points.values() if each != seen and self._try(reference, each) is not None]

    def _is_kept(self, name: str) -> bool:
        """Whether its values may have a structure that no draw would have."""
        seen, tensor = self._seen[name], self.tensors[name].detach()
        if seen.is_integer or not seen.is_finite or (seen.is_mask and not self.tensors[name].requires_grad):
            return True
        if seen.low == seen.high or tensor.ndim < 2 or not seen.shape[-1] == seen.shape[-2] > 2 or tensor.itemsize == 1:
            return False
        return any(torch.equal(tensor, each) for each in (tensor.tril(), tensor.triu())) or tensor.allclose(tensor.mT)

    def _input(self, name: str, own: dict[str, object], is_kept: bool) -> dict[str, object]:
        seen, shape = self._seen[name], self._sizes.axes[name]
        spec: dict[str, object] = {"dtype": str(seen.dtype)}
        if any(map(_STRIDE.search, map(str.lower, self._counts))):  # they hold only for the layout that it has
            spec["layout"] = str(seen.layout)
        if own.keys() & {"from", "offsets"}:
            return spec | own
        if not (is_kept or own.keys() - {"layout"}) and (made := _recipe(self.tensors[name].detach(), seen)):
            return spec | {"from": made.format(f"torch.randn({', '.join(map(str, shape))})")} | own
        is_free = is_kept or seen.is_integer or (seen.low == seen.high == 0 and self.tensors[name].requires_grad)
        domain = None if is_free or "values" in own else domain_of([seen])
        return {"shape": shape} | spec | ({"range": domain} if domain else {}) | own

    def _most(self, size: str) -> int:
        """A size that only some tensors end in may be squared on the way, as a sequence's length is."""
        is_outer = any(size in axes[:-1] and len(axes) > 2 for axes in self._sizes.axes.values())
        return _SHORT if is_outer else _LONG

    def _gradients(self) -> list[str] | None:
        if not self._with_grad or not callable(self._code["target"]):
            return None
        ours, theirs = (
            Weights(self._code.get(key, self._code["target"])).parameters for key in ("target", "reference")
        )
        pair = any(
            each.requires_grad and name in theirs and theirs[name].shape == each.shape for name, each in ours.items()
        )
        return [name for name, each in self.tensors.items() if each.requires_grad] or ([PARAMETERS] if pair else None)

    def _ask_reference(self) -> _Behaviour | None:
        """Calls it here, on copies, to learn which sizes it lets vary. None if it cannot be called here."""
        reference, sizes = self._code.get("reference"), self._sizes
        weights = {
            size for each in self._code.values() for its in Weights(each).tensors().values() for size in its.shape
        }
        behaviour = self._try(reference, sizes.point(0)) if callable(reference) else None
        if behaviour is None or Weights(reference).module is None:
            self._fix_sizes(weights.__contains__)
        if behaviour is None:
            sizes.relate()
            return None
        sizes.probe(lambda point: self._try(reference, point) is not None)
        sizes.fix(name for name in sizes.free if sizes.step[name] > 1 and sizes.seen[name][0] in weights)
        return behaviour

    def _try(self, reference: Any, point: Point) -> _Behaviour | None:
        devices = {each.device.index for each in self.tensors.values() if each.is_cuda}
        with torch.random.fork_rng(devices), warnings.catch_warnings(action="ignore"):
            try:
                copies = {
                    name: stretched(each, self._sizes.shape(name, point)).requires_grad_(each.requires_grad).clone()
                    for name, each in self.tensors.items()
                }
                versions = {name: each._version for name, each in copies.items()}
                counts = {name: self._sizes.value(each, point) for name, each in self._counts.items()}
                weights = Weights(reference)
                buffers = {
                    name: each.clone() for name, each in weights.tensors().items() if name not in weights.parameters
                }
                with weights.replaced(buffers):  # so that its running statistics stay as they are
                    returned = Adapted(reference, self._arguments)(**copies, **counts, **self._numbers)
            except Exception:  # the worker reports what it raises in the given call
                return None
        updated = tuple(name for name, each in copies.items() if each._version != versions[name])
        results = [*found_in(returned).values(), *(copies[name] for name in updated)]
        return _Behaviour(updated, any(getattr(each, "requires_grad", False) for each in results))


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _parameter_names(functions: Sequence[object], count: int) -> list[str]:
    """Those of the first function that names all the positional arguments."""
    for function in functions:
        own = getattr(function, "forward", getattr(function, "_init_fn", function))
        try:
            parameters = inspect.signature(own).parameters.values()  # type: ignore[arg-type]
        except (TypeError, ValueError):
            continue
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        if len(names) >= count:
            return names
    return [f"arg{index}" for index in range(count)]


def _recipe(tensor: Tensor, seen: SeenTensor) -> str | None:
    """How to make values like these of normal ones, if they are probabilities, their logarithms, or in order."""
    if not tensor.ndim or seen.shape[-1] < 2 or seen.low == seen.high or tensor.is_complex():
        return None
    values, slack = tensor.double(), max(1e-4, 4 * torch.finfo(tensor.dtype).eps)
    if seen.low >= 0 and bool(((values.sum(-1) - 1).abs() < slack).all()):
        return "{}.softmax(-1)"
    if seen.high <= 0 and bool((values.logsumexp(-1).abs() < 4 * slack).all()):
        return "{}.log_softmax(-1)"
    if tensor.ndim == 1 and seen.numel >= _SORTED_BY_NO_CHANCE and bool((values.diff() > 0).all()):
        return f"({seen.low!r} + {seen.high - seen.low!r} * {{}}.sigmoid()).sort().values"
    return None
