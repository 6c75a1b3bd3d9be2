"""Drafts the case of one kernel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from kerncheck.case.expressions import parse
from kerncheck.drafting import naming
from kerncheck.drafting.body import AXES, Body, PointerUses, accesses, stated
from kerncheck.drafting.declarations import split
from kerncheck.drafting.draft import NO_SHAPE, Draft, Line, free_name, listed, scalar, size_range
from kerncheck.drafting.formulas import names_in, substituted
from kerncheck.drafting.indexing import ENTRIES, Indexing, Shape, needs_whole_vectors, product
from kerncheck.drafting.instance import ArgumentSlot, Instance, TemplateParam, slots_of
from kerncheck.drafting.launchers import Launcher, launcher_of
from kerncheck.dtypes import DType

_USUAL_BLOCK = 256
_WARP = 32

_VECTOR_STEP = 8
_MOST_COLUMN_THREADS = 256


@dataclass(frozen=True)
class _TensorRole:
    kind: Literal["input", "output", "inplace", "sum"]  # a sum is an output that atomics build up from zero
    guess: str = ""


def role_of(slot: ArgumentSlot, seen: PointerUses) -> _TensorRole:
    if slot.type.is_const:
        return _TensorRole("input")
    if seen.is_atomic:
        return _TensorRole("sum", "cleared for the atomics")
    if seen.writes and seen.reads and min(seen.reads) < min(seen.writes):
        return _TensorRole("inplace", "read, then written")
    if seen.writes:
        return _TensorRole("output")
    if naming.is_output(slot.name):
        return _TensorRole("output", "an output, by its name")
    if naming.is_input(slot.name) or (seen.reads and not seen.escapes):
        return _TensorRole("input", "not const, but not seen to be written")
    return _TensorRole("inplace", "not const, so it may be read and written. Move a pure result to `outputs`")


def _scalar_line(slot: ArgumentSlot, dtype: DType) -> Line:
    """The param for a scalar that is not a size."""
    if dtype is DType.BOOL:
        return Line(slot.name, "[false, true]", "either setting suits these tensors")
    if dtype.is_floating:
        return Line(slot.name, naming.usual_float(slot.name) or "0.5", "a usual value")
    if slot.type.is_enum:
        return Line(slot.name, "0", f"one value of {slot.type.spelling}")
    if naming.words(slot.name) & {"offset", "start", "padding", "pad"} or naming.is_stride(slot.spelled):
        return Line(slot.name, "0", "its meaning is unknown")
    return Line(slot.name, "{min: 1, max: 4}", "its meaning is unknown")


@dataclass
class _Sizes:
    values: list[str]
    guess: str = ""


def _block_of(instance: Instance, indexing: Indexing, launcher: Launcher | None, width: str | None) -> _Sizes:
    """Guesses the block's sizes. `width` is the last size of the largest tensor."""
    if launcher and launcher.block:
        return _Sizes(launcher.block)
    kernel, reached = instance.kernel, indexing.body.reached
    bounds = split(kernel.code, kernel.bounds)
    most = instance.reader.value(kernel.code, bounds[0]) if bounds else None
    sizes = (each for each in instance.choices if not each.is_enum)
    named = (each.name for each in sizes if naming.words(each.name) & {"block", "threads"})
    steps = [indexing.threads(axis) for axis in AXES[:2]]
    if "threadIdx__y" in indexing.body.words:
        rows = max(1, min(int(most), _USUAL_BLOCK) // _WARP) if most and most.isdecimal() else 4
        return _Sizes([steps[0] or str(_WARP), steps[1] or str(rows)], "the kernel uses threadIdx.y")
    if steps[0]:
        return _Sizes([steps[0]], "from the kernel's steps")
    if "threadIdx__y" in reached:
        return _Sizes([str(_WARP)], "one warp, since its helpers take blocks of several rows")
    if most:
        return _Sizes([most], "the most that __launch_bounds__ allows")
    if said := re.search(r"\b(32|64|128|256|512|1024) threads\b", instance.reader.found.comment(kernel)):
        return _Sizes([said[1]], "from the comment above the kernel")
    if any(word.startswith("__shfl") for word in reached) and not reached & {"blockDim__x", "__syncthreads"}:
        return _Sizes([str(_WARP)], "the kernel shuffles, and never syncs a block")
    if width and "blockDim__x" not in reached and not indexing.is_bounded("threadIdx__x"):
        return _Sizes([width], "threadIdx.x has no bound, so one thread takes each column")
    return _Sizes([next(named, str(_USUAL_BLOCK))], "a usual size")


def _grid_of(indexing: Indexing, launcher: Launcher | None, spare: list[str]) -> _Sizes:
    """Guesses the grid. An axis that the kernel does not bound takes, and removes, the next size in `spare`."""
    if launcher and launcher.grid:
        return _Sizes(launcher.grid)
    words = indexing.body.reached
    used = [axis for axis in AXES if f"blockIdx__{axis}" in words]
    if not used:
        return _Sizes(["1"], "the kernel uses no blockIdx")
    axes = AXES[: AXES.index(used[-1]) + 1]
    values = [(indexing.blocks(axis) or spare.pop(0)) if axis in used else "1" for axis in axes]
    return _Sizes(values, "from the way that the kernel uses blockIdx")


def _shared_of(indexing: Indexing, launcher: Launcher | None, threads: str, width: str | None) -> _Sizes | None:
    if launcher and launcher.shared:
        return _Sizes([launcher.shared]) if launcher.shared != "0" else None
    if not {"extern", "__shared__"} <= indexing.body.reached:
        return _Sizes(["0"], f"the size at {launcher.place} could not be read") if launcher else None
    total = f"8 * ({threads} + {width})" if width else f"8 * {threads}"
    return _Sizes([total], "ample room for `extern __shared__`. Give the real size, or an overrun may go unseen")


class KernelCase:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.choices = {choice.name: choice for choice in instance.choices}
        self.slots = slots_of(instance, self.choices)
        leaves = [leaf for slot in self.slots for leaf in slot.leaves()]
        self.tensors = [leaf for leaf in leaves if leaf.is_tensor]
        self.scalars = {leaf.name: leaf for leaf in leaves if not leaf.type.pointers}
        self.taken = {*self.choices, *(leaf.name for leaf in leaves)}
        body = Body(instance.kernel, instance.reader, {each.spelled: name for name, each in self.scalars.items()})
        self.words = body.reached
        self.indexing = Indexing(body)
        self.accesses = accesses(body, [tensor.spelled for tensor in self.tensors])
        optional = (each.name for each in self.tensors if self.accesses[each.spelled].may_be_null)
        self.switches = {name: free_name(f"has_{name}", self.taken) for name in optional}
        self.launcher = launcher_of(
            instance.kernel,
            instance.reader,
            [
                each.name
                if isinstance(each, TemplateParam) and not each.is_enum and not DType.parse(each.values[0])
                else None
                for each in instance.arguments
            ],
            [
                {leaf.spelled.removeprefix(slot.spelled): leaf.name for leaf in slot.leaves() if not leaf.type.pointers}
                for slot in self.slots
            ],
        )
        self.seen = {tensor.name: shape for tensor in self.tensors if (shape := self._seen_shape(tensor))}
        self._choose_geometry()
        self.shapes = {tensor.name: self._shape(tensor) for tensor in self.tensors}

    def draft(self, source: str) -> Draft:
        """Drafts the case. `source` is the file's path, from the draft's folder."""
        roles = {tensor.name: role_of(tensor, self.accesses[tensor.spelled]) for tensor in self.tensors}
        roles |= {each.name: _TensorRole("inplace", "only the indexed rows are written") for each in self._scattered()}
        changeable = [tensor.name for tensor in self.tensors if not tensor.type.is_const]
        if changeable and all(role.kind == "input" for role in roles.values()):
            roles[changeable[-1]] = _TensorRole("inplace", "the kernel must have some result")
        by_kind = {
            kind: [each for each in self.tensors if roles[each.name].kind in kinds]
            for kind, kinds in (("inputs", ("input", "inplace")), ("outputs", ("output", "sum")))
        }
        derived = self._derived()
        updated = [name for name, role in roles.items() if role.kind == "inplace"]
        sums = [each.name for each in self.tensors if roles[each.name].kind == "sum" and self._dtype(each).is_floating]
        conditions = self.launcher.conditions if self.launcher else []
        top = [Line("where", listed(conditions), "from the launcher's assertions")] if conditions else []
        if (indices := self._scatter_indices()) is not None:
            conditions = [*conditions, f"{self.shapes[indices.name][0][0]} <= {self.entries}"]
            top = [Line("where", listed(conditions), "each index needs a row of its own")]
        top += [Line("inplace", listed(updated))] if updated else []
        top += [Line("deterministic", "false", f"atomics on {', '.join(sums)}")] if sums else []
        sections = {
            "params": self._params(derived),
            "let": list(derived.values()),
            **{kind: [self._tensor(each, roles[each.name]) for each in own] for kind, own in by_kind.items()},
            "": top,
            "target": self._target(source),
        }
        results = ", ".join([*(each.name for each in by_kind["outputs"]), *updated])
        reference = (
            f"expr: ...  # gives {results} from {', '.join(each.name for each in by_kind['inputs']) or 'params'}"
        )
        return Draft(self.instance.kernel.short_name, sections, reference, self._unknown())

    def _scattered(self) -> list[ArgumentSlot]:
        """The tensors that are only stored to, at loaded indices. One that is added to must bear equal indices."""
        tables = (each for each in self.tensors if each.name in self.seen and self.seen[each.name].sizes[0] == ENTRIES)
        uses = ((each, self.accesses[each.spelled]) for each in tables)
        return [each for each, seen in uses if seen.writes and not (seen.reads or seen.is_atomic)]

    def _scatter_indices(self) -> ArgumentSlot | None:
        """The one list of indices that can lead to those stores. Two that are equal would be a race."""
        integers = (each for each in self.tensors if self._is_integer(each) and self._dtype(each).size > 1)
        lists = [each for each in integers if not self.accesses[each.spelled].writes]
        return lists[0] if self._scattered() and [len(self.shapes[each.name][0]) for each in lists] == [1] else None

    def _unknown(self) -> list[str]:
        unshaped = [name for name, (_, basis) in self.shapes.items() if basis == NO_SHAPE]
        return unshaped + [leaf.spelled.replace("__", ".") for leaf in self._opaque()]

    def _opaque(self) -> list[ArgumentSlot]:
        leaves = (leaf for slot in self.slots for leaf in slot.leaves())
        return [leaf for leaf in leaves if leaf.type.pointers > 1 or not (leaf.is_tensor or leaf.type.dtype)]

    def _seen_shape(self, tensor: ArgumentSlot) -> Shape | None:
        shapes = filter(None, map(self.indexing.shape, self.accesses[tensor.spelled].offsets))
        return max(shapes, key=_richness, default=None)

    def _choose_geometry(self) -> None:
        largest = max(self.seen.values(), key=_richness, default=Shape([])).sizes
        shown = _names([size for shape in self.seen.values() for size in shape.sizes])
        integers = [name for name, each in self.scalars.items() if self._is_integer(each)]
        sizes = self.sizes = [name for name in integers if naming.is_size(self.scalars[name].spelled)]
        spare = sorted((name for name in sizes if name not in shown), key=lambda name: not naming.counts_rows(name))
        self.entries = next((name for name in spare if "vocab" in name.lower()), free_name("entries", self.taken))
        spare = [name for name in spare if not naming.is_tile(name)]
        spare = [name for name in spare if naming.counts_rows(name) or (_names(largest) and name != self.entries)]
        spare += [free_name(name, self.taken) for name in ("rows", "groups", "planes")]
        self.width = largest[-1] if "__" not in "".join(largest[-1:]) and _names(largest[-1:]) else None
        if self.width is None and sizes:
            self.width = sizes[-1]
        self.block = _block_of(self.instance, self.indexing, self.launcher, self.width)
        self.grid = _grid_of(self.indexing, self.launcher, spare)
        self.grid.values = [self._plain(size, with_grid=False) for size in self.grid.values]
        is_partial = len(self.seen) < len(self.tensors) and _names(largest) < set(sizes)
        if _names(largest) and not is_partial:
            self.full = [self._plain(size) for size in largest]
        else:  # the indexing lies elsewhere
            invented = sorted(_names(self.grid.values) - self.taken - {"sm_count"})
            self.full = [*invented, *sizes] or [self._plain("gridDim__x * blockDim__x")]
        if "sm_count" in _names(self.full):  # which no shape may use
            self.full = sizes or [free_name("n", self.taken)]

    def _plain(self, size: str, with_grid: bool = True) -> str:
        """With the launch's sizes in place of the names that the kernel has for them."""
        meanings = {ENTRIES: self.entries}
        for name, values in (("blockDim", self.block.values), ("gridDim", self.grid.values if with_grid else [])):
            meanings |= {f"{name}__{axis}": value for axis, value in zip(AXES, [*values, "1", "1", "1"], strict=False)}
        return stated(substituted(parse(size), lambda name: parse(meanings[name]) if name in meanings else None)) or "1"

    def _shape(self, tensor: ArgumentSlot) -> tuple[list[str], str]:
        seen = self.seen.get(tensor.name)
        sizes = [self._plain(size) for size in seen.sizes] if seen else []
        if seen and "sm_count" not in _names(sizes):
            basis = "shape from its indexing"
        else:
            sizes, basis = naming.usual_shape(tensor.name, self.full), NO_SHAPE
        lanes = tensor.type.lanes * len(tensor.type.members or [0])
        return [*sizes, str(lanes)] if lanes > 1 else sizes, basis

    def _derived(self) -> dict[str, Line]:
        """The scalars that follow from others, each after those that it uses."""
        place = self.launcher.place if self.launcher else ""
        given = self.launcher.derived if self.launcher else {}
        waiting = {name: (value, f"as at {place}") for name, value in given.items() if name in self.scalars}
        shown = _names([size for sizes, _ in self.shapes.values() for size in sizes])
        strides = {name: value for shape in self.seen.values() for name, value in shape.strides.items()}
        for name, each in self.scalars.items():
            if naming.is_stride(name) and self._is_integer(each) and (name in strides or name not in shown):
                waiting.setdefault(name, (strides.get(name, self.full[-1]), "the tensors are contiguous"))
        lines: dict[str, Line] = {}
        for _ in list(waiting):
            for name, (value, guess) in waiting.items():
                if not _names([value]) & (waiting.keys() - lines.keys() | {"sm_count"}):
                    lines[name] = Line(name, scalar(value), guess)
        self.used = _names([waiting[name][0] for name in lines])
        return lines

    def _params(self, derived: Mapping[str, Line]) -> list[Line]:
        texts = [*self.full, *(size for sizes, _ in self.shapes.values() for size in sizes), *self.grid.values]
        texts += [*self.block.values, *([self.launcher.shared] if self.launcher and self.launcher.shared else [])]
        wanted = [name for text in texts for name in sorted(_names([text]), key=text.find)]
        wanted += [name for name, each in self.scalars.items() if self._is_integer(each) and name in self.used]
        wanted += self.sizes
        fixed = {*derived, *self.choices, "sm_count"}
        fixed |= {name for name, each in self.scalars.items() if not self._is_integer(each)}
        sizes = [name for name in dict.fromkeys(wanted) if name not in fixed]
        count = sum(not self._counts_threads(name) for name in sizes)
        lines = [self._size(name, count, name in _names(self.full[-1:])) for name in sizes]
        others = (each for name, each in self.scalars.items() if name not in sizes and name not in derived)
        lines += [_scalar_line(each, self._dtype(each)) for each in others]
        guess = "it tests {} for null. What it then leaves unwritten needs this `when` too"
        lines += [Line(each, "[true, false]", guess.format(name)) for name, each in self.switches.items()]
        for choice in self.choices.values():
            values = [scalar(value) if choice.is_enum else value for value in choice.values]
            lines.append(Line(choice.name, f"[{', '.join(values)}]" if values[1:] else values[0], choice.guess))
        return lines

    def _counts_threads(self, name: str) -> bool:
        return name not in self.scalars and name in _names(self.block.values) and name not in _names(self.full)

    def _size(self, name: str, sizes: int, is_last: bool) -> Line:
        if self._counts_threads(name):
            unknown = f". How the host comes by it at {self.launcher.place} is unknown" if self.launcher else ""
            return Line(name, "[128, 256]", f"usual sizes for a block{unknown}")
        if self.block.values == [name]:
            most = _MOST_COLUMN_THREADS
            return Line(name, size_range(True, sizes, most=most), "at most a block's threads")
        spelled = self.scalars[name].spelled if name in self.scalars else name
        takes_vectors = any(each.type.lanes > 1 for each in self.tensors)
        if is_last and needs_whole_vectors(self.indexing.body, spelled, takes_vectors):
            guess = "the kernel loads vectors. Drop `multiple_of` if it handles any length"
            return Line(name, size_range(True, sizes, _VECTOR_STEP), guess)
        guess = "use the sizes that you ship"
        if self.launcher and name not in self.scalars and name != self.entries:
            guess = f"how the host comes by it at {self.launcher.place} is unknown"
        return Line(name, size_range(is_last, sizes), guess)

    def _tensor(self, tensor: ArgumentSlot, role: _TensorRole) -> Line:
        sizes, basis = self.shapes[tensor.name]
        own = tensor.type.members[0].type if tensor.type.members else tensor.type
        dtype = own.dtype or ("dtype" if "dtype" in self.choices else "float32")
        guesses = [basis, role.guess, "" if tensor.type.dtype else f"the dtype, for {tensor.type.spelling}*"]
        text = f"shape: {listed(sizes)}, dtype: {dtype}"
        if role.kind == "sum":
            text += ", init: zeros"
        elif tensor is self._scatter_indices():
            text = f"from: {scalar(f'torch.randperm({self.entries})[:{sizes[0]}]')}, dtype: {dtype}"
            guesses.append("indices that are all different")
        elif role.kind != "output" and self._is_integer(tensor) and self._dtype(tensor).size > 1:
            firsts = [sizes[0] for sizes, _ in self.shapes.values() if sizes[0] == self.entries] or self.full
            firsts = self.full[-1:] if firsts is self.full and naming.is_label(tensor.name) else firsts
            limit = firsts[0] if len(set(firsts)) == 1 else f"min({', '.join(firsts)})"
            text += f", range: {listed(['0', f'{limit} - 1'])}"
            guesses.append("it holds indices")
        if tensor.name in self.switches:
            text += f", when: {self.switches[tensor.name]}"
        return Line(tensor.name, f"{{{text}}}", "; ".join(filter(None, guesses)))

    def _target(self, source: str) -> list[Line]:
        copied = f"as at {self.launcher.place}" if self.launcher else ""
        shared = _shared_of(self.indexing, self.launcher, product(self.block.values), self.width)
        lines = [Line("cuda", scalar(source)), Line("kernel", scalar(self.instance.name), self.instance.guess)]
        for key, sizes in (("grid", self.grid), ("block", self.block), ("shared", shared)):
            if sizes:
                value = listed(sizes.values) if sizes.values[1:] else scalar(sizes.values[0])
                lines.append(Line(key, value, sizes.guess or copied))
        if "this_grid" in self.words and "sync" in self.words:
            lines.append(Line("cooperative", "true", "it syncs the grid, so all blocks must fit on the GPU at once"))
        unknown = [leaf.spelled for leaf in self._opaque()]
        guess = f"what {', '.join(unknown).replace('__', '.')} should be is unknown" if unknown else ""
        return [*lines, Line("args", f"[{', '.join(slot.argument() for slot in self.slots)}]", guess)]

    def _dtype(self, slot: ArgumentSlot) -> DType:
        """The first size, if that is a param."""
        name = slot.type.dtype or ("float32" if slot.type.pointers else "int32")
        return DType(self.choices[name].values[0] if name in self.choices else name)

    def _is_integer(self, slot: ArgumentSlot) -> bool:
        return "int" in self._dtype(slot) and not slot.type.is_enum


def _names(texts: list[str]) -> set[str]:
    return {name for text in texts for name in names_in(parse(text))}


def _richness(shape: Shape) -> tuple[int, int]:
    return len({name for name in _names(shape.sizes) if "__" not in name}), len(shape.sizes)
