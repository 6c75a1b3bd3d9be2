"""Does the target give the bits that the case promises: those of `same_bits_as`, and each row's in any `batch`?"""

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.case.model import Case, Choices, CudaTarget, Input
from kerncheck.checks.bits import changed, describe_difference, map_difference, same_form
from kerncheck.checks.examination import Examination
from kerncheck.checks.refusals import attempt_allowing_refusal, with_named_layouts_only
from kerncheck.examples.domains import number_of
from kerncheck.examples.indices import invalidity
from kerncheck.examples.sizes import batch_axes, behind
from kerncheck.examples.tensors import make_inputs
from kerncheck.execution.naming import Results, gradient_name
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind

_TRIES = 64


def check_twin(exam: Examination, results: Results) -> None:
    if exam.subject.twin is None:
        return
    case, drawn = exam.stimulus.case, exam.stimulus
    is_cuda = isinstance(case.same_bits_as, CudaTarget)
    if is_cuda and not isinstance(case.target, CudaTarget):  # it cannot refuse a layout that was drawn for Python
        exam.stimulus = with_named_layouts_only(drawn)
    twin = exam.accept(attempt_allowing_refusal(exam, exam.subject.twin), "This was the `same_bits_as` target.")
    if exam.stimulus.example != drawn.example:  # a layout may change bits, so both get the same
        results = exam.run(AGAIN)
    exam.stimulus = drawn
    if lacking := exam.subject.parameter_gradients - twin.keys():
        exam.notes.append(f"The `same_bits_as` target has no {', '.join(sorted(lacking))} to compare.")
        results = {name: tensor for name, tensor in results.items() if name not in lacking}
    if len(results) == len(twin) and {"out", "out0"} <= {*results, *twin}:  # a lone tensor, and a tuple of one
        twin = dict(zip(results, twin.values(), strict=True))
    differing = changed(results, twin, {**results, **twin})
    for name in {**results, **twin}:
        if name in exam.explained or (Kind.NONDETERMINISTIC, name) in exam.findings:
            continue
        if is_cuda and name in exam.subject.gradients:
            exam.notes.append("A CUDA `same_bits_as` target has no gradients, so only the outputs were compared.")
            continue
        exam.ran.add(Kind.BITWISE)
        one, other = results.get(name), twin.get(name)
        if name in differing:
            message = f"{name} differs from `same_bits_as`: {describe_difference(one, other)}"
            exam.report(Kind.BITWISE, message, name, map_difference(name, one, other))


