"""Loads a case's Python code, and pairs the parameters of a target and a reference that are modules."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from kerncheck.backends.base import Backend
from kerncheck.case.model import PARAMETERS, Case, Code, CudaTarget, Function, Target
from kerncheck.errors import CaseError, suggestion
from kerncheck.execution.functions import Call, bind, function_of
from kerncheck.execution.isolation.reach import is_plain
from kerncheck.execution.isolation.scope import Scope
from kerncheck.execution.naming import gradient_name
from kerncheck.execution.stimulus import seed_generators
from kerncheck.execution.validator import Validator
from kerncheck.frameworks.select import adapter_for
from kerncheck.launch import Region

_WRAPPED = "_orig_mod"  # the step that `torch.compile` adds to every name
_MOST_NAMED = 4


class Weights:
    """Those of the module that a function is, or is a method of. Any other function has none."""

    def __init__(self, function: object) -> None:
        owners = (function, getattr(function, "__self__", None))
        self.module = next((each for each in owners if isinstance(each, torch.nn.Module)), None)
        self._layers = {} if self.module is None else dict(self.module.named_modules(remove_duplicate=False))
        self._slots: dict[str, tuple[Any, str]] = {}
        self.parameters: dict[str, Tensor] = {}  # a tied one under each of its names
        self.state: list[str] = []  # the persistent buffers
        self._tensors: dict[str, Tensor] = {}
        self._flags = [  # as loaded: `initialized`, or a count of steps, belongs with the buffers beside it
            (layer, {key: value for key, value in vars(layer).items() if type(value) in (bool, int)})
            for layer in self._layers.values()
        ]
        self._gather()

    def move_to(self, device: torch.device) -> None:
        """A module is made on the CPU unless its file says otherwise, and its inputs are on the back end's device."""
        if self.module is not None and device.type == "cuda" and all(each.is_cpu for each in self._tensors.values()):
            self.module.to(device)
            self._gather()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """In it, they are on the played GPU if there is one. Their memory stays where it is."""
        if (gpu := Backend.played) is None:
            yield
            return
        moved = {name: each for name, each in self.tensors().items() if each.is_cpu}
        try:
            for name, tensor in moved.items():
                storage = tensor.untyped_storage()
                tensor.data = gpu.given(tensor, Region(name, storage.data_ptr(), storage.nbytes()))
            yield
        finally:
            for tensor in moved.values():
                tensor.data = gpu.on_host(tensor)

    def tensors(self) -> dict[str, Tensor]:
        """Each once, under its first name."""
        return {name: tensor for name, tensor in self._tensors.items() if self.names_of(name)[0] == name}

    def names_of(self, name: str) -> list[str]:
        """Every name of the tensor that has this one."""
        return self._names[id(self._tensors[name])]

    def changed(self, values: Mapping[str, Tensor]) -> list[str]:
        """The buffers that have kept their shape and no longer hold these values."""
        return [name for name, now in self._alike(values) if not torch.equal(now.to(values[name]), values[name])]

    def moved(self, values: Mapping[str, Tensor]) -> list[str]:
        """The floating buffers that have left these values by more than any type would round away."""
        floating = ((name, now.to(values[name])) for name, now in self._alike(values) if now.is_floating_point())
        return [name for name, now in floating if (now.isfinite() & ~now.isclose(values[name], 0.02, 1e-3)).any()]

    def reset(self, values: Mapping[str, Tensor]) -> list[str]:
        """Gives buffers these values again, also where new tensors have taken their place. Returns the changed ones."""
        changed = self.changed(values)
        for name, _ in self._alike(values):
            holder, key = self._slots[name]
            if name in changed:
                for layer, flags in self._flags:
                    vars(layer).update(flags if layer._buffers is holder else {})
            holder[key] = self._tensors[name]
            holder[key].detach().copy_(values[name])
        return changed

    def _alike(self, values: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        for name, value in values.items():
            holder, key = self._slots[name]
            if holder[key] is not None and holder[key].shape == value.shape:
                yield name, holder[key]

    @contextmanager
    def replaced(self, tensors: Mapping[str, Tensor | None]) -> Iterator[None]:
        """The module has these in place of its own, and afterwards forgets what it did meanwhile."""
        holders = [each for layer in self._layers.values() for each in (vars(layer), layer._parameters, layer._buffers)]
        saved = [(holder, dict(holder.items())) for holder in holders]
        try:
            for name, tensor in tensors.items():
                for holder, key in map(self._slots.__getitem__, self.names_of(name)):
                    holder[key] = tensor
            yield
        finally:
            for holder, entries in saved:
                if isinstance(holder, dict):  # a scripted module's is not, and has fixed keys
                    holder.clear()
                for key, value in entries.items():
                    holder[key] = value

    def _gather(self) -> None:
        self.state = []
        for path, layer in self._layers.items():
            for holder in (layer._parameters, layer._buffers):
                for key, tensor in holder.items():
                    name = ".".join(step for step in (*path.split("."), key) if step not in ("", _WRAPPED))
                    if tensor is not None and holder is layer._parameters:
                        self.parameters[name] = tensor
                    if tensor is not None and is_plain(tensor):
                        self._tensors[name], self._slots[name] = tensor, (holder, key)
                        if holder is layer._buffers and key not in layer._non_persistent_buffers_set:
                            self.state.append(name)
        self._names: dict[int, list[str]] = {}
        for name, tensor in self._tensors.items():
            self._names.setdefault(id(tensor), []).append(name)


@dataclass(frozen=True)
class Bound:
    """A Python target or a reference, ready to call."""

    call: Call
    scope: Scope
    weights: Weights
    values: Mapping[str, Tensor] = field(default_factory=dict)  # those of its weights that every call starts from
    trained: Mapping[str, str] = field(default_factory=dict)  # for each gradient that is checked, its parameter
    is_for_training: bool = False  # `check` got it with a real call, outside `no_grad`
    needs_cpu: bool = False  # a reference that must not run on the GPU


@dataclass(frozen=True)
class Binding:
    target: Bound | CudaTarget
    twin: Bound | CudaTarget | None
    reference: Bound | None
    notes: tuple[str, ...]
    validator: Validator | None


def bind_case(case: Case, device: torch.device) -> Binding:
    """The reference comes first, so that what it reads is known before the target's file can change that."""
    adapters = {
        each.framework: adapter_for(each.framework, device, case.locate(f"{key}.framework"))
        for key, each in (("target", case.target), ("same_bits_as", case.same_bits_as))
        if isinstance(each, Function | Code) and each.framework
    }
    scope = Scope()

    def load(code: Function | Code, extra_names: tuple[str, ...] = ()) -> tuple[Bound, object]:
        seed_generators(0, device)  # so that random weights are the same in every worker
        for each in adapters.values():
            each.seed(0)
        adapter = adapters[code.framework] if code.framework else None
        with scope.entered():
            function = function_of(code, case)
            call, is_for_training = bind(code, case, extra_names, adapter), getattr(function, "with_grad", None) is True
            return Bound(call, scope, Weights(function), is_for_training=is_for_training), function

    def load_target(code: Target) -> Bound | CudaTarget:
        if isinstance(code, CudaTarget):
            return code
        bound, _ = load(code)
        with scope.entered():
            bound.weights.move_to(device)
        return bound

    reference = None
    if case.reference is not None:
        reference, function = load(case.reference, case.given)
        tensors = reference.weights.tensors()
        reference = replace(reference, values={name: _copy(tensor) for name, tensor in tensors.items()})
        scope.protect(getattr(function, "adapted", function), leaving_out=tensors.values())
    validator = None if case.validator is None else Validator.load(case.validator, case, scope)
    target = load_target(case.target)
    twin = None if case.same_bits_as is None else load_target(case.same_bits_as)
    if isinstance(target, CudaTarget):
        return Binding(target, twin, reference, (), validator)

    trained, unchecked = _pair(case, target.weights, reference.weights if reference else None)
    if not case.grad and (trained or not target.is_for_training):  # nobody asked for them
        trained, unchecked = {}, []
    _require_named(case, trained, unchecked)
    state = reference.weights.state if reference else []
    if reference is not None:
        theirs = {gradient: reference.weights.names_of(name)[0] for gradient, name in trained.items()}
        reference = replace(reference, values=dict(_as_in_target(reference.values, target.weights)), trained=theirs)
    if isinstance(twin, Bound):
        twin = _as_target(twin, trained, state)
    notes = [f"The gradients of these parameters were not checked, as {line}." for line in unchecked]
    if reference is not None and (neutral := [name for name, each in reference.values.items() if _is_neutral(each)]):
        names = ", ".join(neutral[:_MOST_NAMED]) + (" and others" if neutral[_MOST_NAMED:] else "")
        notes.append(f"These hold only ones or only zeros, which can hide a mistake in how they are used: {names}.")
    return Binding(_as_target(target, trained, state), twin, reference, tuple(notes), validator)


def _is_neutral(weight: Tensor) -> bool:
    """Whether it is as a fresh norm has it, and leaves what it scales or shifts as that was."""
    return weight.is_floating_point() and weight.numel() > 1 and any(bool((weight == each).all()) for each in (0, 1))


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


def _as_target(bound: Bound, trained: Mapping[str, str], state: list[str]) -> Bound:
    """A buffer that the reference saves too is the model's state, such as a running mean, and no cache."""
    weights = bound.weights
    shared = {name: each for name, each in weights.tensors().items() if name in state and name in weights.state}
    trainable = {name for name, each in weights.parameters.items() if each.requires_grad}
    return replace(
        bound,
        values={name: each.detach().clone() for name, each in shared.items()},
        trained={gradient: name for gradient, name in trained.items() if name in trainable},
    )


def _as_in_target(values: Mapping[str, Tensor], target: Weights) -> Iterator[tuple[str, Tensor]]:
    """Where the target holds the reference's weights in another type, the reference gets the target's, as inputs."""
    theirs = target.tensors()
    for name, own in values.items():
        other = _copy(theirs[name]) if name in theirs else own
        is_rounded = other.is_floating_point() and torch.equal(own.to(other.dtype).double(), other.double())
        yield name, other if is_rounded and other.dtype.itemsize <= own.dtype.itemsize else own


def _pair(case: Case, target: Weights, reference: Weights | None) -> tuple[dict[str, str], list[str]]:
    """The parameters whose gradients are checked, by gradient, and for the others each reason with their names."""
    if reference is None and PARAMETERS not in case.grad:
        return {}, []
    reference = reference or target
    trained: dict[str, str] = {}
    unchecked: dict[str, list[str]] = {}
    done: set[int] = set()
    for name, ours in target.parameters.items():
        if id(ours) not in done and name in reference.parameters:
            done |= {id(ours), id(reference.parameters[name])}
            if reason := _obstacle(name, target, reference):
                unchecked.setdefault(reason, []).append(name)
            elif ours.requires_grad:
                is_taken = name in (*case.inputs, *case.outputs, "out") or gradient_name(name) in case.outputs
                trained[gradient_name(f"self.{name}" if is_taken else name)] = name
    for weights, reason in ((target, "the reference lacks them"), (reference, "the target lacks them")):
        if names := [name for name, each in weights.parameters.items() if each.requires_grad and id(each) not in done]:
            unchecked[reason] = names
    return trained, [f"{reason}: {', '.join(names)}" for reason, names in unchecked.items()]


def _obstacle(name: str, target: Weights, reference: Weights) -> str | None:
    ours, theirs = target.parameters[name], reference.parameters[name]
    if not ours.requires_grad:
        return "only the target has them frozen" if theirs.requires_grad else None
    if not all(is_plain(each) and each.is_floating_point() for each in (ours, theirs)):
        return "they are not dense tensors of real numbers"
    if ours.shape != theirs.shape:
        return "the reference's have other shapes"
    common = target.parameters.keys() & reference.parameters.keys()
    if common.intersection(target.names_of(name)) != common.intersection(reference.names_of(name)):
        return "the reference ties them differently"
    return None


def _require_named(case: Case, trained: Mapping[str, str], unchecked: list[str]) -> None:
    """Checks what the loader could not: only now are the parameters known."""
    if case.grad == (PARAMETERS,) and not trained:
        why = "; ".join(unchecked) or "the target is no module with parameters that require gradients"
        raise CaseError(f'"*" finds no gradient to check, as {why}', case.locate("grad"))
    known = [*case.outputs, *case.inplace, *map(gradient_name, case.grad_inputs), *trained]
    for name, where in case.names_by_output().items() if case.outputs else ():
        if name not in known:
            raise CaseError(f"no output is named {name!r}.{suggestion(name, known)}", where)
