"""Differentiates a target or a reference, in the same way on both sides."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kerncheck.case.model import Case
from kerncheck.execution.buffers import renew_version
from kerncheck.execution.naming import Results, gradient_name


class _SameMemory(torch.autograd.Function):
    """A leaf's own memory as a tensor that is no leaf, which autograd lets a target update in place."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor) -> torch.Tensor:
        context.set_materialize_grads(False)  # an absent gradient stays absent
        return leaf.new_empty(0).set_(leaf.untyped_storage(), leaf.storage_offset(), leaf.shape, leaf.stride())

    @staticmethod
    def backward(_context: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


class Tape:
    """`tracked` are the inputs to pass on: those under `grad` record what is done with them.

    `parameters` are a module's, by the names of their gradients.
    """

    def __init__(
        self, case: Case, inputs: Mapping[str, torch.Tensor | None], parameters: Mapping[str, torch.Tensor]
    ) -> None:
        self.tracked, self._unordered = dict(inputs), case.unordered
        self._names = [*map(gradient_name, case.grad_inputs), *parameters]
        self._leaves: dict[str, torch.Tensor] = {}
        for name in case.grad_inputs:
            if (tensor := inputs[name]) is not None and (tensor.is_floating_point() or tensor.is_complex()):
                leaf = self._leaves[gradient_name(name)] = (
                    tensor.requires_grad_()
                )  # itself, since a cache may go by its `id`
                is_updated = name in (*case.inplace, *case.destroys)
                self.tracked[name] = renew_version(_SameMemory.apply(leaf)) if is_updated else leaf
        self._leaves |= {name: tensor.requires_grad_() for name, tensor in parameters.items()}

    def gradients(self, outputs: Results, upstream: Mapping[str, torch.Tensor]) -> Results:
        """The gradient of each parameter and input under `grad`, or None where nothing depends on it."""
        found: Results = dict.fromkeys(self._names)
        # An upstream gradient goes with the sorted values, whichever order they were given in.
        pairs = [
            (output.sort(stable=True).values if name in self._unordered else output, upstream[name])
            for name, output in differentiable(outputs).items()
            if name in upstream
        ]
        if pairs and self._leaves:
            ends, seeds = zip(*pairs, strict=True)
            with torch.autograd.set_multithreading_enabled(False):  # waking a GPU's own thread costs more than most ops
                computed = _differentiate(ends, list(self._leaves.values()), seeds)
            for name, gradient in zip(self._leaves, computed, strict=True):
                found[name] = gradient if gradient is None or not gradient.is_sparse else gradient.to_dense()
        return found


def _differentiate(
    ends: Sequence[torch.Tensor], leaves: list[torch.Tensor], seeds: Sequence[torch.Tensor]
) -> list[torch.Tensor | None]:
    """A backward pass that recomputes calls `backward` itself, which leaves a parameter's gradient in `.grad`."""
    earlier = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    try:
        direct: Sequence[torch.Tensor | None] = [None] * len(leaves)
        if _is_reentrant(ends):  # torch refuses `grad` there
            torch.autograd.backward(ends, seeds)
        else:
            direct = torch.autograd.grad(ends, leaves, seeds, allow_unused=True)
        both = zip(direct, (leaf.grad for leaf in leaves), strict=True)
        return [one if other is None else other if one is None else one + other for one, other in both]
    finally:
        for leaf, gradient in zip(leaves, earlier, strict=True):
            leaf.grad = gradient


def _is_reentrant(ends: Sequence[torch.Tensor]) -> bool:
    return any(node.name() == "CheckpointFunctionBackward" for node in _nodes_behind(ends))


def depend_on_parameters(outputs: Results) -> bool:
    leaves = (getattr(node, "variable", None) for node in _nodes_behind(list(differentiable(outputs).values())))
    return any(isinstance(each, torch.nn.Parameter) for each in leaves)


def _nodes_behind(ends: Sequence[torch.Tensor]) -> set[torch.autograd.graph.Node]:
    pending, seen = [end.grad_fn for end in ends], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += (each for each, _ in node.next_functions)
    return seen


def differentiable(outputs: Results) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in outputs.items() if tensor is not None and tensor.requires_grad}