def check_batch(exam: Examination, results: Results) -> None:
    """Runs the first rows on their own, and then the last rows after other first ones.

    The rows that are compared stay where they are, so a kernel may use a row's index, as dropout does.
    """
    batch = exam.stimulus.case.batch
    assert batch is not None
    rows = exam.stimulus.scope[batch]
    if not isinstance(rows, int) or rows < 2:
        return
    exam.unchecked[Kind.BITWISE] = f"`{batch}` is not a whole dimension of the inputs and of a deterministic output"
    results = {name: each for name, each in results.items() if name not in exam.subject.parameter_gradients}
    axes = _likely_axes(exam.stimulus, results, rows)
    counts = _smaller_counts(exam.stimulus, batch, rows)
    for count in counts:
        fewer = _cut(exam, batch, count)
        if fewer is None:
            if not _totals(exam.stimulus, batch):  # whose rest may just be a size that the case does not allow
                exam.notes.append(f"The inputs cannot be cut along `{batch}`, so fewer rows were not tried.")
            break
        change = f"{batch}={count} instead of {rows}"
        again = _run(exam, fewer, change)
        axes = {name: _axis_between(tensor, again.get(name), rows, count) for name, tensor in results.items()}
        _compare(exam, results, again, axes, range(count), change)
        for total in _totals(exam.stimulus, batch):  # results with a row for each token of the sequences that are left
            before, after = (int(number_of(each.scope[total])) for each in (exam.stimulus, fewer))
            by_token = {name: _axis_between(each, again.get(name), before, after) for name, each in results.items()}
            _compare(exam, results, again, by_token, range(after), change)
    for kept in (range(rows // 2, rows), range(rows // 2))[: 1 if counts else 2]:
        if (mixed := _among_others(exam, kept)) is not None:
            change = f"other values outside rows {kept[0]} to {kept[-1]}"
            _compare(exam, results, _run(exam, mixed, change), axes, kept, change)


def _smaller_counts(stimulus: Stimulus, batch: str, rows: int) -> list[int]:
    """The fewest rows that the case allows, and one other number."""
    case = stimulus.case
    spec = case.params[batch]
    if isinstance(spec, Choices):
        allowed = sorted(value for value in spec.values if isinstance(value, int) and 0 < value < rows)
        shuffled = random.Random(stimulus.example.seed).sample(allowed, len(allowed))
    else:
        step = spec.multiple_of or 1
        every = range(-(-max(1, int(spec.min)) // step) * step, rows, step)
        allowed = list(every[:_TRIES])
        shuffled = random.Random(stimulus.example.seed).sample(every, min(_TRIES, len(every)))

    def admitted(counts: list[int]) -> Iterator[int]:
        for count in counts:
            params = {**stimulus.example.params, batch: count}
            if case.admits(params) and not (case.rejects and case.rejects.holds(case.scope(params))):
                yield count

    return sorted({next(admitted(counts), 0) for counts in (allowed, shuffled)} - {0})


def _cut(exam: Examination, batch: str, count: int) -> Stimulus | None:
    """The example's first `count` rows. An input with a few entries more than rows, such as offsets, keeps them."""
    whole, case = exam.stimulus, exam.stimulus.case
    inputs = dict(whole.inputs)
    sizes = {batch: count} | {total: int(offsets[count]) for total, offsets in _totals(whole, batch).items()}
    example = replace(whole.example, params={**whole.example.params, **sizes}, data={})
    if not case.admits(example.params) or any(not _allows(case, name, size) for name, size in sizes.items()):
        return None
    cuts = {number_of(whole.example.params[name]) - size for name, size in sizes.items()}
    for name, small in make_inputs(case, example, exam.subject.backend.device, wanted=()).items():
        tensor = inputs[name]
        if same_form(tensor, small):
            continue
        if tensor is None or small is None or tensor.dtype != small.dtype:
            return None
        axis = _changed_axis(tensor, small)
        if axis is None or tensor.shape[axis] - small.shape[axis] not in cuts:
            return None
        inputs[name] = tensor.narrow(axis, 0, small.shape[axis])
    scope = case.scope(example.params)
    for name, spec in case.inputs.items():
        if (tensor := inputs[name]) is not None and behind(
            case, (n for term in spec.index_terms for n in term.names)
        ) & sizes.keys():
            inputs[name] = tensor = tensor.clamp(max=count) if spec.total and spec.total.text == batch else tensor
            if invalidity(spec, tensor, scope):
                return None
    return Stimulus(case, example, scope, inputs, dict(whole.upstream))


def _totals(stimulus: Stimulus, batch: str) -> dict[str, torch.Tensor]:
    """The params that are totals of offsets with a part for each row, and those offsets."""
    return {
        spec.total.text: tensor
        for name, spec in stimulus.case.inputs.items()
        if spec.offsets and spec.offsets.text == batch and spec.total and spec.total.text in stimulus.case.params
        if (tensor := stimulus.inputs[name]) is not None and spec.total.text != batch
    }


def _allows(case: Case, name: str, size: int) -> bool:
    param = case.params[name]
    if isinstance(param, Choices):
        return size in param.values
    return size >= param.min and size % (param.multiple_of or 1) == 0


def _among_others(exam: Examination, kept: range) -> Stimulus | None:
    """The rows in `kept` where they are, among rows from another seed."""
    whole, case = exam.stimulus, exam.stimulus.case
    axes = {name: axis for name, axis in batch_axes(case).items() if whole.inputs.get(name) is not None}
    axes = {name: axis for name, axis in axes.items() if not _would_collide(case.inputs[name], axis)}
    if not axes:
        return None
    others = make_inputs(case, replace(whole.example, seed=whole.example.seed + 1), exam.subject.backend.device, axes)
    inputs = dict(whole.inputs)
    for name, axis in axes.items():
        tensor, other = inputs[name], others[name]
        assert tensor is not None and other is not None
        other.narrow(axis, kept.start, len(kept)).copy_(tensor.narrow(axis, kept.start, len(kept)))
        inputs[name] = other
    return replace(whole, inputs=inputs)


def _would_collide(spec: Input, axis: int) -> bool:
    """Whether unique indices from two draws would meet."""
    return spec.unique is True or (spec.unique == "rows" and axis == len(spec.shape or ()) - 1)


def _likely_axes(stimulus: Stimulus, results: Results, rows: int) -> dict[str, int | None]:
    """An undeclared output's axis is told from its size, but only if nothing else in the example has that size."""
    declared = batch_axes(stimulus.case)
    axes: dict[str, int | None] = {**declared, **{gradient_name(name): axis for name, axis in declared.items()}}
    shapes = {name: tensor.shape for name, tensor in stimulus.inputs.items() if tensor is not None}
    others = [size for name, shape in shapes.items() for axis, size in enumerate(shape) if declared.get(name) != axis]
    if not stimulus.case.outputs and rows not in others and list(stimulus.scope.values()).count(rows) == 1:
        for name, tensor in results.items():
            if tensor is not None and tensor.shape.count(rows) == 1:
                axes[name] = tensor.shape.index(rows)
    return axes


def _run(exam: Examination, stimulus: Stimulus, change: str) -> Results:
    return exam.run(AGAIN, stimulus, f"This was the `batch` check's run, with {change}.")


def _changed_axis(whole: torch.Tensor, part: torch.Tensor) -> int | None:
    axes = [axis for axis, sizes in enumerate(zip(whole.shape, part.shape, strict=False)) if sizes[0] != sizes[1]]
    return axes[0] if whole.ndim == part.ndim and len(axes) == 1 else None


def _axis_between(whole: torch.Tensor | None, part: torch.Tensor | None, rows: int, count: int) -> int | None:
    """The one axis along which `part` is `whole` cut from `rows` to `count`."""
    if whole is None or part is None or (axis := _changed_axis(whole, part)) is None:
        return None
    return axis if (whole.shape[axis], part.shape[axis]) == (rows, count) else None


def _compare(
    exam: Examination, results: Results, again: Results, axes: Mapping[str, int | None], kept: range, change: str
) -> None:
    ones, others, labels = {}, {}, {}
    for name, whole in results.items():
        part, axis = again.get(name), axes.get(name)
        if whole is None or part is None or axis is None or name in exam.explained:
            continue
        if not exam.subject.promises_bits(name) or (Kind.NONDETERMINISTIC, name) in exam.findings:
            continue
        exam.ran.add(Kind.BITWISE)
        rows = (*[slice(None)] * axis, slice(kept.start, kept.stop))
        ones[name], others[name] = whole[rows], part[rows]
        labels[name] = f"{name}[{':, ' * axis}{kept.start}:{kept.stop}]"
    for name in changed(ones, others, labels):
        message = f"rows of {name} change with {change}: {describe_difference(ones[name], others[name])}"
        if kept.start:
            message += f"\nThe indices are those of {labels[name]}."
        exam.report(Kind.BITWISE, message, name, map_difference(labels[name], ones[name], others[name]))
