"""The params, inputs and examples that stand for calls of one form."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch import Tensor

from kerncheck.api.seen import domain_of, round_outward
from kerncheck.api.sizes import Point, Sizes, spelled_product
from kerncheck.case.model import Layout
from kerncheck.recording import aten
from kerncheck.recording.calls import Call, Sort

_LETTERS = "mnkpqrstuvabcdefghij"
_NO_COUNT = re.compile(r"(dim|axis|axes)s?\d*(_\d+)?")
_STRIDE = re.compile(r"stride|pitch|^ld[a-z]$", re.IGNORECASE)
_MAY_BE_CHANCE = 3  # an integer argument up to this may equal a size and be something else
_MOST_EXAMPLES = 8
_ORDINARY = 4  # floats of both signs reach this far, or this many times as far as they did

# In elements. A call that is larger than is quick on a CPU runs as it was on a GPU, and cut down everywhere.
_QUICK_FOR_TORCH, _QUICK_EMULATED, _QUICK = 2**18, 2**19, 2**22
_BEARABLE, _FOR_A_GPU = 2**24, 2**27
_STEPS_FOR_AN_ELEMENT = 64  # of a matrix product, which cost as much as judging one element


@dataclass
class Listed:
    """An entry of `examples`."""

    keys: dict[str, object]
    data: dict[str, Tensor] = field(default_factory=dict)


class Shaping:
    def __init__(self, calls: Sequence[Call], updated: Sequence[str]) -> None:
        self.calls, self.first, self._updated = calls, calls[0], updated
        self.is_aten = self.first.callee.sort is Sort.ATEN
        taken = {*self.first.tensors, *self.first.numbers}
        names = (name for name in (*_LETTERS, *(f"n{index}" for index in range(2, 999))) if name not in taken)
        shapes = {name: [call.tensors[name].shape for call in calls] for name in self.first.tensors}
        self.sizes = Sizes(shapes, lambda *_: next(names))
        self.draws = self.first.callee.sort is not Sort.LAUNCH  # a grid fits the sizes that it was made for
        self.counts: dict[str, tuple[str, ...]] = {}  # the integers that follow sizes
        self.choices: dict[str, list[int | float]] = {}
        self._sort_numbers()
        self.outputs = self._outputs()
        self.inputs = [name for name in self.first.tensors if name not in self.outputs]
        self._bounds = {name: bound for name in self.inputs if (bound := self._bound_of(name))}
        self.kept = [name for name in self.inputs if self._is_kept(name)]
        for name in self.kept:
            seen = self.first.tensors[name]
            self.sizes.hold(name, seen, int(self.first.data[name].long().sum()) if seen.is_integer else None)
        for name in self.inputs:
            if self._addresses(name) and name not in self.kept:
                self.sizes.hold(name, self.first.tensors[name], None)

    def _sort_numbers(self) -> None:
        for name, value in self.first.numbers.items():
            series = tuple(call.numbers[name] for call in self.calls)
            may_count = type(value) is int and (aten.is_count(name) if self.is_aten else not _NO_COUNT.fullmatch(name))
            factors = self.sizes.factors_of(tuple(map(int, series))) if may_count and self.draws else None
            if factors and (self.is_aten or max(series) > _MAY_BE_CHANCE):
                self.counts[name] = factors
                continue
            self.sizes.fix(factors or ())
            if type(value) is float or len(set(series)) > 1:
                self.choices[name] = list(dict.fromkeys(series))

    def _outputs(self) -> list[str]:
        """What the case's script allocates, so that it starts with poison. One input must be left."""
        names = [name for name in self.first.tensors if name in self.first.unwritten and name in self._updated]
        names = [name for name in names if self._layouts(name) == [Layout.CONTIGUOUS] and not self.is_aten]
        return names if len(names) < len(self.first.tensors) else names[1:]

    def _bound_of(self, name: str) -> int | str | None:
        places = {aten.indexed_by(call, name) for call in self.calls} if self.first.tensors[name].is_integer else {None}
        place = places.pop()
        return None if place is None or places else self.sizes.axes[place[0]][place[1]]

    def _addresses(self, name: str) -> bool:
        """Whether it may hold indices, offsets or lengths that other sizes must fit."""
        seen = self.first.tensors[name]
        is_values = self.is_aten and aten.holds_values(name)
        is_packed = seen.dtype.size < 4 or max(-seen.low, seen.high) >= 2**30
        return seen.is_integer and not (is_values or is_packed or name in self._bounds or name in self.first.unwritten)

    def _is_kept(self, name: str) -> bool:
        seen = self.first.tensors[name]
        is_mask = not self.is_aten and (seen.is_mask or seen.dtype.as_torch == torch.bool)
        return (is_mask or self._addresses(name)) and name in self.first.data

    def be_careful(self) -> None:
        """For a kernel that nothing here can ask which sizes it takes, and that may not check them."""
        self.sizes.relate()
        plain = [name for name, each in self.first.numbers.items() if type(each) is int and name not in self.counts]
        if any(self.first.numbers[name] > _MAY_BE_CHANCE for name in plain):  # such as a count of blocks
            self.sizes.fix(self.sizes.seen)
        is_strided = any(self._layouts(name) != [Layout.CONTIGUOUS] for name in self.inputs)
        if any(name in self.choices for name in plain) or (is_strided and any(map(_STRIDE.search, self.first.numbers))):
            self.sizes.fix(self.sizes.seen)
            self.draws = False

    def words(self) -> dict[str, str]:
        """The code for each number that is no param."""
        constants = {name: repr(value) for name, value in self.first.numbers.items() if name not in self.choices}
        return constants | {name: spelled_product(factors) for name, factors in self.counts.items()}

    def params(self) -> dict[str, object]:
        sizes, free = self.sizes, self.sizes.free if self.draws else []
        params = {name: sizes.range(name) if name in free else size for name, size in sizes.point(0).items()}
        return params | {name: each if each[1:] else each[0] for name, each in self.choices.items()}

    def conditions(self) -> list[str]:
        """Long sizes are not drawn together where a tensor would then be huge."""
        sizes = self.sizes
        tops = {name: sizes.range(name)["max"] if name in sizes.free else size for name, size in sizes.point(0).items()}
        spans = [sizes.named(name) for name in self.first.tensors]
        if self._multiplies():
            one, other = (set(sizes.named(name)) for name in self.inputs[-2:])
            spans.append([name for name in sizes.seen if name in one ^ other])
        large = [span for span in spans if sizes.value(span, tops) > _FOR_A_GPU and set(span) & set(sizes.free)]
        return (
            list(
                dict.fromkeys(
                    f"{spelled_product(span)} <= 2**{_BEARABLE.bit_length() - 1}" for span in large if self._fits(span)
                )
            )
            * self.draws
        )

    def _fits(self, span: Sequence[str]) -> bool:
        sizes = self.sizes
        least = {
            name: sizes.range(name)["min"] if name in sizes.free else size for name, size in sizes.point(0).items()
        }
        return sizes.value(span, least) <= _BEARABLE // 4

    def input(self, name: str) -> dict[str, object]:
        """Only layouts that the program used are drawn."""
        seen, layouts = self.first.tensors[name], self._layouts(name)
        spec: dict[str, object] = {"shape": self.sizes.axes[name], "dtype": str(seen.dtype)}
        if name in self._bounds:
            spec["range"] = [0, f"{self._bounds[name]} - 1"]
        elif name not in self.kept or not all(name in call.data for call in self.calls):
            told = aten.telling_values(self.first) if seen.dtype.as_torch != torch.bool else {"values": None}
            spec |= told if told else {"range": list(self.range_of(name))}
        if layouts != [Layout.CONTIGUOUS]:
            spec["layout"] = [str(each) for each in dict.fromkeys([Layout.CONTIGUOUS, *layouts])]
        return {key: value for key, value in spec.items() if value is not None}

    def _layouts(self, name: str) -> list[Layout]:
        return list(dict.fromkeys(call.tensors[name].layout for call in self.calls))

    def range_of(self, name: str) -> tuple[float, float]:
        """It is near the values that the program had, and never a single one."""
        seen = [call.tensors[name] for call in self.calls]
        low, high = min(each.low for each in seen), max(each.high for each in seen)
        if seen[0].is_integer:
            is_exact = self._addresses(name) or seen[0].dtype.as_torch == torch.bool
            return (int(low), int(high)) if is_exact else (min(int(low), 1), max(2 * int(high), int(high), 1))
        if (low or high) and (domain := domain_of(seen)):
            return domain
        reach = round_outward(_ORDINARY * max(-low, high, 1))
        return -reach, reach

    def examples(self) -> list[Listed]:
        """The first call, the largest, those in other layouts, and then others while there is room."""
        order = sorted(range(len(self.calls)), key=lambda index: -self._cost(self.sizes.point(index)))
        layouts = {repr([each.layout for each in self.calls[index].tensors.values()]): index for index in order[::-1]}
        chosen = list(dict.fromkeys([0, order[0], *layouts.values(), *range(len(self.calls))]))
        listed: dict[str, Listed] = {}
        for index in takewhile(lambda _: len(listed) < _MOST_EXAMPLES, chosen):
            call, point, cut = self.calls[index], self.sizes.point(index), self.cut(index)
            if self._cost(cut) <= _BEARABLE:
                entries = [self._entry(call, cut)]
                entries += [self._for_a_gpu(call, point)] if cut != point and self._cost(point) <= _FOR_A_GPU else []
            else:
                entries, self.draws = [self._for_a_gpu(call, point)], self.draws and index > 0
            for entry in entries:  # an example finds its strides by its params and layouts
                listed.setdefault(repr([each for each in entry.keys.items() if each[0] != "strides"]), entry)
        return list(listed.values())

    def _for_a_gpu(self, call: Call, point: Point) -> Listed:
        entry = self._entry(call, point)
        return Listed(entry.keys | {"requires": "cuda"}, entry.data)

    def _entry(self, call: Call, point: Point) -> Listed:
        seen = {name: call.tensors[name] for name in self.inputs}
        same = [name for name, each in seen.items() if self.sizes.shape(name, point) == each.shape]
        settings = {
            "layout": {name: str(each.layout) for name, each in seen.items() if each.layout is not Layout.CONTIGUOUS},
            "strides": {name: list(strides) for name in same if (strides := seen[name].strides)},
        }
        keys: dict[str, object] = {**point, **{name: call.numbers[name] for name in self.choices}}
        data = {name: call.data[name] for name in same if name in call.data}
        for name in data.keys() & self._bounds.keys():  # indices wrap round a size that was cut
            bound, padding = self.sizes.value([self._bounds[name]], point), call.numbers.get("ignore_index")
            if bound != self.sizes.value([self._bounds[name]], self.sizes.point(self.calls.index(call))):
                data[name] = data[name].where(data[name] == padding if padding else data[name] == 0, data[name] % bound)
        return Listed(keys | {key: each for key, each in settings.items() if each}, data)

    def cut(self, index: int) -> dict[str, int]:
        """A call's sizes, halved until it is quick. The longest, which few draws reach, and an index's go last."""
        call, point = self.calls[index], self.sizes.point(index)
        quick = _QUICK_FOR_TORCH if self.is_aten else _QUICK_EMULATED if call.launches else _QUICK
        top = max((call.tensors[name].high for name in self.inputs if self._addresses(name)), default=0)
        free = sorted(self.sizes.free if self.draws else [], key=point.__getitem__)
        held = {size for name in call.data if call.tensors[name].is_integer for size in self.sizes.named(name)}
        spare = [name for name in free if name not in held]
        for names in ([name for name in spare if name != free[-1]], spare, free):
            while self._cost(point) > quick:
                halves = [{**point, name: self._half(name, point[name], int(top))} for name in names[::-1]]
                smaller = min(halves, key=lambda each: self._cost(each).bit_length(), default=point)
                if smaller == point and (smaller := min(halves, key=self._cost, default=point)) == point:
                    break
                point = smaller
        return point

    def _half(self, name: str, size: int, top: int) -> int:
        step = self.sizes.step[name]
        half = max(-(-max(size // 2, top + 1, self.sizes.least[name], 2) // step) * step, 2)
        return min(size, half)

    def _cost(self, point: Point) -> int:
        shapes = [self.sizes.shape(name, point) for name in self.first.tensors]
        pairs = [
            {*self.sizes.named(one), *self.sizes.named(other)} for one in self.inputs[-2:] for other in self.inputs[-2:]
        ]
        steps = max(self.sizes.value(each, point) for each in pairs) if self._multiplies() else 0
        return max(sum(map(math.prod, shapes)), steps // _STEPS_FOR_AN_ELEMENT)

    def _multiplies(self) -> bool:
        """Whether its last two inputs share some sizes and not others, as those of a matrix product do."""
        one, other = (set(self.sizes.named(name)) for name in (self.inputs * 2)[-2:])
        return bool(one & other and one - other and other - one)

    def values_at(self, point: Point, device: torch.device, *, is_wide: bool = False) -> dict[str, object]:
        """Arguments for a call at these sizes, by slot. They are the same each time."""
        generator = torch.Generator().manual_seed(0)
        values: dict[str, object] = {**self.first.numbers}
        values |= {name: self.sizes.value(factors, point) for name, factors in self.counts.items()}
        for name, seen in self.first.tensors.items():
            shape, dtype = self.sizes.shape(name, point), seen.dtype.as_torch
            if device.type == "meta":
                tensor = torch.empty(shape, dtype=dtype, device=device)
            elif name in self.kept:
                tensor = self.first.data[name].clone()
            else:
                low, high = (0, 0) if name in self._bounds else self.range_of(name)
                low, high = (max(low, min(high, 0) - 1), min(high, max(low, 0) + 1))
                tensor = torch.rand(shape, generator=generator, device="cpu").mul_(high - low).add_(low).to(dtype)
            values[name] = tensor.to(device, torch.float64 if is_wide and dtype.is_floating_point else dtype)
        return values

    def has_all_index_data(self) -> bool:
        return all(name in self.kept for name in self.inputs if self._addresses(name))


def groups_of(calls: Sequence[Call]) -> list[list[Call]]:
    """Calls of one form, parted where a size of 1 broadcasts in some of them. A batch of one is no such size."""
    groups: dict[object, list[Call]] = {}
    for call in calls:
        ones = tuple(min(size, 2) for each in call.tensors.values() for size in each.shape)
        groups.setdefault((call.form, ones), []).append(call)
    merged: list[list[Call]] = []
    for group in sorted(groups.values(), key=lambda each: -sum(map(len, map(_sizes_of(each).named, each[0].tensors)))):
        alike = (each for each in merged if each[0].form == group[0].form)
        alike = (each for each in alike if _sizes_of(each + group).axes == _sizes_of(each).axes)
        if (wider := next(alike, None)) is not None:
            wider += group
        else:
            merged.append(group)
    return sorted(merged, key=lambda each: calls.index(each[0]))


def _sizes_of(calls: Sequence[Call]) -> Sizes:
    shapes = {name: [call.tensors[name].shape for call in calls] for name in calls[0].tensors}
    return Sizes(shapes, lambda name, axis: f"{name} {axis}")
